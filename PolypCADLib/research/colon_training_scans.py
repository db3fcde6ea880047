"""The simulated scans that the colon classifier is trained on, reduced to blocks and their ground truth."""

from dataclasses import dataclass, replace

import numpy as np

from PolypCADLib.colon.blocks import Blocks, to_blocks
from PolypCADLib.colon.survey import BLOCK_MM
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.simulation.cohorts import ABDOMEN_SETTINGS, TRAINING_SEEDS
from PolypCADLib.simulation.patient import simulate_patient
from PolypCADLib.simulation.settings import Settings

SEEDS = TRAINING_SEEDS[600_000:]


@dataclass(frozen=True, eq=False)
class LabeledBlocks:
    blocks: Blocks
    is_colon: np.ndarray
    """Whether each block's center lies in the true lumen."""


def draw_settings(seed: int) -> Settings:
    """Draw settings that span more than any test cohort: narrow, broken, small and thick-slice colons included."""
    rng = np.random.default_rng([seed, 0])
    first, pixel_mm = int(rng.integers(len(SEGMENTS))), rng.uniform(0.85, 1.25)
    return replace(
        ABDOMEN_SETTINGS,
        positions=(str(rng.choice(["supine", "prone", "decubitus"], p=[0.46, 0.46, 0.08])),),
        polyps=(0, 2),
        masses=0.3,
        stool=(5, 30),
        smears=15,
        packed_bowel_fraction=0.8,
        tagged_share=0.88,
        tagging_hu=(200, 1000),
        fluid_share=(0.03, 0.35),
        untagged_fluid_ratio=rng.uniform(0.2, 1),
        distension=(0.6, 1.4),
        left_distension=(0.5, 1) if rng.random() < 0.3 else (1, 1),
        collapse_share=0.55,
        collapsed_segments=SEGMENTS[first : first + int(rng.integers(1, 4))] * (rng.random() < 0.1),
        body_scale=(0.72, 0.85) if rng.random() < 0.12 else (0.92, 1.12),
        matrix=int(360 / pixel_mm),
        pixel_mm=(pixel_mm, pixel_mm),
        slice_mm=(1.0, 1.25, 1.25, 1.25, 1.25, 2.5),
        noise_hu=(18, 130),
    )


def simulate_blocks(seed: int) -> LabeledBlocks:
    simulated = next(simulate_patient(seed, draw_settings(seed)))
    blocks = to_blocks(simulated.scan.ct, BLOCK_MM)
    centers = blocks.grid.to_lps(np.moveaxis(np.indices(blocks.grid.shape), 0, -1))
    return LabeledBlocks(blocks, simulated.lumen.at(centers) > 0)


def remove_slices(scan: LabeledBlocks, seed: int) -> LabeledBlocks:
    """Cut a gap into a tenth of the scans, the top off another tenth, and the pelvic floor off some, in place."""
    rng, blocks = np.random.default_rng([seed, 9]), scan.blocks
    kind, count = rng.random(), blocks.grid.shape[0]
    start = int(count * rng.uniform(0.4 if kind < 0.1 else 0.68, 0.85))
    missing = slice(start, start + int(rng.integers(3, 25)) if kind < 0.1 else count if kind < 0.2 else start)
    for image in (blocks.mean_hu, blocks.lowest_hu, blocks.highest_hu):
        image[missing] = image[: int(0.1 * count) * (0.17 < kind < 0.25)] = UNSCANNED_HU
    return scan
