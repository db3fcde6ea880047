import numpy as np
import pytest
import slicer

from PolypCADLib.results.folder import read_result
from PolypCADLib.workstation.coordinates import mask_of, to_lps


def test_slicers_own_readers_put_the_results_files_in_their_places(app, tube_result):
    (scan,) = read_result(tube_result).scans
    files, marked = tube_result / "run-1" / "scan-1", [each for each in scan.findings if each.marked]

    node = slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(files / "segmentation.seg.nrrd"))
    colon, *polyps = map(node.GetSegmentation().GetSegment, node.GetSegmentation().GetSegmentIDs())
    assert [each.GetName() for each in (colon, *polyps)] == ["Colon", "Lesion 1 (10.0 mm)", "Lesion 2 (10.0 mm)"]
    for segment, mask in zip((colon, *polyps), (scan.lumen, *(each.mask for each in marked)), strict=True):
        assert np.allclose(mask_of(segment).points(), mask.points())

    ids = [
        slicer.modules.markups.logic().LoadMarkups(str(files / f"{name}.mrk.json"))
        for name in ("findings", "centreline")
    ]
    points, curve = (
        to_lps(slicer.util.arrayFromMarkupsControlPoints(slicer.mrmlScene.GetNodeByID(each))) for each in ids
    )
    assert points == pytest.approx(np.array([each.center_lps_mm for each in marked]))
    assert curve[[0, -1]] == pytest.approx(scan.anatomy.centreline.points_lps_mm[[0, -1]])

    wall = slicer.modules.models.logic().AddModel(str(files / "surface.vtp"))
    assert np.allclose(to_lps(slicer.util.arrayFromModelPoints(wall)), scan.anatomy.surface.vertices_lps_mm)
    assert wall.GetPolyData().GetNumberOfPolys() == len(scan.anatomy.surface.triangles)
