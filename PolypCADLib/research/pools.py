"""Running one function on many jobs, here or on a Dask cluster, so that one job's crash fails only that job."""

import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from typing import Any

import psutil
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from PolypCADLib.errors import Refusal

Outcomes = Generator[tuple[int, Any], None, None]
"""As each job ends: its index, and what the function returned or the exception that stopped it."""

_WORKER_BYTES = 2_000_000_000
_THREAD_SETTINGS = (
    "POLYPCAD_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
_DIED = "Its process died, most often from lack of memory. Run the batch again, with fewer workers."


def core_count() -> int:
    return int(os.environ.get("POLYPCAD_THREADS") or cpu_count())


def run_here(function: Callable[[Any], Any], jobs: Sequence[Any], workers: int | None = None) -> Outcomes:
    """By default there is a process for each core, as far as the memory allows."""
    workers = max(1, min(len(jobs), workers or min(core_count(), psutil.virtual_memory().available // _WORKER_BYTES)))
    threads = dict.fromkeys(_THREAD_SETTINGS, str(max(1, core_count() // workers)))
    waiting = list(enumerate(jobs))[::-1]
    # A pool of one process for each worker: a death breaks the whole of its pool, and would not say whose job it was.
    idle: list[ProcessPoolExecutor] = []
    running: dict[Any, tuple[int, ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                pool = (
                    idle.pop()
                    if idle
                    else ProcessPoolExecutor(1, initializer=_end_with, initargs=(os.getpid(),), env=threads)
                )
                index, job = waiting.pop()
                running[pool.submit(function, job)] = index, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, pool = running.pop(future)
                if isinstance(future.exception(), BrokenExecutor):
                    yield index, Refusal(_DIED)
                else:
                    idle.append(pool)
                    yield index, future.exception() or future.result()
    finally:
        for _, pool in running.values():
            pool.shutdown(kill_workers=True)
        for pool in idle:
            pool.shutdown()


def run_on_cluster(function: Callable[[Any], Any], jobs: Sequence[Any], scheduler: str) -> Outcomes:
    """Dask gives a dead worker's job to another, and gives up on a job that kills several."""
    try:
        import distributed
    except ImportError:
        raise Refusal('A cluster needs Dask. Install it with: pip install "polypcad[cluster]"') from None
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError):
        raise Refusal(f"No Dask scheduler answers at {scheduler}. Check the address, and that it is running.") from None
    with client:
        futures = {client.submit(function, job, pure=False): index for index, job in enumerate(jobs)}
        for future in distributed.as_completed(futures, loop=client.loop):
            if future.cancelled():
                raise Refusal("The cluster dropped the batch. Run it again: finished cases are kept.")
            error = future.exception()
            outcome = Refusal(_DIED) if isinstance(error, distributed.KilledWorker) else error or future.result()
            future.release()  # or a worker's death would make Dask redo what it had finished
            yield futures.pop(future), outcome


def _end_with(parent: int) -> None:
    """Leave no worker behind when the batch is killed."""

    def watch(process: psutil.Process) -> None:
        try:
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        finally:
            os._exit(1)

    threading.Thread(target=watch, args=(psutil.Process(parent),), daemon=True).start()
