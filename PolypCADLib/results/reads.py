"""The reads of a reader study."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.results.batches import read_batch
from PolypCADLib.results.folder import read_result
from PolypCADLib.results.lesions import Lesion, lesions_of
from PolypCADLib.results.review import ACCEPTED, STUDY_MODES, plain_name, reviews_in


@dataclass(frozen=True)
class Read:
    """One reader's finished pass through one case."""

    reader: str
    mode: str
    aided: bool
    seconds: float
    """For the aided pass of a second-reader read, that of both passes."""
    patient_confidence: int | None
    lesions: list[Lesion]
    """Those that the reader accepted."""


def reads_of(folder: Path) -> list[Read]:
    """A second-reader read gives two: before the marks were shown, and after."""
    reviews = [review for mode in STUDY_MODES for review in reviews_in(folder, mode=mode).values()]
    passes = [each for review in reviews for each in (review.first_pass, review) if each and each.finished]
    if not passes:
        return []
    study = read_result(folder)
    return [
        Read(
            plain_name(each.reader),
            each.mode,
            not each.blinded,
            each.seconds,
            each.patient_confidence,
            [lesion for lesion in lesions_of(study, each) if lesion.status == ACCEPTED],
        )
        for each in passes
    ]


def cases_in_order(root: Path, reader: str, mode: str, seed: int) -> list[Path]:
    """A batch's result folders, shuffled for this reader and mode. A new case does not reorder the others."""
    cases = [Path(root, case.folder) for case in read_batch(root) if not case.problem]
    if not cases:
        raise Refusal("No case of this batch is done. Run the batch first.")
    return sorted(
        cases, key=lambda case: hashlib.sha256(ascii((seed, plain_name(reader), mode, case.name)).encode()).digest()
    )


def unread(cases: Iterable[Path], reader: str, mode: str) -> list[Path]:
    left = []
    for case in cases:
        try:
            if not any(each.finished for each in reviews_in(case, reader, mode).values()):
                left.append(case)
        except Refusal as refusal:
            raise Refusal(f"Case {case.name}: {refusal}") from None
    return left
