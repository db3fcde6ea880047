"""One patient's report, from a result folder and the reader's review."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from PolypCADLib.reporting.colon_map import colon_map
from PolypCADLib.reporting.pages import render
from PolypCADLib.reporting.sources import Sources
from PolypCADLib.reporting.table import findings_csv
from PolypCADLib.reporting.views import views_of
from PolypCADLib.results.crads import Category, suggest_category, whole_mm
from PolypCADLib.results.derived import publish
from PolypCADLib.results.findings import REPORTED_SIZE_MM
from PolypCADLib.results.folder import read_result
from PolypCADLib.results.lesions import Lesion, lesions_of, narrowings_of
from PolypCADLib.results.review import ACCEPTED, REJECTED, Review, read_review
from PolypCADLib.results.study import StudyResult

PAGE, TABLE, DICOM = "report.html", "findings.csv", "dicom"


@dataclass(frozen=True)
class Report:
    page: Path
    files: list[Path]
    """Everything that was written."""
    category: Category
    warnings: list[str]
    """Each scan's, with its number."""
    notes: list[str]
    """What was asked for or expected, and is not there."""


def write_report(folder: Path, dicom: bool = False, reader: str | None = None) -> Report:
    """Write report.html and findings.csv into a result folder and, with `dicom`, each scan's DICOM files.

    The report follows `reader`'s review or, with no name, the only review, if there is one.
    """
    folder = Path(folder)
    study, review = read_result(folder), read_review(folder, reader)
    lesions, category = lesions_of(study, review), suggest_category(study, review)
    standing = [each for each in lesions if each.status != REJECTED]
    sources = Sources(folder, study)
    files: dict[str, bytes] = {}
    notes = []

    if dicom:
        from PolypCADLib.reporting.dicom_export import dicom_files

        for index in range(len(study.scans)):
            if sources.is_dicom(index):
                made = dicom_files(study, index, sources.series(index), standing, category, review)
                files |= {f"{DICOM}/scan-{index + 1}-{name}.dcm": content for name, content in made.items()}
            else:
                notes.append(
                    f"No DICOM was written for scan {index + 1}: the input was not DICOM files in one directory, so "
                    "there are no source images to refer to. Run the detection on such a series to export it."
                )

    files[PAGE] = _page(study, review, lesions, category, sources).encode(errors="replace")
    files[TABLE] = findings_csv(study, lesions, category)
    publish(folder, files, result_id=study.result_id, review=review)
    warnings = [f"Scan {number}: {each}" for number, scan in enumerate(study.scans, 1) for each in scan.warnings]
    return Report(folder / PAGE, [folder / name for name in files], category, warnings, notes)


def _page(
    study: StudyResult, review: Review | None, lesions: list[Lesion], category: Category, sources: Sources
) -> str:
    standing = [each for each in lesions if each.status != REJECTED]
    standing.sort(key=lambda each: (each.status != ACCEPTED, -each.size_mm))
    views = views_of(study, standing, sources)
    narrowings = narrowings_of(study, review)
    maps = []
    for index, scan in enumerate(study.scans):
        marks = [
            (str(view.lesion.number), view.lesion.status if view.sighting else "mapped", view.center_lps_mm)
            for view in views
            if view.scan_index == index
        ]
        marks += [
            (f"N{number}", "narrowing", each.center_lps_mm)
            for number, (scan_index, each, _) in enumerate(narrowings, 1)
            if scan_index == index
        ]
        maps.append(colon_map(scan.anatomy.centreline, marks))
    return render(
        PAGE,
        study=study,
        review=review,
        category=category,
        lesions=standing,
        rejected=[each for each in lesions if each.status == REJECTED],
        views=views,
        narrowings=narrowings,
        maps=maps,
        threshold=review.threshold if review and review.threshold is not None else study.threshold,
        made=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        whole_mm=whole_mm,
        reported_size_mm=REPORTED_SIZE_MM,
    )
