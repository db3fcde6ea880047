"""The table of outlined candidates that the classifiers and the size regression learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from PolypCADLib.candidates.bayes import generate_regions
from PolypCADLib.candidates.selection import MOST_CANDIDATES
from PolypCADLib.candidates.surroundings import Features
from PolypCADLib.models.assessment import describe_candidates, find_candidates
from PolypCADLib.models.model import DEFAULT_VOXELS, Model
from PolypCADLib.psm.merging import merge_candidates
from PolypCADLib.research.examples import NEGATIVE, ON_POLYP_MM, TOO_SMALL, UNKNOWN, Example
from PolypCADLib.research.measures import dice
from PolypCADLib.results.tables import write_table

_SEEDS_PER_LESION = 2
_CROWD = 30


@dataclass(frozen=True, eq=False)
class CandidateTable:
    """Every array has a row for each candidate."""

    features: Features
    patient: np.ndarray
    scan: np.ndarray
    """Numbers the scans across the table."""
    lesion: np.ndarray
    """Its index in the scan, or NEGATIVE or UNKNOWN."""
    center_lps_mm: np.ndarray
    size_mm: np.ndarray
    """The lesion's. As with its shape and the outline's Dice, it is empty for a candidate on none."""
    shape: np.ndarray
    dice: np.ndarray
    searched: np.ndarray
    """The share of the scan's candidates whose truth is known, which is what the scan counts for."""

    @classmethod
    def joined(cls, tables: Sequence["CandidateTable"]) -> "CandidateTable":
        features = {name: np.concatenate([each.features[name] for each in tables]) for name in tables[0].features}
        return cls(features, *(np.concatenate([getattr(each, f.name) for each in tables]) for f in fields(cls)[1:]))

    def __getitem__(self, rows: np.ndarray) -> "CandidateTable":
        features = {name: column[rows] for name, column in self.features.items()}
        return CandidateTable(features, *(getattr(self, each.name)[rows] for each in fields(self)[1:]))

    @property
    def positive(self) -> np.ndarray:
        return self.lesion >= 0

    @property
    def bags(self) -> np.ndarray:
        """The same number for the candidates on one lesion in one scan."""
        return np.unique(np.column_stack([self.scan, self.lesion]), axis=0, return_inverse=True)[1]

    @property
    def lesion_count(self) -> int:
        return len(np.unique(self.bags[self.positive]))

    @property
    def ordinary(self) -> np.ndarray:
        """The rows of the scans whose false marks are counted. A wall crowded with polyps has too few."""
        scans = np.unique(np.column_stack([self.scan, self.lesion])[self.positive], axis=0)[:, 0]
        is_ordinary = np.bincount(scans, minlength=self.scan.max() + 1)[self.scan] <= _CROWD
        return is_ordinary | ~is_ordinary.any()

    @property
    def scan_count(self) -> float:
        """Of the ordinary scans."""
        return float((self.searched * self.ordinary)[np.unique(self.scan, return_index=True)[1]].sum())

    def findings(self, scores: np.ndarray, sizes_mm: np.ndarray, overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Merge as detection does. Gives the row of each finding's outline and its score, most probable first."""
        pairs = [
            rows[list(pair)]
            for rows in (np.flatnonzero(self.scan == scan) for scan in np.unique(self.scan))
            for pair in merge_candidates(self.center_lps_mm[rows], sizes_mm[rows], scores[rows], overlaps[rows])
        ]
        best, outline = np.array(sorted(pairs, key=lambda pair: -scores[pair[0]])).T
        return outline, scores[best]

    def write(self, path: Path, scores: np.ndarray) -> None:
        labels = np.select(
            [self.positive, self.lesion == NEGATIVE, self.lesion == TOO_SMALL],
            ["polyp", "false", "too small"],
            "unknown",
        )
        columns = {"patient": self.patient, "scan": self.scan + 1, "label": labels, "bag": self.bags}
        columns |= dict(zip(("x_lps_mm", "y_lps_mm", "z_lps_mm"), self.center_lps_mm.T.round(2), strict=True))
        columns |= {"true_size_mm": self.size_mm, "true_shape": self.shape, "cross_validated_score": scores}
        columns |= self.features
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        write_table(path, (dict(zip(columns, row, strict=True)) for row in rows), list(columns))


def candidate_table(example: Example, patient: str, scan: int, model: Model) -> CandidateTable | None:
    """One scan's candidates, as detection makes them with the model's early parts. None if it has none."""
    wall, lesions = example.wall, example.truth.lesions
    regions = generate_regions(wall, model.voxel_models[DEFAULT_VOXELS])
    seeds = find_candidates(model, wall, regions, MOST_CANDIDATES + _SEEDS_PER_LESION * len(lesions))
    usable = example.usable(seeds.points)
    seeds = seeds[usable]
    if not len(seeds):
        return None
    outlines, features = describe_candidates(model, wall, seeds)
    centers = np.array([each.solid.voxels.mean(axis=0) for each in outlines])
    lesion = example.label(np.array([each.tip for each in outlines]), ON_POLYP_MM)
    lesion[(lesion == NEGATIVE) & (example.label(centers, ON_POLYP_MM) != NEGATIVE)] = UNKNOWN
    known = [lesions[index] if index >= 0 else None for index in lesion]
    return CandidateTable(
        {name: column.astype(np.float32) for name, column in features.items()},
        example.groups(centers) if example.groups else np.full(len(seeds), patient),
        np.full(len(seeds), scan),
        lesion,
        centers,
        np.array([each.size_mm if each else np.nan for each in known]),
        np.array([each.shape if each else "" for each in known]),
        np.array(
            [dice(a.solid.mask, b.mask) if b and b.mask else np.nan for a, b in zip(outlines, known, strict=True)]
        ),
        np.full(len(seeds), usable.mean() * ((lesion != UNKNOWN).mean() if example.truth.partial else 1)),
    )
