"""How well each stretch of the colon can be read: its width, its fluid, and what is collapsed, unscanned or thick."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.blocks import WALL_HU
from PolypCADLib.colon.centreline import distance_to_wall, rays_round
from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.curves import runs, sample, tangents
from PolypCADLib.colon.segments import CECUM, RECTUM, USUAL_LENGTH_MM
from PolypCADLib.colon.surface import WALL_LEVEL
from PolypCADLib.results.anatomy import COLLAPSED, FLUID, OPEN, UNSCANNED, Centreline, Narrowing, SegmentQuality
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.places import as_point
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.scans.volume import Volume

SECTION_STEP = 2
"""Cross-sections are measured at every second point of the path."""
NARROWEST_OPEN_RADIUS_MM = 1.5
ANAL_CANAL_MM = 50
THICK_WALL_MM = 7.0
SHORTEST_THICKENING_MM = 8
"""A haustral fold looks thick to rays that run within it, but over a shorter length than this."""
NARROWED_SHARE = 0.65

_SOFT_TISSUE_HU = (-30, 200)


@dataclass(frozen=True, eq=False)
class Sections:
    """The lumen's cross-section at each point of the path."""

    radius_mm: np.ndarray
    fluid_share: np.ndarray
    wall_mm: np.ndarray
    """The thickness of soft tissue that two thirds of the circumference reach."""
    state: np.ndarray
    hidden_fraction: np.ndarray
    """The fraction of the circumference that lies under untagged fluid."""


def measure_sections(colon: Colon, openness: Volume, points: np.ndarray) -> Sections:
    centres = points[::SECTION_STEP, None]
    rays = rays_round(tangents(points)[::SECTION_STEP])
    reach_mm = distance_to_wall(openness, centres, rays)
    reach_mm = np.minimum(reach_mm, 2 * np.median(reach_mm, axis=1, keepdims=True))

    def hu_at(distance_mm: np.ndarray) -> np.ndarray:
        return colon.ct.at(centres[:, :, None] + distance_mm[..., None] * rays[:, :, None], UNSCANNED_HU)

    equal_areas = np.sqrt([1 / 8, 3 / 8, 5 / 8, 7 / 8])
    is_fluid = hu_at(np.maximum(reach_mm - 1.5, 0)[..., None] * equal_areas) > WALL_HU
    fluid_share = (is_fluid.mean(axis=2) * reach_mm**2).sum(axis=1) / np.maximum((reach_mm**2).sum(axis=1), 1e-6)
    beyond = hu_at(reach_mm[..., None] + np.arange(3, 10))  # nearer than this, partial volume darkens the wall
    is_soft = (beyond > _SOFT_TISSUE_HU[0]) & (beyond < _SOFT_TISSUE_HU[1])
    wall_mm = np.percentile(2 + is_soft.sum(axis=2), 33, axis=1)

    hidden_fraction = _measure_hidden_fraction(colon.untagged_levels, centres + reach_mm[..., None] * rays)

    everywhere = np.arange(len(points)) / SECTION_STEP
    radius_mm, fluid_share, wall_mm, hidden_fraction = (
        np.interp(everywhere, np.arange(len(centres)), each)
        for each in (np.sqrt((reach_mm**2).mean(axis=1)), fluid_share, wall_mm, hidden_fraction)
    )
    is_open = (sample(openness, points) > WALL_LEVEL) & (radius_mm >= NARROWEST_OPEN_RADIUS_MM)
    is_open &= ~_in_another_loop(points, np.where(is_open, radius_mm, 0))
    hu, is_scanned = colon.ct.at(points, UNSCANNED_HU), colon.cleansed.at(points, UNSCANNED_HU) != UNSCANNED_HU
    state = np.where(is_open, np.where(hu > WALL_HU, FLUID, OPEN), COLLAPSED).astype(np.uint8)
    for gap in runs(~is_open):
        # The path meets the wall a little before the scan's edge does. That much is no collapse.
        is_unscanned = ndimage.maximum_filter1d(~is_scanned[gap], 13)
        state[gap][is_unscanned] = UNSCANNED
    return Sections(np.where(is_open, radius_mm, 0), fluid_share, wall_mm, state, hidden_fraction * is_open)


def _measure_hidden_fraction(levels: Volume | None, outlines_lps_mm: np.ndarray) -> np.ndarray:
    """Infer the submerged arc of each cross-section from the lengths of its level and its dry wall, as in a circle."""
    if levels is None:
        return np.zeros(len(outlines_lps_mm))
    following = np.roll(outlines_lps_mm, -1, axis=1)
    edge_mm = np.linalg.norm(following - outlines_lps_mm, axis=-1)
    on_level = (levels.at(outlines_lps_mm) + levels.at((outlines_lps_mm + following) / 2) + levels.at(following)) / 3
    # A fold hides the level from the rays of a few cross-sections.
    level_mm = ndimage.grey_closing((edge_mm * on_level).sum(axis=1), 5)
    dry_mm = np.maximum(ndimage.grey_closing(edge_mm.sum(axis=1), 5) - level_mm, 1e-3)
    fractions = np.linspace(0, 0.9, 30)
    return np.interp(level_mm / dry_mm, np.sin(np.pi * fractions) / (np.pi * (1 - fractions)), fractions)


def _in_another_loop(points: np.ndarray, radius_mm: np.ndarray) -> np.ndarray:
    """Where a bridge only cuts through lumen that the path runs along elsewhere."""
    is_crossing = np.zeros(len(points), bool)
    parts = runs(radius_mm > 0)
    for part in parts:
        longer = [each for each in parts if each.stop - each.start > part.stop - part.start]
        if longer and part.start > 0 and part.stop < min(part.start + 150, len(points)):
            others = np.r_[tuple(longer)][::3]
            outside_mm = np.linalg.norm(points[part][::3, None] - points[others], axis=-1) - radius_mm[others]
            is_crossing[part] = np.median(outside_mm.min(axis=1)) < 0
    return is_crossing


def rate_segments(line: Centreline, sections: Sections, missing_start_mm: float) -> tuple[SegmentQuality, ...]:
    """One row for each of the six segments. One that the path never reaches is wholly unexamined.

    `missing_start_mm` is the length of bowel between the pelvic floor and the path.
    """
    rows = []
    is_examined, is_colon = line.state <= FLUID, ~_in_anal_canal(line)
    for index, name in enumerate(SEGMENTS):
        within = (line.segment == index) & is_colon
        seen = within & is_examined
        area = line.radius_mm[seen] ** 2
        # Where the path stops short of the anus or the cecum, its last segment may go on unseen.
        is_cut = index == line.segment[0] > RECTUM or index == line.segment[-1] < CECUM
        whole = max(within.sum(), is_cut * USUAL_LENGTH_MM[index] / line.along_mm[1], 1)
        whole += (index == RECTUM) * missing_start_mm / line.along_mm[1]
        hidden = sections.hidden_fraction[seen]
        rows.append(
            SegmentQuality(
                segment=name,
                length_mm=float(within.sum() * line.along_mm[1]),
                diameter_mm=2 * float(np.median(line.radius_mm[seen])) if seen.any() else 0.0,
                fluid_share=float(np.average(sections.fluid_share[seen], weights=area)) if seen.any() else 0.0,
                unexamined_share=1 - float(seen.sum() / whole),
                untagged_fluid_fraction=float(np.average(hidden, weights=line.radius_mm[seen])) if seen.any() else 0.0,
            )
        )
    return tuple(rows)


def find_narrowings(line: Centreline, sections: Sections) -> tuple[Narrowing, ...]:
    """Every stretch that the path had to bridge, and every narrow one whose wall is thick most of the way round."""
    step_mm = float(line.along_mm[1])
    is_colon, is_bridged = ~_in_anal_canal(line), line.state > FLUID
    calibre_mm = ndimage.grey_closing(line.radius_mm, int(12 / step_mm) + 1)  # as if there were no folds
    is_narrow = calibre_mm < NARROWED_SHARE * ndimage.maximum_filter1d(calibre_mm, int(120 / step_mm) + 1)
    is_thick = is_narrow & (sections.wall_mm >= THICK_WALL_MM) & ~is_bridged
    is_thick = ndimage.binary_opening(is_thick, np.ones(int(SHORTEST_THICKENING_MM / step_mm) + 1))
    is_thick &= (line.along_mm > 25) & (line.along_mm < line.along_mm[-1] - 15)  # the ends taper by nature

    narrowings = []
    flags = (is_bridged | is_thick) & is_colon
    for part in runs(flags | ndimage.binary_closing(flags, np.ones(int(10 / step_mm) + 1))):
        collapsed_mm, unscanned_mm = ((line.state[part] == state).sum() * step_mm for state in (COLLAPSED, UNSCANNED))
        kind = "unscanned" if unscanned_mm > collapsed_mm else "collapsed" if collapsed_mm else "thick-walled"
        middle = (part.start + part.stop) // 2
        narrowings.append(
            Narrowing(
                kind=kind,
                center_lps_mm=as_point(line.points_lps_mm[middle]),
                distance_from_anus_mm=float(line.along_mm[middle]),
                length_mm=(part.stop - part.start) * step_mm,
                segment=SEGMENTS[line.segment[middle]],
            )
        )
    return tuple(narrowings)


def _in_anal_canal(line: Centreline) -> np.ndarray:
    """The closed stretch between an anus that the reader set and the rectum's gas."""
    return np.minimum.accumulate(line.state == COLLAPSED) & (line.along_mm < ANAL_CANAL_MM)
