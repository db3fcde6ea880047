"""A review that is being edited: each edit is on the disk before it shows, and can be undone."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from PolypCADLib.errors import Refusal
from PolypCADLib.results import remeasuring
from PolypCADLib.results.anatomy import Narrowing
from PolypCADLib.results.derived import withdraw_stale_reports
from PolypCADLib.results.files import locked, remove_partial_files, write_atomically
from PolypCADLib.results.findings import Finding, Point
from PolypCADLib.results.lesions import Lesion, Sighting, is_same_narrowing, is_same_place, lesions_of
from PolypCADLib.results.review import (
    ACCEPTED,
    ORDINARY,
    REJECTED,
    REVIEWS,
    SECOND_READER,
    ClearedNarrowing,
    ColonCorrection,
    Decision,
    Review,
    corners_of,
    is_about,
    on_scale,
    review_from_json,
    review_name,
    review_to_json,
    reviews_in,
    score_scale,
)
from PolypCADLib.results.study import StudyResult
from PolypCADLib.scans.volume import Volume


class Reviewing:
    """One reader's work on one result folder. Nothing is written before the first edit."""

    def __init__(
        self, folder: Path, study: StudyResult, reader: str, mode: str = ORDINARY, timing: bool = True
    ) -> None:
        self.study, self._directory = study, Path(folder)
        self._checksums = [scan.checksum for scan in study.scans]
        self._grids = {scan.checksum: scan.grid for scan in study.scans}
        self._scale = score_scale(study.model_hash, study.options)
        stored = reviews_in(folder, reader, mode)
        new_path = Path(folder, REVIEWS, review_name(reader, mode, self._checksums))
        self.path = max(stored, key=lambda path: stored[path].saved, default=new_path)
        self.review = stored.get(self.path) or Review(
            reader=reader.strip(), mode=mode, threshold_scale=self._scale, started=_now()
        )
        self.is_read_only = False
        """Set while the review is shown to someone who is not known to be its reader."""
        self._earlier: list[Review] = []
        self._clock = time.monotonic() if timing else None

    @property
    def can_undo(self) -> bool:
        return bool(self._earlier) and not self.review.closed

    def lesions(self) -> list[Lesion]:
        return lesions_of(self.study, self.review)

    def set(self, **changes: Any) -> None:
        """Change fields of the review itself, such as its category or threshold."""
        self._edit(lambda review: replace(review, **changes))

    def decide(self, sightings: Sequence[Sighting], status: str, reason: str = "") -> None:
        if status == REJECTED and not reason:
            raise Refusal("Choose a reason for rejecting it.")
        self.annotate(sightings, status=status, reason=reason, decided_at_s=self._seconds())

    def annotate(self, sightings: Sequence[Sighting], **changes: Any) -> None:
        """Change fields of the sightings' decisions, such as the comment or confidence."""
        self._edit_decisions(sightings, lambda decision: replace(decision, **changes))

    def relabel(self, sightings: Sequence[Sighting], name: str, value: str) -> None:
        """Set the "segment" or the "shape"."""
        label: dict[str, Any] = {name: value}
        self._edit_findings(sightings, name, lambda finding: replace(finding, **label))

    def measure(self, sighting: Sighting, start: Point, end: Point) -> None:
        self._edit_findings([sighting], "size", lambda finding: remeasuring.with_ruler(finding, start, end))

    def outline(self, sighting: Sighting, mask: Volume, ct: Volume) -> None:
        self._edit_findings([sighting], "outline", lambda finding: remeasuring.with_outline(finding, mask, ct))

    def link(self, first: Lesion, second: Lesion) -> None:
        self.annotate(first.sightings + second.sightings, link=_new_link(self.review), is_linked_by_reader=True)

    def unlink(self, lesion: Lesion, sighting: Sighting) -> None:
        def change(review: Review) -> Review:
            review = self._with_decisions(review, lesion.sightings, lambda decision: decision)
            link = _new_link(review)
            return self._with_decisions(
                review, [sighting], lambda decision: replace(decision, link=link, is_linked_by_reader=False)
            )

        self._edit(change)

    def add(self, scan_index: int, finding: Finding) -> Lesion:
        """Accept what the reader pointed at. A second click on a lesion does not make another."""
        scan = self._checksums[scan_index]
        if self.review.blinded:
            finding = replace(finding, probability=0.0, marked=False, evidence={}, lesion=0)

        def is_there(decision: Decision | None) -> bool:
            return decision is not None and decision.scan == scan and is_same_place(decision, finding)

        def change(review: Review) -> Review:
            old = next(filter(is_there, review.decisions), None)
            new = old or replace(_first_decision(scan, finding, _new_link(review)), by_reader=True)
            if not old:
                new = replace(new, link=self._link_of_partner(review, scan_index, new))
            new = replace(new, status=ACCEPTED, reason="", decided_at_s=self._seconds())
            return replace(review, decisions=(*(each for each in review.decisions if each is not old), new))

        self._edit(change)
        return next(each for each in self.lesions() if any(is_there(seen.decision) for seen in each.sightings))

    def clear(self, scan_index: int, narrowing: Narrowing, cleared: bool = True) -> None:
        new = ClearedNarrowing(self._checksums[scan_index], narrowing)

        def change(review: Review) -> Review:
            rest = [
                old for old in review.cleared if old.scan != new.scan or not is_same_narrowing(old.narrowing, narrowing)
            ]
            return replace(review, cleared=(*rest, new) if cleared else tuple(rest))

        self._edit(change)

    def correction(self, scan_index: int) -> ColonCorrection:
        return self.review.corrections.get(self._checksums[scan_index], ColonCorrection())

    def correct(self, scan_index: int, **changes: Any) -> None:
        """Change fields of a scan's ColonCorrection."""
        scan = self._checksums[scan_index]

        def change(review: Review) -> Review:
            return replace(
                review, corrections=review.corrections | {scan: replace(self.correction(scan_index), **changes)}
            )

        self._edit(change)

    def finish(self) -> None:
        """End a read of a reader study, or the unaided pass of a second-reader one. It cannot be undone."""
        accepted = [each for each in self.lesions() if each.status == ACCEPTED]
        if unrated := [str(each.number) for each in accepted if each.confidence is None]:
            raise Refusal(f"Give your confidence for lesion {', '.join(unrated)} first.")
        if self.review.patient_confidence is None:
            raise Refusal("Give your confidence for the patient first.")
        if self.review.mode == SECOND_READER and self.review.blinded:
            self.set(first_pass=replace(self.review, finished=True, seconds=self._seconds(), saved=_now()))
        else:
            self.set(finished=True)
        self._earlier.clear()

    def undo(self) -> None:
        self._edit(lambda review: self._earlier[-1] if self._earlier else review, remember=False)
        del self._earlier[-1:]

    def restore(self, copy: Review) -> None:
        """Take a saved scene's copy where the folder has no review, or only an earlier state of the same one."""
        ours = self.review
        same_read = not self.path.exists() or (copy.started == ours.started and copy.saved > ours.saved)
        if same_read and not ours.closed and is_about(copy, self._grids):
            with locked(self.path.parent):
                self._save(copy)
            self.review = on_scale(copy, self._scale)

    def run_clock(self, running: bool) -> None:
        """Only the time for which a case is on the screen counts."""
        if self.review.mode != ORDINARY and not (self.review.closed or self.is_read_only):
            self._edit(lambda review: review, remember=False)
        self._clock = time.monotonic() if running else None

    def _seconds(self) -> float:
        return round(self.review.seconds + (0 if self._clock is None else time.monotonic() - self._clock), 3)

    def _edit(self, change: Callable[[Review], Review], remember: bool = True) -> None:
        if self.is_read_only:
            remedy = "choose your name under Reader" if self.review.mode == ORDINARY else "start the reader study"
            raise Refusal(f"This is the review by {self.review.reader}. To edit it or your own, {remedy}.")
        with locked(self.path.parent):
            if self.path.exists() and (stored := review_from_json(self.path.read_bytes())).saved != self.review.saved:
                # Another window wrote it. Undoing past that would lose its work.
                self.review, self._earlier = on_scale(stored, self._scale), []
            if self.review.closed:
                raise Refusal("This read is finished, and can no longer be changed.")
            scans = tuple(dict.fromkeys([*self.review.scans, *self._checksums]))
            corners = {name: corners_of(grid) for name, grid in self._grids.items()} | self.review.corners_lps_mm
            review = replace(
                change(self.review), scans=scans, corners_lps_mm=corners, seconds=self._seconds(), saved=_now()
            )
            self._save(review)
        self._earlier += [self.review] if remember else []
        self.review = review
        self._clock = None if self._clock is None else time.monotonic()

    def _save(self, review: Review) -> None:
        """The caller holds the lock of the reviews directory."""
        remove_partial_files(self.path.parent)
        withdraw_stale_reports(self._directory, review)  # first, so that a kill cannot leave them current
        write_atomically(self.path, review_to_json(review))
        withdraw_stale_reports(self._directory, review)  # any that were published meanwhile

    def _edit_findings(self, sightings: Sequence[Sighting], name: str, change: Callable[[Finding], Finding]) -> None:
        self._edit_decisions(
            sightings, lambda old: replace(old, finding=change(old.finding), edited=tuple(sorted({*old.edited, name})))
        )

    def _edit_decisions(self, sightings: Sequence[Sighting], change: Callable[[Decision], Decision]) -> None:
        self._edit(lambda review: self._with_decisions(review, sightings, change))

    def _with_decisions(
        self, review: Review, sightings: Sequence[Sighting], change: Callable[[Decision], Decision]
    ) -> Review:
        for sighting in sightings:
            scan = self._checksums[sighting.scan_index]
            new = sighting.decision or _first_decision(scan, sighting.finding, _new_link(review))
            old = next((each for each in review.decisions if _key(each) == _key(new)), None)
            new = old or replace(new, link=self._link_of_partner(review, sighting.scan_index, new))
            review = replace(review, decisions=(*(each for each in review.decisions if each is not old), change(new)))
        return review

    def _link_of_partner(self, review: Review, scan_index: int, new: Decision) -> int:
        """A first decision keeps the pairing that the reader saw."""
        for lesion in lesions_of(self.study, review):
            here = [each for each in lesion.sightings if each.scan_index == scan_index and not each.decision]
            if any(is_same_place(new, each.finding) for each in here):
                return next((each.decision.link for each in lesion.sightings if each.decision), new.link)
        return new.link


def _first_decision(scan: str, finding: Finding, link: int) -> Decision:
    return Decision(
        scan=scan, anchor_lps_mm=finding.center_lps_mm, anchor_size_mm=finding.size_mm, finding=finding, link=link
    )


def _key(decision: Decision) -> tuple[str | float, ...]:
    return decision.scan, *decision.anchor_lps_mm, decision.anchor_size_mm


def _new_link(review: Review) -> int:
    return 1 + max((each.link for each in review.decisions), default=0)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
