"""Write a volume as a scanner or an archive would."""

import copy
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_frames

IDENTITY = {"PatientName": "Quixote^Dulcinea", "PatientBirthDate": "19370412", "AccessionNumber": "ACC7741903"}
STUDY_UID = uid.generate_uid(entropy_srcs=["study"])


def decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def slices_of(ct, *, origins=None, signed=True, rescale=lambda index: (1, -1024), **attributes):
    """One dataset for each slice. `origins` moves the slices; `rescale` gives each one's slope and intercept."""
    grid = ct.grid
    shared = {
        **IDENTITY,
        "PatientID": "P0042",
        "PatientSex": "F",
        "StudyInstanceUID": STUDY_UID,
        "StudyDate": "20200102",
        "StudyTime": "101500",
        "StudyID": "1",
        "ReferringPhysicianName": "",
        "SeriesInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": uid.generate_uid(),
        "SeriesNumber": 2,
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientPosition": "FFS",
        "ImageOrientationPatient": decimals(grid.axes[:0:-1]),
        "PixelSpacing": decimals(grid.spacing_mm[1:]),
        "SliceThickness": f"{grid.spacing_mm[0]:.3f}",
        **attributes,
    }
    slices = []
    for index, hu in enumerate(ct.values):
        image = Dataset()
        image.update(shared)
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = decimals(grid.to_lps([index, 0, 0]) if origins is None else origins[index])
        image.RescaleSlope, image.RescaleIntercept = slope, intercept = rescale(index)
        stored = np.rint((hu.astype(float) - intercept) / slope).astype(int).astype(np.int16 if signed else np.uint16)
        image.set_pixel_data(stored, "MONOCHROME2", 16)
        slices.append(image)
    return slices


def enhanced(slices):
    """The slices as one Enhanced CT image."""

    def group(image, *keywords):
        item = Dataset()
        item.update({keyword: image[keyword].value for keyword in keywords})
        return [item]

    image, shared = copy.deepcopy(slices[0]), Dataset()
    shared.PlaneOrientationSequence = group(image, "ImageOrientationPatient")
    shared.PixelMeasuresSequence = group(image, "PixelSpacing", "SliceThickness")
    image.SharedFunctionalGroupsSequence = [shared]
    image.PerFrameFunctionalGroupsSequence = [Dataset() for _ in slices]
    for frame, each in zip(image.PerFrameFunctionalGroupsSequence, slices, strict=True):
        frame.PlanePositionSequence = group(each, "ImagePositionPatient")
        frame.PixelValueTransformationSequence = group(each, "RescaleSlope", "RescaleIntercept")
    for groups in (shared, image.PerFrameFunctionalGroupsSequence[0]):
        for sequence in groups:
            for element in sequence[0]:
                del image[element.tag]
    image.SOPClassUID = uid.EnhancedCTImageStorage
    image.set_pixel_data(np.stack([each.pixel_array for each in slices]), "MONOCHROME2", 16)
    return [image]


def compressed(images, syntax):
    for image in images:
        if syntax in (uid.RLELossless, uid.JPEGLSLossless):
            image.compress(syntax)
            continue
        frames = image.pixel_array.reshape(-1, image.Rows, image.Columns)
        image.PixelData = encapsulate([_encoded_by_gdcm(frame, syntax) for frame in frames])
        image["PixelData"].VR = "OB"
        image.file_meta.TransferSyntaxUID = syntax
    return images


def _encoded_by_gdcm(frame, syntax):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "frame.dcm")
        compressor = {uid.JPEGLosslessSV1: "JPEG", uid.JPEG2000Lossless: "JPEG2000"}[syntax]
        sitk.WriteImage(sitk.GetImageFromArray(frame), path, useCompression=True, compressor=compressor)
        written = pydicom.dcmread(path)
    assert written.file_meta.TransferSyntaxUID == syntax
    return next(generate_frames(written.PixelData, number_of_frames=1))


def save(images, folder, name=lambda index: f"{index:04}.dcm", syntax=None):
    for index, image in enumerate(images):
        path = folder / name(index)
        path.parent.mkdir(parents=True, exist_ok=True)
        if syntax:
            image.file_meta.TransferSyntaxUID = syntax
        pydicom.dcmwrite(path, image, enforce_file_format=True)
    return folder
