"""Batch throughput, batch memory from 4 to 40 patients, and the time to evaluate 1,000 patients.

Name any of `throughput`, `memory` and `evaluation` to run only those. Scans after `throughput` replace its simulated
ones.
"""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from PolypCADLib.results.cohort import Case, write_cohort
from PolypCADLib.results.folder import write_result
from PolypCADLib.results.truth import write_truth
from PolypCADLib.simulation.demo import write_demo_study
from Testing.benchmarks.process import run_polypcad
from Testing.research.cases import GRID, ball, finding, lesion
from Testing.results import made_up


def polypcad(*arguments):
    """Run the command. Returns wall seconds, CPU seconds, and the peak MB of all its processes together."""
    cost = run_polypcad(*arguments)
    if cost.exit_code:
        raise SystemExit(f"polypcad {arguments[0]} failed")
    return np.array([cost.wall_s, cost.cpu_s, cost.peak_mb])


def batch_of(count, scans, folder):
    folder.mkdir()
    cases = [Case(str(index), (folder / f"{index}{''.join(scans[0].suffixes)}",)) for index in range(count)]
    for index, case in enumerate(cases):
        case.scans[0].symlink_to(scans[index % len(scans)].absolute())
    write_cohort(cases, folder / "cohort.csv")
    return cases, polypcad("batch", folder / "cohort.csv", "-o", folder / "results")


def throughput(folder):
    scans = [Path(each) for each in sys.argv[2:] if Path(each).exists()] or write_demo_study(folder).scan_paths
    polypcad("detect", scans[0], "-o", folder / "compiled")
    cases, together = batch_of(6, scans, folder / "batch")
    in_turn = sum(polypcad("detect", *case.scans, "-o", folder / "single" / case.patient) for case in cases)
    for name, (wall, cpu, _) in {"batch": together, "detect, scan by scan": in_turn}.items():
        print(f"{name}: {wall / len(cases):.1f} s a scan ({cpu / len(cases):.1f} s of CPU)")


def memory(folder):
    scans = write_demo_study(folder).scan_paths
    polypcad("detect", scans[0], "-o", folder / "compiled")
    for count in (4, 40):
        print(f"batch of {count} patients: {batch_of(count, scans, folder / str(count))[1][2]:.0f} MB at the peak")


def evaluation(folder):
    """Each patient has two scans with 100 findings, and two outlined lesions in both."""
    rng, lesions = np.random.default_rng(0), []
    findings = [finding(x, 0.5, evidence=dict.fromkeys("abcde", 0.123456)) for x in np.linspace(0, 240, 100).tolist()]
    write_result(made_up.study(findings, findings, grid=GRID), folder / "one")
    summary, masks = json.loads((folder / "one/findings.json").read_text()), {x: ball(x, 9) for x in (0, 240)}
    for patient in map(str, range(1000)):
        shutil.copytree(
            folder / "one",
            folder / "batch" / patient,
            copy_function=os.link,
            ignore=shutil.ignore_patterns("findings.json"),
        )
        for scan in summary["scans"]:
            for index, each in enumerate(scan["findings"]):
                each["probability"] = rng.random() ** (0.2 if index in (0, 99) else 40)
                each |= {"marked": each["probability"] > 0.5, "size_mm": rng.normal(9, 1)}
        (folder / "batch" / patient / "findings.json").write_text(json.dumps(summary, indent=1))
        for x, mask in masks.items() if int(patient) % 4 else ():
            first = lesion(
                x,
                rng.uniform(6, 12),
                name=str(x),
                patient=patient,
                mask=mask,
                shape=rng.choice(["flat", "sessile"]),
                histology=rng.choice(["adenoma", "hyperplastic"]),
            )
            lesions += [first, replace(first, scan=2)]
    write_truth(lesions, folder / "truth.csv", patients=map(str, range(1000)))
    wall, cpu, peak = polypcad("evaluate", folder / "batch", "--truth", folder / "truth.csv")
    print(f"evaluating 1,000 patients: {wall:.1f} s ({cpu:.1f} s of CPU), {peak:.0f} MB")


if __name__ == "__main__":
    for benchmark in (throughput, memory, evaluation):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                benchmark(Path(scratch))
