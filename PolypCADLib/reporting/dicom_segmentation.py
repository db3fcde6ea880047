"""Lesion masks as a DICOM Segmentation."""

from copy import deepcopy
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import CTImageStorage

from PolypCADLib import __version__
from PolypCADLib.reporting.dicom_terms import SOFTWARE, Exported
from PolypCADLib.scans.dicom_series import Frame, Series
from PolypCADLib.scans.volume import Grid

_SAME_PLACE_MM = 0.12


def segmentation(source: Dataset, series: Series, grid: Grid, lesions: list[Exported], **about: Any) -> Dataset:
    """Frames are planes of the scan's regular grid, turned like the source images, so that no mask is resampled.

    They are the source's own slices unless those were tilted or unevenly spaced.
    """
    grid = _turned_like(series, grid)
    voxels = [np.rint(grid.to_index(each.sighting.finding.mask.points())).astype(int) for each in lesions]
    planes = np.unique(np.concatenate(voxels)[:, 0])
    origins = grid.to_lps(np.outer(planes, [1, 0, 0]))
    step_mm, *pixel_mm = grid.spacing_mm.round(6).tolist()
    cosines = grid.axes[:0:-1].ravel().round(8).tolist()

    # highdicom reads the geometry of its source, which stands here for the whole series.
    source = deepcopy(source)
    source.ImageOrientationPatient, source.ImagePositionPatient = cosines, origins[0].round(5).tolist()
    source.PixelSpacing, source.SliceThickness = pixel_mm, step_mm
    source.SOPClassUID = CTImageStorage
    result = hd.seg.Segmentation(
        [source],
        _pixels(voxels, planes, grid.shape[1:]),
        hd.seg.SegmentationTypeValues.BINARY,
        [_description(number, each) for number, each in enumerate(lesions, 1)],
        pixel_measures=hd.PixelMeasuresSequence(pixel_mm, step_mm, step_mm),
        plane_orientation=hd.PlaneOrientationSequence("PATIENT", cosines),
        plane_positions=[hd.PlanePositionSequence("PATIENT", origin) for origin in origins.round(5).tolist()],
        device_serial_number="none",
        content_label="LESIONS",
        content_description="Colon lesions. Research software, not for diagnosis.",
        **about,
    )
    _refer_to_sources(result, series, grid, voxels)
    return result


def _turned_like(series: Series, grid: Grid) -> Grid:
    """The same voxels, with rows and columns in the source's directions."""
    row_step, column_step = series.frames[0].steps_lps_mm
    cosines = np.array([np.cross(column_step, row_step), row_step, column_step]) @ grid.axes.T
    order = np.abs(cosines).argmax(axis=1)
    signs = np.sign(cosines[range(3), order])
    return grid.turned(order.tolist(), signs)


def _pixels(voxels: list[np.ndarray], planes: np.ndarray, plane_shape: tuple[int, ...]) -> np.ndarray:
    """A map of labels or, at many times the memory, one mask for each segment if any overlap."""
    together = np.concatenate(voxels)
    as_labels = len(voxels) < 256 and len(np.unique(together, axis=0)) == len(together)
    pixels = np.zeros((len(planes), *plane_shape, *([] if as_labels else [len(voxels)])), np.uint8)
    for index, (plane, row, column) in enumerate(each.T for each in voxels):
        if as_labels:
            pixels[np.searchsorted(planes, plane), row, column] = index + 1
        else:
            pixels[np.searchsorted(planes, plane), row, column, index] = 1
    return pixels


def _description(number: int, each: Exported) -> hd.seg.SegmentDescription:
    by_hand = each.sighting.by_reader or "outline" in each.sighting.edited
    return hd.seg.SegmentDescription(
        number,
        f"{each.name} ({each.lesion.status})",
        codes.SCT.MorphologicallyAbnormalStructure,
        each.finding_code,
        "SEMIAUTOMATIC" if by_hand else "AUTOMATIC",
        hd.AlgorithmIdentificationSequence(SOFTWARE, codes.DCM.ArtificialIntelligence, __version__),
        tracking_uid=each.tracking_uid,
        tracking_id=each.tracking_id,
        anatomic_regions=[each.site_code],
        display_color=hd.color.CIELabColor.from_rgb(255, 196, 0),
    )


def _refer_to_sources(result: Dataset, series: Series, grid: Grid, voxels: list[np.ndarray]) -> None:
    """Tie each frame to the source slice nearest to its outline, whether that is a file or a frame of one."""
    origins = np.array([frame.origin_lps_mm for frame in series.frames])
    same_size = grid.shape[1:] == (series.header.Rows, series.header.Columns)
    used = {}
    for groups in result.PerFrameFunctionalGroupsSequence:
        origin = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
        # A lone segment is named once, in the shared groups.
        segment = voxels[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1 if voxels[1:] else 0]
        outlined = segment[segment[:, 0] == round(grid.to_index(origin)[0])]
        nearest = int(np.abs((origins - grid.to_lps(outlined.mean(axis=0))) @ series.normal).argmin())
        frame = series.frames[nearest]
        image = _reference(frame)
        if "PerFrameFunctionalGroupsSequence" in frame.header:
            image.ReferencedFrameNumber = frame.index + 1
        coincides = same_size and np.linalg.norm(origins[nearest] - origin) < _SAME_PLACE_MM
        image.SpatialLocationsPreserved = "YES" if coincides else "NO"
        image.PurposeOfReferenceCodeSequence = [_coded(codes.DCM.SourceImageForImageProcessingOperation)]
        derivation = Dataset()
        derivation.SourceImageSequence = [image]
        derivation.DerivationCodeSequence = [_coded(codes.cid7203.SegmentationImageDerivation)]
        groups.DerivationImageSequence = [derivation]
        used[frame.header.SOPInstanceUID] = _reference(frame)
    result.ReferencedSeriesSequence[0].ReferencedInstanceSequence = list(used.values())
    result.pop("SourceImageSequence", None)


def _reference(frame: Frame) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = frame.header.SOPClassUID
    reference.ReferencedSOPInstanceUID = frame.header.SOPInstanceUID
    return reference


_coded = hd.sr.CodedConcept.from_code
