"""The wall's mesh, and the places of its vertices."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial import KDTree

from PolypCADLib.colon import surface
from PolypCADLib.colon.anatomy import describe_colon
from PolypCADLib.results.places import frame_at, locate, wrap_angle
from PolypCADLib.scans.volume import Grid
from Testing.colon.courses import colon_of, depth_in_tube, line, misread

FINE = Grid((150, 80, 130), np.array([0.8, 0.7, 0.7]), np.array([-28.0, -28.0, 0.0]))
POLYP = np.array([0.0, 22.0, 60.0])


@cache
def hairpin():
    """A wide limb with a 6 mm polyp and a narrow one, with 1.5 mm of wall between them. Both leave the scan."""
    depth_mm = depth_in_tube(line((0, 0, -20), (0, 0, 90)), 22, FINE)
    depth_in_tube(line((0, 0, 104), (31.5, 0, 104), (31.5, 0, -20)), 8, FINE, depth_mm)
    points = FINE.to_lps(np.moveaxis(np.indices(FINE.shape), 0, -1))
    return colon_of(np.minimum(depth_mm, np.linalg.norm(points - POLYP, axis=-1) - 3), FINE)


def wall_of(colon):
    return surface.draw_wall(surface.measure_openness(colon))


def normals(vertices, triangles):
    first, second, third = vertices[triangles.T].astype(float)
    return first, np.cross(second - first, third - first)


@pytest.mark.parametrize("turn", [np.eye(3), np.diag([-1.0, 1, 1])])
def test_mesh_is_closed_and_faces_the_lumen(turn):
    vertices, triangles = wall_of(misread(hairpin(), turn))
    start, stop = triangles.ravel().astype(np.int64), np.roll(triangles, 1, axis=1).ravel().astype(np.int64)
    forward, backward = np.sort(start * len(vertices) + stop), np.sort(stop * len(vertices) + start)
    assert np.array_equal(forward, backward)
    assert (np.diff(forward) > 0).all()
    corner, normal = normals(vertices, triangles)
    lumen_mm3 = hairpin().lumen.values.sum() * FINE.voxel_mm3
    assert -(corner * normal).sum() / 6 == pytest.approx(lumen_mm3, rel=0.1)


def test_within_its_budget_the_mesh_is_smooth_and_keeps_a_small_polyp_and_a_thin_wall(monkeypatch):
    monkeypatch.setattr(surface, "TRIANGLE_BUDGET", 22_000)  # as coarse as for a colon of over 4 litres
    assert surface.measure_openness(hairpin()).grid.spacing_mm.min() > 1.6
    vertices, triangles = wall_of(hairpin())
    assert len(triangles) < 23_000
    assert len(vertices) - len(triangles) / 2 == 2  # a sphere's Euler number: no hole joins the limbs
    from_axis_mm = np.hypot(*vertices[:, :2].T)
    on_polyp = np.linalg.norm(vertices - POLYP, axis=1) < 5
    is_plain = (vertices[:, 0] < 10) & (np.abs(vertices[:, 2] - 30) < 20)
    assert np.median(from_axis_mm[is_plain]) - from_axis_mm[on_polyp].min() > 2.4
    corner, normal = normals(vertices, triangles[is_plain[triangles].all(axis=1)])
    inward = -corner * [1, 1, 0]
    cosine = (inward * normal).sum(axis=1) / np.linalg.norm(inward, axis=1) / np.linalg.norm(normal, axis=1)
    assert np.degrees(np.arccos(cosine.clip(-1, 1))).mean() < 3.5


def test_lumen_that_a_reader_painted_through_tissue_is_open():
    colon = hairpin()
    solid = replace(colon.cleansed, values=np.full_like(colon.cleansed.values, 40))
    assert surface.measure_openness(replace(colon, cleansed=solid)).at((0, 0, 50)) == 255


def test_each_side_of_a_shared_wall_belongs_to_its_own_limb():
    anatomy = describe_colon(hairpin())
    wall = anatomy.surface
    is_limb = np.abs(wall.vertices_lps_mm[:, 2] - 40) < 20
    vertices = wall.vertices_lps_mm[is_limb]
    centre, _, up, side = frame_at(anatomy.centreline, wall.along_mm[is_limb])
    # The wide limb's wall is nearer to the narrow limb's axis than to its own.
    assert np.array_equal(centre[:, 0] > 15, vertices[:, 0] > 22.7)
    assert np.abs(centre[:, 2] - vertices[:, 2]).max() < 3
    offset = vertices - centre
    angle_rad = np.arctan2((offset * side).sum(axis=1), (offset * up).sum(axis=1))
    assert np.abs(wrap_angle(angle_rad - wall.angle_rad[is_limb])).max() < 0.02
    assert locate(anatomy, vertices)[0] == pytest.approx(wall.along_mm[is_limb], abs=1.5)


def test_only_the_scan_s_edge_is_a_cap():
    vertices, _ = wall_of(hairpin())
    is_cap = surface.find_caps(hairpin().ct, vertices)
    assert is_cap[KDTree(vertices).query([(0, 0, 0), (31.5, 0, 0)])[1]].all()
    assert vertices[is_cap, 2].max() < 2


def test_mesh_does_not_depend_on_the_thread_count(monkeypatch):
    meshes = []
    for threads in ("1", "3"):
        monkeypatch.setenv("POLYPCAD_THREADS", threads)
        meshes.append(wall_of(hairpin()))
    assert all(map(np.array_equal, *meshes))
