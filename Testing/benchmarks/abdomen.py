"""The colon, its path and the quality warnings, on simulated patients with a packed abdomen.

python -m Testing.benchmarks.abdomen OUTPUT_DIRECTORY [PART...]

The parts are segmentation, lesion-free and inadequate. Each patient's metrics are kept in OUTPUT_DIRECTORY, so a run
resumes, and several processes can share one.
"""

import json
import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from PolypCADLib.pipeline import detect
from PolypCADLib.results.crads import suggest_category
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.scans.scan import Scan
from PolypCADLib.simulation import cohorts
from PolypCADLib.simulation.patient import simulate_patient
from Testing.benchmarks.colon_metrics import measure_lumen, measure_path

ONE_SCAN = replace(cohorts.LESION_FREE_SETTINGS, collapse_share=0, matrix=416, pixel_mm=(0.85, 0.98))
INADEQUACIES = {
    "collapsed rectum": ({"collapsed_segments": ("rectum",)}, ["rectum"]),
    "collapsed cecum": ({"collapsed_segments": ("cecum",)}, ["cecum"]),
    "collapsed distal half": ({"collapsed_segments": SEGMENTS[:3]}, SEGMENTS[:3]),
    "hemicolectomy": ({"hemicolectomy_fraction": 1}, SEGMENTS[4:]),
    "untagged fluid": ({"tagged_share": 0, "fluid_share": (0.3, 0.4), "untagged_fluid_ratio": 1}, None),
    "5 mm slices": ({"slice_mm": (5.0,)}, SEGMENTS),
    "streaks": ({"streak_hu": (150, 250)}, ["rectum"]),
    "cut by the scan": ({}, None),
}
"""The settings of each kind of inadequate study, and the segments to name. None means that the truth tells them."""
INADEQUATE_REPEATS = 6


def detect_in(scans):
    with tempfile.TemporaryDirectory() as directory:
        return detect(scans, Path(directory))


def measure_scan(simulated, result):
    marks = [finding for finding in result.findings if finding.marked]
    outside = [mark for mark in marks if not simulated.empty_lumen.around(mark.tip_lps_mm, 2).values.any()]
    mimics = {mimic.kind: mimic for mimic in simulated.mimics}
    valve, tube = result.anatomy.valve, result.anatomy.rectal_tube
    false_marks = [
        mark
        for mark in marks
        if all(math.dist(mark.center_lps_mm, true.center_lps_mm) > true.size_mm for true in simulated.lesions)
    ]
    return {
        **measure_lumen(simulated, result.lumen),
        **measure_path(simulated, result.anatomy.centreline),
        "false_mark_count": len(false_marks),
        "outside_mark_sizes_mm": [mark.size_mm for mark in outside],
        "marked_mimics": [
            mimic.kind
            for mimic in simulated.mimics
            if mimic.kind in ("valve", "tube", "balloon")
            and any(math.dist(mark.center_lps_mm, mimic.center_lps_mm) < 0.4 * mimic.size_mm for mark in false_marks)
        ],
        "is_valve_found": bool(valve and math.dist(valve.center_lps_mm, mimics["valve"].center_lps_mm) < 20)
        if "valve" in mimics
        else None,
        "is_tube_found": bool(tube),
        "warnings": [warning.kind for warning in result.quality_warnings],
    }


def measure_patient(seed, settings):
    simulated = list(simulate_patient(seed, settings))
    study = detect_in([position.scan for position in simulated])
    is_closed = [
        [
            np.sum(position.centreline.radius_mm[20:][position.centreline.segment[20:] == index] < 2) > 8
            for index in range(6)
        ]
        for position in simulated
    ]
    return {
        "scans": [measure_scan(*pair) for pair in zip(simulated, study.scans, strict=True)],
        "category": suggest_category(study).code,
        "is_adequate": not np.all(is_closed, axis=0).any(),
    }


def measure_inadequate_study(seed):
    index = seed - cohorts.INADEQUATE_TEST_SEEDS[0]
    kind = list(INADEQUACIES)[index % len(INADEQUACIES)]
    (changes, expected), position = INADEQUACIES[kind], ("supine", "prone")[index // len(INADEQUACIES) % 2]
    simulated = next(simulate_patient(seed, replace(ONE_SCAN, positions=(position,), **changes)))
    scan, line = simulated.scan, simulated.centreline
    if kind == "cut by the scan":
        top_mm = line.points_lps_mm[:, 2].max() - 25
        scan = Scan(scan.ct.crop((slice(int(scan.ct.grid.to_index([0, 0, top_mm])[0])), slice(None), slice(None))))
        expected = [SEGMENTS[line.segment[line.points_lps_mm[:, 2].argmax()]]]
    if kind == "untagged fluid":
        inward = 0.85 * simulated.wall_points_lps_mm + 0.15 * line.points_lps_mm[:, None]
        is_lumen, is_open = simulated.empty_lumen.at(inward) > 0, simulated.lumen.at(inward) > 0
        hidden = [
            1 - is_open[line.segment == index].sum() / is_lumen[line.segment == index].sum() for index in range(6)
        ]
        expected = [segment for segment, fraction in zip(SEGMENTS, hidden, strict=True) if fraction > 0.25]
    category = suggest_category(detect_in([scan]))
    statement = " ".join([category.reason, *category.limitations])
    return {"kind": kind, "expected": list(expected), "statement": statement}


def report_scans(patients):
    scans = [scan for patient in patients for scan in patient["scans"]]
    print(f"  {len(scans)} scans")
    for name in ("other_bowel_ml", "omitted_ml", "removed_wall_cm2", "false_mark_count"):
        values = np.array([scan[name] for scan in scans])
        print(f"  {name}: mean {values.mean():.1f}, median {np.median(values):.1f}, maximum {values.max():.1f}")
    print("  at most 5 mL of other bowel:", sum(scan["other_bowel_ml"] <= 5 for scan in scans))
    print("  path crosses no wall:", sum(scan["crossing_count"] == 0 for scan in scans))
    print("  path follows 90% of the colon in order:", sum(scan["followed_fraction"] >= 0.9 for scan in scans))
    valves = [scan["is_valve_found"] for scan in scans if scan["is_valve_found"] is not None]
    print(f"  valve found: {sum(valves)} of {len(valves)}; tube found:", sum(scan["is_tube_found"] for scan in scans))
    for name in ("outside_mark_sizes_mm", "marked_mimics", "warnings"):
        print(f"  {name}:", sorted(value for scan in scans for value in scan[name]))
    adequate = [patient for patient in patients if patient["is_adequate"]]
    print("  categories:", sorted(patient["category"] for patient in patients))
    print(
        f"  of {len(adequate)} with no segment collapsed in both positions, C0:",
        sum(p["category"] == "C0" for p in adequate),
    )
    print("  and with any warning:", sum(any(scan["warnings"] for scan in patient["scans"]) for patient in adequate))


def report_inadequate(studies):
    for kind in INADEQUACIES:
        selected = [study for study in studies if study["kind"] == kind and study["expected"]]
        named = [all(segment in study["statement"] for segment in study["expected"]) for study in selected]
        print(f"  {kind}: every affected segment is named in {sum(named)} of {len(named)}")


PARTS = {
    "segmentation": (
        cohorts.ABDOMEN_TEST_SEEDS,
        lambda seed: measure_patient(seed, cohorts.ABDOMEN_SETTINGS),
        report_scans,
    ),
    "lesion-free": (
        cohorts.LESION_FREE_TEST_SEEDS,
        lambda seed: measure_patient(seed, cohorts.LESION_FREE_SETTINGS),
        report_scans,
    ),
    "inadequate": (
        cohorts.INADEQUATE_TEST_SEEDS[: INADEQUATE_REPEATS * len(INADEQUACIES)],
        measure_inadequate_study,
        report_inadequate,
    ),
}


def main(output_directory, *part_names):
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    for name in part_names or PARTS:
        seeds, measure, report = PARTS[name]
        paths = [Path(output_directory, f"{seed}.json") for seed in seeds]
        for seed, path in zip(seeds, paths, strict=True):
            if not path.exists():
                path.touch()
                path.write_text(json.dumps(measure(seed), default=np.generic.item))
        print(name)
        report([json.loads(text) for path in paths if (text := path.read_text())])


if __name__ == "__main__":
    main(*sys.argv[1:])
