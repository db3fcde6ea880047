"""The quality warnings that follow from the coarse segmentation."""

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.blocks import Blocks
from PolypCADLib.colon.morphology import erode
from PolypCADLib.colon.selection import MIN_DOUBT, THRESHOLD
from PolypCADLib.colon.survey import Survey
from PolypCADLib.results.places import rounded_point
from PolypCADLib.results.quality_warnings import LIMITATION, QualityWarning

MIN_EXCLUDED_ML = 8
POOR_DISTENSION_ML = 400
MIN_OPENING_MM2 = 120
"""A smaller opening at the edge of the scan is the rectal tube."""
ENHANCED_HU = (88, 220)
"""Without intravenous contrast, no large organ is this dense."""


def check_excluded_bowel(survey: Survey, probability: np.ndarray) -> list[QualityWarning]:
    """Warn of each sizeable component that was excluded although its cells' `probability` of being colon is not low."""
    cells, shapes, grid = survey.cells, survey.shapes, survey.blocks.grid
    is_doubtful = (probability > MIN_DOUBT) & (probability <= THRESHOLD)
    component = cells.group((cells.neck_mm > 0) & is_doubtful[cells.pairs].all(axis=1))
    volumes_ml, warnings = np.bincount(component, shapes.volume_ml * is_doubtful), []
    for number in np.flatnonzero(volumes_ml >= MIN_EXCLUDED_ML):
        center_mm = shapes.centers_mm[np.argmax(shapes.radius_mm * (component == number))] * [survey.headward, 1, 1]
        position, volume_ml = rounded_point(grid.to_lps(center_mm / grid.spacing_mm)), round(volumes_ml[number])
        message = (
            f"{volume_ml} ml of bowel at {format_position(position)} may be colon, and was not searched. "
            "If it is colon, add that piece and run again."
        )
        warnings.append(QualityWarning("excluded-bowel", message, LIMITATION, (), position, volume_ml, "ml"))
    return warnings


def check_field_of_view(blocks: Blocks, core: np.ndarray) -> list[QualityWarning]:
    """Warn wherever the lumen meets the edge of the field, or the first or last slice. Gaps have their own warning."""
    is_cut = core & blocks.field_edge
    present = np.flatnonzero(blocks.present)
    ends = np.clip(present[[0, -1]], 1, len(core) - 2)  # cells leave out the outermost blocks
    is_cut[ends] = core[ends]
    openings, warnings = ndimage.label(is_cut, np.ones((3, 3, 3)))[0], []
    areas_mm2 = np.bincount(openings[is_cut]) * blocks.grid.voxel_mm3 ** (2 / 3)
    for number in np.flatnonzero(areas_mm2 >= MIN_OPENING_MM2):
        position = rounded_point(blocks.grid.to_lps(np.argwhere(openings == number).mean(axis=0)))
        message = (
            f"The field of view cuts the colon at {format_position(position)}. What lies outside it was not searched."
        )
        area_cm2 = round(areas_mm2[number] / 100, 1)
        warnings.append(QualityWarning("field-of-view", message, LIMITATION, (), position, area_cm2, "cm2"))
    return warnings


def check_distension(lumen_ml: float) -> list[QualityWarning]:
    if lumen_ml >= POOR_DISTENSION_ML:
        return []
    message = f"Only {lumen_ml:.0f} ml of colon is distended. Polyps in collapsed sections cannot be found."
    return [QualityWarning("distension", message, LIMITATION, extent=round(lumen_ml), extent_unit="ml")]


def check_enhancement(survey: Survey) -> list[QualityWarning]:
    """Warn if the liver or spleen is enhanced: files other than DICOM do not say that contrast was injected."""
    hu = survey.blocks.mean_hu[::2, ::2, ::2]
    smooth_hu = ndimage.uniform_filter(hu.astype(np.float32), 3)
    is_dense = (smooth_hu > ENHANCED_HU[0]) & (smooth_hu < ENHANCED_HU[1]) & (np.abs(hu - smooth_hu) < 45)
    organs = ndimage.label(erode(is_dense, 3))[0]  # bones, bowel and the stomach are too thin or too uneven for this
    if np.bincount(organs[organs > 0], minlength=1).max() * 8 * survey.blocks.block_ml < 20:
        return []
    message = "The organs look enhanced by intravenous contrast. An enhancing polyp may be taken for tagged stool."
    return [QualityWarning("intravenous-contrast", message)]


def format_position(lps_mm: tuple[float, float, float]) -> str:
    return "LPS ({:.0f}, {:.0f}, {:.0f}) mm".format(*lps_mm)
