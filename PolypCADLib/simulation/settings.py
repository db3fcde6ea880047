"""What to simulate."""

from dataclasses import dataclass, fields

from PolypCADLib.errors import Refusal
from PolypCADLib.results.findings import SEGMENTS

Range = tuple[float, float]

FLAT_FAMILIES = ("plateau", "low bump", "low cap", "low ridge")
SESSILE_FAMILIES = ("cap", "ellipsoid", "dome", "bump", "lobulated", "irregular", "ridge")
POLYP_FAMILIES = (*FLAT_FAMILIES, *SESSILE_FAMILIES, "stalked")
MASS_FAMILIES = ("bulky", "ring", "carpet")
GRAVITY_LPS = {"supine": (0.0, 1.0, 0.0), "prone": (0.0, -1.0, 0.0), "decubitus": (-1.0, 0.0, 0.0)}
_LIMITS = {
    "polyps": (0, 200),
    "size_mm": (3, 30),
    "diminutive_polyps": (0, 200),
    "masses": (0, 10),
    "tagging_hu": (200, 1000),
    "stool": (0, 1000),
    "smears": (0, 1000),
    "distension": (0.5, 1.6),
    "left_distension": (0.4, 1),
    "twist_deg": (0, 180),
    "body_scale": (0.5, 1.2),
    "matrix": (128, 1024),
    "pixel_mm": (0.5, 2),
    "slice_mm": (0.5, 5),
    "noise_hu": (1, 200),
    "septum_mm": (0.8, 4),
    "streak_hu": (0, 1000),
    "widening": (-0.3, 0.6),
    "magnification": (0.7, 1.4),
}
_CHOICES = {
    "positions": tuple(GRAVITY_LPS),
    "families": POLYP_FAMILIES,
    "mass_families": MASS_FAMILIES,
    "collapsed_segments": SEGMENTS,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each patient draws a value from every range, ends included. A share is a chance from 0 to 1."""

    positions: tuple[str, ...] = ("supine", "prone")

    polyps: tuple[int, int] = (0, 6)
    """How many polyps of 6 mm or more."""
    size_mm: Range = (6.0, 30.0)
    small_share: float = 0.36
    """Polyps in the first millimetre of `size_mm`. The rest thin out towards its upper end."""
    flat_share: float = 0.27
    stalked_share: float = 0.13
    submerged_share: float = 0.12
    """Polyps put under tagged fluid in the first position, if it has any. As many again are put at its edge."""
    families: tuple[str, ...] = POLYP_FAMILIES
    diminutive_polyps: tuple[int, int] = (0, 2)
    """How many polyps of 3 to 5.4 mm."""
    masses: float = 0.1
    """The mean number of cancers and carpet lesions."""
    mass_families: tuple[str, ...] = MASS_FAMILIES

    tagged_share: float = 0.8
    """Patients whose fluid and most of whose stool hold contrast."""
    tagging_hu: Range = (200, 1000)
    fluid_share: Range = (0.02, 0.22)
    """How much of the lumen is fluid. Untagged fluid takes `untagged_fluid_ratio` of that."""
    untagged_fluid_ratio: float = 0.25
    stool: tuple[int, int] = (5, 60)
    smears: int = 45
    """Patches of contrast on healthy wall, in a patient to whose wall it clings most."""
    mimics: bool = True
    """Diverticula, lipomas and anal papillae. The valve and the rectal tube are always there."""

    distension: Range = (0.75, 1.35)
    """At 1 the sigmoid is about 3 cm wide and the cecum 6 cm."""
    left_distension: Range = (1.0, 1.0)
    """A further factor on the width of the sigmoid, descending and transverse colon, drawn for each."""
    deep_fold_share: float = 0.5
    """Patients whose folds reach half-way to the axis or further."""
    collapse_share: float = 0.35
    """Scans with one or two collapsed stretches."""
    segment_collapse_fraction: float = 0.0
    """Scans in which a whole segment is collapsed, with equal chances from the rectum to the cecum."""
    collapsed_segments: tuple[str, ...] = ()
    """Segments that are collapsed in every scan."""
    redundancy: Range = (0.0, 0.0)
    """The chance of each extra loop. At 0 the colon is 1.3 to 1.8 m long, and at 1 about 2.6 m."""
    septum_mm: Range = (2.0, 2.0)
    """The tissue between two loops of colon that touch."""
    hemicolectomy_fraction: float = 0.0
    """Patients whose ileum joins the transverse colon, with no valve."""
    packed_bowel_fraction: float = 0.0
    """Patients with a continuous small bowel and a stomach against the colon. The others have a few loose loops."""
    open_valve_fraction: float = 0.4
    """Of the patients with packed bowel, those whose ileum is open to the colon."""
    twist_deg: Range = (10, 70)
    """How far the wall turns between positions, at most."""
    body_scale: Range = (0.92, 1.08)

    matrix: int = 512
    pixel_mm: Range = (0.55, 0.98)
    slice_mm: tuple[float, ...] = (0.8, 0.8, 0.8, 1.0, 1.0, 1.0, 1.0, 1.25, 1.25, 2.5)
    """The steps between slices to choose from."""
    noise_hu: Range = (15, 100)
    """Drawn evenly on a log scale."""
    streak_hu: Range = (0.0, 0.0)
    """The standard deviation of streaks through the pelvis, as a hip prosthesis causes."""

    # Only for insertion into a real scan.
    widening: Range = (0.0, 0.0)
    """From -0.3, which narrows the lumen, to 0.6, which widens it."""
    magnification: Range = (1.0, 1.0)
    mirrored_share: float = 0.0
    degraded_share: float = 0.0
    """Scans whose noise is raised to `noise_hu` and whose slices are thickened to about `slice_mm`."""

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            values = list(value) if isinstance(value, tuple | list) else [value]
            if name in _CHOICES:
                if not (values or name == "collapsed_segments") or not set(values) <= set(_CHOICES[name]):
                    raise Refusal(f"Choose the simulator's {name} from: {', '.join(_CHOICES[name])}.")
                continue
            low, high = _LIMITS.get(name, (0, 1))
            if not values or not all(low <= each <= high for each in values):
                raise Refusal(f"The simulator's {name} must lie from {low} to {high}, but is {value}.")
            if name != "slice_mm" and values != sorted(values):
                raise Refusal(f"The simulator's {name} is a range: give its lower end first.")
        if self.matrix * self.pixel_mm[0] < 190:
            raise Refusal(
                "The simulated field of view must be at least 190 mm wide. Raise the matrix or the pixel size."
            )
