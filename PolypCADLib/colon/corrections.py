"""A reader's corrections to the colon: a mask of their own, and pieces picked with one click."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from PolypCADLib.colon.blocks import to_blocks
from PolypCADLib.colon.lumen import trace_lumen
from PolypCADLib.colon.morphology import bounds, by_label, dilate, erode
from PolypCADLib.colon.padding import find_scanned_spans
from PolypCADLib.colon.selection import THRESHOLD, load_classifier, select_cores
from PolypCADLib.colon.survey import BLOCK_MM, Survey, survey_blocks
from PolypCADLib.colon.territory import MAX_STOOL_ML, Cores
from PolypCADLib.errors import Refusal
from PolypCADLib.scans.images import resample_onto
from PolypCADLib.scans.scan import Scan
from PolypCADLib.scans.volume import Volume

CLICK_REACH_MM = 8
MAX_FRAGMENT_ML = 0.75


def piece_at(scan: Scan, point_lps_mm: ArrayLike) -> Volume:
    """The piece of gas and tagged fluid at or beside a point, as a boolean crop of the scan's grid.

    A piece ends at a wall, and where the classifier sees colon change into other bowel, as at an open valve.
    """
    scanned_spans = find_scanned_spans(scan.ct.values)
    survey = survey_blocks(to_blocks(scan.ct, BLOCK_MM, scanned_spans))
    cells = survey.cells
    is_colon = load_classifier().predict(cells, survey.shapes) > THRESHOLD
    component = cells.group((cells.neck_mm > 0) & np.equal(*is_colon[cells.pairs].T))
    labels = by_label(component.astype(np.int32), cells.labels)
    # What was taken for lung can be picked too: the reader knows better.
    lungs = ndimage.label(survey.gas.lung)[0]
    choices = np.where(lungs > 0, lungs + component.max(), labels)
    near = Volume(choices, survey.blocks.grid).around(point_lps_mm, CLICK_REACH_MM)
    if not near.values.any():
        raise Refusal("There is no piece of bowel at this point. Click inside its gas, or paint it in the mask.")
    nearest = np.linalg.norm(near.points() - point_lps_mm, axis=1).argmin()
    is_selected = choices == near.values[near.values > 0][nearest]
    lumen = trace_lumen(scan.ct, scanned_spans, survey, Cores(is_selected, (cells.labels > 0) & ~is_selected))[1]
    if not lumen.values.any():
        raise Refusal("What lies at this point is neither gas nor tagged fluid. Click inside the bowel.")
    return lumen.crop(bounds(lumen.values, 1))


def follow_mask(survey: Survey, mask: Volume) -> Cores:
    """Return the cores of the colon and its neighbors according to `mask`.

    The mask says which gas and fluid is colon. The wall is still placed by the CT, so a rough outline is enough.
    """
    blocks, labels = survey.blocks, survey.cells.labels
    inside = resample_onto(Volume(mask.values != 0, mask.grid), blocks.grid).values & blocks.scanned
    fraction = np.bincount(labels[inside], minlength=survey.cells.count) / np.maximum(survey.shapes.sums["blocks"], 1)
    fraction[0] = 0
    # A mask that stops short of the wall is completed, and one that overlaps a neighbor does not take it.
    core = (by_label(fraction > 0.5, labels) & dilate(inside)) | ((labels > 0) & dilate(erode(inside, 2), 2))
    core |= inside & blocks.gas & ~survey.gas.gut
    if not core.any():
        raise Refusal(
            "The colon mask covers no gas or tagged fluid in this scan. Check that it was drawn on this scan."
        )
    # Coats and stool on the mask's wall are treated as they are without a mask, so a correction does not change them.
    shapes, group = survey.shapes, survey.shapes.groups["4mm"]
    is_small = (np.bincount(group, shapes.volume_ml) < MAX_STOOL_ML) & (np.bincount(group, shapes.sums["gas"]) == 0)
    is_fragment = (shapes.sums["gas"] < 0.2 * shapes.sums["blocks"]) & (shapes.volume_ml < MAX_FRAGMENT_ML)
    is_residue = by_label(is_small[group] | is_fragment, labels) & (labels > 0)
    automatic = select_cores(survey.cells, shapes, load_classifier().predict(survey.cells, shapes))
    core = np.where(is_residue, automatic.colon & dilate(inside, 2), core)
    neighbor = (labels > 0) & ~core & (~is_residue | automatic.neighbor)
    return Cores(core, neighbor, limit=dilate(inside, 2))
