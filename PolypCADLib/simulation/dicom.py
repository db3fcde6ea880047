"""A simulated scan as a DICOM CT series."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmwrite, uid
from pydicom.valuerep import format_number_as_ds

from PolypCADLib import __version__
from PolypCADLib.scans.scan import UNSCANNED_HU, checksum
from PolypCADLib.simulation.simulated import SimulatedScan

_PATIENT_POSITION = {"supine": "FFS", "prone": "FFP", "decubitus": "FFDR"}
_UNKNOWN = (  # required, but allowed to be empty
    "AccessionNumber",
    "AcquisitionNumber",
    "KVP",
    "PatientBirthDate",
    "PatientSex",
    "PositionReferenceIndicator",
    "ReferringPhysicianName",
)


def write_series(simulated: SimulatedScan, folder: Path, patient: str, study_key: str, number: int) -> None:
    """One file a slice. The UIDs follow from the content, so the same seed writes the same bytes."""
    ct, key = simulated.scan.ct, checksum(simulated.scan)
    image = Dataset()
    for keyword in _UNKNOWN:
        setattr(image, keyword, None)
    image.SOPClassUID, image.Modality = uid.CTImageStorage, "CT"
    image.ImageType, image.BodyPartExamined = ["DERIVED", "SECONDARY", "AXIAL"], "COLON"
    image.PatientID, image.PatientName = patient, f"Simulated^{patient}"
    image.Manufacturer, image.SoftwareVersions = "PolypCAD", __version__
    image.StudyInstanceUID, image.StudyID = _uid("study", patient, study_key), "1"
    image.StudyDate, image.StudyTime, image.StudyDescription = "20000101", "120000", "Simulated CT colonography"
    image.SeriesInstanceUID, image.FrameOfReferenceUID = _uid("series", key), _uid("frame", key)
    image.SeriesNumber, image.SeriesDescription = number, f"Simulated {simulated.position}"
    image.PatientPosition = _PATIENT_POSITION[simulated.position]
    image.ImageOrientationPatient = _decimals(ct.grid.axes[:0:-1])
    image.SliceThickness, *image.PixelSpacing = _decimals(ct.grid.spacing_mm)
    image.RescaleSlope, image.RescaleIntercept, image.WindowCenter, image.WindowWidth = 1, 0, -200, 1500
    image.add_new("PixelPaddingValue", "SS", UNSCANNED_HU)
    folder.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(ct.values):
        image.SOPInstanceUID, image.InstanceNumber = _uid("slice", key, str(index)), index + 1
        image.ImagePositionPatient = _decimals(ct.grid.to_lps([index, 0, 0]))
        image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        dcmwrite(folder / f"{index + 1:04d}.dcm", image, enforce_file_format=True)


def _uid(*parts: str) -> uid.UID:
    return uid.generate_uid(entropy_srcs=list(parts))


def _decimals(values: np.ndarray) -> list[str]:
    return [format_number_as_ds(value) for value in values.round(6).ravel().tolist()]
