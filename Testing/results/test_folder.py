import errno
import json
import os
import shutil
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from PolypCADLib.errors import Refusal
from PolypCADLib.results import scan_files
from PolypCADLib.results.derived import publish
from PolypCADLib.results.folder import (
    check_output,
    find_ct,
    read_crop,
    read_findings,
    read_mask,
    read_result,
    read_summary,
    write_result,
)
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.scan import Source, checksum
from PolypCADLib.scans.volume import Grid
from Testing.results import made_up
from Testing.results.made_up import finding
from Testing.scans.dicom_writer import save, slices_of
from Testing.scans.forms import dicom, image_file, small_ct


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if is_dataclass(ours):
        assert_same(
            *(
                {field.name: getattr(each, field.name) for field in fields(each) if field.compare}
                for each in (ours, theirs)
            )
        )
    elif isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        assert_same([ours[key] for key in ours], [theirs[key] for key in ours])
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tilted_study(seed):
    random = np.random.default_rng(seed)
    axes = Rotation.from_rotvec(random.normal(0, 0.2, 3)).as_matrix()[::-1].copy()
    grid = Grid(tuple(random.integers(30, 50, 3).tolist()), random.uniform(0.5, 2, 3), random.normal(0, 300, 3), axes)
    return made_up.study(
        *(
            [
                finding(random.uniform(0, 29), random.uniform(4, 20), random.random(), lesion + 1, grid)
                for lesion in range(random.integers(0, 6))
            ]
            for _ in range(random.integers(1, 4))
        ),
        grid=grid,
        seed=seed,
    )


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "résultat 1"
    write_result(made_up.study([finding(70, 12.0), finding(200, 7.0, 0.2, 2)]), folder)
    return folder


@pytest.mark.parametrize("seed", range(12))
def test_any_study_comes_back_as_it_was_written(seed, tmp_path):
    study = tilted_study(seed)
    write_result(study, tmp_path)
    assert_same(read_result(tmp_path), study)
    assert_same(read_findings(tmp_path), [scan.findings for scan in study.scans])
    for index, each in enumerate(study.scans[0].findings):
        assert_same(read_mask(tmp_path, 0, index), each.mask)
        assert_same(read_crop(tmp_path, 0, index), study.scans[0].crops[index])


def test_findings_json_has_the_public_fields(folder):
    summary = json.loads((folder / "findings.json").read_text())
    (scan,) = summary["scans"]
    assert (summary["format"], summary["model_hash"], summary["options"]) == (1, "model-a", {"prior": "mrf"})
    assert (scan["colon_volume_ml"], scan["warnings"], scan["series_uid"]) == (770, ["86 slices are missing"], "1.2.3")
    first = {"center_lps_mm": [10, 0, 70], "size_mm": 12, "probability": 0.9, "marked": True, "segment": "sigmoid"}
    assert scan["findings"][0].items() >= (first | {"lesion": 1}).items()
    assert scan["findings"][1]["marked"] is False


def test_the_same_study_gives_the_same_bytes(tmp_path):
    for name in "ab":
        write_result(tilted_study(1), tmp_path / name)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_the_segmentation_puts_the_colon_and_marks_in_their_places(tmp_path):
    grid = tilted_study(3).scans[0].grid
    marked, unmarked = finding(8, grid=grid), finding(24, 5.0, 0.1, 2, grid)
    study = made_up.study([marked, unmarked], grid=grid)
    write_result(study, tmp_path)
    image = sitk.ReadImage(next(tmp_path.rglob("*.seg.nrrd")))
    labels = sitk.GetArrayFromImage(image)

    def labels_at(points):
        return {labels[image.TransformPhysicalPointToIndex(point)[::-1]] for point in points.tolist()}

    assert labels_at(marked.mask.points()) == {2}
    assert (labels == 2).sum() == marked.mask.values.sum()
    assert labels_at(study.scans[0].lumen.points()[::7]) == {1, 2}
    assert labels.max() == 2


def test_crops_lose_margin_to_fit_and_marks_lose_it_last(tmp_path, monkeypatch):
    study = made_up.study([finding(30 + 10 * n, 6.0, 0.1 if n else 0.9, n + 1) for n in range(20)], maps={})
    study.scans[0].crops = crops = [made_up.Volume(np.ones(made_up.GRID.shape, np.int16), made_up.GRID)] * 20
    monkeypatch.setattr(scan_files, "SCAN_LIMIT_BYTES", 2_500_000)
    write_result(study, tmp_path)
    assert sum(map(len, contents(tmp_path).values())) < 2_600_000
    (scan,) = read_result(tmp_path).scans
    assert_same(scan.crops[0], crops[0])
    assert all(crop.at(each.mask.points()).all() for crop, each in zip(scan.crops, scan.findings, strict=True))


def test_a_new_run_replaces_only_what_the_old_one_made(folder):
    kept = {"notes.txt": b"mine", "reviews/a.json": b"{}", "run-1/scan-1/segmentation.seg.nrrd": b"edited"}
    kept |= {"run-7/manifest.json": b"mine", "dicom/original.dcm": b"ct"}
    for name, content in kept.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    write_result(made_up.study([], model_hash="model-b"), folder)
    assert read_result(folder).model_hash == "model-b"
    assert {name: (folder / name).read_bytes() for name in kept} == kept
    assert list(contents(folder / "run-1")) == [Path("scan-1/segmentation.seg.nrrd")]


def test_a_new_run_moves_reports_aside(folder):
    old_id = read_summary(folder)["result_id"]
    publish(folder, {"report.html": b"old", "dicom/sr.dcm": b"old"}, result_id=old_id)
    write_result(made_up.study([]), folder)
    assert not (folder / "report.html").exists() and not (folder / "dicom").exists()
    assert list(contents(folder / "earlier-reports").values()) == [b"old", b"old"]
    with pytest.raises(Refusal, match="new run replaced"):
        publish(folder, {"report.html": b"late"}, result_id=old_id)


def test_a_report_replaces_the_last_but_no_file_of_the_users(folder):
    result_id = read_summary(folder)["result_id"]
    publish(folder, {"findings.csv": b"1", "dicom/a.dcm": b"1"}, result_id=result_id)
    (folder / "findings.csv").write_bytes(b"with notes")
    publish(folder, {"findings.csv": b"2", "dicom/b.dcm": b"2"}, result_id=result_id)
    assert contents(folder / "dicom") == {Path("b.dcm"): b"2"}
    assert list(contents(folder / "earlier-reports").values()) == [b"with notes"]
    (folder / "report.html").write_bytes(b"mine")
    with pytest.raises(Refusal, match="did not make"):
        publish(folder, {"report.html": b"ours"}, result_id=result_id)
    assert (folder / "report.html").read_bytes() == b"mine"


@pytest.mark.parametrize("files_that_fit", [0, 4, 12])
def test_a_full_disk_leaves_the_folder_as_it_was(folder, monkeypatch, files_that_fit):
    before, room = contents(folder), iter(range(files_that_fit))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(Refusal, match="No space left"):
        write_result(made_up.study([]), folder)
    assert contents(folder) == before


def test_a_file_that_is_open_for_a_moment_does_not_fail_the_run(folder, monkeypatch):
    refusals, os_replace = iter([True, False, True]), os.replace

    def as_on_windows(source, target):
        if next(refusals, False):
            raise PermissionError(errno.EACCES, "Access is denied")
        os_replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    write_result(made_up.study([], model_hash="model-b"), folder)
    assert read_result(folder).model_hash == "model-b"


KILLED_RUN = """
import os, sys
from PolypCADLib.results.folder import write_result
from Testing.results import made_up
real = getattr(os, sys.argv[2])
def kill(*given):
    # The run's subfolder may move into place: the kill comes between that and findings.json.
    return real(*given) if sys.argv[2] == "replace" and os.path.isdir(given[0]) else os._exit(9)
setattr(os, sys.argv[2], kill)
write_result(made_up.study([], model_hash="killed"), sys.argv[1])
"""


@pytest.mark.parametrize(("killed_at", "survivor"), [("fsync", "model-a"), ("replace", "model-a"), ("rmdir", "killed")])
def test_a_kill_leaves_one_whole_result_and_the_next_run_tidies_up(folder, killed_at, survivor):
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, folder, killed_at], cwd=Path(__file__).parents[2])
    assert killed.returncode == 9
    assert read_result(folder).model_hash == survivor
    write_result(made_up.study([]), folder)
    assert {path.name for path in folder.iterdir()} == {".lock", "findings.json", read_summary(folder)["run"]}


def test_runs_at_the_same_time_do_not_mix(tmp_path):
    studies = [tilted_study(seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda study: write_result(study, tmp_path), studies))
    result = read_result(tmp_path)
    assert_same(result, next(study for study in studies if study.result_id == result.result_id))
    assert [path.name for path in tmp_path.glob("run-*")] == ["run-6"]


def test_outputs_that_cannot_be_used_are_refused_early(tmp_path):
    (tmp_path / "findings.json").write_text('{"format": 1, "mine": true}')
    with pytest.raises(Refusal, match="did not make"):
        check_output(tmp_path)
    with pytest.raises(Refusal, match="Give a folder"):
        check_output(tmp_path / "findings.json" / "result")
    check_output(tmp_path / "new" / "result")
    assert not (tmp_path / "new").exists()


def test_a_newer_folder_is_neither_read_nor_overwritten(folder):
    (folder / "findings.json").write_text(json.dumps(read_summary(folder) | {"format": 2}))
    for use in (read_result, check_output):
        with pytest.raises(Refusal, match="newer PolypCAD"):
            use(folder)


@pytest.mark.parametrize("damage", [lambda content: content[:-20], lambda content: b"[]", None])
def test_damage_to_any_file_that_is_read_is_refused_and_a_new_run_mends_it(folder, damage):
    for name, content in contents(folder).items():
        if not name.name.endswith((".lock", ".seg.nrrd", ".mrk.json")):
            (folder / name).write_bytes(damage(content)) if damage else (folder / name).unlink()
            with pytest.raises(Refusal, match=r"damaged|not a result folder"):
                read_result(folder)
            (folder / name).write_bytes(content)
    (folder / "findings.json").write_text('{"format": 1, "sca')
    write_result(made_up.study([]), folder)
    assert read_result(folder).scans[0].findings == []


@pytest.mark.parametrize("change", [{"size_mm": None}, {"marked": "no"}, {"center_lps_mm": [1, 2]}, None])
def test_a_finding_that_is_malformed_or_missing_is_refused(folder, change):
    summary = read_summary(folder)
    findings = summary["scans"][0]["findings"]
    findings[0].update(change) if change else findings.pop(0)
    (folder / "findings.json").write_text(json.dumps(summary))
    with pytest.raises(Refusal, match="damaged"):
        read_result(folder)


def test_the_ct_is_found_after_either_move_and_never_mistaken(tmp_path):
    (tmp_path / "a").mkdir()
    path = image_file(small_ct(), tmp_path / "a", "Jane Doe.nrrd")
    study = made_up.study([])
    study.scans[0] = replace(study.scans[0], source=Source(path), checksum=checksum(read_scan(path)))
    write_result(study, tmp_path / "a" / "result")
    assert "Jane" not in (tmp_path / "a" / "result" / "findings.json").read_text()

    shutil.copytree(tmp_path / "a" / "result", tmp_path / "alone")
    assert find_ct(tmp_path / "alone", 0).source.path == path
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert find_ct(moved / "result", 0).source.path == moved / path.name
    with pytest.raises(Refusal, match="no longer where it was"):
        find_ct(tmp_path / "alone", 0)
    with pytest.raises(Refusal, match="differs"):
        find_ct(tmp_path / "alone", 0, image_file(small_ct(seed=1), tmp_path))
    find_ct(tmp_path / "alone", 0, moved / path.name)
    assert find_ct(tmp_path / "alone", 0).source.path == moved / path.name


def write_dicom_result(directory, scan_path):
    scan, study = read_scan(scan_path), made_up.study([])
    study.scans[0] = replace(study.scans[0], source=scan.source, checksum=checksum(scan))
    write_result(study, directory)
    return directory


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_result_is_the_same_whatever_the_patients_id_and_name(tmp_path):
    """Identical bytes for two identities prove that no hash or path in the result depends on either."""
    results = []
    for patient_id, name, directory in [
        ("MRN55501", "Müller^Zoé", "MULLER_ZOE_1937/mrn55501"),
        ("77", "Quixote^Dulcinea", "Dulcinea/CT-77"),
    ]:
        slices = slices_of(small_ct(), PatientID=patient_id, PatientName=name, SeriesInstanceUID="1.2.3")
        path = save(slices, tmp_path / directory / "supine", lambda index, prefix=patient_id: f"{prefix}-{index}.dcm")
        results.append(write_dicom_result(tmp_path / f"result-{len(results)}", path))
    assert read_files(results[0]) == read_files(results[1])


@pytest.mark.parametrize("scan_path", ["supine", "supine/MRN2-3.dcm", "."])
def test_a_ct_under_the_patients_name_is_found_among_other_patients(tmp_path, scan_path):
    for number in (1, 2, 3):
        slices = slices_of(small_ct(seed=number), PatientID=f"MRN{number}")
        save(slices, tmp_path / f"a [1]/MRN{number}/supine", lambda index, number=number: f"MRN{number}-{index}.dcm")
    result = write_dicom_result(tmp_path / "a [1]/result", tmp_path / "a [1]/MRN2" / scan_path)
    assert read_result(result).scans[0].source.path == tmp_path / "a [1]/MRN2" / scan_path

    root = (tmp_path / "a [1]").rename(tmp_path / "b")
    np.testing.assert_array_equal(find_ct(root / "result", 0).ct.values, small_ct(seed=2).values)
    (tmp_path / "c").mkdir()
    moved = (root / "MRN2").rename(tmp_path / "c/MRN2")
    assert not read_result(root / "result").scans[0].source.path.exists()
    find_ct(root / "result", 0, moved / scan_path)
    assert read_result(root / "result").scans[0].source.path == moved / scan_path
    assert not any(b"MRN2" in content for content in read_files(root / "result").values())


def test_a_result_with_a_patient_key_and_a_moved_ct_still_opens(tmp_path):
    result = write_dicom_result(tmp_path / "result", dicom(small_ct(), tmp_path / "ct"))
    sources = json.dumps([{"paths": ["../old", "/old"], "patient_key": "0123456789abcdef"}]).encode()
    manifest = json.loads((result / "run-1/manifest.json").read_text())
    manifest["crc32"]["sources.json"] = zlib.crc32(sources)
    (result / "run-1/manifest.json").write_text(json.dumps(manifest))
    (result / "run-1/sources.json").write_bytes(sources)
    (result / "run-1/sources-moved-1.json").write_text('["../ct"]')
    assert read_result(result).scans[0].source.path == tmp_path / "ct"
    np.testing.assert_array_equal(find_ct(result, 0).ct.values, small_ct().values)
