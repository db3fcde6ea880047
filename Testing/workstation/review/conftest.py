from dataclasses import replace

import pytest

from PolypCADLib.models.model import load_model
from PolypCADLib.results.folder import find_ct, read_result, write_result
from PolypCADLib.scans.images import write_volume
from PolypCADLib.scans.scan import Scan, Source, checksum
from PolypCADLib.scans.volume import Volume
from Testing.results import made_up
from Testing.workstation.review.reader import Reader
from Testing.workstation.tubes import COLLAPSE_MM, at


@pytest.fixture(scope="session")
def pair_result(tube_result, tmp_path_factory):
    """The tube in two positions, with a narrowing. The second shows only the polyp, and a little larger."""
    folder, (supine,) = tmp_path_factory.mktemp("pair"), read_result(tube_result).scans
    ct = Volume(find_ct(tube_result, 0).ct.values + 1, supine.grid)
    write_volume(ct, folder / "prone.nrrd")
    prone = replace(
        supine,
        source=Source(folder / "prone.nrrd"),
        checksum=checksum(Scan(ct)),
        position="prone",
        findings=[replace(supine.findings[0], size_mm=11.0)],
        crops=supine.crops[:1],
    )
    middle_mm = sum(COLLAPSE_MM) / 2
    narrowing = replace(made_up.narrowing(middle_mm, "collapsed"), center_lps_mm=tuple(at(middle_mm).tolist()))
    supine.anatomy = replace(supine.anatomy, narrowings=(narrowing,))
    study = made_up.study([], [], model_hash=load_model().hash)
    write_result(replace(study, scans=[supine, prone]), folder / "result")
    return folder / "result"


@pytest.fixture
def pair(open_copy, pair_result):
    return open_copy(pair_result)


@pytest.fixture
def reader(app, panel):
    return Reader(app, panel)
