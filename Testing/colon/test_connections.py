"""Cutting a false connection, dropping what is off the path, and keeping marks off devices and other bowel."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from PolypCADLib.colon.anatomy import describe_colon
from PolypCADLib.colon.connections import check_cut, cut_connections, drop_off_path
from PolypCADLib.colon.placement import locate_findings, remove_non_lesions
from PolypCADLib.errors import Refusal
from PolypCADLib.results.anatomy import RectalTube, Valve
from PolypCADLib.results.findings import OFF_PATH
from PolypCADLib.scans.volume import Volume
from Testing.colon.courses import colon_of, course, line, paint
from Testing.results import made_up

ILEUM = line((-95, -45, 190), (-50, -45, 185)), 4
SMALL_BOWEL = line((-52, -45, 185), (-20, -70, 160), (30, -65, 150), (40, -45, 210)), 9
STOMACH = line((20, -60, 335), (45, -25, 365)), 22
IN_ILEUM = (-67.0, -45.0, 187.0)


def test_a_cut_closes_the_connection_and_nothing_else():
    colon = colon_of(paint(course(), ILEUM, SMALL_BOWEL))
    before = colon.lumen.values.copy()
    colon = cut_connections(colon, [IN_ILEUM])
    components = Volume(ndimage.label(colon.lumen.values)[0], colon.lumen.grid)
    in_cecum, in_small_bowel = components.at([course().point(5), SMALL_BOWEL[0][50]])
    assert 0 < in_cecum != in_small_bowel > 0
    changed = Volume(before != colon.lumen.values, colon.lumen.grid).points()
    assert np.linalg.norm(changed - IN_ILEUM, axis=1).max() < 14
    with pytest.raises(Refusal, match="No passage"):
        check_cut(colon.lumen, (0.0, 60.0, 300.0))


def test_dropping_keeps_the_whole_colon_and_its_path():
    colon = colon_of(paint(course(), ILEUM, SMALL_BOWEL, STOMACH))
    anatomy = describe_colon(colon)
    finding = made_up.finding(0, tip_lps_mm=(20.0, -82.0, 335.0))
    locate_findings([finding], anatomy)
    assert finding.segment == OFF_PATH
    kept = drop_off_path(colon, anatomy.centreline)
    assert not kept.at([STOMACH[0][0], SMALL_BOWEL[0][60], SMALL_BOWEL[0][-1]]).any()
    assert kept.values[paint(course()) > 0].mean() > 0.999


def test_the_balloon_and_a_fatty_valve_are_dropped_but_polyps_on_them_stay():
    balloon, beside, valve, on_valve, _ = findings = [
        made_up.finding(50, 24, shape="mass"),
        made_up.finding(66, 8),
        made_up.finding(150, 20, mean_hu=-40.0),
        made_up.finding(153, 14),
        made_up.finding(250, 8),
    ]
    lumen = Volume(np.ones(made_up.GRID.shape, bool), made_up.GRID)
    lumen.values[230:] = False
    x, y, z = balloon.center_lps_mm
    tube = RectalTube(((x, y, z - 40), (x, y, z + 5)), 4.0, balloon.center_lps_mm, 12.0)
    anatomy = replace(made_up.anatomy(), rectal_tube=tube, valve=Valve(valve.center_lps_mm, 150.0))
    kept = remove_non_lesions(findings, lumen, anatomy)
    assert [id(finding) for finding in kept] == [id(beside), id(on_valve)]
