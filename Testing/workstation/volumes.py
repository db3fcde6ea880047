"""Volumes as they lie in Slicer's scene."""

import numpy as np
import pydicom
import slicer
import vtk

from PolypCADLib.workstation.coordinates import set_volume
from PolypCADLib.workstation.detect_sections import DetectSection, ScansSection

TO_RAS = np.array([-1, -1, 1])


def load_file(path):
    """Through Slicer's own reader."""
    return slicer.modules.volumes.logic().AddArchetypeVolume(str(path), "CT")


def add_volume(volume):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "CT")
    set_volume(node, volume)
    return node


def put_under_matrix(node, matrix):
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
    node.SetAndObserveTransformNodeID(transform.GetID())


def put_under_grid(node, shifts_ras_mm):
    """Move each slice's corners, in the way of the acquisition transform that Slicer's DICOM module makes."""
    columns, rows, slices = node.GetImageData().GetDimensions()
    spacing = np.multiply(node.GetSpacing(), (columns, rows, 1))
    image = vtk.vtkImageData(origin=node.GetOrigin(), dimensions=(2, 2, slices), spacing=spacing)
    image.AllocateScalars(vtk.VTK_DOUBLE, 3)
    directions, warp = vtk.vtkMatrix4x4(), slicer.vtkOrientedGridTransform()
    node.GetIJKToRASDirectionMatrix(directions)
    warp.SetGridDirectionMatrix(directions)
    warp.SetDisplacementGridData(image)
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode")
    transform.SetAndObserveTransformToParent(warp)
    slicer.util.arrayFromGridTransform(transform)[:] = shifts_ras_mm
    node.SetAndObserveTransformNodeID(transform.GetID())


def add_stack(pixels, origins_lps_mm, row_step_lps_mm, column_step_lps_mm, transformed=True):
    """As Slicer loads a series: evenly spaced along the normal, with a transform that puts each slice right."""
    normal = np.cross(column_step_lps_mm, row_step_lps_mm)
    slice_step = normal * ((origins_lps_mm[-1] - origins_lps_mm[0]) @ normal) / (normal @ normal) / (len(pixels) - 1)
    matrix = np.eye(4)
    matrix[:3] = (np.array([column_step_lps_mm, row_step_lps_mm, slice_step, origins_lps_mm[0]]) * TO_RAS).T
    node = slicer.util.addVolumeFromArray(pixels, matrix, "CT")
    if transformed:
        even = origins_lps_mm[0] + np.outer(np.arange(len(pixels)), slice_step)
        put_under_grid(node, ((origins_lps_mm - even) * TO_RAS)[:, None, None])
    return node


def load_dicom(folder, transformed=True):
    """An axial series, by way of the DICOM database."""
    files = sorted(map(pydicom.dcmread, folder.rglob("*.dcm")), key=lambda each: each.ImagePositionPatient[2])
    first = files[0]
    pixels = np.array([each.pixel_array for each in files], np.int16) + np.int16(first.RescaleIntercept)
    along_row, along_column = np.reshape(first.ImageOrientationPatient, (2, 3)).astype(float)
    origins = np.array([each.ImagePositionPatient for each in files], float)
    steps = along_column * first.PixelSpacing[0], along_row * first.PixelSpacing[1]
    node = add_stack(pixels, origins, *steps, transformed)
    node.SetAttribute("DICOM.instanceUIDs", " ".join(each.SOPInstanceUID for each in files))
    for image in files:
        slicer.app.dicomDatabase().instances[image.SOPInstanceUID] = image.filename, image.SeriesInstanceUID
    return node


def press_run(app, panel, nodes, output):
    for selector, node in zip(panel.section(ScansSection).selectors, [*nodes, None, None], strict=False):
        selector.setCurrentNode(node)
    controls = panel.section(DetectSection).ui
    controls.outputEdit.text = str(output)
    app.click(controls.runButton)


def assert_same_findings(found, expected, moved=lambda point: point):
    """Every marked finding, within 1 mm in place and 0.5 mm in size."""
    found, expected = ([each for each in findings if each.marked] for findings in (found, expected))
    assert len(found) == len(expected) > 0
    for finding in expected:
        distances_mm = [np.linalg.norm(np.subtract(each.center_lps_mm, moved(finding.center_lps_mm))) for each in found]
        assert min(distances_mm) < 1
        assert abs(found[np.argmin(distances_mm)].size_mm - finding.size_mm) < 0.5
