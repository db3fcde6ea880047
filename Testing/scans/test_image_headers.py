"""NIfTI, NRRD and MetaImage headers that are unusual, contradict themselves, or have lost their geometry."""

import gzip

import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.file_errors import get_redacted_message
from PolypCADLib.scans.images import read_volume
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.volume import Grid, Volume
from Testing.scans.forms import dicom, image_file, nrrd_header, small_ct

CT = small_ct()
AFFINE = np.array([[-0.7, 0, 0, 12.5], [0, -0.8, 0, -30.25], [0, 0, 1.25, -400], [0, 0, 0, 1]])
SIZES = "36 30 24"
ORIGIN = "\nspace: LPS\nspace origin: (-12.5,30.25,-400)"


def write_nifti(directory, sform=AFFINE, qform=None, pixdim=None, image_class=nibabel.Nifti1Image, byte_order="<"):
    header = image_class.header_class(endianness=byte_order)
    header.set_data_dtype(np.int16)
    image = image_class(CT.values.T, None, header)
    image.header.set_zooms((0.7, 0.8, 1.25))
    if qform is not None:
        image.header.set_qform(qform, 1)
    if sform is not None:
        image.header.set_sform(sform, 2)
    if pixdim:
        image.header["pixdim"][1:4] = pixdim
    nibabel.save(image, directory / "scan.nii")
    return directory / "scan.nii"


def write_metaimage(directory, fields, data_file="LOCAL"):
    header = f"NDims = 3\nDimSize = {SIZES}\n{fields}\nElementType = MET_SHORT\nElementDataFile = {data_file}\n"
    (directory / "scan.mha").write_bytes(header.encode() + CT.values.tobytes())
    return directory / "scan.mha"


def write_nrrd(directory, fields):
    return nrrd_header(directory, SIZES + fields, CT.values.tobytes())


def rewrite_file(path, transform):
    path.write_bytes(transform(path.read_bytes()))
    return path


def add_skew(affine, cosine):
    skewed = affine.copy()
    skewed[[0, 1, 2], [1, 2, 0]] += cosine
    return skewed


READABLE = {
    "NIfTI-2": lambda directory: write_nifti(directory, image_class=nibabel.Nifti2Image),
    "big-endian NIfTI-1": lambda directory: write_nifti(directory, byte_order=">"),
    "big-endian NIfTI-2": lambda directory: write_nifti(directory, image_class=nibabel.Nifti2Image, byte_order=">"),
    "qform only": lambda directory: write_nifti(directory, None, AFFINE),
    "default qform": lambda directory: write_nifti(directory, AFFINE, np.diag([0.7, 0.8, 1.25, 1])),
    "empty sform": lambda directory: write_nifti(directory, np.zeros((4, 4)), AFFINE),
    "empty pixdim": lambda directory: write_nifti(directory, pixdim=(0, 0, 0)),
    "skewed sform": lambda directory: write_nifti(directory, add_skew(AFFINE, 0.002), AFFINE),
    "uncompressed .gz": lambda directory: write_nifti(directory).rename(directory / "scan.nii.gz"),
    "compressed .nii": lambda directory: rewrite_file(write_nifti(directory), gzip.compress),
    "skewed NRRD": lambda directory: write_nrrd(
        directory, f"{ORIGIN}\nspace directions: (0.7,0.002,0) (0,0.8,0.002) (0.002,0,1.25)"
    ),
    "NRRD in centimeters": lambda directory: write_nrrd(
        directory,
        '\nspace: LPS\nspace origin: (-1.25,3.025,-40)\nspace units: "cm" "cm" "cm"'
        "\nspace directions: (0.07,0,0) (0,0.08,0) (0,0,0.125)",
    ),
}
UNIT_GRID = Volume(CT.values, Grid(CT.grid.shape, np.ones(3), np.zeros(3)))
REJECTED = {
    "stale pixdim": (
        lambda directory: write_nifti(directory, pixdim=(1, 1, 1.25)),
        r"\(0.7, 0.8, 1.25\) in the sform, but \(1, 1, 1.25\) in the pixdim",
    ),
    "stale sform": (lambda directory: write_nifti(directory, np.eye(4), AFFINE), r"\(1, 1, 1\) in the sform"),
    "mirrored qform": (
        lambda directory: write_nifti(directory, AFFINE, AFFINE * [-1, 1, 1, 1]),
        r"direction of axis 1 is \(-1, 0, 0\) in the sform, but \(1, 0, 0\) in the qform",
    ),
    "shifted qform": (
        lambda directory: write_nifti(directory, AFFINE, AFFINE + np.eye(4, k=3) * 50),
        "origin is .12.5, .* but .62.5",
    ),
    "identity affine": (lambda directory: write_nifti(directory, np.eye(4), np.eye(4)), "geometry is missing"),
    "identity NRRD": (lambda directory: image_file(UNIT_GRID, directory), "geometry is missing"),
    "identity DICOM": (lambda directory: dicom(UNIT_GRID, directory), "geometry is missing"),
    "NRRD with only an origin": (lambda directory: write_nrrd(directory, ORIGIN), "no voxel spacing"),
    "NRRD without a slice step": (lambda directory: write_nrrd(directory, "\nspacings: .7 .8 nan"), "no voxel spacing"),
    "MetaImage with only an origin": (lambda directory: write_metaimage(directory, "Offset = 1 2 3"), "no voxel spac"),
    "MetaImage with scaled directions": (
        lambda directory: write_metaimage(directory, "ElementSpacing = 1 1 2\nTransformMatrix = .7 0 0 0 .7 0 0 0 1"),
        "contradicts itself",
    ),
    "missing MetaImage data": (
        lambda directory: write_metaimage(directory, "ElementSpacing = 1 1 2", "renamed.raw"),
        "data file that it names is missing",
    ),
    "missing NRRD data": (lambda directory: write_nrrd(directory, "\ndata file: renamed.raw"), "data file .* missing"),
    "bzip2": (
        lambda directory: rewrite_file(image_file(CT, directory), lambda data: data.replace(b": raw", b": bzip2")),
        "encoding bzip2",
    ),
    "invalid NRRD field": (
        lambda directory: write_nrrd(directory, f"{ORIGIN}\nspace directions: (0,7,0,0) (0,0,8,0) (0,0,1)"),
        "invalid .* 4 coefficients",
    ),
    "NRRD named .nii": (lambda directory: image_file(CT, directory).rename(directory / "a.nii"), "a NIfTI header"),
    "NIfTI named .nrrd": (lambda directory: write_nifti(directory).rename(directory / "a.nrrd"), "a NRRD header"),
    "unknown extension": (lambda directory: write_nifti(directory).rename(directory / "a.img"), "supported format"),
}


@pytest.mark.parametrize("form", READABLE)
def test_unusual_header_gives_the_clean_scan(form, tmp_path):
    scan = read_scan(READABLE[form](tmp_path))
    np.testing.assert_array_equal(scan.ct.values, CT.values, strict=True)
    corners = [(0, 0, 0), CT.grid.shape]
    np.testing.assert_allclose(scan.ct.grid.to_lps(corners), CT.grid.to_lps(corners), atol=1e-3)
    assert scan.warnings == ()


@pytest.mark.parametrize("form", REJECTED)
def test_message_names_the_file_and_the_true_cause(form, tmp_path, capfd):
    write, cause = REJECTED[form]
    path = write(tmp_path)
    capfd.readouterr()
    with pytest.raises(Refusal, match=cause) as error:
        read_scan(path)
    assert path.is_dir() or f"'{path.name}'" in str(error.value)
    assert "corrupt" not in str(error.value)
    assert path.name not in get_redacted_message(error.value)
    assert tmp_path.name not in str(error.value)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("seed", range(6))
def test_qform_agrees_with_nibabel(seed, tmp_path):
    affine = AFFINE.copy()
    affine[:3] = Rotation.random(rng=seed).as_matrix() @ AFFINE[:3] * [1, 1, (-1) ** seed, 1]
    for sform in (None, affine):
        grid = read_volume(write_nifti(tmp_path, sform, affine)).grid
        np.testing.assert_allclose(grid.to_lps([3, 5, 7]) * [-1, -1, 1], affine[:3] @ [7, 5, 3, 1], atol=1e-3)
