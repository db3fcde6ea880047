"""A simulated scan, with everything that is true of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from PolypCADLib.results.anatomy import Centreline
from PolypCADLib.results.findings import Point
from PolypCADLib.results.places import rounded_point
from PolypCADLib.results.truth import TrueLesion
from PolypCADLib.scans.scan import Scan
from PolypCADLib.scans.volume import Volume
from PolypCADLib.simulation.canvas import Canvas
from PolypCADLib.simulation.contents import Shown
from PolypCADLib.simulation.fluid import Preparation
from PolypCADLib.simulation.mimics import Placed
from PolypCADLib.simulation.scanner import keep_slices
from PolypCADLib.simulation.warp import Warp

_SUBMERGED_SHARE = 0.9


@dataclass(frozen=True)
class Mimic:
    """Something that was put in and is no lesion."""

    kind: str
    center_lps_mm: Point
    size_mm: float


@dataclass(frozen=True)
class Detail:
    """More about a lesion than truth.csv holds."""

    family: str
    height_mm: float
    hu: float
    is_coated: bool
    wet_share: float


@dataclass(frozen=True, eq=False, kw_only=True)
class SimulatedScan:
    scan: Scan
    position: str
    lesions: list[TrueLesion]
    """Those that can be seen. One that collapse or untagged fluid hides is left out of this scan's truth."""
    details: dict[str, Detail]
    """By the lesion's name."""
    mimics: list[Mimic]
    lumen: Volume
    """A boolean crop of the scan's grid: the colon's gas and tagged material."""
    preparation: Preparation
    noise_hu: float
    other_bowel: Volume | None = None
    """With packed bowel: the contents of the STOMACH and the SMALL_BOWEL, labelled on the grid of `lumen`."""

    # Only of a phantom.
    centreline: Centreline | None = None
    """A row, and its `up_lps`, is the same place on the wall in every position. Steps are about 2.5 mm."""
    wall_points_lps_mm: np.ndarray | None = None
    """Eight points round the wall for each row of the centreline, which correspond between positions."""
    empty_lumen: Volume | None = None
    """The lumen before lesions, stool and untagged fluid were put into it."""
    organs: Volume | None = None
    """On a 3 mm grid: LUNG, STOMACH, SMALL_BOWEL and BONE, as numbered in `body`."""

    # Only of a real scan.
    warp: Warp | None = None

    def to_original(self, lps_mm: np.ndarray) -> np.ndarray:
        """Where points of this scan lie in the real scan that it was made from."""
        return self.warp.to_original(lps_mm) if self.warp else np.asarray(lps_mm)


def describe_lesions(
    shown: list[Shown],
    canvas: Canvas,
    scan: Scan,
    preparation: Preparation,
    patient: str,
    scan_number: int,
    segment_at: Callable[[np.ndarray], str],
) -> tuple[list[TrueLesion], dict[str, Detail]]:
    lesions, details = [], {}
    for each in shown:
        growth, plan, name = each.growth, each.plan, str(each.number)
        thin = Volume(growth.mask, canvas.grid.crop(growth.patch.box))
        mask = keep_slices(thin.around(thin.points(), 3), scan.ct)
        if not mask.values.any():  # it lies between two thick slices
            index = np.rint(mask.grid.to_index(thin.points())).astype(int)
            mask.values[tuple(np.clip(index, 0, np.array(mask.grid.shape) - 1).T)] = True
        lesion = TrueLesion(
            patient=patient,
            scan=scan_number,
            lesion=name,
            center_lps_mm=_point(canvas, growth.centre_mm),
            size_mm=round(growth.size_mm, 1),
            shape=each.shape,
            segment=segment_at(canvas.to_lps(growth.patch.origin_mm)),
            submerged=preparation.is_tagged and each.wet_share > _SUBMERGED_SHARE,
            source="simulated",
            tip_lps_mm=_point(canvas, growth.tip_mm),
            mask=mask,
        )
        lesions.append(lesion)
        is_coated = preparation.is_tagged and plan.coat_mm > 0
        details[name] = Detail(plan.form.family, growth.height_mm, plan.hu, is_coated, each.wet_share)
    return lesions, details


def describe_mimics(placed: list[Placed], canvas: Canvas) -> list[Mimic]:
    return [Mimic(kind, _point(canvas, centre), float(size_mm)) for kind, centre, size_mm in placed]


def _point(canvas: Canvas, point_mm: np.ndarray) -> Point:
    return rounded_point(canvas.to_lps(point_mm))
