"""From the colon's blocks to the cleansed colon at the scan's own resolution."""

import numpy as np

from PolypCADLib.colon.blocks import WALL_HU, Blocks, to_blocks
from PolypCADLib.colon.cleansing import cleanse
from PolypCADLib.colon.faces import measure_blur_mm, measure_noise_hu
from PolypCADLib.colon.morphology import bounds, depth_inside, dilate, erode
from PolypCADLib.colon.padding import mask_padding
from PolypCADLib.colon.survey import Survey
from PolypCADLib.colon.tagging import FAINTEST_HU, Tagging, find_tagging
from PolypCADLib.colon.territory import Cores, Territory, claim_territory
from PolypCADLib.kernels import in_parallel, kernel, side_by_side
from PolypCADLib.scans.scan import LOWEST_HU, UNSCANNED_HU
from PolypCADLib.scans.volume import Volume

MARGIN_MM = 25
LEAST_TAGGING_ML = 2
"""With less than this, the patient drank no contrast, and a dense rim on the wall is not a coat."""
MIN_RIDGE_HU, MIN_RIDGE_RISE_HU = -600, 120
"""A wall that is too thin to reach WALL_HU still shows as a ridge with gas on both sides."""
DEPTH_STEP_MM = 1.75
MAX_OPEN_HU = -820
"""A block with a denser mean holds part of a wall, even if no voxel in it reaches WALL_HU."""
LUMEN, UNDECIDED, NEIGHBOR, _QUEUED = 1, 2, 4, 8


def trace_lumen(
    ct: Volume, scanned_spans: np.ndarray, survey: Survey, cores: Cores
) -> tuple[Volume, Volume, np.ndarray]:
    """Return the cleansed CT and the lumen, cropped alike, and the scanner's blur in mm along each axis."""
    box = bounds(cores.colon, np.ceil(MARGIN_MM / survey.blocks.grid.spacing_mm))
    blocks, voxel_box = survey.blocks.crop(box), survey.blocks.voxel_box(box)
    cropped = ct.crop(voxel_box)
    territory, image, blur_mm, noise_hu = side_by_side(
        lambda: claim_territory(survey, cores, box),
        lambda: _copy_scanned(cropped.values, scanned_spans[voxel_box[:2]] - voxel_box[2].start),
        lambda: measure_blur_mm(ct.values, survey.faces, survey.gas.gut),
        lambda: measure_noise_hu(ct.values, survey.blocks, erode(survey.gas.gut)),
    )
    tagging = find_tagging(ct.values, survey, territory, blur_mm)
    zone = _find_cleansing_zone(blocks, territory, tagging, noise_hu) & territory.allowed
    if zone.any():
        index, original = cleanse(image, blocks, zone, tagging, survey.down, blur_mm, noise_hu)

    claims = np.where(territory.core, np.uint8(LUMEN), territory.allowed * np.uint8(UNDECIDED))
    claims[~territory.allowed & dilate(territory.allowed) & territory.neighbor_gas] = NEIGHBOR
    state = np.zeros(image.shape, np.uint8)
    undecided = sum(in_parallel(_mark_gas, len(image), image, claims, blocks.steps, state))
    _flood(state, claims, blocks.steps, np.empty(undecided + 1, np.int32))
    np.bitwise_and(state, LUMEN, out=state)
    if zone.any():
        clear = np.ceil(2.2 * blur_mm / ct.grid.spacing_mm).astype(np.int64)
        in_parallel(_restore_beyond_wall, len(index), image, state, index, original, clear)
    return Volume(image, cropped.grid), Volume(state.view(bool), cropped.grid), blur_mm


def compute_depth(cleansed: Volume, lumen: Volume) -> Volume:
    """Return the lumen's distance transform. A block with any wall in it has no depth, so loops stay apart."""
    blocks = to_blocks(cleansed, DEPTH_STEP_MM)
    slices, rows, columns = blocks.steps
    inside = lumen.values[::slices, ::rows, ::columns] & blocks.scanned
    inside &= (blocks.highest_hu < WALL_HU) & (blocks.mean_hu < MAX_OPEN_HU)
    return Volume(depth_inside(inside, blocks.grid.spacing_mm), blocks.grid)


def _copy_scanned(hu: np.ndarray, scanned_spans: np.ndarray) -> np.ndarray:
    image = np.array(hu, order="C")
    for index in np.flatnonzero(((scanned_spans[..., 0] > 0) | (scanned_spans[..., 1] < hu.shape[2])).any(axis=1)):
        image[index][mask_padding(scanned_spans[index], hu.shape[2])] = UNSCANNED_HU
    return image


def _find_cleansing_zone(blocks: Blocks, territory: Territory, tagging: Tagging, noise_hu: float) -> np.ndarray:
    zone, own = dilate(tagging.material, 2), territory.core | tagging.material
    beside = dilate(own)
    if np.count_nonzero(tagging.material) * blocks.block_ml >= LEAST_TAGGING_ML:
        coats = (blocks.highest_hu > FAINTEST_HU + noise_hu) & dilate(blocks.lowest_hu < WALL_HU)
        zone |= dilate(coats & dilate(beside)) & ~tagging.walls
    foreign = dilate((blocks.mean_hu > FAINTEST_HU) & ~beside) & ~beside
    foreign |= territory.neighbor_contrast | (dilate(territory.neighbor_contrast) & ~dilate(tagging.material))
    return zone & ~foreign & (blocks.highest_hu > -850)


@kernel
def _is_ridge(image: np.ndarray, i: int, j: int, k: int) -> bool:
    """Whether a voxel is the crest of a sheet that has gas two voxels away on both sides."""
    hu = image[i, j, k]
    if (
        hu < MIN_RIDGE_HU
        or min(i, j, k) < 2
        or i > image.shape[0] - 3
        or j > image.shape[1] - 3
        or k > image.shape[2] - 3
    ):
        return False
    for axis in range(3):
        a, b, c = axis == 0, axis == 1, axis == 2
        if hu >= max(image[i - a, j - b, k - c], image[i + a, j + b, k + c]):
            beyond = max(image[i - 2 * a, j - 2 * b, k - 2 * c], image[i + 2 * a, j + 2 * b, k + 2 * c])
            if hu > beyond + MIN_RIDGE_RISE_HU:
                return True
    return False


@kernel
def _mark_gas(
    start: int, stop: int, image: np.ndarray, claims: np.ndarray, steps: np.ndarray, state: np.ndarray
) -> int:
    """Give each voxel of gas its block's claim, and count the undecided."""
    undecided = 0
    for i in range(start, stop):
        for j in range(image.shape[1]):
            row = claims[i // steps[0], j // steps[1]]
            for block in range(len(row)):
                if row[block]:
                    for k in range(block * steps[2], min((block + 1) * steps[2], image.shape[2])):
                        if LOWEST_HU <= image[i, j, k] < WALL_HU and (
                            row[block] != UNDECIDED or not _is_ridge(image, i, j, k)
                        ):
                            state[i, j, k] = row[block]
                            undecided += row[block] == UNDECIDED
    return undecided


@kernel
def _flood(state: np.ndarray, claims: np.ndarray, steps: np.ndarray, queue: np.ndarray) -> None:
    """Give each undecided voxel to the LUMEN or the NEIGHBOR, whichever a path of gas reaches first.

    A pinhole in a shared wall therefore lets the lumen advance by a voxel or two, and no further.
    """
    slices, rows, columns = state.shape
    flat, strides, tail = state.reshape(-1), (1, columns, rows * columns), 0
    for i in range(slices):
        for j in range(rows):
            row = claims[i // steps[0], j // steps[1]]
            for block in range(len(row)):
                if row[block] != UNDECIDED:
                    continue
                line = (i * rows + j) * columns
                for here in range(line + block * steps[2], line + min((block + 1) * steps[2], columns)):
                    for side in range(6 if flat[here] == UNDECIDED else 0):
                        other = here + strides[side >> 1] * (2 * (side & 1) - 1)
                        if 0 <= other < flat.size and (flat[other] == LUMEN or flat[other] == NEIGHBOR):
                            flat[here], queue[tail] = flat[other] | _QUEUED, here
                            tail += 1
                            break
    head = 0
    while head < tail:
        reached = queue[head]
        head += 1
        for side in range(6):
            other = reached + strides[side >> 1] * (2 * (side & 1) - 1)
            if 0 <= other < flat.size and flat[other] == UNDECIDED:
                flat[other], queue[tail] = flat[reached], other
                tail += 1


@kernel
def _restore_beyond_wall(
    start: int,
    stop: int,
    image: np.ndarray,
    lumen: np.ndarray,
    index: np.ndarray,
    original: np.ndarray,
    clear: np.ndarray,
) -> None:
    """Undo cleansing that left a hole away from the lumen: that was bone, another loop, or noise."""
    slices, rows, columns = image.shape
    flat = image.reshape(-1)
    for n in range(start, stop):
        if flat[index[n]] >= min(original[n], 0):
            continue
        i, j, k = index[n] // (rows * columns), index[n] // columns % rows, index[n] % columns
        near = lumen[i, j, k]
        for a in range(max(i - clear[0], 0), min(i + clear[0] + 1, slices)):
            if near or flat[index[n]] < MIN_RIDGE_HU:
                break
            for b in range(max(j - clear[1], 0), min(j + clear[1] + 1, rows)):
                for c in range(max(k - clear[2], 0), min(k + clear[2] + 1, columns)):
                    near |= lumen[a, b, c]
        if not near:
            flat[index[n]] = original[n]
