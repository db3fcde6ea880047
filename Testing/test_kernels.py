import os
import subprocess
import sys
from pathlib import Path

import pytest

from PolypCADLib.kernels import in_parallel, side_by_side


def test_jobs_that_share_out_their_own_work_do_not_block_each_other(monkeypatch):
    monkeypatch.setenv("POLYPCAD_THREADS", "2")
    jobs = [lambda count=count: sum(in_parallel(lambda a, b: sum(range(a, b)), count)) for count in range(9)]
    assert side_by_side(*jobs) == [count * (count - 1) // 2 for count in range(9)]


@pytest.mark.parametrize(("temporary_mode", "is_cached"), [(0o700, True), (0o777, False)])
def test_kernels_run_with_an_unwritable_home_and_install(tmp_path, temporary_mode, is_cached):
    """Files stand where numba needs directories, since permissions do not stop root."""
    for name in ("home", "__pycache__"):
        (tmp_path / name).touch()
    (tmp_path / "main.py").write_text("from PolypCADLib.kernels import kernel\nprint(kernel(lambda x: x + 1)(41))")
    temporary_cache = tmp_path / f"polypcad-{os.getuid()}"
    temporary_cache.mkdir()
    temporary_cache.chmod(temporary_mode)
    environment = {"HOME": tmp_path / "home", "TMPDIR": tmp_path, "PYTHONPATH": Path(__file__).parents[1]}

    assert subprocess.check_output([sys.executable, tmp_path / "main.py"], env=environment, text=True) == "42\n"
    assert any(temporary_cache.rglob("*.nbc")) == is_cached
