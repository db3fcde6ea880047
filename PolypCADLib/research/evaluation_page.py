"""An evaluation in words, plots and pictures."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.reporting.pages import render
from PolypCADLib.reporting.pictures import slice_pictures
from PolypCADLib.research import plots
from PolypCADLib.research.measures import ALLOWANCES, UNITS
from PolypCADLib.results.files import cause_of
from PolypCADLib.results.findings import SHAPES
from PolypCADLib.results.folder import find_ct, read_crop, read_mask, read_summary
from PolypCADLib.scans.volume import Volume

Record = dict[str, Any]

_ALL = "6 mm or more"
_BY_SIZE = (_ALL, "6-9 mm", "10 mm or more")
_CROP_REACH_MM = 6
"""A candidate this near to a place has a crop that shows it, which saves reading the CT."""
_COMPARED = {
    "false_marks / per_scan": "False marks per scan",
    **{f"froc / {by} / {_ALL} / sensitivity": f"Sensitivity by {by}" for by in UNITS},
    **{f"froc / polyp / {name} / sensitivity": f"Sensitivity by polyp, {name}" for name in (*_BY_SIZE[1:], "flat")},
    **{
        f"froc / polyp / {_ALL} / sensitivity_at / {each:g}": f"Sensitivity by polyp at {each:g} false marks per scan"
        for each in ALLOWANCES
    },
    **{
        f"per_patient / {size} / any histology / {key}": f"Patient {name} at {size}"
        for size in ("6 mm", "10 mm")
        for key, name in (("sensitivity", "sensitivity"), ("specificity", "specificity"), ("auc", "AUC"))
    },
    "size / rmse_mm": "Size RMSE (mm)",
    "dice / median": "Median Dice",
}


def headlines(evaluation: Record) -> list[str]:
    lines = [f"Patients: {evaluation['patients']}. Scans: {evaluation['scans']}. Failed: {len(evaluation['failed'])}."]
    label = ", approximate" if evaluation["approximate"] else ""
    for by, how in (("polyp", "found in any position"), ("scan", "scan by scan")):
        if figures := evaluation["froc"][by].get(_ALL):
            share = shown(figures["sensitivity"], ".1%")
            lines.append(f"Polyps of {_ALL}, {how}{label}: {figures['found']} of {figures['count']}, {share}.")
    return [*lines, f"False marks per scan: {shown(evaluation['false_marks']['per_scan'], '.2f')}."]


def shown(figure: Record, style: str) -> str:
    """A figure with its interval."""
    if figure["value"] is None:
        return "undefined"
    return f"{figure['value']:{style}} ({figure['low']:{style}} to {figure['high']:{style}})"


def evaluation_page(
    evaluation: Record,
    lesions: list[Record],
    false_marks: list[Record],
    folders: Mapping[str, Path],
    picture_count: int,
) -> str:
    """`folders` has the result folder of each patient who has one."""
    missed = [row for row in lesions if row["counted"] and row["outcome"] in ("not marked", "no candidate")]
    missed.sort(key=lambda row: -row["size_mm"])
    measured = [row for row in lesions if row["counted"] and row["outcome"] == "marked" and not row["approximate"]]
    sizes = [[row[column] for row in measured] for column in ("size_mm", "measured_mm")]
    shown_missed = [row for row in missed if row["x_lps_mm"] is not None][:picture_count]
    return render(
        "evaluation.html",
        __package__,
        evaluation=evaluation,
        shown=shown,
        formatted=format,
        allowances=ALLOWANCES,
        froc_plots=_froc_plots(evaluation),
        size_plot=measured and plots.size_plot(sizes[0], sizes[1], evaluation["size"]),
        compared=[
            (name, row)
            for key, name in _COMPARED.items()
            for row in evaluation.get("comparison", [])
            if row["figure"] == key
        ],
        missed_count=len(missed),
        missed=_with_pictures(shown_missed, folders, outlined=False),
        false_marks=_with_pictures(false_marks[:picture_count], folders, outlined=not evaluation["by_reader"]),
    )


def _froc_plots(evaluation: Record) -> dict[str, bytes]:
    def curves(arm: Record, by: str, groups: tuple[str, ...], label: str = "") -> dict[str, Any]:
        false_marks = arm["false_marks"]["per_scan"]["value"]
        return {label or name: (arm["froc"][by][name], false_marks) for name in groups if name in arm["froc"][by]}

    layouts = {
        "size": {by: curves(evaluation, by, _BY_SIZE) for by in UNITS},
        "shape": {by: curves(evaluation, by, SHAPES) for by in UNITS},
    }
    if other := evaluation.get("against"):
        layouts["comparison"] = {
            by: curves(evaluation, by, (_ALL,), "first") | curves(other, by, (_ALL,), "second") for by in UNITS
        }
    return {
        name: plots.froc_plot({f"By {by}": each for by, each in panels.items() if each})
        for name, panels in layouts.items()
        if any(panels.values())
    }


def _with_pictures(rows: list[Record], folders: Mapping[str, Path], outlined: bool) -> list[Record]:
    ct_of = lru_cache(maxsize=1)(lambda folder, scan_index: find_ct(folder, scan_index).ct)
    pictured: list[Record] = [dict(row, pictures={}, problem="") for row in rows]
    for row in sorted(pictured, key=lambda row: (row["patient"], row["scan"])):
        folder, scan_index = folders[row["patient"]], row["scan"] - 1
        center = np.array([row[f"{axis}_lps_mm"] for axis in "xyz"])
        try:
            ct, mask = _stored_near(folder, scan_index, center) or (ct_of(folder, scan_index), None)
            width_mm = max(44, row["size_mm"] + 20)
            row["pictures"] = slice_pictures(ct, center, mask if outlined else None, width_mm=width_mm, pixels=150)
        except (Refusal, OSError) as error:
            row["problem"] = cause_of(error)
    return pictured


def _stored_near(folder: Path, scan_index: int, center: np.ndarray) -> tuple[Volume, Volume] | None:
    places = [each["center_lps_mm"] for each in read_summary(folder)["scans"][scan_index]["findings"]]
    distances_mm = np.linalg.norm(np.reshape(places, (-1, 3)) - center, axis=1)
    if distances_mm.min(initial=np.inf) > _CROP_REACH_MM:
        return None
    nearest = int(distances_mm.argmin())
    return read_crop(folder, scan_index, nearest), read_mask(folder, scan_index, nearest)
