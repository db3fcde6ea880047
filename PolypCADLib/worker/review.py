"""The jobs behind a reader's clicks, and the panel's report."""

from pathlib import Path
from typing import Any

from PolypCADLib.progress import Progress
from PolypCADLib.results.anatomy import Landmarks
from PolypCADLib.results.findings import Point
from PolypCADLib.results.folder import find_ct
from PolypCADLib.results.records import from_plain, to_plain
from PolypCADLib.scans.volume import Volume


def outline(progress: Progress, folder: str, scan_index: int, point_lps_mm: Point, model: str | None) -> Any:
    """With the model that made the result, if it can be found, and else with `model` or the shipped one."""
    from PolypCADLib.models.model import SHIPPED
    from PolypCADLib.pipeline import find_result_model, outline_at

    progress(0.3, "Outlining")
    selected = Path(model) if model else SHIPPED
    result_model = find_result_model(Path(folder), selected)
    finding = outline_at(Path(folder), scan_index, point_lps_mm, result_model or selected)
    return {"finding": to_plain(finding), "same_model": result_model is not None}


def prepare_outline(progress: Progress, **arguments: Any) -> None:
    """Import, compile and read now what the reader's first click would wait for."""
    outline(lambda *_: progress(0.3, "Getting ready for your click"), **arguments)


def piece(progress: Progress, folder: str, scan_index: int, point_lps_mm: Point) -> Any:
    from PolypCADLib.colon.corrections import piece_at

    progress(0.3, "Finding the piece")
    return to_plain(piece_at(find_ct(Path(folder), scan_index), point_lps_mm))


def preview_path(
    progress: Progress, folder: str, scan_index: int, mask: Any, landmarks: Any, cut_lps_mm: Point | None, drop: bool
) -> Any:
    from PolypCADLib.pipeline import Correction, preview_correction

    progress(0.3, "Tracing the new path")
    correction = Correction(mask and from_plain(Volume, mask), from_plain(Landmarks, landmarks))
    line, lumen = preview_correction(Path(folder), scan_index, correction, cut_lps_mm, drop)
    return {
        "points_lps_mm": line.points_lps_mm[::5].tolist(),
        "length_mm": float(line.along_mm[-1]),
        "lumen": to_plain(lumen),
    }


def report(progress: Progress, folder: str, dicom: bool, reader: str | None) -> list[str]:
    """Return notes on what could not be written."""
    from PolypCADLib.reporting.report import write_report

    progress(0.3, "Writing the report")
    return write_report(Path(folder), dicom=dicom, reader=reader).notes
