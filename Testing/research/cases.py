"""Small made-up results, whose lesions and findings lie along the x axis."""

from dataclasses import replace
from itertools import count

import numpy as np

from PolypCADLib.results.findings import Finding
from PolypCADLib.results.folder import write_result
from PolypCADLib.results.truth import TrueLesion, Truth
from PolypCADLib.scans.volume import Grid
from Testing.results import made_up

GRID = Grid((41, 41, 300), np.ones(3), np.array([-40.0, -20, -20]))


def ball(x, size_mm):
    return made_up.ball((x, 0, 0), size_mm, GRID)


def lesion(x, size_mm, scan=1, name="1", patient="A", **fields):
    return TrueLesion(patient=patient, scan=scan, lesion=name, center_lps_mm=(x, 0, 0), size_mm=size_mm, **fields)


def finding(x, probability, size_mm=8, **fields):
    return Finding(
        center_lps_mm=(float(x), 0, 0),
        size_mm=size_mm,
        probability=probability,
        marked=bool(probability >= 0.5),
        size_interval_mm=(size_mm - 1.5, size_mm + 1.5),
        diameters_mm=(size_mm, size_mm, size_mm),
        diameter_ends_lps_mm=((x - size_mm / 2, 0, 0), (x + size_mm / 2, 0, 0)),
        tip_lps_mm=(float(x), 0, size_mm / 2),
        normal_lps=(0, 0, 1),
        volume_mm3=np.pi / 6 * size_mm**3,
        mean_hu=40,
        shape="sessile",
        mask=ball(x, size_mm),
        **fields,
    )


# Five scans show lesions of 6 mm or more five times. Hits score 0.9, 0.7 and 0.4, and false findings 0.8, 0.7, 0.6
# and 0.2. The repeat hit (0.85) and the hit on the 4 mm polyp (0.95) are neither.
PAPER_CASE = {
    "A": (
        [[finding(1, 0.9, 11), finding(-4, 0.85), finding(50, 0.8)], [finding(0, 0.4, 12)]],
        [
            lesion(0, 12, histology="tubular adenoma", mask=ball(1, 11)),
            lesion(0, 12, scan=2, histology="tubular adenoma"),
            lesion(100, 7, name="2", shape="flat", histology="tubular adenoma"),
        ],
    ),
    "B": (
        [[finding(200, 0.95, 4), finding(0, 0.7, 10)], [finding(30, 0.7)]],
        [
            lesion(0, 8, patient="B", histology="hyperplastic"),
            lesion(0, 8, scan=2, patient="B", histology="hyperplastic"),
            lesion(200, 4, name="2", patient="B"),
        ],
    ),
    "C": ([[finding(0, 0.6), finding(50, 0.2)]], []),
}


def write_batch(folder, cases, **changes):
    """A result folder for each patient. Every finding is a lesion of its own."""
    studies = {}
    for patient, (findings, _) in cases.items():
        numbers = count(1)
        numbered = [[replace(each, lesion=next(numbers)) for each in scan] for scan in findings]
        studies[patient] = made_up.study(*numbered, grid=GRID, **changes)
        write_result(studies[patient], folder / patient)
    return studies


def truth_of(cases):
    return Truth.of([each for _, lesions in cases.values() for each in lesions], patients=cases)
