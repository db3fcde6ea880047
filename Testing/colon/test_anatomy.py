"""The path, the segments and their quality, on phantoms of the layouts and faults that real colons have."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from PolypCADLib.colon.anatomy import describe_colon
from PolypCADLib.colon.curves import sample, tangents
from PolypCADLib.colon.quality import measure_sections
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.colon.surface import measure_openness
from PolypCADLib.results.anatomy import COLLAPSED, FLUID, OPEN, UNSCANNED, Landmarks
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.places import index_at, locate, on_path, segment_at
from PolypCADLib.scans.volume import Grid
from Testing.colon.courses import GRID, colon_of, course, depth_in_tube, line, misread, paint, rows_followed

RECTUM, SIGMOID, DESCENDING, TRANSVERSE, ASCENDING, CECUM = range(6)
STOMACH = line((20, -60, 335), (45, -25, 365), (50, 10, 385)), 22
ILEUM = line((-95, -45, 190), (-50, -45, 185)), 4
SMALL_BOWEL = line((-52, -45, 185), (-20, -70, 160), (30, -65, 150), (55, -45, 190), (0, -35, 215), (40, -45, 260)), 10


@cache
def whole(name="usual"):
    colon = colon_of(paint(course(name)))
    return colon, describe_colon(colon)


def assert_follows(anatomy, truth):
    """The path keeps to the true axis, in order, and passes all of it that is open."""
    rows, off_mm = rows_followed(anatomy, truth)
    assert np.median(off_mm) < 2
    assert np.diff(rows).min() > -10
    assert (off_mm < ndimage.maximum_filter1d(truth.radius_mm, 41).clip(8)[rows]).all()
    open_rows = np.flatnonzero(truth.radius_mm > 8)
    assert np.abs(open_rows[:, None] - rows).min(axis=1).max() < 25


def assert_names(anatomy, truth, segments=range(6)):
    along_mm, _ = locate(anatomy, [truth.point(each) for each in segments])
    assert [segment_at(anatomy, each) for each in along_mm] == [SEGMENTS[each] for each in segments]


@pytest.mark.parametrize("name", ["usual", "redundant"])
def test_whole_colon_has_a_centred_path_and_six_examined_segments(name):
    _, anatomy = whole(name)
    assert_follows(anatomy, course(name))
    assert_names(anatomy, course(name))
    assert (anatomy.narrowings, anatomy.warnings) == ((), ())
    assert [(row.segment, row.unexamined_share, round(row.fluid_share, 2)) for row in anatomy.quality] == [
        (each, 0, 0) for each in SEGMENTS
    ]
    assert anatomy.quality[DESCENDING].diameter_mm == pytest.approx(31, abs=3)


def test_path_suits_a_camera():
    colon, anatomy = whole("redundant")
    path = anatomy.centreline
    heading = tangents(path.points_lps_mm)
    assert np.linalg.norm(np.diff(path.points_lps_mm, axis=0), axis=1) == pytest.approx(1, abs=0.02)
    assert sample(colon.depth_mm, path.points_lps_mm)[10:-10].min() > 5
    assert np.degrees(np.linalg.norm(np.diff(heading, axis=0), axis=1)).max() < 6
    assert np.abs((heading * path.up_lps).sum(axis=1)).max() < 1e-6
    roll = (np.cross(path.up_lps[:-1], path.up_lps[1:]) * heading[1:]).sum(axis=1)
    assert np.abs(roll).max() < 0.005


@pytest.mark.parametrize(
    "ends",
    [((SIGMOID, 0.2), (SIGMOID, 0.52)), ((DESCENDING, 0.8), (TRANSVERSE, 0.12)), ((SIGMOID, 0.3), (TRANSVERSE, 0.65))],
)
@pytest.mark.parametrize("leak_mm", [4, 9])
def test_no_short_cut_where_loops_leak_into_each_other(ends, leak_mm):
    truth = course("redundant")
    leak = line(*(truth.point(*end) for end in ends)), leak_mm
    assert_follows(describe_colon(colon_of(paint(truth, leak))), truth)


def test_no_short_cut_past_a_collapse_in_a_loop_that_leaks():
    truth = course("redundant").narrowed(course("redundant").row(SIGMOID, 0.36), 25)
    leak = line(truth.point(SIGMOID, 0.15), truth.point(SIGMOID, 0.56)), 5
    assert_follows(describe_colon(colon_of(paint(truth, leak))), truth)


@pytest.mark.parametrize("name", ["usual", "redundant"])
def test_pieces_are_joined_in_order_and_each_bridge_is_listed(name):
    truth = course(name)
    places = [(SIGMOID, 0.3), (SIGMOID, 0.85), (DESCENDING, 0.6), (TRANSVERSE, 0.6), (ASCENDING, 0.3)]
    for place in places:
        truth = truth.narrowed(truth.row(*place), 40)
    colon = colon_of(paint(truth))
    anatomy, is_shut = describe_colon(colon), colon.lumen.at(truth.points) == 0
    assert_follows(anatomy, truth)
    assert [(each.kind, each.segment) for each in anatomy.narrowings] == [("collapsed", SEGMENTS[s]) for s, _ in places]
    for narrowing, place in zip(anatomy.narrowings, places, strict=True):
        assert np.linalg.norm(np.subtract(narrowing.center_lps_mm, truth.point(*place))) < 15
        assert narrowing.length_mm == pytest.approx(is_shut[truth.row(*place) - 30 :][:60].sum(), abs=12)
    descending = anatomy.quality[DESCENDING]
    assert descending.unexamined_share * descending.length_mm == pytest.approx(anatomy.narrowings[2].length_mm, abs=1)


def test_stomach_and_small_bowel_stay_off_the_path_but_on_the_surface():
    truth = course().narrowed(course().row(DESCENDING, 0.95), 30)
    anatomy = describe_colon(colon_of(paint(truth, STOMACH, ILEUM, SMALL_BOWEL)))
    assert_follows(anatomy, truth)
    assert_names(anatomy, truth)
    in_stomach = np.linalg.norm(anatomy.surface.vertices_lps_mm - STOMACH[0][0], axis=1) < 23
    assert in_stomach.sum() > 500
    assert not on_path(anatomy)[in_stomach].any()
    assert "off the path" in " ".join(anatomy.warnings)


def test_path_goes_through_fluid():
    anatomy = describe_colon(colon_of(paint(course()), fluid=np.s_[120:170, :, 128:]))
    states = anatomy.centreline.state[index_at(anatomy.centreline, locate(anatomy, course().point(DESCENDING))[0])]
    assert states == FLUID
    assert set(anatomy.centreline.state) == {OPEN, FLUID}
    assert anatomy.quality[DESCENDING].fluid_share == pytest.approx(0.37, abs=0.1)
    assert anatomy.quality[ASCENDING].fluid_share < 0.01


@pytest.mark.parametrize("missing", [np.s_[125:140], np.s_[165:]])
def test_what_was_not_scanned_is_bridged_as_such(missing):
    anatomy = describe_colon(colon_of(paint(course()), unscanned=missing))
    rows, _ = rows_followed(anatomy, course())
    assert np.diff(rows).min() > -10
    assert_names(anatomy, course(), [RECTUM, SIGMOID, CECUM])
    assert {each.kind for each in anatomy.narrowings} == {"unscanned"}
    assert UNSCANNED in anatomy.centreline.state
    caps = GRID.to_index(anatomy.surface.vertices_lps_mm[anatomy.surface.is_cap])[:, 0]
    assert len(caps) > 500
    assert np.abs(caps[:, None] - [missing.start, missing.stop or 0]).min(axis=1).max() < 2.5


@pytest.mark.parametrize(("wall_mm", "kinds"), [(12, ["thick-walled"]), (0, [])])
def test_open_narrowing_is_listed_if_its_wall_is_thick(wall_mm, kinds):
    row = course().row(TRANSVERSE)
    truth = course().narrowed(row, 60, radius_mm=6, taper_mm=8)
    tumour = depth_in_tube(truth.points[row - 8 : row + 9], 6 + wall_mm) > 0
    narrowings = describe_colon(colon_of(paint(truth), tissue=tumour)).narrowings
    assert [each.kind for each in narrowings] == kinds
    assert all(np.linalg.norm(each.center_lps_mm - truth.points[row]) < 8 for each in narrowings)


@pytest.mark.parametrize(
    "turn",
    [
        np.diag([-1.0, -1, 1]),
        np.diag([-1.0, 1, 1]),
        np.diag([-1.0, 1, -1]),
        np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
    ],
)
def test_wrong_header_changes_no_segment(turn):
    anatomy = describe_colon(misread(whole()[0], turn))
    along_mm, _ = locate(anatomy, np.array([course().point(each) for each in range(6)]) @ turn)
    assert tuple(segment_at(anatomy, each) for each in along_mm) == SEGMENTS
    assert "header" in " ".join(anatomy.warnings)


@pytest.mark.parametrize(
    ("first", "last"),
    [(RECTUM, SIGMOID), (RECTUM, DESCENDING), (RECTUM, TRANSVERSE), (DESCENDING, CECUM), (TRANSVERSE, CECUM)],
)
def test_segments_that_are_missing_count_as_unexamined(first, last):
    anatomy = describe_colon(colon_of(paint(course().only(first, last))))
    assert_names(anatomy, course(), range(first, last + 1))
    missing = [row for each, row in enumerate(anatomy.quality) if not first <= each <= last]
    assert all(row.unexamined_share >= 0.5 for row in missing)
    assert "not found" in " ".join(anatomy.warnings)


@pytest.mark.parametrize("seed", range(12))
def test_any_lumen_is_described_and_none_passes_for_a_whole_colon(seed):
    random = np.random.default_rng(seed)
    grid = Grid((60, 50, 40), random.uniform(0.6, 2.5, 3), np.zeros(3))
    depth_mm = np.full(grid.shape, -9, np.float32)
    if seed == 0:
        depth_mm[30, 20, 20] = 0.01
    elif seed == 1:
        depth_mm[:] = 9
    elif seed == 2:
        depth_mm[:] = random.normal(0, 3, grid.shape)
    for _ in range(seed // 3):
        corners = grid.to_lps(random.uniform(0, grid.shape, (2, 3)))
        depth_in_tube(line(*corners)[: random.choice([1, 500])], random.uniform(2, 20), grid, depth_mm)
    anywhere = [tuple(grid.to_lps(random.uniform(-20, 80, 3))) for _ in range(9)]
    colon = colon_of(depth_mm, grid)
    if seed == 0:
        colon.depth_mm.values[:] = 0
    for landmarks in (Landmarks(*anywhere[:2], tuple(anywhere[2:7]), tuple(anywhere[7:])), Landmarks()):
        anatomy = describe_colon(colon, landmarks)
        path, wall = anatomy.centreline, anatomy.surface
        assert len(wall.triangles)
        assert all(np.isfinite(each).all() for each in (path.points_lps_mm, path.up_lps, wall.along_mm, wall.angle_rad))
        assert (np.diff(path.along_mm) > 0).all()
        assert anatomy.warnings
    assert any(row.unexamined_share == 1 for row in anatomy.quality)


def test_corrections_restore_a_spoilt_colon():
    truth = course()
    for place in ((DESCENDING, 0.1), (TRANSVERSE, 0.3)):
        truth = truth.narrowed(truth.row(*place), 30)
    rows = np.arange(len(truth.points))
    dropped = (rows > truth.row(DESCENDING, 0.1)) & (rows < truth.row(TRANSVERSE, 0.3))
    bowel = line((75, -50, 175), (40, -40, 215), (75, -45, 250), (70, -60, 290)), 13
    spoilt = depth_in_tube(*bowel, depth_mm=depth_in_tube(truth.points, np.where(dropped, -3, truth.radius_mm)))
    with pytest.raises(AssertionError):
        assert_follows(describe_colon(colon_of(spoilt)), truth)

    # The reader adds the dropped piece, and names the pieces in order. The small bowel may even stay.
    mended = depth_in_tube(truth.points, truth.radius_mm, depth_mm=spoilt)
    order = truth.point(RECTUM), truth.point(DESCENDING), truth.point(ASCENDING)
    anatomy = describe_colon(colon_of(mended), Landmarks(piece_order_lps_mm=order))
    assert_follows(anatomy, truth)
    assert_names(anatomy, truth)


def test_reader_s_order_of_pieces_overrules_anatomy():
    truth = course().narrowed(course().row(SIGMOID, 0.8), 30).narrowed(course().row(TRANSVERSE), 30)
    order = truth.point(RECTUM), truth.point(ASCENDING), truth.point(DESCENDING)
    anatomy = describe_colon(colon_of(paint(truth)), Landmarks(piece_order_lps_mm=order))
    along_mm, _ = locate(anatomy, order)
    assert (np.diff(along_mm) > 100).all()
    assert (anatomy.centreline.state[index_at(anatomy.centreline, along_mm)] == OPEN).all()


def test_two_points_in_one_piece_set_its_direction():
    truth = course().narrowed(course().row(SIGMOID, 0.8), 30).narrowed(course().row(TRANSVERSE), 30)
    order = truth.point(RECTUM), truth.point(DESCENDING, 0.8), truth.point(DESCENDING, 0.2), truth.point(CECUM)
    along_mm, _ = locate(describe_colon(colon_of(paint(truth)), Landmarks(piece_order_lps_mm=order)), order)
    assert (np.diff(along_mm) > 100).all()


def test_bridge_follows_the_collapsed_bowel_round_a_bend():
    row = course().row(TRANSVERSE, 0.42)
    truth = course().narrowed(row, 150)
    cord = depth_in_tube(truth.points[row - 90 : row + 90], 7) > 0
    (narrowing,) = describe_colon(colon_of(paint(truth), tissue=cord)).narrowings
    assert np.linalg.norm(truth.points - narrowing.center_lps_mm, axis=1).min() < 3


def test_path_is_not_open_where_a_bridge_cuts_through_another_loop():
    colon, anatomy = whole()
    crossed = np.array(course().point(TRANSVERSE))
    bridge = line(crossed + np.array([0, 0, -60]), crossed + np.array([0, 0, 60]))
    sections = measure_sections(colon, measure_openness(colon), np.vstack([anatomy.centreline.points_lps_mm, bridge]))
    assert (sections.state[: -len(bridge) - 2] == OPEN).all()
    assert colon.lumen.at(bridge).sum() > 30
    assert (sections.state[-len(bridge) :] == COLLAPSED).all()


def test_reader_s_ends_and_boundaries_are_kept():
    truth = course()
    anus, cecum = (0.0, -20.0, -28.0), tuple(truth.wall(truth.row(ASCENDING, 0.7), np.array(1.0)))
    boundaries = (None, truth.point(SIGMOID, 0.5), None, truth.point(TRANSVERSE, 0.6), None)
    anatomy = describe_colon(whole()[0], Landmarks(anus, cecum, boundaries))
    path = anatomy.centreline
    assert np.linalg.norm(path.points_lps_mm[0] - anus) < 1
    assert np.linalg.norm(path.points_lps_mm[-1] - truth.point(ASCENDING, 0.7)) < 8
    assert path.state[0] == COLLAPSED
    assert anatomy.narrowings == ()  # the anal canal is closed by nature
    assert all(row.unexamined_share == 0 for row in anatomy.quality)
    for segment in (DESCENDING, ASCENDING):
        assert np.linalg.norm(path.points_lps_mm[np.argmax(path.segment == segment)] - boundaries[segment - 1]) < 4


def test_reader_can_reverse_the_path():
    anatomy = describe_colon(whole()[0], Landmarks(anus_lps_mm=course().point(CECUM, 1)))
    rows, _ = rows_followed(anatomy, course())
    assert np.diff(rows).max() < 10
    assert rows[0] - rows[-1] > len(course().points) - 20


def test_boundaries_out_of_order_are_reported():
    boundaries = (course().point(TRANSVERSE), course().point(SIGMOID), None, None, None)
    anatomy = describe_colon(whole()[0], Landmarks(boundaries_lps_mm=boundaries))
    assert "out of order" in " ".join(anatomy.warnings)
    assert (np.diff(anatomy.centreline.segment.astype(int)) >= 0).all()


def test_real_path_runs_from_rectum_to_cecum_across_the_gaps(real_scan):
    anatomy = describe_colon(find_colon(real_scan))
    path, wall = anatomy.centreline, anatomy.surface.vertices_lps_mm
    assert path.points_lps_mm[0, 2] < np.percentile(wall[:, 2], 1) + 10  # the gas in the rectal tube lies lower still
    right_colon = wall[(wall[:, 0] < -10) & (wall[:, 1] < -60) & (wall[:, 2] > -360)]
    assert path.points_lps_mm[-1, 0] < 0
    assert path.points_lps_mm[-1, 2] < right_colon[:, 2].min() + 25
    assert segment_at(anatomy, locate(anatomy, (5.6, -73.0, -361.9))[0]) == "sigmoid"
    assert segment_at(anatomy, locate(anatomy, (-14.6, -73.6, -337.5))[0]) == "cecum"  # a pouch beside the sigmoid
    assert all(row.unexamined_share < 0.5 for row in anatomy.quality)
    assert sum(each.kind == "unscanned" for each in anatomy.narrowings) >= 2
    assert anatomy.warnings == ()
