"""Finding the colon in a scan with no clicks."""

import numpy as np

from PolypCADLib.colon.blocks import to_blocks
from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.corrections import follow_mask
from PolypCADLib.colon.gravity import find_back, name_position
from PolypCADLib.colon.levels import find_untagged_levels
from PolypCADLib.colon.lumen import compute_depth, trace_lumen
from PolypCADLib.colon.padding import find_scanned_spans
from PolypCADLib.colon.plausibility import check_colonography
from PolypCADLib.colon.segmentation_warnings import (
    check_distension,
    check_enhancement,
    check_excluded_bowel,
    check_field_of_view,
)
from PolypCADLib.colon.selection import THRESHOLD, load_classifier, select_cores
from PolypCADLib.colon.survey import BLOCK_MM, survey_blocks
from PolypCADLib.kernels import side_by_side
from PolypCADLib.results.masks import part_under
from PolypCADLib.scans.scan import Scan
from PolypCADLib.scans.volume import Volume


def find_colon(scan: Scan, mask: Volume | None = None) -> Colon:
    """Segment and cleanse the colon. A reader's mask, on any grid, replaces the automatic choice of pieces."""
    scanned_spans = find_scanned_spans(scan.ct.values)
    survey = survey_blocks(to_blocks(scan.ct, BLOCK_MM, scanned_spans))
    blocks = survey.blocks
    if mask is None:
        probability = load_classifier().predict(survey.cells, survey.shapes)
        check_colonography(survey, probability > THRESHOLD)
        cores = select_cores(survey.cells, survey.shapes, probability)
        warnings = check_excluded_bowel(survey, probability)
    else:
        cores, warnings = follow_mask(survey, mask), []
    cleansed, lumen, blur_mm = trace_lumen(scan.ct, scanned_spans, survey, cores)
    ct = Volume(part_under(scan.ct, lumen), lumen.grid)
    core = cores.colon

    depth_mm, back, enhancement, cuts = side_by_side(
        lambda: compute_depth(cleansed, lumen),
        lambda: find_back(blocks, core),
        lambda: check_enhancement(survey),
        lambda: check_field_of_view(blocks, core),
    )
    warnings += cuts + check_distension(np.count_nonzero(lumen.values) * lumen.grid.voxel_mm3 / 1000)
    if not any("intravenous" in warning for warning in scan.warnings):
        warnings += enhancement
    return Colon(
        ct=ct,
        cleansed=cleansed,
        lumen=lumen,
        depth_mm=depth_mm,
        gravity_lps=None if survey.down is None else tuple((survey.down @ ct.grid.axes).tolist()),
        position=name_position(survey.down, back),
        quality_warnings=tuple(warnings),
        untagged_levels=None if survey.down is None else find_untagged_levels(survey.contents.floors[0], core),
        pelvic_floor_lps_mm=survey.pelvic_floor_lps_mm,
        blur_mm=blur_mm,
    )
