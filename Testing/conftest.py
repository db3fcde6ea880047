"""Fixtures that several packages' tests share. Each is built once a run, and tests must not change it."""

import os
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock

SHARED_DATA = Path(os.environ.get("POLYPCAD_DATA") or Path(__file__).parents[2] / "shared" / "data")


@pytest.fixture(scope="session")
def shared_data():
    """The folder with TCIA's scan and tables."""
    if not SHARED_DATA.is_dir():
        give_up = pytest.fail if os.environ.get("POLYPCAD_REQUIRE_DATA") else pytest.skip
        give_up(f"the real data is not in {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture(scope="session")
def real_dicom(shared_data):
    """The real scan's DICOM folder, unpacked once outside the checkout."""
    from PolypCADLib.kernels import CACHE_FOLDER

    folder = CACHE_FOLDER / "acrin-0518-supine"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            with tarfile.open(shared_data / "acrin-0518-supine.tar.xz") as archive:
                archive.extractall(folder.with_suffix(".part"), filter="data")
            folder.with_suffix(".part").rename(folder)
    return folder


@pytest.fixture(scope="session")
def real_scan(real_dicom):
    from PolypCADLib.scans.reading import read_scan

    return read_scan(real_dicom)


@pytest.fixture(scope="session")
def real_result(real_dicom, tmp_path_factory):
    """The result folder of the real scan. Copy it before writing to it."""
    from PolypCADLib.pipeline import detect

    folder = tmp_path_factory.mktemp("real") / "result"
    detect([real_dicom], folder)
    return folder


@pytest.fixture(scope="session")
def demo_study(tmp_path_factory):
    """The demo's simulated patient in two positions: the paths of the scans, and the true lesions."""
    from PolypCADLib.simulation.demo import write_demo_study

    return write_demo_study(tmp_path_factory.mktemp("demo-scans"))


@pytest.fixture(scope="session")
def demo_result(demo_study, tmp_path_factory):
    """The result folder of the demo's patient. Copy it before writing to it."""
    from PolypCADLib.pipeline import detect

    folder = tmp_path_factory.mktemp("demo") / "result"
    detect(demo_study.scan_paths, folder)
    return folder
