"""Real against simulated wall: a table from the plain detector, and the picture in the docs.

python -m Testing.benchmarks.realism REAL_SCAN [PICTURE.jpg]

REAL_SCAN is the supine series of ACRIN 6664 patient 0518. With PICTURE, only the picture is made.
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from PolypCADLib.candidates.plain import plain_candidates
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.reporting.endoluminal import endoluminal_picture
from PolypCADLib.reporting.pictures import slice_picture
from PolypCADLib.research.recipe import ADENOMA_LPS_MM, KEPT_BACK_BOX_LPS_MM
from PolypCADLib.results.places import unit
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.simulation import measures
from PolypCADLib.simulation.cohorts import DEVELOPMENT_SEEDS, TEST_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient

SEEDS = DEVELOPMENT_SEEDS[1000:1008]
ADENOMA_MM = 19
REAL_PLACES_LPS_MM = (40, -31, -388), (43, -133, -244), ADENOMA_LPS_MM
LIKE_THE_REAL_SCAN = replace(
    TEST_SETTINGS,
    tagged_share=0,
    deep_fold_share=1,
    distension=(0.75, 0.75),
    noise_hu=(55, 55),
    pixel_mm=(0.86, 0.86),
    slice_mm=(0.8,),
)
WIDE_AND_TAGGED = replace(
    TEST_SETTINGS,
    positions=("prone",),
    tagged_share=1,
    tagging_hu=(725, 725),
    fluid_share=(0.15, 0.15),
    distension=(1.35, 1.35),
    collapse_share=0,
    slice_mm=(1.0,),
)


@dataclass(frozen=True)
class Hardness:
    lumen_ml: float
    noise_hu: float
    in_plane_blur_mm: float
    slice_blur_mm: float
    wall_dm2: float
    volumes_mm3: np.ndarray
    """Of each false candidate."""
    peaks_hu: np.ndarray


def measure(scan, is_lesion):
    colon = find_colon(scan)
    found, lumen, blur_mm = plain_candidates(colon), colon.lumen, measures.edge_blur_mm(colon)
    false = ~is_lesion(found.centers_lps_mm)
    # Voxel faces overstate a surface that faces every way by a half.
    faces = [np.count_nonzero(np.diff(lumen.values, axis=axis)) for axis in range(3)]
    wall_dm2 = np.sum(faces / lumen.grid.spacing_mm) * lumen.grid.voxel_mm3 / 1.5 / 1e4
    lumen_ml = np.count_nonzero(lumen.values) * lumen.grid.voxel_mm3 / 1000
    sharpness = measures.noise_hu(colon), blur_mm[1:].mean(), blur_mm[0]
    return Hardness(lumen_ml, *sharpness, wall_dm2, found.volumes_mm3[false], found.peaks_hu[false])


def is_near(points, center_lps_mm, size_mm):
    return np.linalg.norm(points - center_lps_mm, axis=1) < size_mm / 2 + 3


def may_be_real_adenoma(points):
    low, high = KEPT_BACK_BOX_LPS_MM
    return is_near(points, ADENOMA_LPS_MM, ADENOMA_MM) | ((points > low) & (points < high)).all(axis=1)


def measure_phantom(seed, settings):
    phantom = next(simulate_patient(seed, settings))
    lesions = [(each.center_lps_mm, each.size_mm) for each in phantom.lesions]
    return measure(phantom.scan, lambda points: np.any([is_near(points, *each) for each in lesions], axis=0))


def column_of(scans):
    def spread(values, digits=0):
        middle, least, most = (f"{each:.{digits}f}" for each in np.percentile(values, [50, 0, 100]))
        return middle if len(values) == 1 else f"{middle} ({least}-{most})"

    def percentiles(values):
        return " / ".join(f"{each:.0f}" for each in np.percentile(np.concatenate(values), [10, 50, 90]))

    return {
        "Scans": str(len(scans)),
        "Lumen, mL": spread([each.lumen_ml for each in scans]),
        "Noise in tissue, HU": spread([each.noise_hu for each in scans]),
        "Edge width in plane, mm": spread([each.in_plane_blur_mm for each in scans], 2),
        "Edge width across slices, mm": spread([each.slice_blur_mm for each in scans], 2),
        "False candidates": spread([len(each.peaks_hu) for each in scans]),
        "... per 100 cm² of wall": spread([len(each.peaks_hu) / each.wall_dm2 for each in scans], 1),
        "Their volume, mm³": percentiles([each.volumes_mm3 for each in scans]),
        "Their peak K2 response, HU": percentiles([each.peaks_hu for each in scans]),
    }


def print_table(real):
    groups = {
        "Real": [measure(real, may_be_real_adenoma)],
        "Phantoms like it": [measure_phantom(seed, LIKE_THE_REAL_SCAN) for seed in SEEDS[:3]],
        "Test settings": [measure_phantom(seed, TEST_SETTINGS) for seed in SEEDS],
        "Wide, tagged, prone": [measure_phantom(seed, WIDE_AND_TAGGED) for seed in SEEDS[:2]],
    }
    columns = [column_of(scans) for scans in groups.values()]
    print("| |", " | ".join(groups), "|\n|" + " --- |" * (len(groups) + 1))
    for name in columns[0]:
        print(f"| {name} |", " | ".join(column[name] for column in columns), "|")


def draw(real, path):
    settings = replace(LIKE_THE_REAL_SCAN, size_mm=(18, 20), polyps=(1, 1), families=("stalked",), masses=0)
    phantom = next(simulate_patient(SEEDS[0], replace(settings, collapse_share=0, diminutive_polyps=(0, 0))))
    line = phantom.centreline
    level = np.abs(np.gradient(line.points_lps_mm[:, 2])) + np.abs(np.linspace(-1, 1, len(line.segment)))
    sigmoid, transverse = (np.argmin(np.where(line.segment == each, level, np.inf)) for each in (1, 3))
    rows = {
        "Real": (real.ct, REAL_PLACES_LPS_MM),
        "Simulated": (phantom.scan.ct, [*line.points_lps_mm[[sigmoid, transverse]], phantom.lesions[0].center_lps_mm]),
    }
    figure = Figure(figsize=(12, 4.3), layout="constrained")
    for axes, (name, (ct, places)) in zip(figure.subplots(2, 6), rows.items(), strict=True):
        axes[0].set_ylabel(name)
        for index, (title, place) in enumerate(zip(("Sigmoid", "Transverse", "19 mm polyp"), places, strict=True)):
            inside = endoluminal_picture(ct, place, most_open_way(ct, place), size_mm=22, pixels=240)
            flat = slice_picture(ct, place, "axial", width_mm=80, pixels=240)
            for axis, picture, view in ((axes[2 * index], flat, "slice"), (axes[2 * index + 1], inside, "inside")):
                axis.imshow(picture)
                axis.set(xticks=[], yticks=[], title=f"{title}, {view}" if name == "Real" else "")
    figure.savefig(path, dpi=100, pil_kwargs={"quality": 85} if path.suffix == ".jpg" else None)


def most_open_way(ct, place):
    ways = unit(np.random.default_rng(0).normal(size=(300, 3)))
    return ways[(ct.at(place + np.arange(1, 30)[:, None, None] * ways) < -800).sum(axis=0).argmax()]


if __name__ == "__main__":
    real_scan = read_scan(Path(sys.argv[1]))
    if len(sys.argv) > 2:
        draw(real_scan, Path(sys.argv[2]))
    else:
        print_table(real_scan)
