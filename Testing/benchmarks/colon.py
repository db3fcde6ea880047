"""Colon segmentation against the truth of the simulated test cohort.

python -m Testing.benchmarks.colon [PATIENTS]
"""

import sys
import time
from dataclasses import dataclass

import numpy as np

from PolypCADLib.colon.morphology import erode
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.scans.images import resample_onto
from PolypCADLib.scans.volume import Volume
from PolypCADLib.simulation import body
from PolypCADLib.simulation.cohorts import TEST_SEEDS, TEST_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient

ORGANS = {"lung": body.LUNG, "stomach": body.STOMACH, "bone": body.BONE, "small bowel": body.SMALL_BOWEL}


@dataclass(frozen=True)
class Score:
    dice: float
    missed_ml: float
    """True lumen that was left out, not counting a rim of one voxel."""
    organs_ml: dict[str, float]
    """How much of each organ the lumen holds."""
    position_is_right: bool
    is_tagged: bool
    cpu_s: float


def score_colon(simulated, colon=None):
    """Compare the colon that is found in one simulated scan with its truth."""
    started = time.process_time()
    colon = colon or find_colon(simulated.scan)
    cpu_s = time.process_time() - started
    found, truth = colon.lumen, simulated.lumen
    voxel_ml = found.grid.voxel_mm3 / 1000
    found_on_truth = resample_onto(found, truth.grid).values
    shared = np.count_nonzero(found_on_truth & truth.values)
    extra = Volume(found.values & ~resample_onto(truth, found.grid).values, found.grid)
    organs = simulated.organs.at(extra.points())
    return Score(
        dice=2 * shared / (np.count_nonzero(found.values) + np.count_nonzero(truth.values)),
        missed_ml=np.count_nonzero(erode(truth.values) & ~found_on_truth) * voxel_ml,
        organs_ml={name: np.count_nonzero(organs == number) * voxel_ml for name, number in ORGANS.items()},
        position_is_right=colon.position == simulated.position,
        is_tagged=simulated.preparation.is_tagged,
        cpu_s=cpu_s,
    )


def summarise(scores):
    dice = np.array([score.dice for score in scores])
    print(f"{len(scores)} simulated scans")
    print(f"Dice: mean {dice.mean():.4f}, least {dice.min():.4f}, {(dice >= 0.98).sum()} scans at 0.98 or more")
    missed_ml = [score.missed_ml for score in scores]
    print(f"Lumen left out: median {np.median(missed_ml):.1f} ml, most {max(missed_ml):.1f} ml")
    for name in ORGANS:
        held_ml = np.array([score.organs_ml[name] for score in scores])
        print(f"{name}: most {held_ml.max():.2f} ml, over 1 ml in {(held_ml > 1).sum()} scans")
    print(f"Position right in {sum(score.position_is_right for score in scores)} scans")
    print(f"CPU time: median {np.median([score.cpu_s for score in scores]):.2f} s")


def main(patients=None):
    scores = []
    for seed in TEST_SEEDS[:patients]:
        for simulated in simulate_patient(seed, TEST_SETTINGS):
            scores.append(score := score_colon(simulated))
            organs = ", ".join(f"{name} {ml:.1f} ml" for name, ml in score.organs_ml.items() if ml >= 0.05)
            kind = "tagged" if score.is_tagged else "untagged"
            print(seed, simulated.position, kind, f"Dice {score.dice:.4f}, left out {score.missed_ml:.1f} ml", organs)
    summarise(scores)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
