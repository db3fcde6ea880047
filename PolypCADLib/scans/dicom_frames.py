"""Read the header of one DICOM file into frames with their geometry."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.misc import is_dicom
from pydicom.tag import Tag

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.file_errors import DAMAGED, FileRefusal

CT_CLASSES = (
    pydicom.uid.CTImageStorage,
    pydicom.uid.EnhancedCTImageStorage,
    pydicom.uid.LegacyConvertedEnhancedCTImageStorage,
)
LARGEST_BARE_FILE_BYTES = 4_000_000
"""Old archives hold slices without DICOM's preamble. A larger file without one is not worth parsing."""
DEFERRED_BYTES = 4096
PIXEL_MODULE = (
    *("SamplesPerPixel", "NumberOfFrames", "Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit"),
    *("PixelRepresentation", "PixelData"),
)
_FRAME_KEYWORDS = (
    *("SOPClassUID", "SOPInstanceUID", "PatientID", "SeriesInstanceUID", "ImageType", "AcquisitionNumber"),
    *("Modality", "PatientPosition", "SeriesNumber", "SeriesDescription", "StudyInstanceUID", "StudyDate"),
    *("FrameOfReferenceUID", "ConvolutionKernel", "SeriesTime", "TemporalPositionIdentifier"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "InstanceNumber"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"),
    *("RescaleSlope", "RescaleIntercept", "PixelPaddingValue", "PhotometricInterpretation", *PIXEL_MODULE),
)
_FRAME_TAGS = {keyword: Tag(keyword) for keyword in _FRAME_KEYWORDS}
"""What is read of every file. The whole header takes twice as long, and is read once for each series."""


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice: a file, or one frame of a multi-frame file. `header` holds only what places and decodes it."""

    path: Path
    header: Dataset
    index: int
    origin_lps_mm: np.ndarray
    steps_lps_mm: np.ndarray
    """From one row to the next, and from one column to the next."""

    def get_number(self, group: str, keyword: str) -> float | None:
        numbers = _get_numbers(self.path, self.header, self.index, group, keyword, 1)
        return None if numbers is None else float(numbers[0])

    @property
    def thickness_mm(self) -> float:
        """The stated thickness, or 0. Positions place the slices, so an invalid value is not an error."""
        with suppress(Refusal):
            return self.get_number("PixelMeasuresSequence", "SliceThickness") or 0.0
        return 0.0

    @property
    def instance_number(self) -> int:
        text = get_label(self.header, "InstanceNumber")
        return int(text) if text.isdecimal() else 0


def get_label(header: Dataset, keyword: str) -> str:
    """Return a text attribute for comparison with other files'. It skips pydicom's conversion, which is slow."""
    element = header.get_item(_FRAME_TAGS[keyword], keep_deferred=True)
    value = None if element is None else element.value
    text = value.decode("latin-1") if isinstance(value, bytes) else "" if value is None else str(value)
    return text.strip(" \0").upper()


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turn the many errors of parsing a damaged file into one refusal. pydicom's warnings may quote a header."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Refusal, MemoryError, PermissionError):
        raise
    except Exception:
        raise FileRefusal(path, DAMAGED) from None


def read_header(path: Path) -> Dataset | None:
    """Return the header of an image, with its pixels left on disk. Return None for a DICOM file that is no image.

    Raise InvalidDicomError if the file is not DICOM at all.
    """
    has_preamble = is_dicom(path)
    if has_preamble or has_dicom_suffix(path) or path.stat().st_size <= LARGEST_BARE_FILE_BYTES:
        try:
            with refusing_damage(path):
                tags = list(_FRAME_TAGS.values())
                header = pydicom.dcmread(path, defer_size=DEFERRED_BYTES, force=True, specific_tags=tags)
                if "PixelData" in header and "Rows" in header and "Columns" in header:
                    return header
                if get_sop_class(header) not in (*CT_CLASSES, None):
                    return None
                raise FileRefusal(path, f"has no pixel data. It was saved as a header only, or it {DAMAGED}")
        except (Refusal, MemoryError):  # other files' bytes can read as a huge length
            if has_preamble:
                raise
    raise pydicom.errors.InvalidDicomError


def has_dicom_suffix(path: Path) -> bool:
    return path.suffix.lower() in (".dcm", ".ima")


def get_sop_class(header: Dataset) -> str | None:
    return header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID") or None


def build_frames(path: Path, header: Dataset) -> list[Frame]:
    """Return no frames if any lacks its geometry."""
    frames, frame_count = [], len(header.get("PerFrameFunctionalGroupsSequence") or [header])
    if int(header.get("NumberOfFrames") or 1) != frame_count:
        return []
    for index in range(frame_count):
        origin = _get_numbers(path, header, index, "PlanePositionSequence", "ImagePositionPatient", 3)
        cosines = _get_numbers(path, header, index, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
        spacing_mm = _get_numbers(path, header, index, "PixelMeasuresSequence", "PixelSpacing", 2)
        if origin is None or cosines is None or spacing_mm is None:
            return []
        lengths = np.linalg.norm(cosines.reshape(2, 3)[::-1], axis=1)
        if not (lengths.all() and spacing_mm.all()):
            return []
        steps = cosines.reshape(2, 3)[::-1] * (np.abs(spacing_mm) / lengths)[:, None]
        frames.append(Frame(path, header, index, origin, steps))
    return frames


def parse_decimals(value: Any) -> np.ndarray:
    """Convert a DS value. pydicom leaves it as text if it is not conformant, as with a decimal comma."""
    items = np.array([] if value in (None, "") else value, object).ravel()
    return np.array([item.replace(",", ".") if isinstance(item, str) else item for item in items], float)


def _get_numbers(path: Path, header: Dataset, index: int, group: str, keyword: str, count: int) -> np.ndarray | None:
    """Return None unless the attribute has `count` finite values."""
    with refusing_damage(path):
        value = _get_frame_value(header, index, group, keyword)
    try:
        numbers = parse_decimals(value)
    except ValueError:
        raise FileRefusal(path, f"has an invalid {keyword}: {value!s:.60} is not {count} number(s).") from None
    return numbers if numbers.size == count and np.isfinite(numbers).all() else None


def _get_frame_value(header: Dataset, index: int, group: str, keyword: str) -> Any:
    """An attribute from the frame's own functional groups, the shared ones, or the top level."""
    if _FRAME_TAGS["PerFrameFunctionalGroupsSequence"] in header:
        shared = header.get("SharedFunctionalGroupsSequence") or []
        for groups in (header.PerFrameFunctionalGroupsSequence[index], *shared):
            if groups.get(group) and keyword in groups[group][0]:
                return groups[group][0].get(keyword)
    element = header.get(_FRAME_TAGS[keyword])
    return None if element is None else element.value
