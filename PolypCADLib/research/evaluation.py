"""Evaluating a batch against its truth."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.progress import Progress, silent
from PolypCADLib.research import measures
from PolypCADLib.research.arms import Arm, ArmCase, check_fair, load_arm
from PolypCADLib.research.bootstrap import SAMPLE_COUNT, Figure, figures_in, patient_weights, summarised
from PolypCADLib.research.caveats import caveats
from PolypCADLib.research.evaluation_page import evaluation_page, headlines
from PolypCADLib.research.froc import PatientScore, at_least, score_patient
from PolypCADLib.research.outputs import check_own, some_of, write_own
from PolypCADLib.research.truth_sources import Sources, gather_truth
from PolypCADLib.results.batches import EVALUATION_PAGE
from PolypCADLib.results.cohort import match_patients
from PolypCADLib.results.findings import REPORTED_SIZE_MM, Finding
from PolypCADLib.results.folder import check_output, read_mask
from PolypCADLib.results.records import to_json, to_plain
from PolypCADLib.results.tables import table_bytes
from PolypCADLib.results.truth import PatientTruth, TrueLesion, Truth, point_cells
from PolypCADLib.scans.volume import Volume

FORMAT = 1
_TABLES = ("evaluation.csv", "evaluation-froc.csv", "evaluation-lesions.csv", "evaluation-false-marks.csv")
_FILES = ("evaluation.json", EVALUATION_PAGE, *_TABLES)


@dataclass
class _Assessment:
    """One arm against the truth. The lists have an entry for each patient."""

    cases: list[ArmCase]
    scores: list[PatientScore]
    about: dict[str, Any]
    figures: dict[str, Any]
    dice: dict[tuple[str, int, str], float]
    """By patient, scan and lesion."""


def evaluate(
    folder: Path,
    truth: Sources | Truth,
    *,
    output: Path | None = None,
    read: str | None = None,
    against: Path | None = None,
    against_read: str | None = None,
    threshold: float | None = None,
    picture_count: int = 8,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write evaluation.json, the page and the tables to `output`, or else to the batch's folder. Returns the first.

    `read` evaluates a reader in place of the detector. `against`, `against_read` or both name a second arm, which is
    compared with the first on the patients that they share.
    """
    output = Path(output or folder)
    check_output(output)
    check_own(output, _FILES)
    progress(0, "Reading the truth and the results")
    truth = gather_truth(truth, cohort=folder)
    arms = [load_arm(folder, read, threshold)]
    if against or against_read:
        arms.append(load_arm(against or folder, against_read, threshold))
    known, left_out = _patients(arms, truth)

    progress(0.4, "Scoring")
    weights = patient_weights(len(known))
    first, *others = (_assess(arm, known, weights) for arm in arms)
    evaluation = {
        "format": FORMAT,
        **first.about,
        "threshold": first.about["threshold"] if threshold is None else threshold,
        "bootstrap_samples": SAMPLE_COUNT,
        "left_out": left_out,
        "approximate": any(each.approximate for score in first.scores for each in score.sightings),
        "notes": caveats(arms[0].cases, known, left_out),
        **summarised(first.figures),
    }
    for other in others:
        evaluation["against"] = other.about | summarised(other.figures)
        evaluation["comparison"] = _comparison(first.figures, other.figures)

    progress(0.7, "Drawing")
    evaluation = to_plain(evaluation)
    evaluation["headlines"] = headlines(evaluation)
    lesions, false_marks = _lesion_rows(first), _false_mark_rows(first)
    folders = {case.patient: case.folder for case in first.cases if not case.problem}
    page = evaluation_page(evaluation, lesions, false_marks, folders, picture_count)
    tables = (
        _figure_rows(first.figures, evaluation.get("comparison", [])),
        _curve_rows(evaluation),
        lesions,
        false_marks,
    )
    write_own(output, dict(zip(_FILES, [to_json(evaluation), page.encode(), *map(table_bytes, tables)], strict=True)))
    return evaluation


def _patients(arms: list[Arm], truth: Truth) -> tuple[dict[str, PatientTruth], dict[str, list[str]]]:
    """The truth of those who can be evaluated, and who is left out for what reason."""
    shared = [patient for patient in arms[0].cases if all(patient in arm.cases for arm in arms)]
    everyone = {patient for arm in arms for patient in (*arm.cases, *arm.unread)}
    unread = {patient for arm in arms for patient in arm.unread}
    if not (known := truth.for_patients(shared)):
        raise Refusal(
            f"No patient has both truth and a result. The truth lists {some_of(list(truth.patients), 3)}; "
            f"the results are of {some_of(shared, 3) or 'nobody'}. Use the same IDs in both."
        )
    for patient, its in known.items():
        done = [arm.cases[patient] for arm in arms if not arm.cases[patient].problem]
        if any(case.checksums != done[0].checksums for case in done):
            raise Refusal(f"The two batches had different scans of patient {patient}. Run both on one cohort.")
        if done and (last := max((each.scan for each in its.lesions), default=0)) > len(done[0].findings):
            raise Refusal(
                f"The truth has a lesion in scan {last} of patient {patient}, who has no such scan. "
                "Number the scans as the cohort does."
            )
    with_results = match_patients(truth.patients, everyone)
    return known, {
        "no_truth": [patient for patient in shared if patient not in known],
        "not_in_batch": [patient for patient in truth.patients if patient not in with_results],
        "not_read": sorted(unread),
        "in_one_batch_only": sorted(everyone - unread - set(shared)),
    }


def _assess(arm: Arm, known: dict[str, PatientTruth], weights: np.ndarray) -> _Assessment:
    arm = replace(arm, cases={patient: arm.cases[patient] for patient in known})
    method, cases = check_fair(arm), list(arm.cases.values())
    scores = [score_patient(case.findings, known[case.patient]) for case in cases]
    pairs = measures.measured_pairs(scores)
    overlaps = [
        (
            index,
            lesion,
            measures.dice(finding.mask if arm.by_reader else _mask(cases[index], lesion, finding), lesion.mask),
        )
        for index, lesion, finding in pairs
        if lesion.mask
    ]
    about = {
        "arm": arm.name,
        "by_reader": arm.by_reader,
        **method,
        "patients": len(cases),
        "scans": sum(score.scan_count for score in scores),
        "failed": [{"patient": case.patient, "reason": case.problem} for case in cases if case.problem],
    }
    figures = measures.detection_figures(scores, weights) | {
        "per_patient": measures.patient_figures(scores, [case.findings for case in cases], weights),
        "size": measures.size_figures(pairs, weights),
    }
    if overlaps:
        figures["dice"] = measures.dice_figures([each[0] for each in overlaps], [each[2] for each in overlaps], weights)
    dice = {(lesion.patient, lesion.scan, lesion.lesion): value for _, lesion, value in overlaps}
    return _Assessment(cases, scores, about, figures, dice)


def _mask(case: ArmCase, lesion: TrueLesion, finding: Finding) -> Volume:
    index = next(index for index, each in enumerate(case.findings[lesion.scan - 1]) if each is finding)
    try:
        return read_mask(case.folder, lesion.scan - 1, index, case.run)
    except Refusal as refusal:
        raise Refusal(f"Patient {case.patient}: {refusal}") from None


def _comparison(first: dict[str, Any], second: dict[str, Any]) -> list[dict[str, Any]]:
    theirs, rows = dict(figures_in(second)), []
    for path, ours in figures_in(first):
        if path in theirs and np.isfinite((difference := Figure(ours.samples - theirs[path].samples)).samples[0]):
            values = {"first": ours.samples[0], "second": theirs[path].samples[0]}
            rows.append(
                {"figure": " / ".join(path), **values, "difference": difference.summary(), "p": difference.p_value()}
            )
    return rows


def _figure_rows(figures: dict[str, Any], comparison: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows = {" / ".join(path): dict(figure.summary()) for path, figure in figures_in(figures)}
    for each in comparison:
        difference = {f"difference_{key}": value for key, value in each["difference"].items()}
        rows[each["figure"]] |= {"against": each["second"], **difference, "p": each["p"]}
    return [{"figure": name, **row} for name, row in rows.items()]


def _curve_rows(evaluation: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"by": by, "group": group, **dict(zip(figures["curve"], point, strict=True))}
        for by, groups in evaluation["froc"].items()
        for group, figures in groups.items()
        for point in zip(*figures["curve"].values(), strict=True)
    ]


def _lesion_rows(assessed: _Assessment) -> list[dict[str, Any]]:
    rows = []
    for score in assessed.scores:
        for each in score.sightings:
            lesion, finding = each.lesion, each.finding
            outcome = "marked" if each.marked else "not marked" if finding else "no candidate"
            row = {
                name: getattr(lesion, name)
                for name in ("patient", "scan", "lesion", "size_mm", "shape", "segment", "histology")
            }
            row |= point_cells(lesion.center_lps_mm) | {
                "counted": int(at_least(lesion.size_mm, REPORTED_SIZE_MM)),
                "outcome": "invisible" if not lesion.visible else outcome if score.scan_count else "case failed",
                "approximate": int(each.approximate),
                "probability": finding and finding.probability,
                "measured_mm": finding and finding.size_mm,
                "dice": assessed.dice.get((lesion.patient, lesion.scan, lesion.lesion)),
            }
            rows.append(row)
    return rows


def _false_mark_rows(assessed: _Assessment) -> list[dict[str, Any]]:
    rows = [
        {"patient": case.patient, "scan": scan, **point_cells(finding.center_lps_mm)}
        | {name: getattr(finding, name) for name in ("size_mm", "shape", "segment", "probability")}
        for case, score in zip(assessed.cases, assessed.scores, strict=True)
        for scan, finding in score.false_findings
        if finding.marked
    ]
    return sorted(rows, key=lambda row: -row["probability"])
