"""Centreline, segments, matching and pairing against the truth of the simulated test cohort.

python -m Testing.benchmarks.anatomy RESULTS [--patients N]

RESULTS holds one result folder for each patient, as `polypcad batch` writes them. Those that are missing are made.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from PolypCADLib.colon.curves import carried_angle
from PolypCADLib.colon.matching import match_positions
from PolypCADLib.colon.pairing import pair_findings
from PolypCADLib.research.froc import NO_LESION, hit_lesions
from PolypCADLib.results.anatomy import COLLAPSED, Matching
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.places import frame_at, locate, map_point, segment_at

ANAL_CANAL_ROWS = 25
"""The truth starts at the anal verge, where there is no lumen."""


def measure_scan(anatomy, truth):
    """Lists of observations by name, for one scan."""
    line, true_line = anatomy.centreline, truth.centreline
    off_mm, _ = KDTree(line.points_lps_mm).query(true_line.points_lps_mm[ANAL_CANAL_ROWS:])
    is_open = true_line.state[ANAL_CANAL_ROWS:] != COLLAPSED
    along_mm, _ = locate(anatomy, np.reshape([each.tip_lps_mm for each in truth.lesions], (-1, 3)))
    slips = [
        abs(SEGMENTS.index(segment_at(anatomy, at)) - SEGMENTS.index(lesion.segment))
        for at, lesion in zip(along_mm, truth.lesions, strict=True)
    ]
    return {
        "centreline to the truth, open lumen (mm)": off_mm[is_open],
        "centreline to the truth, collapse included (mm)": off_mm,
        "lesions in the right segment (share)": np.equal(slips, 0),
        "lesions in the right or next segment (share)": np.less_equal(slips, 1),
    }


def measure_matching(study, truths):
    """Errors of wall points that are open in both positions."""
    is_shut = np.logical_or(*(each.centreline.state == COLLAPSED for each in truths))
    rows = np.flatnonzero(~is_shut)[::6]
    sources, targets = (each.wall_points_lps_mm[rows, 3 * np.arange(len(rows)) % 8] for each in truths)
    observations = {}
    for name, matching in (("mapped points", study.matchings[0, 1]), ("by fraction", by_fraction(study))):
        matched = replace(study, matchings={(0, 1): matching})
        error_mm = np.linalg.norm([map_point(matched, 0, 1, point) for point in sources] - targets, axis=1)
        observations[f"{name} (mm)"] = error_mm
        if is_shut[ANAL_CANAL_ROWS:].any():
            observations[f"{name}, pairs with collapse (mm)"] = error_mm
    return observations


def by_fraction(study):
    """The same share of each centreline, and the same direction in the body."""
    lines = [scan.anatomy.centreline for scan in study.scans]
    along_mm = [np.linspace(0, line.along_mm[-1], 500) for line in lines]
    (_, tangent, up, _), (_, new_tangent, new_up, _) = map(frame_at, lines, along_mm)
    return Matching(*along_mm, np.unwrap(carried_angle(tangent, up, new_tangent, new_up)))


def measure_pairing(study, truths):
    """A polyp is seen twice if a finding hits it in each scan, and one of the two is marked."""
    best, names = [{}, {}], [{}, {}]
    for scan, truth, best_hit, name_of in zip(study.scans, truths, best, names, strict=True):
        findings = sorted(scan.findings, key=lambda each: each.probability)
        hits = hit_lesions([each.center_lps_mm for each in findings], truth.lesions)
        for finding, hit in zip(findings, hits, strict=True):
            name_of[finding.lesion] = None if hit == NO_LESION else truth.lesions[hit].lesion
            if hit != NO_LESION and truth.lesions[hit].size_mm >= 5.5:
                best_hit[truth.lesions[hit].lesion] = finding
    observations = defaultdict(list)
    for name in best[0].keys() | best[1].keys():
        seen = {scan: best[scan][name] for scan in (0, 1) if name in best[scan]}
        if not any(each.marked for each in seen.values()):
            continue
        partners = [names[1 - scan][each.lesion] for scan, each in seen.items() if each.lesion in names[1 - scan]]
        count = "twice" if len(seen) == 2 else "once"
        observations[f"polyps seen {count}, paired wrongly (share)"].append(any(each != name for each in partners))
        if len(seen) == 2:
            observations["polyps seen twice, paired (share)"].append(name in partners)
            if seen[0].marked and seen[1].marked:
                observations["polyps marked twice, paired (share)"].append(seen[0].lesion == seen[1].lesion)
    return observations


def measure_patient(study, truths):
    started = time.process_time()
    study.matchings = {(0, 1): match_positions(*study.scans)}
    pair_findings(study.scans, study.matchings)
    yield {"matching and pairing (CPU s)": [time.process_time() - started]}
    for scan, truth in zip(study.scans, truths, strict=True):
        yield measure_scan(scan.anatomy, truth)
    yield measure_matching(study, truths)
    yield measure_pairing(study, truths)


def print_figures(observations):
    pooled = defaultdict(list)
    for each in observations:
        for name, values in each.items():
            pooled[name].extend(values)
    for name, values in sorted(pooled.items()):
        detail = f"{sum(values)} of" if name.endswith("(share)") else f"median {np.median(values):.2f} of"
        print(f"{name}: {np.mean(values):.3f} ({detail} {len(values)})")


def main():
    from PolypCADLib.pipeline import detect
    from PolypCADLib.results.folder import read_result
    from PolypCADLib.simulation.cohorts import TEST_SEEDS, TEST_SETTINGS
    from PolypCADLib.simulation.patient import patient_name, simulate_patient

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--patients", type=int, default=len(TEST_SEEDS))
    arguments = parser.parse_args()
    observations = []
    for seed in TEST_SEEDS[: arguments.patients]:
        truths, folder = list(simulate_patient(seed, TEST_SETTINGS)), arguments.results / patient_name(seed)
        if not folder.is_dir():
            detect([each.scan for each in truths], folder)
        observations += measure_patient(read_result(folder), truths)
    print_figures(observations)


if __name__ == "__main__":
    main()
