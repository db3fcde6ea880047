"""Open NRRD, NIfTI and MetaImage files. SimpleITK reads the first and last; this catches what it lets through."""

import locale
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Protocol

import numpy as np
import SimpleITK as sitk

from PolypCADLib.scans.checks import SPACING_TOLERANCE, check_shape, format_vector
from PolypCADLib.scans.file_errors import DAMAGED, FileRefusal, attribute_errors_to, libraries_silenced
from PolypCADLib.scans.volume import MM_PER_UNIT, Grid

_FORMATS = {
    ".nrrd": "NRRD",
    ".nhdr": "NRRD",
    ".nii": "NIfTI",
    ".nii.gz": "NIfTI",
    ".mha": "MetaImage",
    ".mhd": "MetaImage",
}
_IMAGE_IO = {"NRRD": "NrrdImageIO", "MetaImage": "MetaImageIO"}
_MAX_HEADER_BYTES = 2**16

if sys.platform == "win32":
    # SimpleITK hands paths to the C library as UTF-8, so under any other locale no path with an accent opens.
    with suppress(locale.Error):
        locale.setlocale(locale.LC_CTYPE, ".UTF8")


class ImageFile(Protocol):
    """A 3D image of which only the header has been read."""

    @property
    def path(self) -> Path: ...

    @property
    def shape(self) -> list[int]:
        """In the file's order: x, y, z, then any further axes."""

    @property
    def states_orientation(self) -> bool: ...

    @property
    def states_spacing(self) -> bool: ...

    @property
    def grid(self) -> Grid:
        """The file's own grid, which a gantry tilt may have sheared."""

    def read(self) -> np.ndarray:
        """Return the values in an array that the caller may change."""


class _ItkImageFile:
    """A NRRD or MetaImage file."""

    def __init__(self, path: Path, format_name: str) -> None:
        self.path, self._format_name = path, format_name
        with path.open("rb") as file:
            self._header = re.split(rb"\r?\n\r?\n", file.read(_MAX_HEADER_BYTES), maxsplit=1)[0]
        self._reader = sitk.ImageFileReader()
        self._reader.SetImageIO(_IMAGE_IO[format_name])
        self._reader.SetFileName(str(path))
        with self._translate_errors(is_header=True):
            self._reader.ReadImageInformation()
        self.shape = list(self._reader.GetSize())
        if (component_count := self._reader.GetNumberOfComponents()) > 1:
            self.shape += [1, component_count]

    @property
    def states_orientation(self) -> bool:
        return self._format_name != "NRRD" or self._reader.HasMetaDataKey("NRRD_space")

    @property
    def states_spacing(self) -> bool:
        """SimpleITK substitutes 1 mm for a missing value."""
        field = self._get_field("space directions|spacings|ElementSpacing|ElementSize")
        return len(re.findall(r"\([^)]*\)|\S*\d\S*", field)) >= 3

    @cached_property
    def grid(self) -> Grid:
        grid = grid_of(self._reader)
        if not grid.spacing_mm.all():
            raise FileRefusal(self.path, "has a voxel spacing that is 0 or not a number. Correct the header.")
        lengths = np.linalg.norm(grid.axes, axis=1)
        if not np.allclose(lengths, 1, rtol=SPACING_TOLERANCE):
            raise FileRefusal(
                self.path,
                f"has a header that contradicts itself: the voxel spacing is {format_vector(grid.spacing_mm[::-1])}, "
                f"but the direction vectors have lengths {format_vector(lengths[::-1])}, not 1. Correct the header.",
            )
        unit = self._get_field("space units|units|DistanceUnits").replace('"', " ").split() or ["mm"]
        scale = MM_PER_UNIT.get(unit[0], 1.0)
        return replace(grid, spacing_mm=grid.spacing_mm * scale, origin_lps_mm=grid.origin_lps_mm * scale)

    def read(self) -> np.ndarray:
        with self._translate_errors(is_header=False):
            values = _own_array(self._reader.Execute()).reshape(self.grid.shape)
        if not self._matches_its_checksum(values):
            raise FileRefusal(self.path, DAMAGED)
        return values

    def _get_field(self, name_pattern: str) -> str:
        """Return the text of a header field that SimpleITK does not expose."""
        match = re.search(rf"^(?:{name_pattern}) *[:=] *(.*)".encode(), self._header, re.MULTILINE | re.IGNORECASE)
        return os.fsdecode(match[1]).strip() if match else ""

    def _get_data_path(self) -> Path | None:
        """Return the file that holds the voxels, or None if there are several."""
        name = self._get_field("data ?file|ElementDataFile")
        if name.upper() in ("", "LOCAL"):
            return self.path
        return None if name.startswith("LIST") or "%" in name else self.path.parent / name

    @contextmanager
    def _translate_errors(self, is_header: bool) -> Iterator[None]:
        try:
            with libraries_silenced():
                yield
        except RuntimeError as error:
            raise FileRefusal(self.path, self._diagnose(str(error), is_header)) from None

    def _diagnose(self, itk_message: str, is_header: bool) -> str:
        if (data_path := self._get_data_path()) and not data_path.exists():
            return "is only a header, and the data file that it names is missing. Keep both in one directory."
        if (encoding := self._get_field("encoding")).startswith("bz"):
            return f"uses the encoding {encoding}, which is not supported. Save it with raw or gzip encoding."
        if not is_header:
            return DAMAGED
        if not (self._header.startswith(b"NRRD") if self._format_name == "NRRD" else self._get_field("NDims")):
            return f"does not start with a {self._format_name} header. If it has another format, correct its extension."
        # The last line has the parser's own reason. Quoted text may be a path.
        reasons = re.findall(r"^\[nrrd\] \w+: (.*)", re.sub(r'".*"', "", itk_message), re.MULTILINE)
        return f"has an invalid or incomplete {self._format_name} header{f' ({reasons[-1]})' if reasons else ''}."

    def _matches_its_checksum(self, values: np.ndarray) -> bool:
        """SimpleITK stops short of the checksum that ends compressed data, and so returns corrupt values."""
        if (data_path := self._get_data_path()) is None or not data_path.is_file():
            return True
        with data_path.open("rb") as file:
            file.seek(max(data_path.stat().st_size - 8, 0))
            trailer = file.read()
        if int.from_bytes(trailer[4:], "little") == values.nbytes % 2**32:
            stated, sum_of = int.from_bytes(trailer[:4], "little"), zlib.crc32
        elif self._get_field("CompressedData").lower() == "true":
            stated, sum_of = int.from_bytes(trailer[4:], "big"), zlib.adler32
        else:
            return True
        return sum_of(values.data) == stated or sum_of(values.byteswap().data) == stated


def image_suffix(path: Path) -> str | None:
    """The extension in lower case, if it is that of a format read here."""
    return next((suffix for suffix in _FORMATS if path.name.lower().endswith(suffix)), None)


def open_image(path: Path, fewest_slices: int = 1) -> ImageFile:
    """Read a header, and refuse what is not a 3D image within the size limit."""
    suffix = image_suffix(path)
    if suffix is None:
        raise FileRefusal(path, "must be a NRRD, NIfTI or MetaImage file, with its usual extension.")
    if not path.stat().st_size:
        raise FileRefusal(path, f"has 0 bytes, so it {DAMAGED}")
    if _FORMATS[suffix] == "NIfTI":
        from PolypCADLib.scans.nifti_files import open_nifti  # other formats do not pay for importing VTK

        image: ImageFile = open_nifti(path)
    else:
        image = _ItkImageFile(path, _FORMATS[suffix])
    with attribute_errors_to(path):
        check_shape([*image.shape[:3], *(size for size in image.shape[3:] if size > 1)], fewest_slices)
    return image


def grid_of(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    directions = np.reshape(image.GetDirection(), (image.GetDimension(), -1))
    spacing_mm, origin = np.array(image.GetSpacing()[2::-1]), np.array(image.GetOrigin()[:3])
    return Grid(image.GetSize()[2::-1], spacing_mm, origin, directions[:3, 2::-1].T.copy())


def _own_array(image: sitk.Image) -> np.ndarray:
    """The image's memory as a writable array that keeps the image alive. A copy would cost as much as the reading."""
    interface = dict(sitk.GetArrayViewFromImage(image).__array_interface__)
    interface["data"] = (interface["data"][0], False)
    return np.asarray(SimpleNamespace(image=image, __array_interface__=interface))
