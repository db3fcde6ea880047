"""From a segmented colon to its path, segments, quality and wall."""

from dataclasses import replace
from functools import partial

import numpy as np

from PolypCADLib.colon.centreline import trace_centreline
from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.curves import distances_along, tangents, untwisted_up
from PolypCADLib.colon.path_warnings import check_path
from PolypCADLib.colon.quality import find_narrowings, measure_sections, rate_segments
from PolypCADLib.colon.rectal_tube import find_rectal_tube
from PolypCADLib.colon.route import find_route
from PolypCADLib.colon.segments import ASCENDING, CECUM, RECTUM, fit_segments, measure_missing_start_mm
from PolypCADLib.colon.skeleton import find_skeleton
from PolypCADLib.colon.surface import WALL_LEVEL, draw_wall, find_caps, measure_openness
from PolypCADLib.colon.unfolding import unfold
from PolypCADLib.colon.valve import find_valve
from PolypCADLib.results.anatomy import Anatomy, Centreline, Landmarks
from PolypCADLib.results.places import locate
from PolypCADLib.scans.volume import Volume

AUTOMATIC = Landmarks()


def describe_colon(colon: Colon, landmarks: Landmarks = AUTOMATIC) -> Anatomy:
    """Describe any lumen that is not empty. One that does not look like a whole colon gets warnings."""
    openness = measure_openness(colon)
    if not colon.depth_mm.values.any():  # the lumen is nowhere as wide as the distance map's voxels
        colon = replace(colon, depth_mm=Volume((openness.values > WALL_LEVEL).astype(np.float32), openness.grid))
    ends = [np.array(point) for point in (landmarks.anus_lps_mm, landmarks.cecum_lps_mm) if point is not None]
    skeleton = find_skeleton(colon.depth_mm, ends)
    points = trace_centreline(find_route(colon, skeleton.stretches, landmarks), colon.depth_mm, openness, landmarks)

    sections = measure_sections(colon, openness, points)
    along_mm = np.linspace(0, distances_along(points)[-1], len(points))
    up = untwisted_up(tangents(points))
    unnamed = np.zeros(len(points), np.uint8)
    line = Centreline(points, along_mm, up, sections.radius_mm, sections.state, unnamed, sections.hidden_fraction)
    vertices, triangles = draw_wall(openness)
    surface = unfold(vertices, triangles, find_caps(colon.cleansed, vertices), line, skeleton)

    known_mm = _known_starts_mm(Anatomy(line, surface, (), ()), landmarks)
    floor = None if landmarks.anus_lps_mm else colon.pelvic_floor_lps_mm
    fit_path = partial(fit_segments, points, line.radius_mm, count=200, pelvic_floor_lps_mm=floor)
    fit = fit_path(known_starts_mm=known_mm)
    valve = find_valve(colon.cleansed, openness, line) if fit.starts_mm[ASCENDING] < along_mm[-1] else None
    if valve and not any(known_mm.get(segment, 0) > valve.distance_from_anus_mm for segment in range(CECUM)):
        fit = fit_path(known_starts_mm={CECUM: valve.distance_from_anus_mm, CECUM + 1: along_mm[-1]} | known_mm)
    segment = np.searchsorted(fit.starts_mm[1:-1], np.minimum(along_mm, along_mm[-1] - 1e-3), side="right")
    line = replace(line, segment=segment.astype(np.uint8))
    quality = rate_segments(line, sections, measure_missing_start_mm(points, floor))
    tube = find_rectal_tube(colon.ct, np.array(colon.pelvic_floor_lps_mm or points[0]))
    anatomy = Anatomy(line, surface, quality, find_narrowings(line, sections), valve=valve, rectal_tube=tube)
    return replace(anatomy, quality_warnings=tuple(check_path(anatomy, fit, known_mm)))


def _known_starts_mm(anatomy: Anatomy, landmarks: Landmarks) -> dict[int, float]:
    """Where the reader says that segments start."""
    known = {
        segment: float(locate(anatomy, point)[0])
        for segment, point in enumerate(landmarks.boundaries_lps_mm, 1)
        if point is not None
    }
    if landmarks.anus_lps_mm is not None:
        known[RECTUM] = 0.0
    if landmarks.cecum_lps_mm is not None:
        known[CECUM + 1] = float(anatomy.centreline.along_mm[-1])
    return dict(sorted(known.items()))
