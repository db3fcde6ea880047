import json

import numpy as np
import pytest
import SimpleITK as sitk

from PolypCADLib.errors import Refusal
from PolypCADLib.research.acrin import center_of_slice
from PolypCADLib.research.truth_sources import gather_truth, make_truth
from PolypCADLib.results.review import ACCEPTED, REJECTED
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.results.truth import read_truth, write_truth
from PolypCADLib.results.workbooks import read_workbook
from PolypCADLib.results.worklist import listed_slices
from PolypCADLib.scans.images import resample_onto, to_image, write_volume
from Testing.research.cases import GRID, PAPER_CASE, ball, lesion, write_batch
from Testing.results.workbook_writer import write_workbook

ACRIN = "1.3.6.1.4.1.9328.50.4."


def markups(path, kind, points, system="LPS"):
    points = [{"label": label, "position": position} for label, position in points]
    path.write_text(json.dumps({"markups": [{"type": kind, "coordinateSystem": system, "controlPoints": points}]}))


def annotated(folder, *rows):
    (folder / "cohort.csv").write_text("\n".join(["Patient;Scan;Annotation", *rows]))
    return gather_truth([folder / "cohort.csv"])


def places(truth):
    return [
        (each.scan, each.lesion, np.round(each.center_lps_mm).tolist(), round(each.size_mm)) for each in truth.lesions
    ]


def test_acrins_sheets(shared_data, tmp_path):
    truth = make_truth([shared_data / "acrin-tables"], tmp_path / "truth.csv")
    assert read_truth(tmp_path / "truth.csv") == truth
    assert len(truth.patients) == 345
    assert sum(not known.lesions and not known.partial for known in truth.patients.values()) == 242

    def listed(number):
        return [(each.segment, each.size_mm, each.histology) for each in truth.patients[ACRIN + number].lesions]

    adenoma = "tubulovillous adenoma"
    assert listed("0518") == [("sigmoid", 19, adenoma), ("ascending", 12, adenoma), ("rectum", 3, "hyperplastic")]
    assert listed("0011") == [("descending", 9, "other")]  # it also stands among those with no polyp
    assert [size_mm for _, size_mm, _ in listed("0216")] == [5, 10]  # the sheet of large polyps gives it none
    assert listed("0633").count(("ascending", 7, "tubular adenoma")) == 3
    note = truth.patients[ACRIN + "0518"].lesions[0].note
    assert (listed_slices(note, "supine"), listed_slices(note, "prone")) == ([343, 423, 400], [429, 370])
    assert listed_slices(truth.patients[ACRIN + "0216"].lesions[0].note, "supine") == [237, 306]


def test_a_positive_patient_whose_lesions_are_not_listed_is_not_negative(shared_data):
    assert gather_truth(list(shared_data.glob("acrin-tables/*large*"))).patients[ACRIN + "0216"].partial


def test_a_listed_slice_passes_through_the_real_sigmoid_adenoma(real_dicom):
    assert center_of_slice(real_dicom, None, 400)[2] == pytest.approx(-361.9, abs=9.5)


def test_truth_with_masks_is_written_into_a_new_folder(tmp_path):
    write_truth([lesion(0, 8, mask=ball(0, 8))], tmp_path / "old.csv")
    make_truth(tmp_path / "old.csv", tmp_path / "new" / "truth.csv")
    assert read_truth(tmp_path / "new" / "truth.csv").lesions[0].mask.values.sum() == ball(0, 8).values.sum()


def test_another_spreadsheet_is_refused(tmp_path):
    (tmp_path / "ours.xls").write_text("patient,size_mm")
    with pytest.raises(Refusal, match="not one of TCIA's"):
        gather_truth([tmp_path / "ours.xls"])


def test_markups_are_linked_across_scans_only_by_names_that_a_reader_gave(tmp_path):
    markups(tmp_path / "a.mrk.json", "Fiducial", [("Big one 12,2 mm", [1, 2, 3]), ("F-2 (7mm)", [4, 5, 6])], "RAS")
    markups(tmp_path / "b.mrk.json", "Line", [("big one-1", [0, 0, 0]), ("big one-2", [0, 6, 8])])
    (tmp_path / "c.fcsv").write_text("# CoordinateSystem = LPS\nid,7,8,9,0,0,0,1,1,1,0,F-2,8 mm,\n")
    truth = annotated(tmp_path, "A;1;a.mrk.json", "A;2;b.mrk.json", "A;2;c.fcsv")
    assert places(truth) == [
        (1, "big one", [-1, -2, 3], 12),
        (1, "scan 1 no. 2", [-4, -5, 6], 7),
        (2, "big one", [0, 3, 4], 10),
        (2, "scan 2 no. 2", [7, 8, 9], 8),
    ]


def test_empty_annotations_are_negative_and_absent_ones_are_not(tmp_path):
    markups(tmp_path / "empty.mrk.json", "Fiducial", [])
    markups(tmp_path / "one.mrk.json", "Fiducial", [("9 mm", [1, 2, 3])])
    truth = annotated(tmp_path, "A;1;empty.mrk.json", "B;1;one.mrk.json", "B;2;", "C;1;")
    assert {name: (len(its.lesions), its.partial) for name, its in truth.patients.items()} == {
        "A": (0, False),
        "B": (1, True),
    }


def test_label_images_and_layered_segmentations(tmp_path):
    small, large = (resample_onto(ball(x, size_mm), GRID) for x, size_mm in [(0, 8), (40, 14)])
    write_volume(type(small)(small.values | large.values, GRID), tmp_path / "labels.nii.gz")
    layers = sitk.Compose(to_image(large) * 0 + 1, to_image(large) * 2 + to_image(small) * 5)
    for index, tags in enumerate([("Colon", 0, 1), ("Flat one", 1, 2), ("Segment_3", 1, 5)]):
        for key, value in zip(("ID", "Name", "Layer", "LabelValue"), (index, *tags), strict=True):
            layers.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(layers, tmp_path / "drawn.seg.nrrd")

    truth = annotated(tmp_path, "A;1;labels.nii.gz", "A;2;drawn.seg.nrrd")
    assert [each[2:] for each in places(truth)] == [([40, 0, 0], 14), ([0, 0, 0], 8)] * 2
    assert truth.lesions[2].shape == "flat"
    np.testing.assert_allclose(truth.lesions[3].mask.points(), small.points())


@pytest.mark.parametrize(
    ("kind", "points", "message"),
    [
        ("Fiducial", [("F-1", [1, 2, 3])], "line 2: a point has no size"),
        ("Line", [("L-1", [1, 2, 3])], "whole line"),
        ("Fiducial", [("8 mm", "here")], "damaged"),
        ("Fiducial", [("8 mm", [1, 2, float("nan")])], "not a number"),
    ],
)
def test_markups_that_give_no_lesion_are_refused(tmp_path, kind, points, message):
    markups(tmp_path / "a.mrk.json", kind, points)
    with pytest.raises(Refusal, match=message):
        annotated(tmp_path, "A;1;a.mrk.json")


def test_reviews_become_truth_and_a_later_source_replaces_an_earlier(tmp_path):
    studies = write_batch(tmp_path / "batch", PAPER_CASE)
    reviewing = Reviewing(tmp_path / "batch/A", studies["A"], "Ana")
    reviewing.decide(reviewing.lesions()[0].sightings, ACCEPTED)
    reviewing.decide(reviewing.lesions()[-1].sightings, REJECTED, "fold")
    Reviewing(tmp_path / "batch/B", studies["B"], "Ana").set(threshold=0.3)  # only looked at
    write_truth([lesion(99, 20, patient="a"), lesion(5, 9, patient="B")], tmp_path / "old.csv")

    truth = gather_truth([tmp_path / "old.csv", tmp_path / "batch"], "ana")
    assert {name: (its.lesions[0].size_mm, its.partial) for name, its in truth.patients.items()} == {
        "A": (11, True),
        "B": (9, False),
    }
    assert [mark.center_lps_mm for mark in truth.patients["A"].rejected] == [(50, 0, 0)]
    with pytest.raises(Refusal, match="review by Ben"):
        gather_truth([tmp_path / "batch"], "Ben")


def write_markups(path, points, **fields):
    path.write_text(json.dumps({"markups": [{"type": "Fiducial", "controlPoints": points, **fields}]}))


@pytest.mark.parametrize(
    ("units", "scale"), [("um", 1000), (["um", "UCUM", "micrometer"], 1000), (["cm", "UCUM", ""], 0.1)]
)
def test_markups_units_apply_to_positions_and_lengths(tmp_path, units, scale):
    points = [{"position": [10 * scale, 20 * scale, z * scale]} for z in (26, 34)]
    write_markups(tmp_path / "a.mrk.json", points, type="Line", coordinateUnits=units)
    assert places(annotated(tmp_path, "A;1;a.mrk.json")) == [(1, "scan 1 no. 1", [10, 20, 30], 8)]


def test_unknown_markups_units_are_rejected(tmp_path):
    write_markups(tmp_path / "a.mrk.json", [], coordinateUnits="[in_i]")
    with pytest.raises(Refusal, match=r"unit is .in_i.*a\.mrk\.json"):
        annotated(tmp_path, "A;1;a.mrk.json")


@pytest.mark.parametrize("name", ["a.mrk.json", "a.fcsv", "a.csv"])
@pytest.mark.parametrize(("status", "code"), [("undefined", 0), ("preview", 1), ("missing", 3)])
@pytest.mark.parametrize(("label", "is_partial"), [("F-2", False), ("second 9 mm", True), ("first 8 mm", False)])
def test_a_point_that_is_not_placed_is_no_lesion_and_no_evidence_of_none(
    tmp_path, name, status, code, label, is_partial
):
    placed = {"label": "first 0.8 cm", "position": [1, 2, 3]}
    write_markups(tmp_path / "a.mrk.json", [placed, {"label": label, "position": "", "positionStatus": status}])
    (tmp_path / "a.fcsv").write_text(
        f"# CoordinateSystem = LPS\n1,1,2,3,0,0,0,1,1,1,0,first 8 mm,,,2,0\n2,0,0,0,0,0,0,1,1,1,0,{label},,,{code},0\n"
    )
    (tmp_path / "a.csv").write_text(f"label,r,a,s,defined\nfirst 8 mm,-1,-2,3,1\n{label},0,0,0,0\n")
    truth = annotated(tmp_path, f"A;1;{name}")
    assert (places(truth), truth.patients["A"].partial) == ([(1, "first", [1, 2, 3], 8)], is_partial)


def test_a_workbook_with_tcia_in_its_title_is_the_users_own_table(tmp_path):
    rows = [["TCIA polyps"], ["Patient ID", "Scan", "R", "A", "S", "Size (mm)"], [7, "supine", -1, -2, 3.125, 8]]
    (actual,) = gather_truth(write_workbook(tmp_path / "ours.xlsx", polyps=rows)).lesions
    assert (actual.patient, actual.center_lps_mm, actual.size_mm) == ("7", (1, 2, 3.125), 8)


def test_acrins_sheets_saved_as_xlsx(shared_data, tmp_path):
    for path in (shared_data / "acrin-tables").iterdir():
        lines = next(iter(read_workbook(path).values()))
        write_workbook(tmp_path / f"{path.stem}.xlsx", a=[cells for _, cells in lines])
    assert gather_truth(tmp_path) == gather_truth(shared_data / "acrin-tables")
