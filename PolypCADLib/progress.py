"""How long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the share of the work that is done (0 to 1) and the step that starts now."""


def silent(done: float, step: str) -> None:
    """Report nothing."""


def part_of(progress: Progress, index: int, count: int) -> Progress:
    """Report one of `count` equal parts of a job."""
    return lambda done, step: progress((index + done) / count, step)
