"""Writing a simulated cohort: its scans, cohort.csv and truth.csv."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.progress import Progress, silent
from PolypCADLib.results.cohort import Case, write_cohort
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.tables import write_table
from PolypCADLib.results.truth import TrueLesion, write_truth
from PolypCADLib.scans.images import write_volume
from PolypCADLib.scans.scan import MOST_POSITIONS
from PolypCADLib.simulation.dicom import write_series
from PolypCADLib.simulation.patient import patient_name, simulate_patient
from PolypCADLib.simulation.settings import Settings
from PolypCADLib.simulation.simulated import SimulatedScan


def write_simulated_cohort(
    output: Path, seeds: Sequence[int], settings: Settings, *, dicom: bool = False, progress: Progress = silent
) -> list[TrueLesion]:
    """Write a folder for each patient, with the scans and their true lumens and centrelines, and then the tables."""
    if len(settings.positions) > MOST_POSITIONS:
        raise Refusal(f"A patient has at most {MOST_POSITIONS} scans. Give fewer positions.")
    for name in ("cohort.csv", "truth.csv", *map(patient_name, seeds)):
        if (output / name).exists():
            raise Refusal(f"The output already holds {name}, which would be overwritten. Choose another folder.")
    cases, lesions = [], []
    for index, seed in enumerate(seeds):
        patient, paths = patient_name(seed), list[Path]()
        (output / patient / "truth").mkdir(parents=True)
        progress(index / len(seeds), f"Simulating {patient}")
        for simulated in simulate_patient(seed, settings):
            name = f"{len(paths) + 1}-{simulated.position}"
            paths.append(output / patient / (name if dicom else f"{name}.nrrd"))
            if dicom:
                write_series(simulated, paths[-1], patient, repr(settings), len(paths))
            else:
                write_volume(simulated.scan.ct, paths[-1], compress=False)  # noise hardly compresses
            _write_colon(simulated, output / patient / "truth", name)
            lesions += simulated.lesions
            del simulated  # before the next one is made
        cases.append(Case(patient, tuple(paths)))
    write_truth(lesions, output / "truth.csv", patients=[case.patient for case in cases])
    write_cohort(cases, output / "cohort.csv")
    return lesions


def _write_colon(simulated: SimulatedScan, folder: Path, name: str) -> None:
    write_volume(simulated.lumen, folder / f"{name}-lumen.nrrd")
    line = simulated.centreline
    assert line is not None
    table = np.column_stack([line.points_lps_mm, line.along_mm, line.radius_mm]).round(2).tolist()
    rows = [
        dict(zip(("x_lps_mm", "y_lps_mm", "z_lps_mm", "along_mm", "radius_mm"), row, strict=True))
        | {"segment": SEGMENTS[segment]}
        for row, segment in zip(table, line.segment, strict=True)
    ]
    write_table(folder / f"{name}-centreline.csv", rows)
