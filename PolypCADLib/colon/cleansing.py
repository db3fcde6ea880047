"""Electronic cleansing: making tagged material in the colon read as gas.

Each voxel is a mix of gas and material, and the material is a mix of tissue and contrast. Away from gas, the HU gives
the share of contrast. Next to gas it cannot: half gas and half contrast reads as tissue. There the share is read just
behind the gas's edge. One rule thus removes pools, their surface layer, the meniscus and coats, and keeps a fold that
has gas before it and fluid behind it. A wall too thin to show between gas and contrast is known by its geometry, and
is rebuilt.
"""

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.blocks import TISSUE_HU, WALL_HU, Blocks
from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.faces import CLEAR_OF_GAS
from PolypCADLib.colon.morphology import bounds, dilate
from PolypCADLib.colon.tagging import FAINTEST_HU, Tagging
from PolypCADLib.kernels import in_parallel, kernel, side_by_side
from PolypCADLib.results.study import SparseMap
from PolypCADLib.scans.scan import AIR_HU, LOWEST_HU

PSEUDO_ENHANCEMENT = 0.06
"""Scatter and beam hardening raise tissue in contrast by about this share of the contrast."""
COAT_HU = 450
"""The density of a coat, when there is no pool to take it from."""
ENHANCEMENT_HU = 60
"""Intravenous contrast adds about this to a polyp, which must not pass for a coat."""
FILM_SHIFT = 5.0
"""A film moves the gas's edge by this many widths of the blur, times the share of contrast at its peak."""
COVERED, NEAR_GAS, AT_LEVEL = range(3)
NO_MATERIAL = -2000


def changed_voxels(colon: Colon) -> SparseMap:
    """The new HU of every voxel that cleansing changed."""
    cleansed = colon.cleansed.values
    pairs = enumerate(zip(colon.ct.values, cleansed, strict=True))
    index = np.concatenate([np.flatnonzero(before != after) + number * after.size for number, (before, after) in pairs])
    index = index[cleansed.ravel()[index] >= LOWEST_HU]
    return SparseMap(colon.cleansed.grid, index, cleansed.ravel()[index])


def cleanse(
    image: np.ndarray,
    blocks: Blocks,
    zone: np.ndarray,
    tagging: Tagging,
    down: np.ndarray | None,
    blur_mm: np.ndarray,
    noise_hu: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Cleanse a zone of blocks in place. Returns the flat indices of the voxels visited, and their original HU."""
    densities, (index, owner) = side_by_side(
        lambda: _densities(blocks, zone, tagging, noise_hu),
        lambda: _voxels_of(np.argwhere(zone), blocks.steps, image.shape),
    )
    places = np.where(dilate(tagging.levels)[zone], AT_LEVEL, dilate(blocks.lowest_hu < WALL_HU)[zone] * NEAR_GAS)
    is_wall = tagging.walls[zone]
    places[is_wall] = COVERED
    flat = image.ravel()
    original = flat.take(index)

    wall_index = _find_wall_lining(image, index[is_wall[owner]])

    voxel_mm = blocks.grid.spacing_mm / blocks.steps
    material, exposure = original.copy(), np.zeros(len(index), np.uint8)
    geometry = np.array([voxel_mm, CLEAR_OF_GAS * blur_mm, np.zeros(3) if down is None else down])
    in_parallel(_read_material, len(index), image, index, owner, places, geometry, material, exposure)

    # Faint contrast in noise needs smoothing. The dead zones at the ends of the ramp make its edge steep again.
    noise_share = noise_hu / (densities[:, 1] - densities[:, 0])
    passes = np.digitize(noise_share, [0.045, 0.12, 0.2, 0.28, 0.36, 0.45])
    passes = np.maximum(passes, places == NEAR_GAS)
    for done in range(passes.max(initial=0)):
        in_parallel(_put, len(index), flat, index, material)
        in_parallel(_smooth, len(index), image, index, owner, passes > done, material)
    dead_zone = np.clip(1.5 * noise_share / np.sqrt(1 + passes), 0.08, 0.25)
    ramps = np.column_stack([densities, dead_zone]).astype(np.float32)
    in_parallel(_subtract, len(index), flat, index, owner, original, material, exposure, ramps)
    flat[wall_index] = np.maximum(flat[wall_index], WALL_HU // 2)
    return index, original


def _find_wall_lining(image: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return those of the flat indices whose voxel is not gas but touches gas. They form a closed sheet."""
    flat, strides = image.ravel(), np.array(image.strides) // image.itemsize
    index = index[flat[index] >= WALL_HU]
    return index[np.any([flat.take(index + step, mode="clip") < WALL_HU for step in (*strides, *-strides)], axis=0)]


def _densities(blocks: Blocks, zone: np.ndarray, tagging: Tagging, noise_hu: float) -> np.ndarray:
    """For each block of the zone: the HU of material with no contrast, that of contrast, and whether much is near.

    The nearest pool decides; with none, a lump of stool does; with neither, the material can only be a coat.
    """
    box = bounds(zone)
    zone, filled, mean_hu = zone[box], tagging.filled[box], blocks.mean_hu[box].astype(np.float32)
    lumps = tagging.material[box] & (mean_hu > FAINTEST_HU)
    for axis in range(3):  # a coat is thinner than two blocks, and reads far below its true density
        lumps &= np.roll(lumps, 1, axis)
    solid = blocks.lowest_hu[box] > (mean_hu + TISSUE_HU) / 2 - 2 * noise_hu  # not diluted by gas or wall
    weights = filled + np.float32(0.01) * (dilate(lumps) & solid & (mean_hu > FAINTEST_HU))
    weight = ndimage.uniform_filter(weights, 7)[zone].clip(0)
    # A harmonic mean, so that dense sediment does not make the fluid above it pass for tissue.
    total = ndimage.uniform_filter(weights / np.maximum(mean_hu, 1), 7)[zone].clip(0)
    coat_hu = max(0.9 * np.median(mean_hu[filled]), FAINTEST_HU + 90) if filled.any() else COAT_HU
    coat_weight = 1e-5
    contrast_hu = (weight + coat_weight) / (total + coat_weight / coat_hu)
    coat_share = coat_weight / (weight + coat_weight)
    glow_hu = PSEUDO_ENHANCEMENT * (contrast_hu - TISSUE_HU)
    tissue_hu = TISSUE_HU + (1 - coat_share) * glow_hu + coat_share * ENHANCEMENT_HU
    return np.column_stack([tissue_hu, contrast_hu, coat_share < 0.5]).astype(np.float32)


def _voxels_of(block_index: np.ndarray, steps: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the voxels in some blocks, and the number of the block that each is in."""
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    offsets = np.argwhere(np.ones(steps))
    corners = block_index * steps
    index = (corners @ strides).astype(np.int32)[:, None] + (offsets @ strides).astype(np.int32)
    owner = np.arange(len(corners), dtype=np.int32).repeat(len(offsets))
    overhanging = (corners + steps > shape).any(axis=1)
    if not overhanging.any():
        return index.ravel(), owner
    inside = np.ones(index.shape, bool)
    inside[overhanging] = (corners[overhanging, None] + offsets < shape).all(axis=2)
    return index[inside], owner[inside.ravel()]


@kernel
def _sample(image: np.ndarray, i: float, j: float, k: float) -> float:
    """Trilinear interpolation. Unscanned voxels read as gas."""
    slices, rows, columns = image.shape
    i, j, k = min(max(i, 0.0), slices - 1.001), min(max(j, 0.0), rows - 1.001), min(max(k, 0.0), columns - 1.001)
    a, b, c = int(i), int(j), int(k)
    total = 0.0
    for corner in range(8):
        da, db, dc = corner >> 2, corner >> 1 & 1, corner & 1
        weight = abs(1 - da - (i - a)) * abs(1 - db - (j - b)) * abs(1 - dc - (k - c))
        total += weight * max(image[a + da, b + db, c + dc], LOWEST_HU)
    return total


@kernel
def _read_material(
    start: int,
    stop: int,
    image: np.ndarray,
    index: np.ndarray,
    owner: np.ndarray,
    places: np.ndarray,
    geometry: np.ndarray,
    material: np.ndarray,
    exposure: np.ndarray,
) -> None:
    """For voxels on the gas's blurred edge, follow the gradient to where the gas ends and read the highest HU there.

    The exposure is the length of that path, in hundredths of the distance from the gas's edge to clear material.
    """
    slices, rows, columns = image.shape
    voxel_mm, clear_mm, down = geometry[0], geometry[1], geometry[2]
    for n in range(start, stop):
        own = material[n]
        if own < -930:
            material[n] = NO_MATERIAL
        if own < -930 or places[owner[n]] == COVERED:
            continue
        i, j, k = index[n] // (rows * columns), index[n] // columns % rows, index[n] % columns
        gi = (image[min(i + 1, slices - 1), j, k] - image[max(i - 1, 0), j, k]) / voxel_mm[0]
        gj = (image[i, min(j + 1, rows - 1), k] - image[i, max(j - 1, 0), k]) / voxel_mm[1]
        gk = (image[i, j, min(k + 1, columns - 1)] - image[i, j, max(k - 1, 0)]) / voxel_mm[2]
        slope = np.sqrt(gi * gi + gj * gj + gk * gk) + 1e-6
        # One unit of (di, dj, dk) is the whole distance from the gas's edge to clear material.
        clear = np.sqrt((gi * clear_mm[0]) ** 2 + (gj * clear_mm[1]) ** 2 + (gk * clear_mm[2]) ** 2) / slope**2
        di, dj, dk = gi * clear / voxel_mm[0], gj * clear / voxel_mm[1], gk * clear / voxel_mm[2]
        in_gas = own < WALL_HU
        stride = 1 / 3 if in_gas else -1 / 3
        if in_gas:
            material[n] = NO_MATERIAL
        before = float(own)
        for step in range(1, 4):
            after = _sample(image, i + di * step * stride, j + dj * step * stride, k + dk * step * stride)
            if (after < WALL_HU) != in_gas:
                ahead = (step - (after - WALL_HU) / (after - before)) * stride + 1
                peak = beyond = float(own)
                for part in (max(ahead - 0.3, 0.0), ahead, ahead + 0.5):  # a thin coat peaks early
                    peak = max(peak, beyond)
                    beyond = _sample(image, i + di * part, j + dj * part, k + dk * part)
                if places[owner[n]] == AT_LEVEL and gi * down[0] + gj * down[1] + gk * down[2] > 0.9 * slope:
                    peak = max(peak, beyond)  # motion widens a fluid's surface
                elif beyond > peak > TISSUE_HU:  # still rising: a thin fold with fluid behind it
                    peak = max(peak - 0.7 * (beyond - peak), own, TISSUE_HU)
                material[n], exposure[n] = peak, 100 * ahead
                break
            before = after


@kernel
def _put(start: int, stop: int, flat: np.ndarray, index: np.ndarray, values: np.ndarray) -> None:
    for n in range(start, stop):
        flat[index[n]] = values[n]


@kernel
def _smooth(
    start: int,
    stop: int,
    image: np.ndarray,
    index: np.ndarray,
    owner: np.ndarray,
    noisy: np.ndarray,
    material: np.ndarray,
) -> None:
    """Average each voxel's material with its six neighbours', leaving gas out."""
    flat, strides = image.reshape(-1), (1, image.shape[2], image.shape[1] * image.shape[2])
    for n in range(start, stop):
        if noisy[owner[n]] and material[n] != NO_MATERIAL:
            total, count = material[n] + 0, 1
            for side in range(6):
                other = index[n] + strides[side >> 1] * (2 * (side & 1) - 1)
                if 0 <= other < flat.size and flat[other] > WALL_HU:
                    total, count = total + flat[other], count + 1
            material[n] = total / count


@kernel
def _subtract(
    start: int,
    stop: int,
    flat: np.ndarray,
    index: np.ndarray,
    owner: np.ndarray,
    original: np.ndarray,
    material: np.ndarray,
    exposure: np.ndarray,
    ramps: np.ndarray,
) -> None:
    """Turn each voxel's share of contrast into gas. Near 0 and 1 the share is noise, and is rounded."""
    for n in range(start, stop):
        block = owner[n]
        tissue_hu, contrast_hu, glows, dead_zone = ramps[block, 0], ramps[block, 1], ramps[block, 2], ramps[block, 3]
        share = (material[n] - tissue_hu) / (contrast_hu - tissue_hu)
        nearest = min(share, 1 - share)
        nearest = max(min(nearest, 2 * (nearest - dead_zone)), 0.0)
        share = nearest if share < 0.5 else 1 - nearest
        if exposure[n] and 0 < share < 1:  # move the edge back to where it would be with no film
            depth = CLEAR_OF_GAS * (1 - exposure[n] / 100)
            kept = (1 + np.exp(-1.7 * depth)) / (1 + np.exp(-1.7 * (depth - FILM_SHIFT * share)))
            share = max(share, 1 - kept)
        own = float(original[n])
        if own > TISSUE_HU and (share > 0 or glows):
            own = TISSUE_HU + 0.25 * (1 - share) * min(own - TISSUE_HU, 160.0)
        flat[index[n]] = own + share * (AIR_HU - own)
