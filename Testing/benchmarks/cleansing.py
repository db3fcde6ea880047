"""How a cleansed phantom differs from the same phantom scanned dry.

python -m Testing.benchmarks.cleansing [PICTURE.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from PolypCADLib.colon.segmentation import find_colon
from Testing.colon import tubes

CASES = [(200, 20), (200, 50), (200, 100), (400, 30), (400, 100), (700, 30), (700, 100), (1000, 30), (1000, 100)]


def wall_shift_mm(cleansed, dry, angles_deg, z_mm):
    """For rays from the axis, how much further out the wall lies, and how much wider its edge is.

    Angle 90 points straight down into the fluid, and the fluid meets the wall between 5 and 12.
    """
    rays = [((0, 0, z), (np.cos(a), np.sin(a), 0), 23) for a in np.radians(angles_deg) for z in z_mm]
    return np.array([np.subtract(tubes.edge_along(cleansed, *ray), tubes.edge_along(dry, *ray)) for ray in rays]).T


def compare(cleansed, dry):
    """The mean and the spread of the wall's shift in each part of the phantom, in millimetres."""
    plain_z = np.arange(14, 34, 2)
    parts = {
        "submerged wall": wall_shift_mm(cleansed, dry, np.arange(30, 151, 10), plain_z),
        "submerged polyp": wall_shift_mm(cleansed, dry, np.arange(82, 99, 2), np.arange(-26, -21)),
        "half under": wall_shift_mm(cleansed, dry, np.arange(4, 20, 2), np.arange(-10, -5)),
        "junction": wall_shift_mm(cleansed, dry, np.arange(162, 181, 1), plain_z),
    }
    return {name: (shift.mean(), shift.std(), widening.mean()) for name, (shift, widening) in parts.items()}


def draw(path):
    figure = Figure(figsize=(8, 3.9), layout="constrained")
    cases = {"700 HU, noise 25": (700, 25), "200 HU, noise 100": (200, 100)}
    for axes, (name, case) in zip(figure.subplots(2, 4), cases.items(), strict=True):
        colon = find_colon(tubes.stretch(*case, stool=True))
        images = [colon.ct.values, colon.cleansed.values]
        views = [image[46] for image in images] + [image[:, :, 52].T for image in images]
        for axis, view, title in zip(axes, views, [name, "cleansed"] * 2, strict=True):
            axis.imshow(view[14:-6], cmap="gray", vmin=-1000, vmax=700)
            axis.set_title(title, fontsize=9)
            axis.set_axis_off()
    figure.savefig(path, dpi=85)


def main(picture=None):
    print("Shift of the wall into the tissue: mean, standard deviation, and widening of its edge (mm)")
    dry = tubes.stretch().ct
    for fluid_hu, noise_hu in CASES:
        parts = compare(find_colon(tubes.stretch(fluid_hu, noise_hu)).cleansed, dry)
        figures = "  ".join("{} {:+.2f} {:.2f} {:+.2f}".format(name, *each) for name, each in parts.items())
        print(f"{fluid_hu:4} HU, noise {noise_hu:3}: {figures}")
    for coat_mm in (0.3, 0.6, 0.9, 1.3, 2.0, 3.0):
        cleansed = find_colon(tubes.stretch(800, 25, coat_mm=coat_mm)).cleansed
        shift_mm, _ = wall_shift_mm(cleansed, dry, np.arange(220, 321, 10), np.arange(14, 34, 2))
        print(f"A coat of {coat_mm} mm at 800 HU: {shift_mm.mean():+.2f} {shift_mm.std():.2f}")
    if picture:
        draw(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
