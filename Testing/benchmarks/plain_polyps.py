"""Half-ellipsoids painted onto a real wall, with none of the simulator's code: a check that the model has not
learned the simulator's own traces."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from PolypCADLib.candidates.sampling import frames_about
from PolypCADLib.results.places import unit
from PolypCADLib.results.truth import TrueLesion
from PolypCADLib.scans.volume import Volume

APART_MM = 36


def paint_polyps(scan, surface, allowed, seed):
    """The scan with polyps of 6 to 16 mm wherever the allowed wall has room, and their truth. A quarter are flat."""
    random, ct, lesions = np.random.default_rng(seed), Volume(scan.ct.values.copy(), scan.ct.grid), []
    vertices = surface.vertices_lps_mm[allowed(surface.vertices_lps_mm) & ~surface.is_cap]
    for point in random.permutation(vertices)[:1500]:
        if any(np.linalg.norm(point - each.center_lps_mm) < APART_MM for each in lesions):
            continue
        size_mm, is_flat = 6 * (16 / 6) ** random.random(), random.random() < 0.25
        height_mm = random.uniform(2, 3) if is_flat else size_mm * random.uniform(0.45, 0.7)
        radii_mm = np.array([height_mm, size_mm / 2, size_mm / 2 * random.uniform(0.75, 1)])
        if (mask := _paint(ct.around(point, size_mm + 6), point, radii_mm, random)) is not None:
            center, shape = tuple(mask.points().mean(axis=0)), "flat" if is_flat else "sessile"
            truth = {"center_lps_mm": center, "size_mm": size_mm, "shape": shape, "mask": mask, "source": "simulated"}
            lesions.append(TrueLesion(patient=str(seed), scan=1, lesion=str(len(lesions)), **truth))
    return replace(scan, ct=ct), lesions


def _paint(near, point, radii_mm, random):
    """Changes `near`, unless the wall is too uneven or the lumen too narrow to show the polyp at its stated size."""
    offsets = near.grid.to_lps(np.moveaxis(np.indices(near.grid.shape), 0, -1)) - point
    is_gas = near.values < -500
    normal = unit(offsets[is_gas & (np.linalg.norm(offsets, axis=-1) < 5)].sum(axis=0))
    local = (offsets + 0.4 * normal) @ frames_about(normal[None])[0].T
    body, room = (np.linalg.norm(local / (radii_mm + margin), axis=-1) < 1 for margin in (0, 2))
    shown = (body & is_gas).sum() / (body.sum() / 2)
    if not 0.8 < shown < 1.3 or not is_gas[room & (local[..., 0] > max(radii_mm[0] / 2, 2))].all():
        return None
    share = ndimage.gaussian_filter(body.astype(float), random.uniform(0.5, 0.8) / near.grid.spacing_mm)
    noise = ndimage.gaussian_filter(random.normal(size=body.shape), 0.6)
    tissue = random.uniform(20, 60) + 25 * noise / noise.std()
    is_changed = near.values < (tissue if random.random() < 0.5 else -200)  # half also replace the fat behind the wall
    near.values[is_changed] = (near.values + share * (tissue - near.values))[is_changed]
    return Volume(body & is_gas, near.grid)
