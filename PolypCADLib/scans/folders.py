"""The files in a tree of folders. Archives often link their series in, so links are followed."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

OnError = Callable[[OSError], None] | None
"""Called for each folder that cannot be listed."""


def walk(tree: Path, on_error: OnError = None) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, with the names of its files, in order."""
    seen = set()
    for folder, below, names in os.walk(tree, onerror=on_error, followlinks=True):
        below.sort()
        if (real := os.path.realpath(folder)) in seen:  # a link may lead back up
            below.clear()
        else:
            seen.add(real)
            yield Path(folder), sorted(names)


def files_under(tree: Path, on_error: OnError = None) -> list[Path]:
    return sorted(filter(Path.is_file, (folder / name for folder, names in walk(tree, on_error) for name in names)))
