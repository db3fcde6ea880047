import csv

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from PolypCADLib.errors import Refusal
from PolypCADLib.results.cohort import Case, match_patients, read_cohort, write_cohort
from PolypCADLib.results.tables import read_table, write_table
from Testing.results.workbook_writer import write_workbook


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "patient,z_mm\n007,-1361.5\n",
        "\ufeffpatient;z_mm\r\n007;-1361,5\r\n",
        "sep=;\npatient;z_mm\n007;-1.361,5\n",
        'Our polyps, 2026\n\n Patient , Z (mm) ,,\n,,,\n="007","-1,361.5",,\n\n',
        "PATIENT\tZ_MM\r'007\t\N{MINUS SIGN}1\N{NO-BREAK SPACE}361,5 mm",
        'patient,z_mm\npatient,z_mm\n007,"-1361,5"',
    ],
)
def test_tables_as_spreadsheets_save_them(saved, text):
    (row,) = read_table(saved(text), ["patient", "z_mm"])
    assert (row.name("patient"), row.number("z_mm")) == ("007", -1361.5)


@pytest.mark.parametrize(
    ("text", "value"), [("a_mm,b_mm\n1.250,1", 1.25), ("a_mm;b_mm\n1,250;1", 1.25), ("a_mm;b_mm\n1.250;0.5", 1.25)]
)
def test_three_decimals_follow_the_tables_decimal_mark(saved, text, value):
    assert read_table(saved(text), ["a_mm", "b_mm"])[0].number("a_mm") == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a_mm;b_mm\n1.250;0,5", "line 2: a_mm 1.250 could be a decimal or thousands"),
        ('a_mm,b_mm\n"1,250",0.5', "could be a decimal or thousands"),
        ("a_mm,b_mm\n1,5,2,5", "more cells than the header"),
        ("a_mm,b_mm\n6-9,1", 'a_mm is "6-9"'),
        ("a_mm,b_mm\n1e999,1", "plain number"),
        ("a_mm,b_mm,A mm\n1,2,3", "two columns for a_mm"),
        ("a,b\n1,2", "no header line with the columns a_mm, b_mm"),
    ],
)
def test_what_is_ambiguous_is_refused(saved, text, message):
    with pytest.raises(Refusal, match=message):
        read_table(saved(text), ["a_mm", "b_mm"])[0].number("a_mm")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused_with_the_remedy(saved, encoding):
    with pytest.raises(Refusal, match="CSV UTF-8"):
        read_table(saved("patient\nZoé", encoding), ["patient"])


def test_text_is_never_a_formula_and_numbers_stay_numbers(tmp_path):
    write_table(tmp_path / "t.csv", [{"a": "=1+1", "b": " @x", "c": -1.5, "d": None, "e": float("nan"), "f": "-a"}])
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1] == [
        "'=1+1",
        "' @x",
        "-1.5",
        "",
        "",
        "'-a",
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text("=+-@'\",;\n aé", min_size=1).map(lambda text: f"{text.strip()}z"))
def test_text_survives_a_round_trip(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_table(path, [{"first": text, "second": 1}])
    assert read_table(path, ["first", "second"])[0]["first"] == text


def test_a_cohort_moves_with_its_scans(tmp_path):
    def cases(root):
        return [
            Case("007", (root / "a b/é.nrrd", root / "dicom"), (None, root / "m.nrrd")),
            Case("7", (tmp_path / "x",)),
        ]

    write_cohort(cases(tmp_path / "here"), tmp_path / "here/cohort.csv")
    (tmp_path / "here").rename(tmp_path / "there")
    assert read_cohort(tmp_path / "there/cohort.csv") == cases(tmp_path / "there")


@pytest.mark.parametrize(
    "text",
    [
        "patient,scan,path\nA,2,scans/prone\nA,1,scans/supine",
        "Patient ID;Path\nA;scans\\supine\na;.\\scans\\prone\\",
        "patient,scan\nA,scans/supine\nA,scans/prone",
    ],
)
def test_cohorts_as_users_write_them(saved, tmp_path, text):
    assert read_cohort(saved(text)) == [Case("A", (tmp_path / "scans/supine", tmp_path / "scans/prone"))]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,1,a\nA,1,b", "number the scans"),
        ("A,1,a\nB,1,a", "one scan twice"),
        ("A,1,", "names no scan"),
        (",1,a", "patient is empty"),
        ("1.23E+11,1,a", "rounded"),
        ("A,,a\nA,,b\nA,,c\nA,,d", "more than 3 scans"),
        ("", "lists no scans"),
    ],
)
def test_faulty_cohorts_are_refused(saved, rows, message):
    with pytest.raises(Refusal, match=message):
        read_cohort(saved(f"patient,scan,path\n{rows}"))


def test_patients_match_without_their_zeros_unless_that_is_a_guess():
    assert match_patients(["7", "ab", "8", "9"], ["007", "AB", "08", "008"]) == {"7": "007", "ab": "AB"}
    assert match_patients(["7", "007"], ["007"]) == {"007": "007"}


def test_workbook_cells_keep_their_values(tmp_path):
    rows = [
        ["Our polyps"],
        [],
        [None, "Patient", "Z (mm)", "Seen"],
        [None, 1234567, -1.234, True],
        [None, "007", "1,5"],
    ]
    path = write_workbook(tmp_path / "table.XLSX", notes=[["Ask Ana"]], polyps=rows)
    actual = [(row.line, row["patient"], row.number("z_mm"), row.flag("seen")) for row in read_table(path, ["patient"])]
    assert actual == [(4, "1234567", -1.234, True), (5, "007", 1.5, False)]


def test_a_patient_cell_that_is_merged_over_rows_applies_to_each(tmp_path):
    path = write_workbook(tmp_path / "cohort.xlsx", scans=[["patient", "path"], ["A", "a"], [None, "b"]])
    workbook = openpyxl.load_workbook(path)
    workbook["scans"].merge_cells("A2:A3")
    workbook.save(path)
    assert read_cohort(path) == [Case("A", (tmp_path / "a", tmp_path / "b"))]


def test_the_sheet_is_selected_by_its_columns_and_never_guessed(tmp_path):
    cohort = [["patient", "path"], ["A", "a"]]
    path = write_workbook(tmp_path / "study.xlsx", truth=[["patient", "size"], ["A", 8]], scans=cohort)
    assert read_cohort(path) == [Case("A", (tmp_path / "a",))]
    with pytest.raises(Refusal, match="several sheets: north, south"):
        read_cohort(write_workbook(path, north=cohort, south=cohort))


@pytest.mark.parametrize(
    ("row", "message"), [(["A", "#DIV/0!"], 'line 2: z_mm is "#DIV/0!"'), ([1.2345678901234567e19, 1], "rounded")]
)
def test_workbook_cells_that_lost_their_value_are_rejected(tmp_path, row, message):
    (parsed,) = read_table(write_workbook(tmp_path / "table.xlsx", a=[["patient", "z_mm"], row]), ["patient"])
    with pytest.raises(Refusal, match=message):
        parsed.name("patient"), parsed.number("z_mm")


def test_a_cohort_that_names_positions_is_numbered_whatever_its_order(saved, tmp_path):
    (case,) = read_cohort(saved("patient,scan,path\nA,Prone,a\nA,supine,b"))
    assert (case.scans, case.positions) == ((tmp_path / "b", tmp_path / "a"), ("supine", "prone"))
