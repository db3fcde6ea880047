"""A Scan from the pixels of a DICOM series."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.pixels import get_decoder

from PolypCADLib.errors import Refusal
from PolypCADLib.scans import checks
from PolypCADLib.scans.assembly import SliceAt, assemble_slices
from PolypCADLib.scans.dicom_frames import PIXEL_MODULE, Frame, parse_decimals, refusing_damage
from PolypCADLib.scans.dicom_series import Series
from PolypCADLib.scans.file_errors import DAMAGED, FileRefusal, libraries_silenced
from PolypCADLib.scans.scan import UNSCANNED_HU, Scan, Source

_BROKEN_JPEG = re.compile(rb"[Pp]remature end|bad Huffman|\d\d extraneous bytes")
"""The decoder only prints these, and returns wrong pixels. Sound encoders leave a spare byte or two."""
_COMPRESSED_SYNTAXES = (
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *(uid.JPEG2000Lossless, uid.JPEG2000, uid.RLELossless),
)
"""Those that every supported version of GDCM decodes."""
_PRIVATE_SYNTAXES = {"1.3.46.670589.33.1.4.1": uid.ExplicitVRLittleEndian}
"""Philips' private name for the standard encoding."""
_DETECTED_SYNTAXES: dict[tuple[bool | None, bool | None], uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
"""For a file without file meta information, by pydicom's (is_implicit_vr, is_little_endian)."""
_RESCALE = "PixelValueTransformationSequence"


def check_series(series: Series) -> None:
    """Refuse what the headers already rule out."""
    header = series.header
    checks.check_shape((len(series.frames), header.Rows, header.Columns))
    checks.check_thickness(series.thickness_mm)
    if header.get("SamplesPerPixel", 1) != 1 or header.get("BitsAllocated", 16) <= 8:
        raise Refusal(
            "The images are 8-bit or colour pictures, not Hounsfield units (HU). Export the original CT series."
        )
    for keyword in ("BitsAllocated", "PixelRepresentation"):
        if header.get(keyword) is None:
            raise FileRefusal(series.first_file, f"has no {keyword}, which decoding needs. Export it with that kept.")


def read_series(series: Series, source: Source) -> Scan:
    frames, shape = series.frames, (series.header.Rows, series.header.Columns)
    headers = {frame.path: frame.header for frame in frames}

    @lru_cache(maxsize=2)
    def stored_in(file: Path) -> np.ndarray:
        return _decode_pixels(file, headers[file]).reshape(-1, *shape)

    intercepts = [frame.get_number(_RESCALE, "RescaleIntercept") for frame in frames]
    if None in intercepts and any(intercepts):
        cause = "has no RescaleIntercept, unlike the other slices, so its values are not in HU. Export it again."
        raise FileRefusal(frames[intercepts.index(None)].path, cause)

    def slice_at(index: int) -> np.ndarray:
        frame = frames[index]
        with refusing_damage(frame.path):
            return _rescaled(stored_in(frame.path)[frame.index], frame, intercepts[index] or 0.0)

    origins = np.array([frame.origin_lps_mm for frame in frames])
    scan = assemble_slices(slice_at, shape, origins, frames[0].steps_lps_mm, source, series.thickness_mm)
    _check_not_interleaved(slice_at, origins @ series.normal)
    return replace(scan, warnings=(*scan.warnings, *series.warnings, *_header_warnings(series)))


def _check_not_interleaved(slice_at: SliceAt, heights_mm: np.ndarray) -> None:
    """Reject two scans with indistinguishable headers: a slice then resembles its second neighbor, not its first."""
    order = np.unique(heights_mm.round(2), return_index=True)[1]
    starts = [start for start in np.linspace(0, len(order), 7, dtype=int)[1:-1] if start + 3 <= len(order)]
    alternating_count = 0
    for start in starts:
        first, second, third = (slice_at(index)[::4, ::4].astype(np.float32) for index in order[start : start + 3])
        near_hu = min(np.abs(second - first).mean(), np.abs(third - second).mean())
        alternating_count += bool(near_hu > 2 * np.abs(third - first).mean() + 20)
    if alternating_count > 1:
        raise Refusal(
            "The slices of two scans alternate, and no header attribute tells them apart. "
            "Put each scan in a directory of its own, or export them with their series UIDs."
        )


def _check_field_of_view(series: Series) -> Iterator[str]:
    """Resizing an image without updating its header leaves PixelSpacing at odds with ReconstructionDiameter."""
    header, spacing_mm = series.header, float(np.linalg.norm(series.frames[0].steps_lps_mm[0]))
    with suppress(ValueError, IndexError):
        expected_mm = parse_decimals(series.text("ReconstructionDiameter"))[0] / header.Rows
        if header.Rows != header.Columns or not expected_mm > 0 or abs(expected_mm / spacing_mm - 1) < 0.1:
            return
        conflict = f"PixelSpacing is {spacing_mm:.3g} mm, but ReconstructionDiameter implies {expected_mm:.3g} mm."
        # Cropping and padding change the matrix and leave the spacing valid. 1 mm is a converter's default.
        if spacing_mm == 1 and "DERIVED" not in series.text("ImageType"):
            raise FileRefusal(series.first_file, f"has a header that contradicts itself: {conflict} Export it again.")
        yield f"{conflict} Unless the images were cropped, padded or reformatted, every size is wrong."


def _header_warnings(series: Series) -> Iterator[str]:
    yield from _check_field_of_view(series)
    if series.text("LossyImageCompression") == "01":
        yield "The images went through lossy compression, which can blur small polyps. Use the originals if you can."
    # Scanners record oral tagging in the same attributes as an injection.
    stated = f"{series.text('ContrastBolusRoute')} {series.text('ContrastBolusAgent')}"
    routes = [
        route.get("CodeMeaning", "")
        for agent in series.header.get("ContrastBolusAgentSequence") or []
        for route in agent.get("ContrastBolusAdministrationRouteSequence") or []
    ]
    if re.search(r"\bi\.?v\b|intraven", " ".join([stated, *routes]), re.IGNORECASE):
        yield "The header states intravenous contrast. An enhancing polyp may be taken for tagged stool."


def _decode_pixels(path: Path, header: Dataset) -> np.ndarray:
    syntax = header.file_meta.get("TransferSyntaxUID") or _DETECTED_SYNTAXES[header.original_encoding]
    header.file_meta.TransferSyntaxUID = syntax = _PRIVATE_SYNTAXES.get(syntax, syntax)
    on_disk = header.get_item("PixelData", keep_deferred=True)
    try:
        if syntax in uid.UncompressedTransferSyntaxes:
            return _decode_uncompressed(path, header)
        with suppress(RuntimeError):
            if not syntax.is_private:
                return _decompress(header)
    finally:
        header[on_disk.tag] = on_disk  # or the headers would keep a second copy of the scan alive
    if syntax in _COMPRESSED_SYNTAXES:
        raise FileRefusal(path, DAMAGED)
    name = "" if syntax.name == syntax else f" ({syntax.name})"
    raise FileRefusal(path, f"has the unsupported transfer syntax {syntax}{name}. Export the series uncompressed.")


def _decode_uncompressed(path: Path, header: Dataset) -> np.ndarray:
    row_size = header.Columns * header.BitsAllocated // 8
    expected_size = int(header.get("NumberOfFrames") or 1) * header.Rows * row_size
    declared_size = getattr(header.get_item("PixelData", keep_deferred=True), "length", expected_size)
    if not 0 <= declared_size - expected_size < row_size:
        raise FileRefusal(
            path,
            f"has a header that contradicts itself: {header.Rows} x {header.Columns} pixels need {expected_size} "
            f"bytes, but PixelData has {declared_size}. Export it again.",
        )
    # Anonymizers remove attributes whose value is the same in every CT.
    bits_stored = header.get("BitsStored") or header.BitsAllocated
    options = {"samples_per_pixel": 1, "photometric_interpretation": "MONOCHROME2", "bits_stored": bits_stored}
    pixels = get_decoder(header.file_meta.TransferSyntaxUID).as_array(header, **options)[0]
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _decompress(header: Dataset) -> np.ndarray:
    """Decode with SimpleITK's GDCM, which Slicer bundles.

    It is given the pixels alone, because it would apply the first frame's rescale to every frame.
    """
    bare = Dataset()
    bare.update({header[keyword].tag: header[keyword] for keyword in PIXEL_MODULE if keyword in header})
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = uid.generate_uid()
    bare.ensure_file_meta()
    bare.file_meta.TransferSyntaxUID = header.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as folder, libraries_silenced() as printed:
        bare.save_as(Path(folder, "pixels.dcm"), enforce_file_format=True)
        image = sitk.ReadImage(Path(folder, "pixels.dcm"), imageIO="GDCMImageIO")
        printed.seek(0)
        if _BROKEN_JPEG.search(printed.read()):
            raise ValueError("the JPEG stream is broken")
    return sitk.GetArrayFromImage(image)


def _rescaled(stored: np.ndarray, frame: Frame, intercept: float) -> np.ndarray:
    slope = frame.get_number(_RESCALE, "RescaleSlope") or 1
    if slope == 1 and intercept.is_integer() and max(-int(stored.min()), int(stored.max())) + abs(intercept) < 2**15:
        hu = stored.astype(np.int16) + np.int16(intercept)  # the usual case, in a third of the time
    else:
        hu = stored * np.float32(slope) + np.float32(intercept)
    if isinstance(padding := frame.header.get("PixelPaddingValue"), int):
        padding = np.array(padding).astype(stored.dtype)  # the tag's sign often disagrees with the pixels'
        # Lower padding needs no tag, and a value that air or tissue can take would punch holes in the patient.
        if checks.PADDING_HU < padding * slope + intercept < -1100 or padding * slope + intercept > 3071:
            hu[stored == padding] = UNSCANNED_HU
    return hu
