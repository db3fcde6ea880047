"""Putting simulated lesions, stool and fluid on a real patient's wall."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.anatomy import describe_colon
from PolypCADLib.colon.colon import Colon
from PolypCADLib.errors import Refusal
from PolypCADLib.scans.scan import LOWEST_HU, UNSCANNED_HU, Scan
from PolypCADLib.scans.volume import Volume
from PolypCADLib.simulation import measures
from PolypCADLib.simulation.abdomen import ColonLayout, paint_abdomen
from PolypCADLib.simulation.canvas import FULL, Canvas, ramp_of
from PolypCADLib.simulation.contents import Contents
from PolypCADLib.simulation.fields import unit
from PolypCADLib.simulation.fluid import draw_preparation
from PolypCADLib.simulation.mimics import Placed
from PolypCADLib.simulation.scanner import Noise, Scanner, add_noise, blur, draw_scanner, keep_slices
from PolypCADLib.simulation.settings import GRAVITY_LPS, Settings
from PolypCADLib.simulation.simulated import SimulatedScan, describe_lesions, describe_mimics
from PolypCADLib.simulation.small_bowel import draw_habitus
from PolypCADLib.simulation.warp import Warp, warp_scan

_WALL_HU = -10
_TUBE_REACH_MM = 120
_PROBES = unit(np.argwhere(np.arange(27).reshape(3, 3, 3) != 13) - 1)


def insert_into(
    scan: Scan, colon: Colon, seed: int, settings: Settings, allowed: Callable[[np.ndarray], np.ndarray] | None = None
) -> SimulatedScan:
    """A warped copy of a real scan with new lesions, stool and fluid, as blurred and as noisy as the scan is.

    `allowed` is asked about points of the original scan, and says where a lesion or stool may have its foot.
    Fluid goes wherever gravity takes it, in the settings' first position. The scan's own lesions stay in it and are
    not in the truth: `to_original` tells where they went.
    """
    if np.count_nonzero(colon.lumen.values & (colon.ct.values < -900)) * colon.ct.grid.voxel_mm3 < 20_000:
        raise Refusal("This colon holds too little gas to put lesions in. Use a scan with a distended colon.")
    rng = np.random.default_rng(seed)
    scanner, preparation = draw_scanner(rng, settings), draw_preparation(rng, settings)
    noise_hu, (gas_hu, gas_noise_hu) = measures.noise_hu(colon), measures.gas_hu(colon)
    warp, image, lumen = warp_scan(rng, scan.ct, colon, settings)
    ct, grid = image[warp.warped_box], warp.warped.crop(warp.warped_box)
    blur_voxels = measures.edge_blur_mm(colon) / scan.ct.grid.spacing_mm
    blur_voxels = np.sqrt(np.maximum(blur_voxels**2 - (0.33 * ramp_of(grid) / grid.spacing_mm) ** 2, 0.05))
    canvas = Canvas(ct, _gas_share(ct, lumen, gas_hu), grid, gas_hu, blur_voxels)

    def usable(lps_mm: np.ndarray, normals: np.ndarray) -> np.ndarray:
        clean = _is_bare_wall(Volume(ct, grid), lps_mm, normals, noise_hu)
        return clean if allowed is None else clean & allowed(warp.to_original(lps_mm))

    before, position = ct.copy(), settings.positions[0]
    placed: list[Placed] = []
    contents = Contents.draw(rng, settings, preparation)
    shown = contents.paint(rng, canvas, np.array(GRAVITY_LPS[position]), placed, usable=usable)
    missing_hu = float(np.sqrt(max(noise_hu**2 - gas_noise_hu**2, 0)))
    _add_noise_to_new_matter(rng, ct, before, Noise(missing_hu, 0.3, 0.7, 0.5))

    other_bowel = None
    if settings.packed_bowel_fraction and rng.random() < settings.packed_bowel_fraction:
        layout, gravity = _describe_layout(colon, warp, lumen), np.array(GRAVITY_LPS[position])
        other_bowel = _insert_abdomen(rng, canvas, layout, preparation.fluid_hu, gravity)

    result = Volume(image, warp.warped)
    if rng.random() < settings.degraded_share:
        result, noise_hu = _degrade(rng, result, scanner, noise_hu)
    inserted = Scan(result, scan.warnings)
    lesions, details = describe_lesions(shown, canvas, inserted, preparation, f"inserted-{seed:06d}", 1, lambda _: "")
    painted = canvas.lumen()
    painted.values[lumen & (before > -400)] = True  # the scan's own contrast
    return SimulatedScan(
        scan=inserted,
        position=position,
        lesions=lesions,
        details=details,
        mimics=describe_mimics(placed, canvas),
        lumen=keep_slices(painted, result),
        preparation=preparation,
        noise_hu=noise_hu,
        other_bowel=other_bowel and keep_slices(other_bowel, result),
        warp=warp,
    )


def _describe_layout(colon: Colon, warp: Warp, lumen: np.ndarray) -> ColonLayout:
    """The inserted ileum starts on the medial side of the cecum, behind a closed valve."""
    line = describe_colon(colon).centreline
    axis, valve_index = warp.from_original(line.points_lps_mm), max(len(line.segment) - 45, 0)
    medial = np.array([np.sign(axis[:, 0].mean() - axis[valve_index, 0]), 0, 0])
    valve = axis[valve_index] + line.radius_mm[valve_index] * medial
    flexure_index = min(int(np.searchsorted(line.segment, 3)), len(axis) - 1)
    return ColonLayout(lumen, axis, line.radius_mm, flexure_index, valve, medial, ostium_radius_mm=0)


def _insert_abdomen(
    rng: np.random.Generator, canvas: Canvas, layout: ColonLayout, fluid_hu: float, gravity: np.ndarray
) -> Volume:
    """Paint small bowel and stomach onto a denoised copy, and add the difference, so the scan keeps its own noise."""
    denoised = np.ascontiguousarray(canvas.ct).copy()
    blur(denoised, np.full(3, 1.0))
    painted = replace(canvas, ct=denoised.copy())
    labels = paint_abdomen(rng, painted, layout, draw_habitus(rng, fluid_hu, open_valve_fraction=0), gravity)
    change = painted.ct - denoised
    blur(change, canvas.blur_voxels)
    np.copyto(canvas.ct, np.maximum(canvas.ct + change, LOWEST_HU), where=canvas.ct >= LOWEST_HU)
    return labels


def _is_bare_wall(ct: Volume, lps_mm: np.ndarray, normals: np.ndarray, noise_hu: float) -> np.ndarray:
    """Not the scan's own contrast, mucus or tube, and not beside missing slices."""
    near, around, far = (ct.at(lps_mm[:, None] + reach * _PROBES, UNSCANNED_HU) for reach in (2.5, 5, 15))
    behind = ct.at(lps_mm[:, None] - np.arange(2, 12)[:, None] * normals[:, None])
    in_tube_reach = np.linalg.norm(lps_mm - lps_mm[lps_mm[:, 2].argmin()], axis=1) < _TUBE_REACH_MM
    may_be_tube = in_tube_reach & (behind.min(axis=1) < -400)
    is_afloat = (around < -600).mean(axis=1) > 0.9
    is_dense = np.hstack([near, around]).max(axis=1) > 100 + 3.5 * noise_hu
    return ~(may_be_tube | is_afloat | is_dense) & (far.min(axis=1) > UNSCANNED_HU)


def _gas_share(ct: np.ndarray, lumen: np.ndarray, gas_hu: float) -> np.ndarray:
    """Read from the HU at the wall. In open gas and in solid tissue it is whole, so that their noise is kept."""
    smooth, reach = ct.copy(), lumen * np.int16(1000)
    blur(smooth, np.full(3, 0.9))
    blur(reach, np.full(3, 1.4))
    where = np.nonzero((reach > 25) & (smooth < -100) & (ct > UNSCANNED_HU))
    share = np.clip((_WALL_HU - ct[where]) / np.float32(_WALL_HU - gas_hu), 0, 1)
    share += (1 - share) * np.clip((gas_hu + 110 - smooth[where]) / np.float32(60), 0, 1)
    share *= np.clip((-100 - smooth[where]) / np.float32(90), 0, 1) * np.minimum((reach[where] - 25) / 40, 1)
    space = np.zeros(ct.shape, np.uint8)
    space[where] = np.rint(FULL * share)
    return space


def _add_noise_to_new_matter(rng: np.random.Generator, ct: np.ndarray, before: np.ndarray, noise: Noise) -> None:
    """Gas is less noisy than tissue, so what takes its place needs the difference."""
    extra = np.zeros(ct.shape, np.int16)
    add_noise(rng, extra, noise)
    where = np.nonzero(ct != before)
    share = np.clip((ct[where] - before[where]) / np.float32(1000), 0, 1)
    ct[where] = np.maximum(ct[where] + np.rint(share * extra[where]), LOWEST_HU)


def _degrade(rng: np.random.Generator, ct: Volume, scanner: Scanner, noise_hu: float) -> tuple[Volume, float]:
    """Thicken the slices and raise the noise towards the scanner's. Neither can be undone."""
    step_mm = ct.grid.spacing_mm[0]
    step = max(round(scanner.slice_mm / step_mm), 1)
    if scanner.slice_mm > 1.1 * step_mm:
        sigma = 0.4 * np.sqrt((scanner.slice_mm / step_mm) ** 2 - 1)
        unscanned = ndimage.maximum_filter1d(ct.values[:, ct.values.shape[1] // 2].max(axis=1) == UNSCANNED_HU, 5)
        kept = ct.values[unscanned]
        blur(ct.values, np.array([sigma, 0, 0]))
        ct.values[unscanned] = kept  # a gap must not bleed into the slices beside it
        noise_hu /= (1 + 2 * sigma**2) ** 0.25
        ct = ct.crop((slice(None, None, step), slice(None), slice(None)))
        ct = Volume(np.ascontiguousarray(ct.values), ct.grid)
    if scanner.noise.sd_hu > noise_hu:
        add_noise(rng, ct.values, replace(scanner.noise, sd_hu=float(np.sqrt(scanner.noise.sd_hu**2 - noise_hu**2))))
    return ct, max(noise_hu, scanner.noise.sd_hu)
