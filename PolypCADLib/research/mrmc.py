"""A reader study as the table that multi-reader multi-case (MRMC) analysis takes."""

from itertools import product
from pathlib import Path
from typing import Any

from PolypCADLib.errors import Refusal
from PolypCADLib.research.arms import modality
from PolypCADLib.research.froc import at_least
from PolypCADLib.research.measures import patient_state
from PolypCADLib.research.outputs import check_own, some_of, write_own
from PolypCADLib.research.truth_sources import Sources, gather_truth
from PolypCADLib.results.batches import read_batch
from PolypCADLib.results.findings import REPORTED_SIZE_MM
from PolypCADLib.results.reads import reads_of
from PolypCADLib.results.tables import table_bytes


def write_mrmc_table(folder: Path, truth: Sources, output: Path, size_mm: int = REPORTED_SIZE_MM) -> list[str]:
    """Write a row for each reader, case and modality. Returns what the analyst must know about gaps in it."""
    folder, output = Path(folder), Path(output)
    check_own(output.parent, [output.name])
    cases = read_batch(folder)
    known = gather_truth(truth, cohort=folder).for_patients(case.patient for case in cases)
    states = {patient: patient_state(its.lesions, its.partial, size_mm) for patient, its in known.items()}
    rows: dict[tuple[str, str, str], dict[str, Any]] = {}
    unknown = []
    for case in (case for case in cases if not case.problem):
        reads = reads_of(folder / case.folder)
        if (state := states.get(case.patient)) is None:
            unknown += [case.patient] * bool(reads)
            continue
        for read in reads:
            lesion_count = sum(at_least(lesion.size_mm, size_mm) for lesion in read.lesions)
            rows[read.reader, case.patient, modality(read)] = {
                "truth": int(state),
                "rating": read.patient_confidence,
                "positive": int(lesion_count > 0),
                "lesions": lesion_count,
                "seconds": round(read.seconds, 1),
            }
    if not rows:
        raise Refusal("No patient has both truth and a finished read. Finish the reads in Slicer, and check the IDs.")
    table = [dict(zip(("reader", "case", "modality"), key, strict=True)) | rows[key] for key in sorted(rows)]
    write_own(output.parent, {output.name: table_bytes(table)})

    missing = sorted(set(product(*map(set, zip(*rows, strict=True)))) - set(rows))
    gaps = {
        "The design is not fully crossed. No finished read for": ["/".join(key) for key in missing],
        "No rating was given for": ["/".join(key) for key, row in rows.items() if row["rating"] is None],
        "Left out, since their truth is unknown or partial": unknown,
        "Left out, since they have no result": [case.patient for case in cases if case.problem],
    }
    return [f"{remark}: {some_of(who)}." for remark, who in gaps.items() if who]
