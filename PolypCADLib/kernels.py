"""Compiling numerical kernels with numba, and spreading them over the cores."""

import hashlib
import inspect
import os
import tempfile
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs

CACHE_FOLDER = Path(os.environ.get("POLYPCAD_CACHE") or platformdirs.user_cache_dir("polypcad"))
_FAST_MATH = {"contract", "arcp", "nsz", "reassoc"}  # infinities and NaN keep their meaning
_POOL_NAME = "polypcad kernels"


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and cache the machine code between runs."""
    # numba notices an edit to the kernel's own file, but not to a callee in another: name the cache after both.
    callees = [value.py_func for value in function.__globals__.values() if numba.extending.is_jitted(value)]
    sources = sorted({inspect.getfile(each) for each in [function, *callees]})
    directory = _make_cache_directory(_digest(*sources))
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory or "")
    try:
        return numba.njit(cache=directory is not None, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    finally:
        numba.config.CACHE_DIR = previous


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that only kernels call, in a loop that should be vectorised."""
    return numba.njit(inline="always")(function)


def when_compiling(notify: Callable[[], None]) -> None:
    """Call `notify` once, if a kernel turns out not to be in the cache."""
    once = cache(notify)

    class Listener(numba.core.event.Listener):
        def on_start(self, event: object) -> None:
            once()

        def on_end(self, event: object) -> None:
            pass

    numba.core.event.register("numba:compile", Listener())


def in_parallel(work: Callable[..., Any], count: int, *args: Any) -> list[Any]:
    """Call `work(start, stop, *args)` on consecutive parts of `range(count)`, and return the results in order.

    Threads over kernels that release the GIL compile several times faster than `prange`, and need no TBB or OpenMP.
    Work that is already in one of those threads stays there: waiting for the others could block them all.
    """
    if thread_count() == 1 or threading.current_thread().name.startswith(_POOL_NAME):
        return [work(0, count, *args)]
    edges = np.linspace(0, count, min(max(count, 1), 2 * thread_count()) + 1).astype(int).tolist()
    return list(_pool(thread_count()).map(lambda start, stop: work(start, stop, *args), edges[:-1], edges[1:]))


def side_by_side(*jobs: Callable[[], Any]) -> list[Any]:
    """The results of independent jobs, which share the cores."""
    parts = in_parallel(lambda start, stop: [job() for job in jobs[start:stop]], len(jobs))
    return [result for part in parts for result in part]


def thread_count() -> int:
    """The number of cores to use: all of them, unless POLYPCAD_THREADS says otherwise."""
    return int(os.environ.get("POLYPCAD_THREADS") or numba.config.NUMBA_NUM_THREADS)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, _POOL_NAME)


@cache
def _make_cache_directory(digest: str) -> Path | None:
    """Return a writable directory under CACHE_FOLDER, or else in the temporary directory. None if neither works."""
    for get_root in (lambda: CACHE_FOLDER, _make_private_temporary_directory):
        with suppress(OSError):
            directory = get_root() / "kernels" / digest
            # Not tempfile, which on Windows keeps trying other names in a directory that is not writable.
            probe = directory / f"probe-{uuid.uuid4().hex}"
            probe.mkdir(parents=True)
            probe.rmdir()
            return directory
    return None


def _make_private_temporary_directory() -> Path:
    """numba runs the code in its cache, so no other user may have write access. On Windows each has their own."""
    user_id = os.getuid() if os.name == "posix" else 0
    directory = Path(tempfile.gettempdir(), f"polypcad-{user_id}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if os.name == "posix" and (status.st_uid != user_id or status.st_mode & 0o022):
        raise PermissionError(f"{directory} is writable by another user")
    return directory


@cache
def _digest(*paths: str) -> str:
    return hashlib.sha256(b"".join(Path(path).read_bytes() for path in paths)).hexdigest()[:16]


@kernel
def start_numba() -> None:
    """Its first kernel takes a tenth of a second to load, which can pass while a file is read."""
