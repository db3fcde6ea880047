import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from PolypCADLib.candidates.curvature import principal_curvatures, shape_index
from PolypCADLib.scans.volume import Volume
from Testing.candidates.walls import centred_grid, coordinates

# Each image is bright inside, and its level surface through the origin has these curvatures.
SURFACES = {
    "sphere": (lambda u, v, w: -np.sqrt(u**2 + v**2 + (w + 8) ** 2), (1 / 8, 1 / 8), 1.0),
    "cylinder": (lambda u, v, w: -np.hypot(u, w + 6), (1 / 6, 0), 0.75),
    "saddle": (lambda u, v, w: -(w + u**2 / 20 - v**2 / 20), (1 / 10, -1 / 10), 0.5),
    "cup": (lambda u, v, w: np.sqrt(u**2 + v**2 + (w - 8) ** 2), (-1 / 8, -1 / 8), 0.0),
}
TURNS = [Rotation.identity(), Rotation.from_euler("x", 90, True), Rotation.from_euler("y", 90, True)]
TURNS += list(Rotation.random(3, 0))


@pytest.mark.parametrize("spacing_mm", [(0.8, 0.8, 0.8), (1.25, 0.6, 0.9)])
@pytest.mark.parametrize("surface", SURFACES)
def test_curvatures_match_closed_forms_on_any_axis(surface, spacing_mm):
    image, expected, index = SURFACES[surface]
    grid = centred_grid(spacing_mm, 8)
    for turn in TURNS:
        values = 100 * image(*np.tensordot(turn.as_matrix(), coordinates(grid), 1))
        k1, k2 = principal_curvatures(Volume(values, grid), np.array([values.size // 2]))
        assert (k1[0], k2[0]) == pytest.approx(expected, abs=0.004)
        assert shape_index(k1, k2)[0] == pytest.approx(index, abs=0.02)


def test_a_uniform_image_has_no_curvature_even_at_its_border():
    grid = centred_grid(width_mm=4)
    assert not principal_curvatures(Volume(np.ones(grid.shape), grid), np.arange(125)).any()
