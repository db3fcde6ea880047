"""Time a whole `polypcad` process."""

import resource
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import psutil


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float
    """Of all its processes together, sampled. The system's own figure would include this process's memory."""
    exit_code: int

    def __str__(self):
        failure = ", FAILED" if self.exit_code else ""
        return f"{self.wall_s:5.2f} s, {self.cpu_s:5.1f} s of CPU, {self.peak_mb:6.0f} MB{failure}"


def run_polypcad(*arguments):
    before, started, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    command = [sys.executable, "-c", "from PolypCADLib.cli import main; main()", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        for tick in count():
            if process.poll() is not None:
                break
            with suppress(psutil.NoSuchProcess):
                if tick % 15 == 0:  # searching all processes more often would slow the one that is timed
                    family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family if each.is_running()))
            time.sleep(0.03)
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return Cost(time.perf_counter() - started, cpu_s, peak / 1e6, process.returncode)
