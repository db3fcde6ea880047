import os
import signal
import sys

import pytest

from PolypCADLib.errors import Refusal
from PolypCADLib.research.pools import run_here, run_on_cluster


def test_a_dead_process_or_an_error_fails_only_its_own_job():
    def work(job):
        if job == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        return 12 // job

    outcomes = dict(run_here(work, [1, "die", 0, 2, 3], workers=2))
    assert [outcomes[index] for index in (0, 3, 4)] == [12, 6, 4]
    assert "process died" in str(outcomes[1])
    assert isinstance(outcomes[2], ZeroDivisionError)


def test_workers_share_the_cores_out(monkeypatch):
    monkeypatch.setenv("POLYPCAD_THREADS", "4")
    assert dict(run_here(os.getenv, ["POLYPCAD_THREADS", "OMP_NUM_THREADS"], workers=2)) == {0: "2", 1: "2"}


def test_a_cluster_without_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(Refusal, match=r"polypcad\[cluster\]"):
        next(run_on_cluster(abs, [1], "never used"))
