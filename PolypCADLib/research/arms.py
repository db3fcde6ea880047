"""One arm of an evaluation: what the detector, or one reader, marked in each patient of a batch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.research.outputs import some_of
from PolypCADLib.results.batches import BatchCase, read_batch
from PolypCADLib.results.files import cause_of, refusing_damage
from PolypCADLib.results.findings import Finding
from PolypCADLib.results.folder import read_summary
from PolypCADLib.results.reads import Read, reads_of
from PolypCADLib.results.records import from_plain
from PolypCADLib.results.review import REJECTED, SECOND_READER, plain_name
from PolypCADLib.scans.volume import Grid, Volume

_NOWHERE = (0.0, 0.0, 0.0)
_UNREAD: dict[str, Any] = {
    "mask": Volume(np.zeros((0, 0, 0), bool), Grid((0, 0, 0), np.ones(3), np.zeros(3))),
    "evidence": {},
    "diameters_mm": _NOWHERE,
    "diameter_ends_lps_mm": (_NOWHERE, _NOWHERE),
    "tip_lps_mm": _NOWHERE,
    "normal_lps": _NOWHERE,
    "volume_mm3": 0.0,
    "mean_hu": 0.0,
}
"""Fields that scoring does not need. A cohort has some 200,000 findings, so they are not loaded."""


@dataclass
class ArmCase:
    patient: str
    folder: Path
    problem: str = ""
    findings: list[list[Finding]] = field(default_factory=list)
    """For each scan, in the result's order. There are no scans if there is a problem."""
    grids: list[Grid] = field(default_factory=list)
    checksums: list[str] = field(default_factory=list)
    method: dict[str, Any] = field(default_factory=dict)
    seen_in_training: bool = False
    run: str = ""


@dataclass
class Arm:
    name: str
    cases: dict[str, ArmCase]
    by_reader: bool = False
    unread: list[str] = field(default_factory=list)


def load_arm(folder: Path, read: str | None = None, threshold: float | None = None) -> Arm:
    """The detector's findings or, for a `read` such as "ana" or "ana/unaided", the lesions that reader accepted."""
    folder = Path(folder)
    cases = {case.patient: _detected(folder, case, threshold) for case in read_batch(folder)}
    if read is None:
        return Arm("the detector", cases)
    arm = Arm(read, {}, by_reader=True)
    for patient, case in cases.items():
        reads = (
            []
            if case.problem
            else [each for each in reads_of(case.folder) if plain_name(read) in (each.reader, read_name(each))]
        )
        if len(reads) > 1:
            names = " or ".join(sorted({f'"{read_name(each)}"' for each in reads}))
            raise Refusal(f"{read} read patient {patient} more than once. Say which read is meant: {names}.")
        if reads:
            arm.cases[patient] = replace(case, findings=_accepted(reads[0], len(case.findings)))
        elif case.problem:
            arm.cases[patient] = case
        else:
            arm.unread.append(patient)
    if all(case.problem for case in arm.cases.values()):
        raise Refusal(f'No patient has a finished read by "{read}". Check the name, or finish the reads in Slicer.')
    return arm


def read_name(read: Read) -> str:
    return f"{read.reader}/{modality(read)}"


def modality(read: Read) -> str:
    """The way of reading. A second-reader read has two: before the marks were shown, and after."""
    return "before-marks" if read.mode == SECOND_READER and not read.aided else read.mode


def check_fair(arm: Arm) -> dict[str, Any]:
    """Refuse results whose figures would mislead. Returns the one method that made them."""
    done = [case for case in arm.cases.values() if not case.problem]
    if not done:
        raise Refusal("No patient with truth has a result. See the reasons in quality.html, and run the batch again.")
    if seen := [case.patient for case in done if case.seen_in_training]:
        raise Refusal(
            f"The model was trained on {len(seen)} of these patients ({some_of(seen)}), so the figures would flatter "
            "it. Take them out of the truth or the cohort, or use the cross-validation of `polypcad train`."
        )
    if other := next((case for case in done if case.method != done[0].method), None):
        differing = ", ".join(key for key, value in other.method.items() if value != done[0].method[key])
        raise Refusal(
            f"The results are of mixed models: patients {done[0].patient} and {other.patient} differ in {differing}. "
            "Run the batch again with one model and one set of options."
        )
    return done[0].method


def _detected(batch: Path, entry: BatchCase, threshold: float | None) -> ArmCase:
    case = ArmCase(entry.patient, batch / entry.folder, entry.problem)
    if case.problem:
        return case
    try:
        summary = read_summary(case.folder)
        with refusing_damage("The result folder", "Run the batch again."):
            scans = summary["scans"]
            options = {name: value for name, value in summary["options"].items() if name != "rank_by"}
            return replace(
                case,
                findings=[[_finding(plain, threshold) for plain in scan["findings"]] for scan in scans],
                grids=[from_plain(Grid, scan["grid"]) for scan in scans],
                checksums=[scan["checksum"] for scan in scans],
                method={key: summary[key] for key in ("model_hash", "version", "threshold")} | {"options": options},
                seen_in_training=any(scan["seen_in_training"] for scan in scans),
                run=summary["run"],
            )
    except (Refusal, OSError) as error:
        return replace(case, problem=cause_of(error))


def _finding(plain: dict[str, Any], threshold: float | None) -> Finding:
    return Finding(
        center_lps_mm=tuple(plain["center_lps_mm"]),
        size_mm=plain["size_mm"],
        size_interval_mm=tuple(plain["size_interval_mm"]),
        probability=plain["probability"],
        marked=plain["marked"] if threshold is None else plain["probability"] >= threshold,
        shape=plain["shape"],
        segment=plain["segment"],
        **_UNREAD,
    )


def _accepted(read: Read, scan_count: int) -> list[list[Finding]]:
    findings: list[list[Finding]] = [[] for _ in range(scan_count)]
    for lesion in read.lesions:
        confidence = 1.0 if lesion.confidence is None else lesion.confidence / 100
        for sighting in lesion.sightings:
            if sighting.status != REJECTED:
                findings[sighting.scan_index].append(replace(sighting.finding, probability=confidence, marked=True))
    return findings
