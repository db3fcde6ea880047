"""The suggested category of C-RADS 2023."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from PolypCADLib.results.adequacy import find_limitations
from PolypCADLib.results.findings import OFF_PATH, REPORTED_SIZE_MM
from PolypCADLib.results.lesions import Lesion, lesions_of, narrowings_of
from PolypCADLib.results.review import ACCEPTED, UNREVIEWED, Review
from PolypCADLib.results.study import StudyResult

CATEGORIES = ("C0", "C1", "C2a", "C2b", "C3", "C4")
EXTRACOLONIC_CATEGORIES = ("E0", "E1/E2", "E3", "E4")
_LARGE_MM, _MASS_MM = 10, 30


@dataclass(frozen=True)
class Category:
    code: str
    reason: str
    reviewed: bool
    """False while the code rests on marks that no reader has judged."""
    limitations: tuple[str, ...]
    suggested_code: str
    overridden: bool
    extracolonic: str


def whole_mm(size_mm: float) -> int:
    """The size that is reported: to one decimal as it is shown, then with halves rounded up."""
    return math.floor(round(size_mm, 1) + 0.5)


def suggest_category(study: StudyResult, review: Review | None = None, threshold: float | None = None) -> Category:
    """From the accepted lesions, once there is a verdict. No study is called clear while a mark awaits one."""
    lesions = lesions_of(study, review, threshold)
    accepted = [each for each in lesions if each.status == ACCEPTED]
    pending = [each for each in lesions if each.status == UNREVIEWED and whole_mm(each.size_mm) >= REPORTED_SIZE_MM]
    off_path_count = sum(lesion.segment == OFF_PATH for lesion in pending)
    pending = [lesion for lesion in pending if lesion.segment != OFF_PATH]
    begun = any(each.status != UNREVIEWED for each in lesions) or bool(review and review.finished)
    code, reason = _by_lesions(accepted)
    code_with_pending, reason_with_pending = _by_lesions(accepted + pending)
    reviewed = begun and not (code == "C1" and pending)

    limitations = []
    if not reviewed:
        code, reason = code_with_pending, reason_with_pending
    elif pending:
        effect = f": if they are real, the category is {code_with_pending}" if code_with_pending != code else ""
        limitations.append(f"Marked lesions not yet reviewed: {len(pending)}{effect}.")
    if off_path_count:
        limitations.append(f"Marks off the path, which count only once accepted: {off_path_count}.")
    found = find_limitations(study)
    inadequacies = [limit.text for limit in found if limit.is_inadequate and code not in ("C3", "C4")]
    limitations += [limit.text for limit in found if limit.text not in inadequacies]
    if inadequacy := " ".join(inadequacies):
        code, reason = "C0", inadequacy if code == "C1" else f"{inadequacy} In the rest: {reason.lower()}"
    if waiting := sum(not cleared for _, _, cleared in narrowings_of(study, review)):
        limitations.append(f"Narrowed or unscanned stretches not yet inspected: {waiting}.")

    extracolonic = (review and review.extracolonic) or "not assessed"
    if review and review.category:
        note = f": {review.category_note.rstrip('.')}" if review.category_note else ""
        reason = f"Set by the reader{note}. Suggested was {code}. {reason}"
        return Category(review.category, reason, True, tuple(limitations), code, True, extracolonic)
    return Category(code, reason, reviewed, tuple(limitations), code, False, extracolonic)


def _by_lesions(lesions: Sequence[Lesion]) -> tuple[str, str]:
    sizes = [size for each in lesions if (size := whole_mm(each.size_mm)) >= REPORTED_SIZE_MM]
    masses = [whole_mm(each.size_mm) for each in lesions if _is_mass(each)]
    if masses:
        return "C4", f"A mass of {max(masses)} mm."
    if not sizes:
        return "C1", f"No polyp of {REPORTED_SIZE_MM} mm or more."
    if max(sizes) >= _LARGE_MM:
        return "C3", f"A polyp of {max(sizes)} mm."
    if len(sizes) == 1:
        return "C2a", f"One polyp of {sizes[0]} mm."
    return "C2a" if len(sizes) == 2 else "C3", f"{len(sizes)} polyps of 6-9 mm."


def _is_mass(lesion: Lesion) -> bool:
    called_mass = lesion.shape == "mass" and any("shape" in each.edited for each in lesion.sightings)
    return called_mass or whole_mm(lesion.size_mm) >= _MASS_MM
