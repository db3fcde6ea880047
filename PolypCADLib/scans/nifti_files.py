"""Read NIfTI-1 and NIfTI-2 files.

VTK parses the header: SimpleITK rejects NIfTI-2, drops a shear, and resolves a conflict between the qform, the sform
and pixdim silently. Both libraries fill a truncated file with zeros, so the voxels are read directly.
"""

import gzip
import os
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from vtkmodules.vtkCommonCore import vtkMath
from vtkmodules.vtkIOImage import vtkNIFTIImageHeader, vtkNIFTIImageReader

from PolypCADLib.scans.checks import SPACING_TOLERANCE, format_vector
from PolypCADLib.scans.file_errors import DAMAGED, FileRefusal
from PolypCADLib.scans.volume import Grid

_DTYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_HEADER_SIZES = (348, 540)
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0])
_MAX_ORIGIN_DIFFERENCE_MM = 0.5
_MAX_DIRECTION_DIFFERENCE = 0.02
_REMEDY = "Convert it from DICOM again, or correct the header."


@dataclass(frozen=True, eq=False)
class NiftiFile:
    """A NIfTI image of which only the header has been read."""

    path: Path
    header: vtkNIFTIImageHeader
    header_size: int
    byte_order: str

    @property
    def shape(self) -> list[int]:
        """In the file's order: x, y, z, then any further axes."""
        return [self.header.GetDim(axis + 1) for axis in range(min(self.header.GetDim(0), 7))]

    @property
    def states_orientation(self) -> bool:
        return self.header.GetSFormCode() > 0 or self.header.GetQFormCode() > 0

    @property
    def states_spacing(self) -> bool:
        return self.header.GetSFormCode() > 0 or bool((self._stored_pixdim > 0).all())

    @cached_property
    def grid(self) -> Grid:
        """The file's own grid, which a gantry tilt may have sheared."""
        affine = _RAS_TO_LPS @ self._select_affine() * _MM_PER_UNIT.get(self.header.GetXYZTUnits() & 7, 1.0)
        steps = affine[:, 2::-1].T
        spacing_mm = np.linalg.norm(steps, axis=1)
        return Grid(tuple(self.shape[2::-1]), spacing_mm, affine[:, 3], steps / spacing_mm[:, None] + 0.0)

    def read(self) -> np.ndarray:
        """Return the values in an array that the caller may change."""
        if (datatype := self.header.GetDataType()) not in _DTYPES:
            raise FileRefusal(self.path, f"has colour or complex values (NIfTI datatype {datatype}), not HU.")
        values = np.empty(self.grid.shape, _DTYPES[datatype])
        with _open_decompressed(self.path) as file:
            file.seek(max(self.header.GetVoxOffset(), self.header_size + 4))
            if any(file.readinto(plane.data.cast("B")) < plane.nbytes for plane in values):
                raise FileRefusal(self.path, DAMAGED)
            file.seek(0, os.SEEK_END)  # gzip checks its CRC at the end
        if self.byte_order != sys.byteorder:
            values.byteswap(inplace=True)
        slope, intercept = self.header.GetSclSlope(), self.header.GetSclInter()
        if slope and np.isfinite([slope, intercept]).all() and (slope, intercept) != (1, 0):
            values = values.astype(np.float32, copy=False)
            values *= slope
            values += intercept
        return values

    @property
    def _stored_pixdim(self) -> np.ndarray:
        return np.abs([self.header.GetPixDim(axis) for axis in (1, 2, 3)])

    def _select_affine(self) -> np.ndarray:
        """Return the 3 x 4 affine from (x, y, z) indices to RAS, after checking that the header's versions agree."""
        header, pixdim = self.header, np.where(self._stored_pixdim > 0, self._stored_pixdim, 1)
        qform = self._compute_qform(pixdim) if header.GetQFormCode() > 0 else None
        sform = np.array([header.GetSRowX(), header.GetSRowY(), header.GetSRowZ()])
        if header.GetSFormCode() <= 0 or (qform is not None and not sform.any()):
            return _RAS_TO_LPS @ np.eye(3, 4) * [*pixdim, 0] if qform is None else qform
        if not np.isfinite(sform).all() or not np.linalg.det(sform[:, :3]):
            raise FileRefusal(self.path, f"has a singular sform, so its geometry is missing. {_REMEDY}")
        sform_spacing = np.linalg.norm(sform[:, :3], axis=0)
        # For a sheared grid, converters store either the step's length or the distance between planes in pixdim.
        plane_distances = 1 / np.linalg.norm(np.linalg.inv(sform[:, :3]), axis=1)
        matches = np.isclose([sform_spacing, plane_distances], pixdim, rtol=SPACING_TOLERANCE).any(axis=0)
        if not matches[self._stored_pixdim > 0].all():
            raise self._build_conflict_error("voxel spacing", sform_spacing, "pixdim", pixdim)
        # A qform with no rotation and no offset is a writer's default, and carries no information.
        if qform is not None and not np.allclose(qform / [*pixdim, 1], np.eye(3, 4)):
            self._check_forms_agree(sform / [*sform_spacing, 1], qform / [*pixdim, 1])
        return sform

    def _compute_qform(self, pixdim: np.ndarray) -> np.ndarray:
        header, rotation = self.header, np.empty((3, 3))
        vector = np.array([header.GetQuaternB(), header.GetQuaternC(), header.GetQuaternD()])
        scalar_squared = 1 - vector @ vector  # below 1e-7 it is float32 rounding, as in the reference implementation
        vtkMath.QuaternionToMatrix3x3([np.sqrt(scalar_squared) if scalar_squared > 1e-7 else 0.0, *vector], rotation)
        steps = rotation * pixdim * [1, 1, -1 if header.GetPixDim(0) < 0 else 1]
        return np.column_stack([steps, [header.GetQOffsetX(), header.GetQOffsetY(), header.GetQOffsetZ()]])

    def _check_forms_agree(self, sform: np.ndarray, qform: np.ndarray) -> None:
        """Compare two affines with unit columns. A qform cannot hold a shear, so the sform's shear is tolerated."""
        shear = np.abs(sform[:, :3].T @ sform[:, :3] - np.eye(3)).max()
        differences = np.abs(sform - qform).max(axis=0)
        if differences[axis := int(differences[:3].argmax())] > _MAX_DIRECTION_DIFFERENCE + 1.1 * shear:
            raise self._build_conflict_error(f"direction of axis {axis + 1}", sform[:, axis], "qform", qform[:, axis])
        if differences[3] > _MAX_ORIGIN_DIFFERENCE_MM:
            raise self._build_conflict_error("origin", sform[:, 3], "qform", qform[:, 3])

    def _build_conflict_error(
        self, quantity: str, sform_value: np.ndarray, other_field: str, other_value: np.ndarray
    ) -> FileRefusal:
        return FileRefusal(
            self.path,
            f"has a header that contradicts itself: the {quantity} is {format_vector(sform_value)} in the sform, but "
            f"{format_vector(other_value)} in the {other_field}. {_REMEDY}",
        )


def open_nifti(path: Path) -> NiftiFile:
    with _open_decompressed(path) as file:
        content = file.read(max(_HEADER_SIZES))
    sizes = {int.from_bytes(content[:4], "little"): "little", int.from_bytes(content[:4], "big"): "big"}
    header_size = next((size for size in _HEADER_SIZES if size in sizes), None)
    if header_size is None:
        raise FileRefusal(path, "does not start with a NIfTI header. If it has another format, correct its extension.")
    if len(content) < header_size:
        raise FileRefusal(path, DAMAGED)
    reader, errors = vtkNIFTIImageReader(), []
    for source in (reader, reader.GetExecutive()):
        source.AddObserver("ErrorEvent", lambda *event: errors.append(event))
    reader.AddObserver("WarningEvent", lambda *event: None)  # an observer replaces VTK's console output
    with tempfile.TemporaryDirectory() as directory:  # the reader requires a conventional file name
        Path(directory, "header.nii").write_bytes(content)
        reader.SetFileName(str(Path(directory, "header.nii")))
        reader.UpdateInformation()
    if errors:
        raise FileRefusal(path, f"has a NIfTI header with invalid dimensions or an invalid datatype. {_REMEDY}")
    return NiftiFile(path, reader.GetNIFTIHeader(), header_size, sizes[header_size])


@contextmanager
def _open_decompressed(path: Path) -> Iterator[BufferedIOBase]:
    """Browsers decompress a download and keep its .gz extension, so the magic number decides."""
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise FileRefusal(path, DAMAGED) from None
