"""Matching two positions, mapping points between them, and pairing findings."""

from dataclasses import replace
from functools import cache
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

from PolypCADLib.colon.anatomy import describe_colon
from PolypCADLib.colon.matching import match_positions
from PolypCADLib.colon.pairing import pair_findings
from PolypCADLib.results.places import frame_at, map_place, map_point
from PolypCADLib.results.study import StudyResult
from Testing.benchmarks.anatomy import by_fraction
from Testing.colon.courses import colon_of, course, misread, paint
from Testing.results import made_up

SUPINE = course()
PRONE = course().turned_over().narrowed(course().row(1, 0.7), 50)
TRUTHS = {"supine": SUPINE, "prone": PRONE, "misread": PRONE, "partial": PRONE.only(2, 5)}
HALF_TURN = np.diag([-1.0, -1, 1])
ROW = SUPINE.row(3, 0.45)


@cache
def anatomy(name):
    colon = colon_of(paint(TRUTHS[name]))
    return describe_colon(misread(colon, HALF_TURN) if name == "misread" else colon)


@cache
def matching(first, second):
    return match_positions(*(SimpleNamespace(anatomy=anatomy(name)) for name in (first, second)))


def study(*names, findings=((), (), ())):
    scans = [
        SimpleNamespace(anatomy=anatomy(name), findings=list(each), gravity_lps=None, position=name)
        for name, each in zip(names, findings, strict=False)
    ]
    matchings = {(a, b): matching(names[a], names[b]) for a, b in combinations(range(len(names)), 2)}
    pair_findings(scans, matchings)
    return StudyResult(scans=scans, matchings=matchings, threshold=0.5, model_hash="")


def finding(truth, row, angle_rad=0.0, **fields):
    point = tuple(truth.wall(row, np.array(angle_rad)))
    return made_up.finding(10, **fields, lesion=0, center_lps_mm=point, tip_lps_mm=point)


def mapping_errors_mm(result, name, way=(0, 1)):
    rows = np.flatnonzero(TRUTHS[name].radius_mm > 10)[20::25]
    points = (
        SUPINE.wall(rows, rows * 1.0),
        PRONE.wall(rows, rows * 1.0) @ (HALF_TURN if name == "misread" else np.eye(3)),
    )
    return np.linalg.norm([map_point(result, *way, point) for point in points[way[0]]] - points[way[1]], axis=1)


@pytest.mark.parametrize("way", [(0, 1), (1, 0)])
@pytest.mark.parametrize("name", ["prone", "misread", "partial"])
def test_wall_points_are_mapped_in_spite_of_twist_and_collapse(name, way):
    assert mapping_errors_mm(study("supine", name), name, way).mean() < 5


def test_matching_beats_the_fraction_of_the_centreline():
    result = study("supine", "prone")
    plain = replace(result, matchings={(0, 1): by_fraction(result)})
    assert mapping_errors_mm(result, "prone").mean() < 0.4 * mapping_errors_mm(plain, "prone").mean()


def test_a_scan_maps_onto_itself():
    result = study("supine", "supine")
    for point in (SUPINE.points[ROW], SUPINE.wall(ROW, np.array(2.0))):
        assert map_point(result, 0, 1, point) == pytest.approx(point, abs=1)


def test_the_way_back_undoes_a_mapping_and_the_centreline_maps_to_the_centreline():
    result = study("supine", "prone")
    along_mm, angle_rad = np.arange(50.0, 1100, 50), np.linspace(-3, 3, 21)
    there = map_place(result, 0, 1, along_mm, angle_rad)
    assert np.array(map_place(result, 1, 0, *there)) == pytest.approx(np.array([along_mm, angle_rad]), abs=0.01)
    source, target = (
        frame_at(anatomy("supine").centreline, along_mm[12]),
        frame_at(anatomy("prone").centreline, there[0][12]),
    )
    assert map_point(result, 0, 1, source[0]) == pytest.approx(target[0], abs=0.5)


def lesions(*findings, names=("supine", "prone", "prone")):
    result = study(*names[: len(findings)], findings=findings)
    return [[each.lesion for each in scan.findings] for scan in result.scans]


def test_neighbouring_polyps_find_their_own_partners_among_many_faint_findings():
    random = np.random.default_rng(0)
    polyps = [(ROW, 0.0), (ROW + 14, 0.3), (ROW, 2.0), (100, 1.0), (1100, 4.0)]
    scans = [
        [finding(truth, *place, probability=0.9 - each / 20) for each, place in enumerate(polyps)]
        + [finding(truth, row, random.uniform(0, 7), probability=0.02) for row in random.integers(20, 1150, 115)]
        for truth in (SUPINE, PRONE)
    ]
    numbers = lesions(*scans)
    assert numbers[0][:5] == numbers[1][:5] == [1, 2, 3, 4, 5]
    assert all(len(set(each)) == 120 for each in numbers)
    assert {*numbers[0], *numbers[1]} == set(range(1, max(map(max, numbers)) + 1))
    assert [each.marked for each in scans[0]] == [True] * 5 + [False] * 115
    assert not any(each.mobile for scan in scans for each in scan[:5])


def test_polyps_seen_once_stay_apart_and_marked_ones_come_first():
    first = [finding(SUPINE, 100, probability=0.4), finding(SUPINE, ROW, probability=0.6)]
    assert lesions(first, [finding(PRONE, ROW + 90, probability=0.8)]) == [[3, 2], [1]]


def test_faint_sighting_joins_its_marked_polyp_only_at_the_right_place():
    assert lesions([finding(SUPINE, ROW)], [finding(PRONE, ROW, probability=0.02)]) == [[1], [1]]
    assert lesions([finding(SUPINE, ROW)], [finding(PRONE, ROW + 30, probability=0.02)]) == [[1], [2]]


def test_a_mass_is_not_paired_with_a_small_polyp_nearby():
    assert lesions([finding(SUPINE, ROW, size_mm=40)], [finding(PRONE, ROW + 20, size_mm=6)]) == [[1], [2]]


def test_polyp_in_a_part_that_the_other_scan_lacks_is_not_paired_with_that_scan_s_end():
    start = PRONE.row(2, 0.02)
    first = [finding(SUPINE, 100, angle) for angle in (0, 2, 4)]
    assert lesions(first, [finding(PRONE, start)], names=("supine", "partial")) == [[1, 2, 3], [4]]


def test_finding_off_the_path_is_not_paired():
    point = tuple(PRONE.wall(ROW, np.array(0.0)) + 70 * PRONE.outward(ROW, np.array(0.0)))
    pouch = describe_colon(colon_of(paint(PRONE, (np.array([point]), 8))))
    first, second = finding(SUPINE, ROW), replace(finding(PRONE, ROW), tip_lps_mm=point)
    scans = study("supine", "prone", findings=([first], [second])).scans
    scans[1].anatomy = pouch
    pair_findings(scans, {(0, 1): match_positions(*scans)})
    assert first.lesion != second.lesion


def test_three_positions_give_one_lesion_and_never_merge_two_of_one_scan():
    first = [finding(SUPINE, ROW), finding(SUPINE, ROW + 8, probability=0.8)]
    assert lesions(first, [finding(PRONE, ROW)], [finding(PRONE, ROW + 2)]) == [[1, 2], [1], [1]]


def test_one_scan_numbers_every_finding():
    assert lesions([finding(SUPINE, ROW, probability=0.1), finding(SUPINE, ROW)]) == [[2, 1]]
    assert lesions([], []) == [[], []]


@pytest.mark.parametrize(("lowest", "is_mobile"), [(True, True), (False, False)])
def test_only_what_fell_to_the_lower_wall_is_mobile_and_it_stays_marked(lowest, is_mobile):
    angles = np.linspace(0, 2 * np.pi, 36)
    findings = []
    for truth, down in ((SUPINE, 1), (PRONE, -1)):
        lowness = down * truth.outward(np.full(36, ROW), angles)[:, 1]
        findings.append(finding(truth, ROW, angles[np.argmax(lowness if lowest else -lowness)]))
    lesions(*([each] for each in findings))
    assert [(each.mobile, each.marked) for each in findings] == [(is_mobile, True)] * 2
    assert findings[0].lesion == findings[1].lesion or not is_mobile
