"""A result made without the detector: a straight tube along S, with a tall fold, three bumps and a collapse."""

from dataclasses import replace

import numpy as np
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from PolypCADLib.models.model import load_model
from PolypCADLib.results.anatomy import COLLAPSED, Surface
from PolypCADLib.results.folder import write_result
from PolypCADLib.results.study import SparseMap, StudyResult
from PolypCADLib.scans.images import write_volume
from PolypCADLib.scans.scan import Scan, Source, checksum
from PolypCADLib.scans.volume import Grid, Volume
from Testing.results import made_up

GRID = Grid((200, 60, 60), np.ones(3), np.array([10.0, -50.0, 100.0]))
RADIUS_MM, BUMP_RADIUS_MM = 13, 5
FOLD_MM, COLLAPSE_MM = 50, (140, 165)
POLYP_MM, STOOL_MM, FAINT_MM = BUMPS_MM = 80, 110, 25
"""Distances along the tube. The polyp and the tagged stool are marked, and the faint candidate is not."""


def at(along_mm, left_mm=0.0, back_mm=0.0):
    return GRID.to_lps([along_mm, 30 + back_mm, 30 + left_mm])


def write_tube_result(folder):
    along, back, left = np.indices(GRID.shape) - np.array([0, 30, 30])[:, None, None, None]
    from_axis = np.hypot(back, left)
    bumps = {mm: np.hypot(along - mm, np.hypot(back, left - RADIUS_MM)) - BUMP_RADIUS_MM for mm in BUMPS_MM}
    fold = np.maximum(np.abs(along - FOLD_MM) - 1.5, 6 - from_axis)
    ends = np.minimum(95 - np.abs(along - 100), np.maximum(COLLAPSE_MM[0] - along, along - COLLAPSE_MM[1]))
    depth = np.min([RADIUS_MM - from_axis, fold, ends, *bumps.values()], axis=0) - 0.01
    tissue = np.where(bumps[STOOL_MM] < 1, 700, 40)
    ct = Volume((-1000 + (tissue + 1000) * np.clip(0.5 - depth / 1.5, 0, 1)).astype(np.int16), GRID)
    write_volume(ct, folder / "tube.nrrd")

    findings = []
    for lesion, (mm, score) in enumerate([(POLYP_MM, 0.9), (STOOL_MM, 0.6), (FAINT_MM, 0.2)], 1):
        mask = Volume((bumps[mm] <= 0) & (from_axis < RADIUS_MM), GRID).around(at(mm, 10), 8)
        findings.append(made_up.finding(mm, 10, score, lesion, GRID, mask=mask))
    anatomy = made_up.anatomy(GRID)
    anatomy.centreline.state[slice(*COLLAPSE_MM)] = COLLAPSED
    on_polyp, on_stool = (np.flatnonzero(bumps[mm] < 0) for mm in (POLYP_MM, STOOL_MM))
    maps = {
        name: SparseMap(GRID, on_polyp, np.full(len(on_polyp), 0.8)) for name in ("k2", "likelihood", "probability")
    }
    scan = made_up.scan(
        findings,
        checksum(Scan(ct)),
        GRID,
        source=Source(folder / "tube.nrrd"),
        position="supine",
        lumen=Volume(depth > 0, GRID),
        anatomy=replace(anatomy, surface=_surface(depth)),
        maps=maps | {"cleansing": SparseMap(GRID, on_stool, np.full(len(on_stool), -1000, np.int16))},
    )
    study = StudyResult(scans=[scan], matchings={}, threshold=0.5, model_hash=load_model().hash)
    write_result(study, folder / "result")
    return folder / "result"


def _surface(depth):
    image = vtk.vtkImageData(dimensions=depth.shape[::-1], origin=GRID.origin_lps_mm)
    image.GetPointData().SetScalars(numpy_to_vtk(-depth.ravel(), True))
    contour = vtk.vtkFlyingEdges3D(input_data=image)
    contour.SetValue(0, 0)
    contour.Update()
    vertices = vtk_to_numpy(contour.GetOutput().GetPoints().GetData()).copy()
    triangles = vtk_to_numpy(contour.GetOutput().GetPolys().GetConnectivityArray()).reshape(-1, 3).astype(np.int32)
    left, back, along = (vertices - at(0)).T
    return Surface(vertices, triangles, along, np.arctan2(-left, back), np.zeros(len(along), bool))
