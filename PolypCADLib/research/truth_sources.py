"""Truth from any of the forms that users have it in."""

from collections.abc import Sequence
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.research.acrin import is_acrin_sheet, read_acrin
from PolypCADLib.research.annotations import read_annotations
from PolypCADLib.research.outputs import check_new
from PolypCADLib.results.batches import DONE, BatchCase, get_cohort_directories, read_batch
from PolypCADLib.results.cohort import Case, patient_rows, read_cohort
from PolypCADLib.results.folder import read_result
from PolypCADLib.results.review import ORDINARY, read_review, reviews_in
from PolypCADLib.results.reviewed_truth import truth_of
from PolypCADLib.results.runs import SUMMARY
from PolypCADLib.results.truth import TRUTH_ALIASES, Truth, read_truth, write_truth
from PolypCADLib.results.truth_matching import (
    CohortIndex,
    apply_pseudonyms,
    hide_unmatched_ids,
    index_batch,
    number_scans,
)
from PolypCADLib.results.workbooks import is_workbook
from PolypCADLib.scans.image_files import image_suffix
from PolypCADLib.scans.images import read_volume
from PolypCADLib.scans.reading import read_scan

Sources = Path | str | Sequence[Path | str]


def make_truth(sources: Sources, output: Path, reader: str | None = None, cohort: Path | None = None) -> Truth:
    """Write one truth table from the sources. With `cohort`, it has that cohort's pseudonyms and scan numbers."""
    check_new(Path(output))
    truth = _merge_sources(sources, reader, _index_cohort(Path(cohort)) if cohort else None)
    write_truth(truth, output)
    return truth


def gather_truth(sources: Sources | Truth, reader: str | None = None, cohort: Path | None = None) -> Truth:
    """Read tables, annotations, reviews and ACRIN's sheets. The sheets come first; then a later source's patient
    replaces an earlier one's.

    `cohort` is a cohort table or a batch directory. The truth is matched to it, and keeps no ID that it hides.
    """
    index = _index_cohort(Path(cohort)) if cohort else None
    truth = _merge_sources(sources, reader, index)
    return hide_unmatched_ids(truth, index) if index else truth


def _merge_sources(sources: Sources | Truth, reader: str | None, index: CohortIndex | None) -> Truth:
    key_directories = list(index.key_directories) if index else []
    if isinstance(sources, Truth):
        parts = [sources]
    else:
        paths = [Path(sources)] if isinstance(sources, Path | str) else list(map(Path, sources))
        sheets = {path: _sheets(path) for path in paths}
        parts = [read_acrin([sheet for path in sheets for sheet in sheets[path]])]
        parts += [_read_source(path, reader) for path in paths if not sheets[path]]
        for path in paths:
            key_directories += get_cohort_directories(path) if path.is_dir() else [path.parent]
    pseudonyms = index.patients if index else [patient for part in parts for patient in part.patients]
    truth = Truth()
    for later in (apply_pseudonyms(part, pseudonyms, key_directories) for part in parts):
        for patient in later.for_patients(truth.patients):
            del truth.patients[patient]
        truth.patients |= later.patients
    return number_scans(truth, index) if index else truth


def _index_cohort(cohort: Path) -> CohortIndex:
    if cohort.is_dir():
        return index_batch(cohort)
    cases = {case.patient: case for case in read_cohort(cohort)}
    return CohortIndex(list(cases), [cohort.parent], lambda patient: _find_positions(cases[patient]))


def _find_positions(case: Case) -> list[str]:
    """Return the positions that the cohort states. The others come from the image, as in a batch."""
    from PolypCADLib.colon.segmentation import find_colon

    positions = list(case.positions or [""] * len(case.scans))
    for index, path in enumerate(case.scans):
        mask = case.masks[index] if case.masks else None
        try:
            positions[index] = (
                positions[index] or find_colon(read_scan(path), read_volume(mask) if mask else None).position
            )
        except Refusal as refusal:
            raise Refusal(f"Patient {case.patient}, scan {index + 1}: {refusal}") from None
    return positions


def _sheets(source: Path) -> list[Path]:
    is_results = source.is_dir() and (any(source.glob(f"*/{SUMMARY}")) or (source / SUMMARY).exists())
    paths = sorted(source.iterdir()) if source.is_dir() and not is_results else [source]
    # macOS leaves a "._" file beside each one that it copies, and Excel a "~$" file beside an open one.
    workbooks = [path for path in paths if is_workbook(path) and not path.name.startswith(("._", "~$"))]
    sheets = list(filter(is_acrin_sheet, workbooks))
    if sheets and (others := [path for path in workbooks if path not in sheets and path.suffix.lower() == ".xls"]):
        raise Refusal(f"{others[0].name} is not one of TCIA's ACRIN spreadsheets. Download it again, or move it away.")
    return sheets


def _read_source(source: Path, reader: str | None) -> Truth:
    if source.is_dir():
        return _reviewed(source, reader)
    if image_suffix(source) or source.suffix.lower() in (".json", ".fcsv"):
        raise Refusal(
            f"{source.name} does not say whose scan it was drawn on. "
            'Name it in a column "annotation" of the cohort, and give that table.'
        )
    rows = patient_rows(source, aliases=TRUTH_ALIASES, sheet_columns=["annotation", "size_mm"])
    return read_annotations(source) if any("annotation" in row.cells for row in rows) else read_truth(source)


def _reviewed(folder: Path, reader: str | None) -> Truth:
    folder, truth = folder.resolve(), Truth()
    cases = [BatchCase(folder.name, "", DONE)] if (folder / SUMMARY).exists() else read_batch(folder)
    for case in cases:
        if (
            not case.problem
            and reviews_in(folder / case.folder, reader, ORDINARY)
            and (review := read_review(folder / case.folder, reader))
            and not review.is_blank  # it says nothing, and must not replace an earlier source's lesions
        ):
            truth.patients |= truth_of(read_result(folder / case.folder), review, case.patient).patients
    if not truth.patients:
        whose = f" by {reader}" if reader else ""
        raise Refusal(f"No result in {folder.name} has a review{whose}. Review them in Slicer, or give other truth.")
    return truth
