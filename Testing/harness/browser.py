"""The system's page opener. As on some Linux desktops, it fails if it inherits Slicer's library path."""

import os
import shlex


class Browser:
    def __init__(self, bin_directory, slicer_library_directory):
        self._log_path, opener = bin_directory / "opened-paths.txt", bin_directory / "xdg-open"
        self.clear()
        opener.write_text(
            "#!/bin/sh\n"
            f'case "$LD_LIBRARY_PATH" in *{shlex.quote(str(slicer_library_directory))}*) exit 127;; esac\n'
            f'echo "$1" >> {shlex.quote(str(self._log_path))}\n'
        )
        opener.chmod(0o755)

    def read_opened_paths(self):
        import psutil  # which Slicer lacks, so the self-test blocks it

        for child in psutil.Process(os.getpid()).children():
            if child.name() == "xdg-open":
                child.wait(timeout=10)
        return self._log_path.read_text().splitlines()

    def clear(self):
        self._log_path.write_text("")
