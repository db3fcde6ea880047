"""The forms in which scans really come. Each function writes a clean volume into a folder and returns the path."""

import gzip
import shutil
import struct
from dataclasses import replace
from functools import partial

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.fileset import FileSet
from scipy import ndimage

from PolypCADLib.scans.images import to_image, write_volume
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.scans.volume import Grid, Volume
from Testing.scans.dicom_writer import compressed, enhanced, save, slices_of


def small_ct(shape=(24, 30, 36), spacing_mm=(1.25, 0.8, 0.7), seed=0):
    """Noisy tissue in air, with padded corners. No two slices, rows or columns are alike."""
    values = np.random.default_rng(seed).integers(-20, 20, shape).astype(np.int16) - 1000
    values[:, 4:-6, 5:-3] += 1040
    values[:, :2, :3] = values[:, -2:, -2:] = UNSCANNED_HU
    return Volume(values, Grid(shape, np.array(spacing_mm), np.array([-12.5, 30.25, -400.0])))


def reoriented(ct, order, flips=()):
    """The same voxels in the same places, stored another way round."""
    grid = ct.grid
    signs = np.where(np.isin(range(3), flips), -1, 1)
    origin = grid.to_lps(np.where(signs < 0, np.array(grid.shape) - 1, 0))
    values = np.ascontiguousarray(np.flip(ct.values, flips).transpose(order))
    return Volume(values, Grid(values.shape, grid.spacing_mm[[*order]], origin, (grid.axes * signs[:, None])[[*order]]))


def tilted(ct, degrees):
    """What a tilted gantry sees of an axial volume: slices that lean, with origins that follow the table."""
    grid, angle = ct.grid, np.radians(degrees)
    axes = np.array([[0, 0, 1], [0, np.cos(angle), np.sin(angle)], [1, 0, 0]])
    rise = (grid.shape[1] - 1) * grid.spacing_mm[1] * np.sin(angle)
    shape = (grid.shape[0] + int(abs(rise) / grid.spacing_mm[0]), int(grid.shape[1] / np.cos(angle)), grid.shape[2])
    sheared = Grid(shape, grid.spacing_mm, grid.origin_lps_mm - [0, 0, max(rise, 0)], axes)
    start = grid.to_index(sheared.origin_lps_mm)
    matrix = (grid.to_index(sheared.to_lps(np.eye(3))) - start).T
    return Volume(ndimage.affine_transform(ct.values, matrix, start, shape, order=1, cval=UNSCANNED_HU), sheared)


def with_values(ct, values):
    return Volume(values, ct.grid)


def padded_with(ct, padding_hu):
    return with_values(ct, np.where(ct.values == UNSCANNED_HU, np.int16(padding_hu), ct.values))


def image_file(ct, folder, name="scan.nrrd", compress=False):
    written = folder / name.lower().replace("/", "")
    write_volume(ct, written, compress)
    (folder / name).parent.mkdir(exist_ok=True)
    return written.rename(folder / name)


def dicom(ct, folder, **options):
    return save(slices_of(ct, **options), folder)


def rescale_by_slice(index):
    return ((1, -1024), (0.5, 0), (0.25, 100))[index % 3]


def sheared_nifti(ct, folder, qform_code):
    """SimpleITK cannot write a shear, so the sform is put into the header afterwards."""
    path = image_file(Volume(ct.values, replace(ct.grid, axes=np.eye(3)[::-1])), folder, "scan.nii")
    sform = np.column_stack([*(ct.grid.axes * ct.grid.spacing_mm[:, None])[::-1], ct.grid.origin_lps_mm])
    data = bytearray(path.read_bytes())
    struct.pack_into("<hh", data, 252, qform_code, 1)
    struct.pack_into("<12f", data, 280, *(sform * [[-1], [-1], [1]]).ravel())
    path.write_bytes(data)
    return path


def _scaled_nifti(ct, folder):
    data = bytearray(image_file(with_values(ct, (ct.values + 3000).view(np.uint16)), folder, "a.nii").read_bytes())
    struct.pack_into("<ff", data, 112, 1, -3000)
    (folder / "scan.nii.gz").write_bytes(gzip.compress(data, 1))
    return folder / "scan.nii.gz"


def _one_time_point(ct, folder):
    sitk.WriteImage(sitk.JoinSeries([to_image(ct)]), folder / "scan.mha")
    return folder / "scan.mha"


def _tagged_padding(ct, folder, padding_hu, signed=True):
    slices = slices_of(padded_with(ct, padding_hu), signed=signed)
    for image in slices:
        image.add_new(
            "PixelPaddingValue", "SS" if signed else "US", (padding_hu + 1024) % (-(2**16) if signed else 2**16)
        )
    return save(slices, folder)


def _without_preamble(ct, folder):
    for index, image in enumerate(slices_of(ct)):
        del image.file_meta
        image.save_as(folder / f"I{index}", implicit_vr=True)
    return folder


def _messy_folder(ct, folder):
    slices = slices_of(ct)
    shuffled = [slices[index] for index in np.random.default_rng(1).permutation(len(slices))]
    for number, image in enumerate(shuffled):
        image.InstanceNumber = number
    save(shuffled, folder, lambda index: f"Étude {index % 3}/série/IM{index}")
    save(shuffled[:5], folder, lambda index: f"copy of {index}.DCM")
    save(slices_of(ct, SeriesInstanceUID=slices[0].SeriesInstanceUID)[3:6], folder, lambda index: f"sent again/{index}")
    scout = slices_of(reoriented(ct, (1, 0, 2)), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesNumber=1)
    save(scout[:2], folder, lambda index: f"scout{index}")
    dose_screen = slices_of(ct, SOPClassUID=uid.SecondaryCaptureImageStorage, SeriesNumber=999)[0]
    del dose_screen.ImagePositionPatient
    dose_report = Dataset()
    dose_report.update({"SOPClassUID": uid.XRayRadiationDoseSRStorage, "SOPInstanceUID": uid.generate_uid()})
    dose_report.ensure_file_meta()
    save([dose_screen, dose_report], folder, lambda index: f"dose{index}.dcm", uid.ExplicitVRLittleEndian)
    for name, data in {
        "notes.txt": b"Call back",
        "._1.dcm": bytes(99),
        "empty": b"",
        "a.exe": bytes(range(256)),
    }.items():
        (folder / name).write_bytes(data)
    return folder


def _on_a_disc(ct, folder):
    disc = FileSet()
    for image in slices_of(ct):
        disc.add(image)
    disc.write(folder)
    return folder


def _in_syntax(ct, folder, syntax, **options):
    return save(compressed(slices_of(ct, **options), syntax), folder)


SAME_VOXELS = {
    **{
        name: partial(image_file, name=name, compress=name.endswith((".gz", "mha", "nhdr", "mhd")))
        for name in (
            *("scan.nrrd", "scan.nhdr", "scan.nii", "scan.nii.gz", "scan.mha", "scan.mhd"),
            *("Données 1/Côlon à plat.NRRD", "大肠/SCAN.NII.GZ", "scan.Nii.gz", "SCAN.MHA"),
        )
    },
    "compressed NRRD": partial(image_file, compress=True),
    "float NRRD": lambda ct, folder: image_file(with_values(ct, ct.values + np.float32(0.3)), folder),
    "double NIfTI": lambda ct, folder: image_file(with_values(ct, ct.values.astype(float)), folder, "a.nii"),
    "int32 NRRD": lambda ct, folder: image_file(with_values(ct, ct.values.astype(np.int32)), folder),
    "scaled unsigned NIfTI": _scaled_nifti,
    "4D with one time point": _one_time_point,
    "mirrored sagittal NIfTI": lambda ct, folder: image_file(reoriented(ct, (2, 0, 1), (1,)), folder, "a.nii"),
    "padding -2000": lambda ct, folder: image_file(padded_with(ct, -2000), folder),
    "padding -3024": lambda ct, folder: image_file(padded_with(ct, -3024), folder),
    "DICOM": dicom,
    "DICOM padding -2000": lambda ct, folder: dicom(padded_with(ct, -2000), folder),
    "DICOM padding -3024 with its tag": partial(_tagged_padding, padding_hu=-3024),
    "DICOM padding -1200 with its tag": partial(_tagged_padding, padding_hu=-1200),
    "unsigned with a padding tag": partial(_tagged_padding, padding_hu=-3024, signed=False),
    "unsigned with wrapped padding": partial(dicom, signed=False),
    "unsigned": partial(dicom, signed=False, rescale=lambda index: (1, -8192)),
    "rescale by slice": partial(dicom, rescale=rescale_by_slice),
    "prone rows and columns": lambda ct, folder: dicom(
        reoriented(ct, (0, 1, 2), (1, 2)), folder, PatientPosition="HFP"
    ),
    "decubitus, mirrored": lambda ct, folder: dicom(reoriented(ct, (0, 2, 1), (0,)), folder, PatientPosition="FFDL"),
    "coronal DICOM": lambda ct, folder: dicom(reoriented(ct, (1, 0, 2), (0,)), folder),
    "wrong position": partial(dicom, PatientPosition="HFP"),
    "wrong spacing tag": partial(dicom, SpacingBetweenSlices=7.5),
    "negative spacing tag": partial(dicom, SpacingBetweenSlices=-1.25),
    "implicit VR": lambda ct, folder: save(slices_of(ct), folder, syntax=uid.ImplicitVRLittleEndian),
    "deflated": lambda ct, folder: save(slices_of(ct), folder, syntax=uid.DeflatedExplicitVRLittleEndian),
    "no preamble": _without_preamble,
    "JPEG lossless": partial(_in_syntax, syntax=uid.JPEGLosslessSV1),
    "JPEG-LS": partial(_in_syntax, syntax=uid.JPEGLSLossless),
    "JPEG 2000": partial(_in_syntax, syntax=uid.JPEG2000Lossless, rescale=rescale_by_slice),
    "RLE": partial(_in_syntax, syntax=uid.RLELossless),
    "enhanced": lambda ct, folder: save(enhanced(slices_of(ct, rescale=rescale_by_slice)[::-1]), folder),
    "enhanced, as one file": lambda ct, folder: save(enhanced(slices_of(ct)), folder) / "0000.dcm",
    "enhanced JPEG-LS": lambda ct, folder: save(
        compressed(enhanced(slices_of(ct, rescale=rescale_by_slice)), uid.JPEGLSLossless), folder
    ),
    "one file of the series": lambda ct, folder: dicom(ct, folder) / "0003.dcm",
    "messy folder": _messy_folder,
    "DICOMDIR": _on_a_disc,
    "the DICOMDIR itself": lambda ct, folder: _on_a_disc(ct, folder) / "DICOMDIR",
}


def cut(path, keep):
    """Truncate a file to a share of its length, or to a number of bytes."""
    data = path.read_bytes()
    path.write_bytes(data[: int(keep * len(data)) if 0 < keep < 1 else keep])
    return path


def _with_a_hole(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(50) + data[len(data) // 2 + 50 :])
    return path


def _cut_dicom(ct, folder, keep, form="DICOM"):
    cut(sorted(SAME_VOXELS[form](ct, folder).iterdir())[-1], keep)
    return folder


def _undecodable(ct, folder, start):
    images = compressed(slices_of(ct), uid.JPEGLosslessSV1)
    images[5].PixelData = images[5].PixelData[:start].ljust(len(images[5].PixelData) - 4, b"\0") + b"\0\0\xff\xd9"
    return save(images, folder)


def _with_nan(ct, folder, name):
    values = ct.values.astype(np.float32)
    values[5, 7, 9] = np.nan
    return image_file(with_values(ct, values), folder, name)


def _written(folder, image, name="scan.nrrd"):
    sitk.WriteImage(image, folder / name)
    return folder / name


def nrrd_header(folder, sizes, data=b""):
    header = f"NRRD0004\ntype: short\ndimension: 3\nsizes: {sizes}\nendian: little\nencoding: raw\n\n"
    (folder / "scan.nrrd").write_bytes(header.encode() + data)
    return folder / "scan.nrrd"


def _with_spacing(ct, spacing_mm):
    return Volume(ct.values, replace(ct.grid, spacing_mm=np.array(spacing_mm)))


def _with_attributes(images, **attributes):
    for image in images:
        image.update(attributes)
    return images


def two_series(ct, folder, first=None, second=None):
    dicom(ct, folder / "a", **first or {})
    dicom(with_values(ct, ct.values[::-1]), folder / "b", **{"SeriesNumber": 3, **(second or {})})
    return folder


def _zipped(ct, folder):
    return shutil.make_archive(folder / "scan", "zip", dicom(ct, folder / "dicom"))


DAMAGED = "truncated or corrupt"
REFUSED = {
    "MR": (partial(dicom, Modality="MR", SOPClassUID=uid.MRImageStorage), "not CT.*MR"),
    "MR as NIfTI": (
        lambda ct, f: image_file(with_values(ct, ct.values.clip(-1000) // 3 + 334), f, "a.nii"),
        "not a CT",
    ),
    "windowed": (lambda ct, f: image_file(with_values(ct, ct.values.clip(-160, 240)), f), "windowed"),
    "normalised": (lambda ct, f: image_file(with_values(ct, ct.values / 1000), f), "normalised"),
    "8-bit": (lambda ct, f: image_file(with_values(ct, (ct.values // 16).astype(np.uint8)), f), "8-bit"),
    "8-bit DICOM": (lambda ct, f: save(_with_attributes(slices_of(ct), BitsAllocated=8), f), "8-bit"),
    "offset": (lambda ct, f: image_file(with_values(ct, ct.values.clip(-1024) + 1024), f), "offset by 1024"),
    "offset, padded": (lambda ct, f: image_file(with_values(ct, ct.values + 1024), f), "offset by 1024"),
    "no rescale": (lambda ct, f: save(_with_attributes(slices_of(ct), RescaleIntercept=0), f), "offset by 1024"),
    "one slice": (lambda ct, f: image_file(ct.crop(np.s_[:1, :, :]), f), "single slice"),
    "2D": (lambda ct, f: _written(f, sitk.GetImageFromArray(ct.values[0])), "single slice"),
    "one DICOM slice": (lambda ct, f: save(slices_of(ct)[:1], f), "single slice"),
    "4D": (lambda ct, f: _written(f, sitk.JoinSeries([to_image(ct)] * 2), "a.nii"), "4D"),
    "vectors": (lambda ct, f: _written(f, sitk.Compose([to_image(ct)] * 3)), "several values"),
    "4D DICOM": (lambda ct, f: dicom(ct, f, origins=[[0, 0, k // 2] for k in range(len(ct.values))]), "same position"),
    "NaN in NRRD": (partial(_with_nan, name="a.nrrd"), "NaN"),
    "NaN in NIfTI": (partial(_with_nan, name="a.nii.gz"), "NaN"),
    "7 mm steps": (lambda ct, f: image_file(_with_spacing(ct, (7, 0.7, 0.7)), f), "7 mm thick.*thin reconstruction"),
    "7 mm on another axis": (lambda ct, f: image_file(_with_spacing(ct, (0.7, 0.7, 7)), f), "7 mm thick"),
    "7 mm, overlapping": (partial(dicom, SliceThickness=7), "7 mm thick"),
    "spacing in metres": (lambda ct, f: image_file(_with_spacing(ct, ct.grid.spacing_mm / 1000), f), "millimetres"),
    "a bare array": (
        lambda ct, f: nrrd_header(f, "{2} {1} {0}".format(*ct.grid.shape), ct.values.tobytes()),
        "no voxel spacing",
    ),
    "no pixel spacing": (partial(dicom, PixelSpacing=None), "no usable position"),
    "too large": (lambda ct, f: nrrd_header(f, "2048 2048 4000"), "too large.*800 million"),
    "too large DICOM": (lambda ct, f: save(_with_attributes(slices_of(ct), Rows=9000, Columns=9000), f), "too large"),
    **{
        f"truncated {form}": (lambda ct, f, form=form: cut(SAME_VOXELS[form](ct, f), 0.7), DAMAGED)
        for form in ("scan.nrrd", "compressed NRRD", "scan.nii", "scan.nii.gz", "scan.mha", "SCAN.MHA")
    },
    **{
        f"corrupt {form}": (lambda ct, f, form=form: _with_a_hole(SAME_VOXELS[form](ct, f)), DAMAGED)
        for form in ("compressed NRRD", "scan.nii.gz", "scan.mha")
    },
    "empty file": (lambda ct, f: cut(image_file(ct, f), 0), DAMAGED),
    **{f"DICOM cut at {keep}": (partial(_cut_dicom, keep=keep), DAMAGED) for keep in (0, 140, 600, 0.8)},
    "truncated JPEG": (partial(_cut_dicom, keep=0.8, form="JPEG lossless"), DAMAGED),
    "truncated enhanced": (partial(_cut_dicom, keep=0.8, form="enhanced"), DAMAGED),
    **{f"JPEG blank from {at}": (partial(_undecodable, start=at), f"'0005.dcm' is {DAMAGED}") for at in (20, 400)},
    "empty folder": (lambda ct, f: f, "No DICOM images"),
    "an archive": (_zipped, "unpacked"),
    "two reconstructions": (two_series, "no way to choose: series 2 .*; series 3 "),
    "two visits": (
        partial(two_series, second={"PatientPosition": "FFP", "StudyInstanceUID": "1.2.3", "StudyDate": "20230505"}),
        "no way to choose",
    ),
    "two patients": (partial(two_series, second={"PatientPosition": "FFP", "PatientID": "X"}), "different patients"),
}
