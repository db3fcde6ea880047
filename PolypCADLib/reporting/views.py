"""Each lesion as every position shows it."""

from dataclasses import dataclass, replace

import numpy as np

from PolypCADLib.reporting.endoluminal import endoluminal_picture
from PolypCADLib.reporting.pictures import slice_pictures
from PolypCADLib.reporting.sources import Sources
from PolypCADLib.results import places
from PolypCADLib.results.anatomy import COLLAPSED, UNSCANNED
from PolypCADLib.results.findings import Point
from PolypCADLib.results.lesions import Lesion, Sighting
from PolypCADLib.results.review import REJECTED
from PolypCADLib.results.study import ScanResult, SparseMap, StudyResult
from PolypCADLib.scans.volume import Volume

_MARGIN_MM = 20
_MAPPING_ERROR_MM = 12


@dataclass(frozen=True, eq=False)
class View:
    """One lesion in one scan: where it was seen, or else the place that corresponds."""

    lesion: Lesion
    scan_index: int
    center_lps_mm: Point
    sighting: Sighting | None = None
    hidden_by: str = ""
    """Why a corresponding place cannot show the lesion."""
    pictures: dict[str, np.ndarray | None] | None = None
    """None if the CT was not found."""


def standing(lesion: Lesion, scan_index: int | None = None) -> list[Sighting]:
    """The lesion's sightings, in one scan or in all, that no reader has rejected."""
    return [each for each in lesion.sightings if each.status != REJECTED and scan_index in (None, each.scan_index)]


def views_of(study: StudyResult, lesions: list[Lesion], sources: Sources) -> list[View]:
    views = []
    for index, scan in enumerate(study.scans):
        wanted = [view for lesion in lesions for view in _places(study, lesion, index)]
        # The result holds crops round its own findings. Any other place needs the CT.
        elsewhere = [view for view in wanted if not (view.sighting and view.sighting.crop)]
        margin_mm = max((view.lesion.size_mm / 2 for view in elsewhere), default=0) + _MARGIN_MM + _MAPPING_ERROR_MM
        found = sources.crops(index, [view.center_lps_mm for view in elsewhere], margin_mm) if elsewhere else []
        crops = dict(zip(elsewhere, found, strict=True))
        for view in wanted:
            crop = (view.sighting and view.sighting.crop) or crops[view]
            views.append(replace(view, pictures=_pictures(view, scan, crop)) if crop else view)
    return views


def _places(study: StudyResult, lesion: Lesion, index: int) -> list[View]:
    if seen := standing(lesion, index):
        return [View(lesion, index, each.finding.center_lps_mm, each) for each in seen]
    best = max(standing(lesion), key=lambda each: each.finding.probability)
    point = places.map_point(study, best.scan_index, index, best.finding.center_lps_mm)
    along_mm, _ = places.map_place(study, best.scan_index, index, best.finding.distance_from_anus_mm)
    line = study.scans[index].anatomy.centreline
    state = int(line.state[places.index_at(line, along_mm)])
    return [View(lesion, index, point, hidden_by={COLLAPSED: "collapsed", UNSCANNED: "not scanned"}.get(state, ""))]


def _pictures(view: View, scan: ScanResult, crop: Volume) -> dict[str, np.ndarray | None]:
    center, size_mm = view.center_lps_mm, view.lesion.size_mm
    if view.sighting:
        mask, normal = view.sighting.finding.mask, np.array(view.sighting.finding.normal_lps)
    else:
        path_point = places.frame_at(scan.anatomy.centreline, places.locate(scan.anatomy, center)[0])[0]
        mask, normal, size_mm = None, path_point - center, size_mm + _MAPPING_ERROR_MM
    inside = endoluminal_picture(_cleansed(crop, scan), center, normal, mask, size_mm=size_mm)
    return {**slice_pictures(crop, center, mask, width_mm=size_mm + 2 * _MARGIN_MM - 2), "endoluminal": inside}


def _cleansed(crop: Volume, scan: ScanResult) -> Volume:
    changes = scan.maps.get("cleansing")
    if changes is None:
        return crop
    grid = changes.grid  # only the crop's own slices of the map are unpacked: a tagged colon has millions of voxels
    corners = crop.grid.to_lps(np.array(list(np.ndindex(2, 2, 2))) * crop.grid.shape)
    slices, plane_size = grid.box_around(corners, 0)[0], grid.shape[1] * grid.shape[2]
    near = slice(*np.searchsorted(changes.flat_index, [slices.start * plane_size, slices.stop * plane_size]))
    return SparseMap(grid, changes.flat_index[near], changes.values[near]).over(crop)
