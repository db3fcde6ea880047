import base64
import csv
import io
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from PolypCADLib.cli import main
from PolypCADLib.errors import Refusal
from PolypCADLib.reporting.report import write_report
from PolypCADLib.results.folder import read_result, write_result
from PolypCADLib.results.review import ACCEPTED, REJECTED
from PolypCADLib.results.study import SparseMap
from Testing.reporting.tubes import GRID, POLYPS, reviewing, tube_ct, tube_result
from Testing.results import made_up
from Testing.scans.dicom_writer import IDENTITY
from Testing.scans.forms import dicom, image_file

MARKUP = '=1+1 <script>alert("x")</script><img src=x> & é'


class Page(HTMLParser):
    def __init__(self, result, **options):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(write_report(result, **options).page.read_text("utf-8").partition("</head>")[2])
        self.text = " ".join(self.text.split())
        self.rows = list(csv.DictReader(io.StringIO((result / "findings.csv").read_text("utf-8-sig"))))
        self.pictures = {attributes["alt"]: attributes["src"] for tag, attributes in self.tags if tag == "img"}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def picture(self, name):
        return np.array(Image.open(io.BytesIO(base64.b64decode(self.pictures[name].partition(",")[2]))))


def test_an_unreviewed_report_shows_each_lesion_in_each_position(tmp_path):
    anatomy = made_up.anatomy(GRID, narrowings=[made_up.narrowing(40)])
    page = Page(tube_result(tmp_path, POLYPS, POLYPS, anatomy=anatomy))

    for words in ("C3", "Unreviewed", "research software", "86 slices are missing", "thick-walled", "not inspected"):
        assert words in page.text
    assert "Lesion 1: 12 mm, sessile, rectum, 2 cm from the anus" in page.text
    assert set(page.pictures) == {
        f"Lesion {lesion}, scan {scan}, {view}"
        for lesion in (1, 2)
        for scan in (1, 2)
        for view in ("axial", "coronal", "sagittal", "endoluminal")
    }
    assert [(row["lesion"], row["position"], row["size_mm"]) for row in page.rows] == [
        ("1", "supine", "12.0"),
        ("1", "prone", "12.0"),
        ("2", "supine", "7.0"),
        ("2", "prone", "7.0"),
    ]
    links = [value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")]
    assert all(link.startswith(("data:image/png", "#")) for link in links)


@pytest.mark.parametrize("write", [dicom, image_file])
def test_a_lesion_seen_once_is_shown_at_the_corresponding_place(write, tmp_path):
    result = tube_result(tmp_path, POLYPS[:1], [], write=write)
    page = Page(result)
    assert "Scan 2 (prone): not found" in page.text
    assert page.picture("Lesion 1, scan 2, axial")[100, 100, 0] > 150  # the polyp that was missed there
    assert "Lesion 1, scan 2, endoluminal" in page.pictures

    shutil.rmtree(tmp_path / "Quixote Dulcinea 1")
    page = Page(result)
    assert "no longer where it was" in page.text
    assert len(page.pictures) == 4


def test_a_polyp_under_fluid_is_cleansed_in_the_endoluminal_picture_only(tmp_path):
    def flooded(ct, folder):
        ct.values[ct.values < -500] = 700
        ct.values[:, 0] = -1000
        return image_file(ct, folder)

    result = tube_result(tmp_path, POLYPS[:1], write=flooded)
    assert "No open lumen" in Page(result).text

    study, fluid = read_result(result), np.flatnonzero(tube_ct().values < -500)
    study.scans[0].maps["cleansing"] = SparseMap(GRID, fluid, np.full(len(fluid), -1000, np.int16))
    write_result(study, result)
    page = Page(result)
    assert "Lesion 1, scan 1, endoluminal" in page.pictures
    assert page.picture("Lesion 1, scan 1, axial")[100, 55, 0] == 255


def test_the_report_follows_the_review(tmp_path):
    result = tube_result(tmp_path, POLYPS)
    work, (large, small) = reviewing(result)
    work.decide(large.sightings, REJECTED, "lipoma")
    work.decide(small.sightings, ACCEPTED)
    work.measure(work.lesions()[1].sightings[0], (12, -2, 71), (12, -2, 79.6))

    page = Page(result)

    assert "C2a One polyp of 9 mm." in page.text
    assert "Unreviewed" not in page.text
    assert "by Reader A. The review is not finished" in page.text
    assert not any(name.startswith("Lesion 1") for name in page.pictures)
    assert [(row["status"], row["reason"], row["size_mm"], row["c_rads"]) for row in page.rows] == [
        ("rejected", "lipoma", "12.0", "C2a"),
        ("accepted", "", "8.6", "C2a"),
    ]


def test_a_lesion_that_the_reader_added_has_pictures(tmp_path):
    result = tube_result(tmp_path, [])
    reviewing(result)[0].add(0, made_up.finding(grid=GRID, probability=0.1, **POLYPS[0]))
    page = Page(result)
    assert "Added by the reader" in page.text
    assert len(page.pictures) == 4


def test_one_of_several_readers_must_be_named(tmp_path):
    result = tube_result(tmp_path, POLYPS[:1])
    for reader, status in (("A", ACCEPTED), ("B", REJECTED)):
        work, (lesion,) = reviewing(result, reader)
        work.decide(lesion.sightings, status, "fold")
    with pytest.raises(Refusal, match="Several readers"):
        write_report(result)
    assert [write_report(result, reader=reader).category.code for reader in "AB"] == ["C3", "C1"]


def test_no_marks_in_a_half_seen_colon_do_not_read_as_normal(tmp_path):
    page = Page(tube_result(tmp_path, [], anatomy=made_up.anatomy(GRID, unexamined={"sigmoid": 0.8})))
    assert "C0 Not seen in full in any position: sigmoid" in page.text
    assert page.rows == []


def test_text_stays_text(tmp_path):
    result = tube_result(tmp_path, POLYPS[:1], warnings=[MARKUP])
    work, (lesion,) = reviewing(result, MARKUP)
    work.annotate(lesion.sightings, status=ACCEPTED, comment=MARKUP)
    work.set(category="C2b", category_note=MARKUP)

    page = Page(result, dicom=True)

    assert page.text.count(MARKUP) == 4
    assert "script" not in {tag for tag, _ in page.tags}
    assert page.rows[0]["comment"] == f"'{MARKUP}"


def test_nothing_but_the_dicom_files_names_the_patient(tmp_path, caplog):
    result = tube_result(tmp_path, POLYPS, POLYPS[:1])
    run = CliRunner().invoke(main, ["report", str(result), "--dicom"])
    assert run.exit_code == 0
    assert "C-RADS C3 (unreviewed)" in run.output

    written = [(result / name).read_text("utf-8") for name in ("report.html", "findings.csv", "findings.json")]
    for secret in ("Quixote", "Dulcinea", "P0042", tmp_path.name, *IDENTITY.values()):
        assert not any(secret in text for text in (*written, run.output, caplog.text))
    assert b"Quixote" in (result / "dicom" / "scan-1-report.dcm").read_bytes()


def test_the_command_does_not_give_a_category_without_its_cautions(tmp_path):
    result = tube_result(tmp_path, POLYPS, write=image_file)
    work, (_, small) = reviewing(result)
    work.decide(small.sightings, ACCEPTED)
    output = CliRunner().invoke(main, ["report", str(result)]).output
    assert all(words in output for words in ("C2a (reviewed)", "the category is C3", "Scan 1: 86 slices are missing"))


def test_the_command_says_when_the_input_was_not_dicom(tmp_path):
    result = tube_result(tmp_path, POLYPS, write=image_file)
    run = CliRunner().invoke(main, ["report", str(result), "--dicom"])
    assert "the input was not DICOM" in run.output
    assert (result / "report.html").exists()
    assert not (result / "dicom").exists()
