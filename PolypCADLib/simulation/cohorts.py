"""The seeds and settings that define the test cohort, and the seeds that are free for other uses."""

from dataclasses import replace

from PolypCADLib.errors import Refusal
from PolypCADLib.simulation.settings import Settings

TEST_SEEDS = range(900_000, 900_030)
"""Only for reported figures: nothing is trained or tuned on these patients."""
ABDOMEN_TEST_SEEDS = range(910_000, 910_032)
LESION_FREE_TEST_SEEDS = range(911_000, 911_040)
INADEQUATE_TEST_SEEDS = range(912_000, 912_100)
"""Likewise, for the figures on the segmentation, the path and the quality warnings."""
DEVELOPMENT_SEEDS = range(800_000, 900_000)
TRAINING_SEEDS = range(100_000, 800_000)
_SEEDS_PER_COHORT = 1_000_000

TEST_SETTINGS = Settings(polyps=(10, 11), masses=0.7, submerged_share=0.14)

ABDOMEN_SETTINGS = Settings(
    packed_bowel_fraction=1,
    tagged_share=0.92,
    tagging_hu=(250, 1000),
    fluid_share=(0.05, 0.28),
    septum_mm=(1, 2),
    redundancy=(0, 1),
    segment_collapse_fraction=0.12,
    hemicolectomy_fraction=0.03,
    pixel_mm=(0.65, 0.98),
    slice_mm=(0.8, 1.0, 1.0, 1.25),
)
"""A mostly tagged population with packed small bowel, thin shared walls and redundant colons."""
ADEQUATE_SETTINGS = replace(ABDOMEN_SETTINGS, segment_collapse_fraction=0, hemicolectomy_fraction=0, collapse_share=0.1)
LESION_FREE_SETTINGS = replace(ADEQUATE_SETTINGS, polyps=(0, 0), masses=0)

SMALL_SETTINGS = Settings(body_scale=(0.72, 0.8), matrix=288, pixel_mm=(1, 1), slice_mm=(1.25,), deep_fold_share=0)
"""A small patient with a whole colon, in a sixth of the voxels."""


def cohort_seeds(seed: int, patients: int) -> range:
    """The patients of a user's cohort. They are in no other seed's cohort, and in none of the ranges above."""
    if seed < 0 or not 0 < patients <= _SEEDS_PER_COHORT:
        raise Refusal(f"Give a seed of 0 or more, and from 1 to {_SEEDS_PER_COHORT:,} patients.")
    first = (seed + 1) * _SEEDS_PER_COHORT
    return range(first, first + patients)
