"""Lesions from what a reader drew in Slicer: markups and segmentations."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from PolypCADLib.errors import Refusal
from PolypCADLib.research.markups import SIZE, Annotation, read_markups_fcsv, read_markups_json, read_markups_table
from PolypCADLib.results.cohort import patient_rows
from PolypCADLib.results.files import refusing_damage
from PolypCADLib.results.findings import SHAPES
from PolypCADLib.results.masks import cropped_mask
from PolypCADLib.results.pseudonyms import find_keys
from PolypCADLib.results.truth import TrueLesion, Truth
from PolypCADLib.results.vocabulary import parse_scan
from PolypCADLib.scans.file_errors import DAMAGED, FileRefusal, libraries_silenced
from PolypCADLib.scans.image_files import grid_of, image_suffix
from PolypCADLib.scans.images import read_volume, to_image
from PolypCADLib.scans.volume import Volume

_DEFAULT_NAME = re.compile(r"((f|l|p|r|segment|markups\w*?|line|point ?list)([_-]\d+)*)?")
_NOT_LESIONS = ("colon", "lumen")
_LARGEST_LESION_MM = 150
_MARKUPS_READERS = {".json": read_markups_json, ".fcsv": read_markups_fcsv, ".csv": read_markups_table}


def read_annotations(table: Path) -> Truth:
    """Read the files that a table's `annotation` column names; a cohort with that column added will do.

    A patient who has a scan with no annotation is partial, as is one with a lesion whose point is placed in no scan.
    One whose annotations are all empty is negative.
    """
    truth, scan_counts, key = Truth(), dict[str, int](), find_keys([Path(table).parent])
    unplaced = set()
    for row in patient_rows(table, ["annotation"]):
        patient = row["patient"]
        scan_counts[patient] = scan_counts.get(patient, 0) + 1
        scan, position = parse_scan(row) if "scan" in row.cells else (scan_counts[patient], "")
        if scan is None:
            raise row.refusal("scan is empty. Write the number of the scan that was drawn on.")
        known, path = truth.add(patient), key.restore_path(row, "annotation")
        if path is None:
            known.partial = True
            continue
        try:
            for annotation in _read_annotation_file(path):
                name = _get_link_name(annotation)
                if lesion := _build_lesion(annotation, name, patient, scan, known.lesions):
                    known.lesions.append(replace(lesion, position=position))
                elif name or annotation.size_mm:  # otherwise it is a leftover of Slicer's place mode
                    unplaced.add((patient, name))
        except FileRefusal as refusal:
            raise row.refusal(str(refusal)) from None
        except Refusal as refusal:
            raise row.refusal(f"{refusal} The annotation is {path.name}.") from None
    for patient, _ in unplaced - {(lesion.patient, lesion.lesion) for lesion in truth.lesions}:
        truth.patients[patient].partial = True
    return Truth({patient: known for patient, known in truth.patients.items() if known.lesions or not known.partial})


def _get_link_name(annotation: Annotation) -> str:
    """Return the name that links a lesion across scans. It is empty if it is only the one that Slicer gave."""
    name = " ".join(SIZE.sub("", annotation.name).casefold().split())
    return "" if _DEFAULT_NAME.fullmatch(name) else name


def _build_lesion(
    annotation: Annotation, name: str, patient: str, scan: int, others: list[TrueLesion]
) -> TrueLesion | None:
    if annotation.center_lps_mm is None or annotation.size_mm is None:
        return None
    in_scan = [lesion.lesion for lesion in others if lesion.scan == scan]
    return TrueLesion(
        patient=patient,
        scan=scan,
        lesion=name if name and name not in in_scan else f"scan {scan} no. {len(in_scan) + 1}",
        center_lps_mm=tuple(annotation.center_lps_mm.tolist()),
        size_mm=annotation.size_mm,
        shape=next((shape for shape in SHAPES if shape in annotation.name.casefold().split()), ""),
        source="segmentation" if annotation.mask else "markups",
        mask=annotation.mask,
    )


def _read_annotation_file(path: Path) -> list[Annotation]:
    if not path.is_file():
        raise Refusal("its annotation does not exist. Correct the path.")
    if image_suffix(path):
        return list(_segments(path))
    if path.suffix.lower() not in _MARKUPS_READERS:
        raise Refusal("an annotation is a .mrk.json, .fcsv, .csv, .seg.nrrd or label image. Save it as one of those.")
    with refusing_damage("its annotation", "Save it again from Slicer."):
        return list(_MARKUPS_READERS[path.suffix.lower()](path))


def _segments(path: Path) -> Iterator[Annotation]:
    """Each connected part of each segment or label."""
    try:
        with libraries_silenced():  # a scan's reader would refuse the layers of a .seg.nrrd
            image = (
                sitk.ReadImage(path, imageIO="NrrdImageIO")
                if image_suffix(path) == ".nrrd"
                else to_image(read_volume(path))
            )
    except RuntimeError:
        raise FileRefusal(path, DAMAGED) from None
    if image.GetDimension() != 3:
        raise Refusal("its annotation is not a 3D image. Save it as a .seg.nrrd.")
    grid, tags = grid_of(image), {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    layers = sitk.GetArrayViewFromImage(image).reshape(*grid.shape, -1)
    prefixes = [key.removesuffix("ID") for key in tags if re.fullmatch(r"Segment\d+_ID", key)]
    segments = [
        # Before Slicer 4.11 each segment had a layer of its own, and these two tags did not exist.
        (tags.get(f"{each}Name", ""), int(tags.get(f"{each}Layer", each[7:-1])), int(tags.get(f"{each}LabelValue", 1)))
        for each in prefixes
    ] or [("", 0, label) for label in np.unique(layers[layers != 0])]
    if len(segments) > 255:
        raise Refusal("its annotation is an image, not a segmentation. Name the file with the outlines.")
    for name, layer, label in segments:
        if name.casefold() in _NOT_LESIONS or not (mask := cropped_mask(Volume(layers[..., layer] == label, grid))):
            continue
        parts = ndimage.label(mask.values, np.ones((3, 3, 3)))[0]
        boxes = sorted(enumerate(ndimage.find_objects(parts), 1), key=lambda each: -(parts[each[1]] == each[0]).sum())
        for number, box in boxes:
            yield _outlined(name, replace(mask.crop(box), values=parts[box] == number))


def _outlined(name: str, mask: Volume) -> Annotation:
    if np.multiply(mask.grid.shape, mask.grid.spacing_mm).max() > _LARGEST_LESION_MM:
        raise Refusal(f'a segment is over {_LARGEST_LESION_MM} mm long. If it is the colon, name it "colon".')
    shape = sitk.LabelShapeStatisticsImageFilter()
    shape.ComputeFeretDiameterOn()
    shape.Execute(sitk.ConstantPad(to_image(mask), [1] * 3, [1] * 3))
    size_mm = max(shape.GetFeretDiameter(1), *mask.grid.spacing_mm.tolist(), 1.0)
    return Annotation(name, np.array(shape.GetCentroid(1)), size_mm, mask)
