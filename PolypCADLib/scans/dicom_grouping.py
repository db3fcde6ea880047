"""Group DICOM frames into scans.

The series UID alone does not suffice. Anonymizers empty it, give every series the same one, or give every file its
own, and a scanner may store two passes under one UID.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from PolypCADLib.scans.assembly import MAX_REPEATED_FRACTION
from PolypCADLib.scans.checks import SPACING_TOLERANCE
from PolypCADLib.scans.dicom_frames import Frame, get_label

Stack = list[Frame]
"""Parallel frames with the same matrix and pixel spacing."""

_SERIES_KEYWORDS = ("Modality", "PatientPosition", "SeriesNumber", "StudyDate")
"""Frames that differ in one of these belong to different scans."""
_UID_SUBSTITUTES = ("StudyInstanceUID", "FrameOfReferenceUID", "SeriesDescription", "ConvolutionKernel")
"""So do frames that differ in one of these and have no usable series UID."""
_PASS_KEYWORDS = (*_UID_SUBSTITUTES, "SeriesTime", "TemporalPositionIdentifier", "AcquisitionNumber")
"""These may vary within a scan, so they separate only frames that cover the same range twice."""
_SAME_POSITION_MM = 0.02
_MIN_PASS_LENGTH = 3


def group_frames(frames: Iterable[Frame]) -> list[Stack]:
    frames = _remove_copies(list(frames))
    uid_counts = Counter(get_series_uid(frame) for frame in frames)

    def has_series_uid(frame: Frame) -> bool:
        return bool(uid := get_series_uid(frame)) and uid_counts[uid] > 1

    def get_key(frame: Frame) -> Hashable:
        uid = get_series_uid(frame) if has_series_uid(frame) else ""
        return uid, _get_image_format(frame), _get_frame_label("PatientID", frame)

    stacks = [stack for group in _partition(frames, get_key) for stack in _split_by_geometry(group)]
    for keyword in _SERIES_KEYWORDS:
        stacks = [part for stack in stacks for part in _split_by_label(stack, keyword)]
    for keyword in _UID_SUBSTITUTES:
        stacks = [
            part
            for stack in stacks
            for part in ([stack] if has_series_uid(stack[0]) else _split_by_label(stack, keyword))
        ]
    stacks = [part for stack in stacks for part in _split_passes(stack)]
    return [_remove_jitter(stack) for stack in _join_fragments(stacks)]


def get_series_uid(frame: Frame) -> str:
    return _get_frame_label("SeriesInstanceUID", frame)


def compute_normal(stack: Stack) -> np.ndarray:
    normal = np.cross(*stack[0].steps_lps_mm)
    return normal / np.linalg.norm(normal)


def compute_heights(stack: Stack, normal: np.ndarray) -> np.ndarray:
    """Return the distinct positions of the frames along `normal`, in ascending order."""
    return np.unique(np.round(_get_origins(stack) @ normal, 2))


def _get_origins(stack: Stack) -> np.ndarray:
    return np.array([frame.origin_lps_mm for frame in stack])


def _get_frame_label(keyword: str, frame: Frame) -> str:
    return get_label(frame.header, keyword)


def _get_image_format(frame: Frame) -> Hashable:
    return "LOCALIZER" in _get_frame_label("ImageType", frame), frame.header.Rows, frame.header.Columns


def _partition(frames: Stack, get_key: Callable[[Frame], Hashable]) -> list[Stack]:
    groups = defaultdict(list)
    for frame in frames:
        groups[get_key(frame)].append(frame)
    return list(groups.values())


def _remove_copies(frames: Stack) -> Stack:
    """Keep one of the frames that share an instance UID, a position and every label that could tell scans apart."""
    keywords = ("PatientID", "SeriesInstanceUID", *_SERIES_KEYWORDS, *_PASS_KEYWORDS)

    def get_instance(frame: Frame) -> Hashable:
        return _get_frame_label("SOPInstanceUID", frame) or frame.path, frame.index

    def get_labels(frame: Frame) -> Hashable:
        return tuple(_get_frame_label(keyword, frame) for keyword in keywords)

    kept = []
    for group in _partition(frames, get_instance):
        # An instance UID that occurs at several positions is an anonymizer's constant, and identifies nothing.
        has_copies = len(group) > 1 and not np.ptp(_get_origins(group), axis=0).any()
        kept += [copies[0] for copies in _partition(group, get_labels)] if has_copies else group
    return kept


def _has_same_geometry(first: Frame, second: Frame) -> bool:
    tolerance_mm = SPACING_TOLERANCE * np.abs(first.steps_lps_mm).max()
    return bool(np.abs(first.steps_lps_mm - second.steps_lps_mm).max() < tolerance_mm)


def _split_by_geometry(frames: Stack) -> list[Stack]:
    stacks: list[Stack] = []
    for group in sorted(_partition(frames, lambda frame: frame.steps_lps_mm.tobytes()), key=len, reverse=True):
        if stack := next((stack for stack in stacks if _has_same_geometry(stack[0], group[0])), None):
            stack += group
        else:
            stacks.append(group)
    return stacks


def _split_by_label(stack: Stack, keyword: str) -> list[Stack]:
    """A value that differs in almost every file was randomized, and separates nothing."""
    parts = _partition(stack, partial(_get_frame_label, keyword))
    return [stack] if len(parts) > max(_MIN_PASS_LENGTH, len(stack) / 2) else parts


def _split_passes(stack: Stack) -> list[Stack]:
    """Split a stack that covers one range twice, by the first attribute that tells the passes apart."""
    normal = compute_normal(stack)
    heights_mm = _get_origins(stack) @ normal
    order = np.argsort(heights_mm)
    is_distinct = (np.diff(heights_mm[order]) > _SAME_POSITION_MM).all()
    number_steps = np.diff([stack[index].instance_number for index in order])
    if is_distinct and ((number_steps > 0).all() or (number_steps < 0).all()):
        return [stack]
    keys: list[Callable[[Frame], Hashable]] = [partial(_get_frame_label, keyword) for keyword in _PASS_KEYWORDS]
    keys.append(lambda frame: np.rint(np.cross(frame.origin_lps_mm, normal)).astype(int).tobytes())
    has_repeated_numbers = len({frame.instance_number for frame in stack}) < len(stack)
    if is_distinct and has_repeated_numbers:  # frames at the same positions may be copies in two directories
        keys.append(lambda frame: frame.path.parent)
    for get_key in keys:
        largest, *others = sorted(_partition(stack, get_key), key=len, reverse=True)
        if any(_is_second_pass(other, largest, normal) for other in others):
            return [part for group in (largest, *others) for part in _split_passes(group)]
    # Two passes whose ranges do not overlap each count their instances from the start.
    parts = _partition(stack, lambda frame: (_get_frame_label("SeriesDescription", frame), frame.path.parent))
    is_numbered = all(len({frame.instance_number for frame in part}) == len(part) > 1 for part in parts)
    return parts if is_distinct and has_repeated_numbers and is_numbered and _are_disjoint(parts, normal) else [stack]


def _are_disjoint(parts: list[Stack], normal: np.ndarray) -> bool:
    """Return whether the ranges of `parts` are disjoint."""
    ranges = np.array(sorted(tuple(compute_heights(part, normal)[[0, -1]]) for part in parts))
    return bool((ranges[1:, 0] > ranges[:-1, 1]).all())


def _is_second_pass(candidate: Stack, reference: Stack, normal: np.ndarray) -> bool:
    """Return whether `candidate` is a regular run that mostly repeats what `reference` already covers."""
    heights_mm, reference_mm = compute_heights(candidate, normal), compute_heights(reference, normal)
    if min(len(heights_mm), len(reference_mm)) < _MIN_PASS_LENGTH:
        return False
    steps_mm = np.diff(heights_mm)
    is_regular = np.mean(np.abs(steps_mm / np.median(steps_mm) - 1) < 0.25) > 0.8
    step_mm = min(float(np.median(np.diff(reference_mm))), reference[0].thickness_mm or np.inf)
    distances_mm = _compute_distances(heights_mm, reference_mm)
    is_repeated = distances_mm < 0.75 * step_mm
    # Assembly resolves a few frames at the very same positions, which may be copies.
    is_interleaved = is_repeated & (distances_mm > _SAME_POSITION_MM)
    is_long = is_repeated.sum() > MAX_REPEATED_FRACTION * len(reference_mm)
    return bool(is_regular and (is_long or is_interleaved.mean() > 0.5))


def _compute_distances(heights_mm: np.ndarray, reference_mm: np.ndarray) -> np.ndarray:
    return np.abs(heights_mm[:, None] - reference_mm).min(axis=1)


def _join_fragments(stacks: list[Stack]) -> list[Stack]:
    """Join the stacks of one scan that a changed UID or an emptied attribute has separated."""
    pending, joined = sorted(stacks, key=len, reverse=True), []
    while pending:
        stack = pending.pop(0)
        while fragment := next((other for other in pending if _is_continuation(other, stack)), None):
            pending.remove(fragment)
            stack = stack + fragment
        joined.append(stack)
    return joined


def _is_continuation(fragment: Stack, stack: Stack) -> bool:
    """Return whether `fragment` extends `stack` or fills its gaps, with no attribute in conflict."""
    first, second = stack[0], fragment[0]
    if _get_image_format(first) != _get_image_format(second) or not _has_same_geometry(first, second):
        return False
    # An emptied attribute is no conflict, unless the instance numbers start again too.
    restarts = bool(second.instance_number) and second.instance_number in {frame.instance_number for frame in stack}
    ignored_labels = set() if restarts else {""}
    for keyword in ("PatientID", "SeriesDescription", "ConvolutionKernel", *_SERIES_KEYWORDS):
        if len({_get_frame_label(keyword, first), _get_frame_label(keyword, second)} - ignored_labels) > 1:
            return False
    normal = compute_normal(stack)
    reference_mm = compute_heights(stack, normal)
    if len(reference_mm) < 2:
        return False
    step_mm = np.median(np.diff(reference_mm))
    distances_mm = _compute_distances(compute_heights(fragment, normal), reference_mm)
    nearest_mm = np.linalg.norm(_get_origins(fragment)[:, None] - _get_origins(stack), axis=2).min()
    repeat_count = np.count_nonzero(distances_mm < 0.75 * step_mm)
    return bool(nearest_mm < 1.5 * step_mm and repeat_count <= min(1, len(distances_mm) - 1))


def _remove_jitter(stack: Stack) -> Stack:
    """Give every frame the median geometry, where the differences are rounding. Sort by instance number."""
    stack = sorted(stack, key=lambda frame: (frame.instance_number, frame.path, frame.index))
    all_steps, origins = np.array([frame.steps_lps_mm for frame in stack]), _get_origins(stack)
    steps = np.median(all_steps, axis=0)
    offsets_px = origins @ steps.T / np.square(steps).sum(axis=1)
    if not np.ptp(all_steps, axis=0).any() and not np.ptp(offsets_px, axis=0).any():
        return stack
    deviations_px = offsets_px - np.median(offsets_px, axis=0)
    if np.abs(deviations_px).max() < 0.5:
        origins = origins - deviations_px @ steps
    return [
        replace(frame, origin_lps_mm=origin, steps_lps_mm=steps) for frame, origin in zip(stack, origins, strict=True)
    ]
