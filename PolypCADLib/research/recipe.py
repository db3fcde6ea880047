"""What the shipped model is trained on: simulated patients, and polyps inserted into one real patient's wall."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import joblib
import numpy as np

from PolypCADLib.candidates.wall import Wall, wall_of
from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.models.model import Model, save_model
from PolypCADLib.progress import Progress, silent
from PolypCADLib.research.examples import Example, LabelledScan
from PolypCADLib.research.training import Trainer
from PolypCADLib.results.truth import PatientTruth
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.scan import Scan, checksum
from PolypCADLib.scans.volume import Volume
from PolypCADLib.simulation.cohorts import TRAINING_SEEDS
from PolypCADLib.simulation.insertion import insert_into
from PolypCADLib.simulation.patient import simulate_patient
from PolypCADLib.simulation.settings import Settings
from PolypCADLib.simulation.simulated import SimulatedScan
from PolypCADLib.simulation.warp import Warp

Region = Callable[[np.ndarray], np.ndarray]
"""Says which points of the real scan belong to it."""

EARLY_PHANTOMS, EARLY_INSERTIONS = 70, 42
"""The scans for the patch network and the segmenter."""
LATE_PHANTOMS, LATE_INSERTIONS = 30, 8
"""The scans for the classifiers."""
FURTHER_SEEDS = TRAINING_SEEDS[1000:1420]
"""The scans for the network's second round. Every seventh is an insertion."""
VARIED_SEEDS = TRAINING_SEEDS[3000:3600]
"""The same for its third round."""
FAINT_SEEDS, CARPET_SEEDS = TRAINING_SEEDS[4000:4280], TRAINING_SEEDS[4280:4608]
"""And for its fourth."""
UNROLLED_SEEDS = TRAINING_SEEDS[5000:5270]
"""The scans for the wall network's first round."""
HARD_SEEDS = TRAINING_SEEDS[6000:6420]
"""And for its second."""
_NETWORK_SEEDS = (*FURTHER_SEEDS, *VARIED_SEEDS, *FAINT_SEEDS, *CARPET_SEEDS, *UNROLLED_SEEDS, *HARD_SEEDS)
ORDINARY_SEEDS = TRAINING_SEEDS[2000:2060]
"""More scans for the classifiers, with as few polyps as a patient may have. They set the operating point."""
ADENOMA_LPS_MM = np.array([5.6, -73.0, -361.9])
KEPT_BACK_BOX_LPS_MM = np.array([[-95, -135, -340], [-35, -75, -290]])
"""The real scan's two adenomas: one's centre, and a box that holds the other. No training sees either."""
_ADENOMA_REACH_MM, _MARGIN_MM = 17, 8
_BLOCK_MM, _BLOCK_MARGIN_MM = 90, 4
_POSITIONS = ("supine", "prone", "supine", "prone", "decubitus")

PHANTOM_SETTINGS = Settings(
    polyps=(170, 200),
    small_share=0.25,
    flat_share=0.36,
    diminutive_polyps=(8, 16),
    masses=1.6,
    stool=(40, 220),
    slice_mm=(0.8, 0.8, 0.8, 1.0, 1.0, 1.0, 1.0, 1.25, 1.25, 1.25, 2.0, 2.5, 2.5, 3.0),
)
FURTHER_SETTINGS = replace(PHANTOM_SETTINGS, matrix=416, pixel_mm=(0.75, 0.98), size_mm=(6, 26), masses=0.4)
"""Quicker to simulate."""
VARIED_SETTINGS = replace(
    FURTHER_SETTINGS, polyps=(20, 160), flat_share=0.48, stool=(10, 160), pixel_mm=(0.66, 0.98), size_mm=(6, 28)
)
"""From nearly bare walls to crowded ones: a network that knows only crowded walls marks too much on the others."""
FAINT_SETTINGS = replace(VARIED_SETTINGS, polyps=(40, 190), flat_share=0.62, stalked_share=0.07, size_mm=(6, 22))
CARPET_SETTINGS = replace(
    FAINT_SETTINGS, polyps=(20, 170), size_mm=(6, 28), masses=2.0, mass_families=("bulky", "ring", *["carpet"] * 3)
)
UNROLLED_SETTINGS = replace(CARPET_SETTINGS, polyps=(100, 200), flat_share=0.58, size_mm=(6, 30), masses=0.6)
NOISY_SETTINGS = replace(
    UNROLLED_SETTINGS, small_share=0.38, masses=1.0, noise_hu=(22, 105), tagged_share=0.7, smears=120
)
SMEARED_SETTINGS = replace(NOISY_SETTINGS, noise_hu=(15, 100), tagged_share=1, tagging_hu=(200, 520), smears=240)
"""A smear of faint contrast is the commonest false mark."""
LATE_SETTINGS = replace(PHANTOM_SETTINGS, polyps=(110, 130), stool=(10, 80), slice_mm=Settings().slice_mm)
ORDINARY_SETTINGS = Settings(polyps=(6, 12), masses=0.7)
INSERTION_SETTINGS = replace(
    PHANTOM_SETTINGS,
    polyps=(90, 110),
    masses=1.0,
    stool=(0, 60),
    tagged_share=0.6,
    widening=(-0.15, 0.5),
    magnification=(0.9, 1.3),
    mirrored_share=0.5,
    degraded_share=0.5,
)


def free_wall(points: np.ndarray, margin_mm: float = _MARGIN_MM) -> np.ndarray:
    """Which points of the real scan are clear of both adenomas."""
    low, high = KEPT_BACK_BOX_LPS_MM + np.array([[-margin_mm], [margin_mm]])
    in_box = ((points > low) & (points < high)).all(axis=1)
    return ~in_box & (np.linalg.norm(points - ADENOMA_LPS_MM, axis=1) > _ADENOMA_REACH_MM + margin_mm)


def block_of(points: np.ndarray) -> np.ndarray:
    return np.floor((points - ADENOMA_LPS_MM) / _BLOCK_MM + 0.5).astype(int)


def in_test_blocks(points: np.ndarray) -> np.ndarray:
    """Every fourth block of a lattice, so that the real wall kept for testing is spread along the colon."""
    return block_of(points).sum(axis=1) % 4 == 0


def training_wall(points: np.ndarray) -> np.ndarray:
    return free_wall(points) & ~in_test_blocks(points)


def held_out_wall(points: np.ndarray) -> np.ndarray:
    """The free wall of the test blocks, less a margin towards the wall that is trained on."""
    shifts = _BLOCK_MARGIN_MM * np.concatenate([np.eye(3), -np.eye(3)])
    return free_wall(points) & np.all([in_test_blocks(points + shift) for shift in shifts], axis=0)


@dataclass(frozen=True)
class Prepared:
    """What is worth caching of a simulated scan."""

    wall: Wall
    truth: PatientTruth
    checksum: str
    warp: Warp | None
    families: dict[str, str]

    def example(self, region: Region = training_wall) -> Example:
        example = Example(self.wall, self.truth, checksum=self.checksum)
        if (warp := self.warp) is None:
            return example
        return replace(
            example,
            usable=lambda points: region(warp.to_original(points)),
            visible=lambda points: free_wall(warp.to_original(points), margin_mm=2),
            groups=lambda points: np.array([f"real wall {each}" for each in block_of(warp.to_original(points))]),
        )


@dataclass(frozen=True)
class Recipe:
    real_scan: Path
    """TCIA's series 1.3.6.1.4.1.9328.50.4.583936."""
    cache_folder: Path
    """It takes about 250 MB a scan. Empty it when the simulator or the colon stage changes."""

    def prepared(self, seed: int, inserted: bool) -> Prepared:
        if seed in _NETWORK_SEEDS:  # each is read once
            return _prepare(self._simulated(seed, inserted))
        file = self.cache_folder / f"{'inserted' if inserted else 'phantom'}-{seed}.joblib"
        return cached(file, partial(self._simulated, seed, inserted))

    def scans(self, phantoms: Sequence[int], insertions: Sequence[int]) -> list[LabelledScan]:
        """Those with the given seeds, the two kinds evenly mixed."""
        plan = [
            (place / len(seeds), seed, inserted)
            for inserted, seeds in ((False, phantoms), (True, insertions))
            for place, seed in enumerate(seeds)
        ]
        return [LabelledScan(str(seed), partial(self._example, seed, inserted)) for _, seed, inserted in sorted(plan)]

    def early_and_late(self) -> tuple[list[LabelledScan], list[LabelledScan]]:
        seeds = TRAINING_SEEDS
        early = self.scans(seeds[:EARLY_PHANTOMS], seeds[:EARLY_INSERTIONS])
        further = [LabelledScan(str(seed), partial(self._example, seed, seed % 7 == 0)) for seed in _NETWORK_SEEDS]
        late = self.scans(seeds[EARLY_PHANTOMS:][:LATE_PHANTOMS], seeds[EARLY_INSERTIONS:][:LATE_INSERTIONS])
        return early + further, late + self.scans(ORDINARY_SEEDS, ())

    def _example(self, seed: int, inserted: bool) -> Example:
        return self.prepared(seed, inserted).example()

    def _simulated(self, seed: int, inserted: bool) -> SimulatedScan:
        positions = (_POSITIONS[seed % len(_POSITIONS)],)
        if inserted:
            return insert_into(
                *real_colon(self.real_scan), seed, replace(INSERTION_SETTINGS, positions=positions), free_wall
            )
        kinds = {
            TRAINING_SEEDS[:EARLY_PHANTOMS]: PHANTOM_SETTINGS,
            FURTHER_SEEDS: FURTHER_SETTINGS,
            VARIED_SEEDS: VARIED_SETTINGS,
            FAINT_SEEDS: FAINT_SETTINGS,
            CARPET_SEEDS: CARPET_SETTINGS,
            UNROLLED_SEEDS: UNROLLED_SETTINGS,
            HARD_SEEDS[::3]: SMEARED_SETTINGS,
            HARD_SEEDS: NOISY_SETTINGS,
            ORDINARY_SEEDS: ORDINARY_SETTINGS,
        }
        settings = next((each for seeds, each in kinds.items() if seed in seeds), LATE_SETTINGS)
        return next(simulate_patient(seed, replace(settings, positions=positions)))


def cached(file: Path, simulate: Callable[[], SimulatedScan]) -> Prepared:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        joblib.dump(_prepare(simulate()), file.with_suffix(".part"))
        file.with_suffix(".part").replace(file)
    return joblib.load(file, mmap_mode="c")


def _prepare(simulated: SimulatedScan) -> Prepared:
    colon = find_colon(simulated.scan)
    wall = wall_of(simulated.scan, colon)
    ct = Volume(np.ascontiguousarray(colon.ct.values), colon.ct.grid)
    families = {name: each.family for name, each in simulated.details.items()}
    truth = PatientTruth(simulated.lesions)
    return Prepared(replace(wall, ct=ct), truth, checksum(simulated.scan), simulated.warp, families)


@cache
def real_colon(path: Path) -> tuple[Scan, Colon]:
    scan = read_scan(path)
    return scan, find_colon(scan)


def rebuild_model(real_scan: Path, cache_folder: Path, output: Path, progress: Progress = silent) -> Model:
    """Train the shipped model again."""
    trainer = Trainer(progress=progress, checksums={checksum(real_colon(real_scan)[0])})
    model, _ = trainer.fit(*Recipe(real_scan, cache_folder).early_and_late())
    save_model(model, output)
    return model
