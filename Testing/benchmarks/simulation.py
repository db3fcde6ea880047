"""Time and memory of full-size scans, and with --mix the make-up of the test cohort.

python -m Testing.benchmarks.simulation [--mix]
"""

import resource
import sys
import time
from collections import Counter
from dataclasses import replace

from PolypCADLib.simulation.cohorts import DEVELOPMENT_SEEDS, SMALL_SETTINGS, TEST_SEEDS, TEST_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient

CASES = {
    "usual": replace(TEST_SETTINGS, pixel_mm=(0.75, 0.75), slice_mm=(0.8,)),
    "finest and widest": replace(
        TEST_SETTINGS, pixel_mm=(0.55, 0.55), slice_mm=(0.625,), distension=(1.35, 1.35), tagged_share=1, masses=1
    ),
}


def time_scans():
    next(simulate_patient(DEVELOPMENT_SEEDS[0], SMALL_SETTINGS))  # compiles
    for name, settings in CASES.items():
        wall, cpu = time.perf_counter(), time.process_time()
        shape = next(simulate_patient(DEVELOPMENT_SEEDS[0], settings)).scan.ct.grid.shape
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes
        print(f"{name}, {shape}: {wall:.1f} s, {cpu:.1f} s of CPU, peak so far {peak_gb:.2f} GB")


def describe_mix(lesions):
    """Sizes and shapes are those of each lesion's first scan."""
    sightings = {}
    for lesion in lesions:
        sightings.setdefault((lesion.patient, lesion.lesion), []).append(lesion)
    polyps = [seen for seen in sightings.values() if 6 <= seen[0].size_mm <= 30]
    counts = {
        "6 to 7 mm": sum(seen[0].size_mm <= 7 for seen in polyps),
        "10 mm or more": sum(seen[0].size_mm >= 10 for seen in polyps),
        **Counter(seen[0].shape for seen in polyps),
        "under fluid in the first position": sum(seen[0].submerged for seen in polyps),
        "under fluid in either": sum(any(each.submerged for each in seen) for seen in polyps),
        "hidden in the second position": sum(len(seen) == 1 for seen in polyps),
    }
    print(f"Polyps of 6 to 30 mm: {len(polyps)}")
    for name, count in counts.items():
        print(f"  {name}: {count} ({count / len(polyps):.0%})")
    print("Under 6 mm:", sum(seen[0].size_mm < 6 for seen in sightings.values()))
    print("Over 30 mm:", dict(Counter(seen[0].shape for seen in sightings.values() if seen[0].size_mm > 30)))


if __name__ == "__main__":
    if "--mix" in sys.argv:
        describe_mix(
            [lesion for seed in TEST_SEEDS for each in simulate_patient(seed, TEST_SETTINGS) for lesion in each.lesions]
        )
    else:
        time_scans()
