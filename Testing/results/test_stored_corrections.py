from dataclasses import replace

import numpy as np
import pytest

from PolypCADLib.errors import Refusal
from PolypCADLib.results.anatomy import Landmarks
from PolypCADLib.results.folder import write_result
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.results.stored_corrections import read_current_correction, read_reader_correction
from PolypCADLib.scans.scan import Scan, checksum
from PolypCADLib.scans.volume import Volume
from Testing.results import made_up

SCAN, OTHER_SCAN = (Scan(Volume(np.full(made_up.GRID.shape, hu, np.int16), made_up.GRID)) for hu in (0, 1))
MOVED_SCAN = Scan(Volume(SCAN.ct.values, replace(made_up.GRID, origin_lps_mm=made_up.GRID.origin_lps_mm + 50)))
APPLIED, FIRST, LATEST = (Landmarks((0.0, 0.0, z_mm)) for z_mm in (1.0, 2.0, 3.0))


@pytest.fixture
def study(tmp_path):
    scan = made_up.scan(checksum=checksum(SCAN), given_mask=True, landmarks=APPLIED, maps={})
    study = replace(made_up.study([]), scans=[scan])
    write_result(study, tmp_path)
    return study


def test_the_corrections_of_the_stored_result_apply_only_to_the_same_scan_in_the_same_position(study, tmp_path):
    mask, landmarks = read_current_correction(tmp_path, SCAN, "A")
    assert np.array_equal(mask.values, study.scans[0].lumen.values)
    assert landmarks == APPLIED
    for scan in (OTHER_SCAN, MOVED_SCAN):
        assert read_current_correction(tmp_path, scan, "A") == (None, Landmarks())


def test_a_readers_corrections_are_found_by_name_or_by_time_even_in_a_damaged_result(study, tmp_path):
    for reader, landmarks in (("B", FIRST), ("A", LATEST)):
        Reviewing(tmp_path, study, reader).correct(0, landmarks=landmarks)
    assert read_current_correction(tmp_path, SCAN, "B")[1] == FIRST
    assert read_reader_correction(tmp_path, SCAN).landmarks == LATEST
    assert read_reader_correction(tmp_path, OTHER_SCAN).landmarks == Landmarks()
    with pytest.raises(Refusal, match="lay elsewhere"):
        read_reader_correction(tmp_path, MOVED_SCAN)
    (tmp_path / "findings.json").write_text("{")
    assert read_current_correction(tmp_path, SCAN, "B") == (None, FIRST)
