from dataclasses import replace

import numpy as np
import pytest

from PolypCADLib.candidates.masses import Mass
from PolypCADLib.models.large_lesions import filter_findings, with_large_lesions
from PolypCADLib.models.model import load_model
from PolypCADLib.pipeline import find_polyps
from PolypCADLib.scans.volume import Volume
from Testing.candidates.walls import coordinates, wall_with


def marks_with_a_mass_over(**polyp):
    """The shapes of the marks, when a mass of about 44 mm is found where a polyp is outlined."""
    wall, model = wall_with("hemisphere", noise_hu=25), load_model()
    x, y, z = coordinates(wall.ct.grid)
    mass = Mass(Volume((np.hypot(x, y) < 22) & (np.abs(z) < 3), wall.ct.grid), 0.99)
    outlined = replace(find_polyps(wall, model)[1][0], **polyp)
    return sorted(each.shape for each in with_large_lesions([outlined], [mass], wall, model, "ensemble") if each.marked)


@pytest.mark.parametrize(
    ("size_mm", "shape", "marks"),
    [(10, "sessile", ["mass", "sessile"]), (26, "sessile", ["mass"]), (26, "pedunculated", ["pedunculated"])],
    ids=["a polyp beside it stays", "a lump on it goes", "a head with its stalk is no mass"],
)
def test_what_a_mass_takes_in(size_mm, shape, marks):
    assert marks_with_a_mass_over(size_mm=size_mm, shape=shape) == marks


def test_a_mass_keeps_its_components_which_replace_it_when_it_is_dropped():
    wall, model = wall_with("hemisphere", noise_hu=25), load_model()
    x, y, z = coordinates(wall.ct.grid)
    mass = Mass(Volume((np.hypot(x, y) < 22) & (np.abs(z) < 3), wall.ct.grid), 0.99)
    polyp = replace(find_polyps(wall, model)[1][0], size_mm=26, shape="sessile")
    findings = with_large_lesions([polyp], [mass], wall, model, "ensemble")
    assert [[component.size_mm for component in finding.components] for finding in findings] == [[26]]
    kept = filter_findings(findings, lambda found: [finding for finding in found if finding.shape != "mass"])
    assert [finding.size_mm for finding in kept] == [26]


@pytest.mark.parametrize("true_to_measured_ratio", [0.69, 55 / 36])
def test_the_size_interval_of_a_mass_covers_the_largest_measured_errors(true_to_measured_ratio):
    wall = wall_with("hemisphere", noise_hu=25)
    x, y, z = coordinates(wall.ct.grid)
    mass = Mass(Volume((np.hypot(x, y) < 22) & (np.abs(z) < 3), wall.ct.grid), 0.99)
    (finding,) = with_large_lesions([], [mass], wall, load_model(), "ensemble")
    assert finding.size_interval_mm[0] < true_to_measured_ratio * finding.size_mm < finding.size_interval_mm[1]
