"""What one reader says about one study.

It is stored apart from the detector's result, and names scans by checksum and findings by position, so that it holds
through a new run.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.results.anatomy import Landmarks, Narrowing
from PolypCADLib.results.files import check_format, refusing_damage
from PolypCADLib.results.findings import Finding, Point
from PolypCADLib.results.folder import read_summary
from PolypCADLib.results.places import as_point
from PolypCADLib.results.records import from_plain, to_json, to_plain
from PolypCADLib.scans.volume import Grid, Volume

FORMAT = 1
_MOVED_MM = 0.5
REVIEWS = "reviews"
UNREVIEWED, ACCEPTED, REJECTED = "unreviewed", "accepted", "rejected"
ORDINARY, UNAIDED, CONCURRENT, SECOND_READER = "review", "unaided", "concurrent", "second-reader"
STUDY_MODES = (UNAIDED, CONCURRENT, SECOND_READER)
REASONS = (
    "fold",
    "ileocecal valve",
    "tagged stool",
    "untagged stool",
    "rectal tube",
    "gas-fluid-wall junction",
    "lipoma",
    "diverticulum",
    "anal papilla",
    "outside compression",
    "streak or motion",
    "outside the colon",
    "other",
)


@dataclass(frozen=True, kw_only=True)
class Decision:
    """About one place in one scan."""

    scan: str
    """The scan's checksum."""
    anchor_lps_mm: Point
    anchor_size_mm: float
    """With the point, the finding as it was before any edit: what a new run's findings are compared with."""
    finding: Finding
    """As the reader left it. It stands even if a new run measures it otherwise, or misses it."""
    link: int
    """Decisions with the same number are about one lesion."""
    status: str = UNREVIEWED
    reason: str = ""
    comment: str = ""
    confidence: int | None = None
    edited: tuple[str, ...] = ()
    """Which of "size", "outline", "segment" and "shape" the reader set."""
    by_reader: bool = False
    """The reader pointed it out."""
    is_linked_by_reader: bool = False
    """The reader made or confirmed its link."""
    decided_at_s: float = 0.0
    """The reading time at which the status was set."""


@dataclass(frozen=True)
class ColonCorrection:
    """What the next run of one scan is given."""

    packed_mask: dict | None = None
    """Kept in its stored form: it is large, and the review is written at every edit."""
    landmarks: Landmarks = field(default_factory=Landmarks)
    made_on: str = ""
    """The `result_id` under which the mask was last changed. That result cannot have used it."""

    @property
    def mask(self) -> Volume | None:
        return from_plain(Volume | None, self.packed_mask)


@dataclass(frozen=True)
class ClearedNarrowing:
    scan: str
    narrowing: Narrowing


@dataclass(frozen=True, kw_only=True)
class Review:
    reader: str
    mode: str = ORDINARY
    scans: tuple[str, ...] = ()
    """The checksums of the scans that were read."""
    corners_lps_mm: dict[str, list[Point]] = field(default_factory=dict)
    """Where each of them lay, which its checksum does not say."""
    decisions: tuple[Decision, ...] = ()
    cleared: tuple[ClearedNarrowing, ...] = ()
    corrections: dict[str, ColonCorrection] = field(default_factory=dict)
    threshold: float | None = None
    threshold_scale: str = ""
    """Whose scores the threshold was set on. Under another model or classifier it is dropped."""
    category: str = ""
    """The reader's C-RADS category, in place of the suggested one."""
    category_note: str = ""
    extracolonic: str = ""
    patient_confidence: int | None = None
    """From 0 to 100, that the patient has a lesion of 6 mm or more."""
    finished: bool = False
    """The reader has read the whole colon."""
    first_pass: "Review | None" = None
    """In a second-reader read, what the reader had said when the marks were shown."""
    seconds: float = 0.0
    """How long the case has been open."""
    started: str = ""
    saved: str = ""
    """Both are ISO 8601 times in UTC."""

    @property
    def blinded(self) -> bool:
        return self.mode == UNAIDED or (self.mode == SECOND_READER and self.first_pass is None)

    @property
    def is_blank(self) -> bool:
        """Someone only looked."""
        return not (self.decisions or self.cleared or self.category or self.extracolonic or self.finished)

    @property
    def closed(self) -> bool:
        """A finished read of a reader study takes no more edits."""
        return self.finished and self.mode != ORDINARY


def review_to_json(review: Review) -> bytes:
    return to_json({"format": FORMAT} | to_plain(review))


def review_from_json(content: bytes | str, what: str = "The review") -> Review:
    with refusing_damage(what, "Put back a copy of it, or move it out of the reviews folder."):
        plain = json.loads(content)
        check_format(plain["format"], FORMAT, what)
        return from_plain(Review, plain)


def reviews_in(folder: Path, reader: str | None = None, mode: str | None = None) -> dict[Path, Review]:
    """The reviews of the scans that the folder's result is about. No other reader's or mode's file is opened."""
    summary = read_summary(folder)
    scale = score_scale(summary["model_hash"], summary["options"])
    reviews = read_review_files(folder, reader, mode)
    if not reviews:
        return {}
    grids = {scan["checksum"]: from_plain(Grid, scan["grid"]) for scan in summary["scans"]}
    return {path: on_scale(review, scale) for path, review in reviews.items() if is_about(review, grids)}


def read_review_files(folder: Path, reader: str | None = None, mode: str | None = None) -> dict[Path, Review]:
    """Return the stored reviews of any scans. The directory need not hold a readable result."""
    paths = sorted(Path(folder, REVIEWS).glob(f"{'*' if reader is None else _reader_key(reader)}.{mode or '*'}.*.json"))
    return {
        path: review_from_json(path.read_bytes(), f"The review {path.name}")
        for path in paths
        if not path.name.startswith(".")
    }


def is_about(review: Review, grids: Mapping[str, Grid]) -> bool:
    """Whether it reads any of these scans. Its positions would be wrong in one that has been moved since."""
    for checksum in grids.keys() & review.corners_lps_mm.keys():
        if not has_same_corners(review.corners_lps_mm[checksum], grids[checksum]):
            raise Refusal(
                f"{review.reader} reviewed this scan when it lay elsewhere, as under another transform. "
                "Run the detection again on the scan as it was, or into another folder."
            )
    return bool(grids.keys() & set(review.scans))


def has_same_corners(corners_lps_mm: list[Point], grid: Grid) -> bool:
    return np.allclose(corners_lps_mm, corners_of(grid), atol=_MOVED_MM, rtol=0)


def corners_of(grid: Grid) -> list[Point]:
    return [as_point(corner) for corner in grid.to_lps(np.vstack([np.zeros(3), np.diag(grid.shape)]))]


def score_scale(model_hash: str, options: Mapping[str, Any]) -> str:
    return f"{model_hash} {options.get('classifier', '')}"


def on_scale(review: Review, scale: str) -> Review:
    return review if review.threshold_scale == scale else replace(review, threshold=None, threshold_scale=scale)


def read_review(folder: Path, reader: str | None = None, mode: str = ORDINARY) -> Review | None:
    """A reader's review or, with no name, the only one, if there is any."""
    reviews = sorted(reviews_in(folder, reader, mode).values(), key=lambda review: review.saved)
    reviews = [review for review in reviews if not review.is_blank] or reviews[-1:]
    readers = {_reader_key(review.reader): review.reader for review in reviews}
    if len(readers) > 1:
        raise Refusal(f"Several readers have reviewed this study ({', '.join(readers.values())}). Name one.")
    if reader is not None and not reviews:
        raise Refusal(f'"{reader}" has not reviewed this study. Check the name.')
    return reviews[-1] if reviews else None


def review_name(reader: str, mode: str, checksums: Iterable[str]) -> str:
    """With the scans in its name, another patient's review in the same folder is never written over."""
    return f"{_reader_key(reader)}.{mode}.{_digest(min(checksums))}.json"


def plain_name(reader: str) -> str:
    """One form for the ways in which a reader may type their name."""
    return " ".join(unicodedata.normalize("NFKC", reader).casefold().split())


def _reader_key(reader: str) -> str:
    name = plain_name(reader)
    return f"{re.sub('[^a-z0-9]+', '_', name)[:24]}-{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
