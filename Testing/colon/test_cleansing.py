import numpy as np
import pytest

from PolypCADLib.colon.cleansing import changed_voxels
from PolypCADLib.colon.segmentation import find_colon
from Testing.benchmarks.cleansing import compare, wall_shift_mm
from Testing.colon import tubes

IN_POLYP = (0, tubes.RADIUS_MM - 1.5, -24)


@pytest.fixture(scope="module")
def dry():
    return tubes.stretch().ct


@pytest.mark.parametrize(
    ("fluid_hu", "noise_hu", "within_mm"), [(200, 20, 0.25), (200, 100, 0.45), (500, 60, 0.25), (1000, 100, 0.2)]
)
def test_wall_and_polyps_look_as_they_do_in_gas(dry, fluid_hu, noise_hu, within_mm):
    colon = find_colon(tubes.stretch(fluid_hu, noise_hu))
    parts = compare(colon.cleansed, dry)
    for mean_mm, spread_mm, _ in parts.values():
        assert max(abs(mean_mm), spread_mm) < within_mm
    assert abs(parts["submerged polyp"][2]) < 0.3
    assert colon.cleansed.around(IN_POLYP, 0).values.mean() == pytest.approx(30, abs=20 + noise_hu)
    assert colon.gravity_lps == (0, 1, 0)


@pytest.mark.parametrize("blur_mm", [0.5, 1.0])
@pytest.mark.parametrize("voxel_mm", [(0.8, 0.6, 0.6), (2.5, 0.9, 0.9)])
def test_no_layer_is_left_between_gas_and_fluid(blur_mm, voxel_mm):
    colon = find_colon(tubes.stretch(900, 20, blur_mm=blur_mm, voxel_mm=voxel_mm))
    assert colon.cleansed.around([(-12, 0, -32), (12, 8, -2)], 0).values.max() < -850


@pytest.mark.parametrize("dam", [False, True])
def test_thin_folds_survive_under_fluid_and_between_fluid_and_gas(dry, dam):
    across = np.linspace((0, 15, tubes.FOLD_Z_MM - 2), (0, 15, tubes.FOLD_Z_MM + 2), 20)
    assert find_colon(tubes.stretch(700, 25, dam=dam)).cleansed.at(across).max() > dry.at(across).max() - 200


@pytest.mark.parametrize("fluid_hu", [220, 800])
def test_tagged_stool_is_removed(fluid_hu):
    colon = find_colon(tubes.stretch(fluid_hu, 25, stool=True))
    assert colon.lumen.around(np.add(tubes.STOOL, (0, 2, 0)), 1).values.all()


@pytest.mark.parametrize(("coat_mm", "left_mm"), [(0.9, 0.75), (1.3, 0.3), (2.5, 0.2)])
def test_coats_are_removed_without_cutting_into_the_wall(dry, coat_mm, left_mm):
    cleansed = find_colon(tubes.stretch(800, 25, coat_mm=coat_mm)).cleansed
    shift_mm, _ = wall_shift_mm(cleansed, dry, np.arange(220, 321, 10), np.arange(14, 34, 4))
    assert -left_mm < shift_mm.mean() < 0.2
    assert shift_mm.std() < 0.4


@pytest.mark.parametrize("fluid_hu", [250, 800])
def test_bone_and_the_next_loop_are_left_alone(fluid_hu):
    colon = find_colon(tubes.stretch(fluid_hu, 30))
    for (x, y), radius_mm in [(tubes.RIB, 2), (tubes.LOOP, 3.5)]:
        box = colon.ct.grid.box_around([(x, y, -35), (x, y, 35)], radius_mm - 0.75)
        assert not colon.lumen.values[box].any()
        assert np.mean(colon.cleansed.values[box] != colon.ct.values[box]) < 0.02


@pytest.mark.parametrize("fluid_hu", [None, 700])
def test_an_enhancing_polyp_keeps_its_size(dry, fluid_hu):
    cleansed = find_colon(tubes.stretch(fluid_hu, 25, polyp_hu=130)).cleansed
    shift_mm, _ = wall_shift_mm(cleansed, dry, [88, 92, 268, 272], [-25, -23])
    assert np.abs(shift_mm).max() < 0.35


@pytest.mark.parametrize("fluid_hu", [None, 20])
def test_a_noisy_untagged_scan_is_not_changed(fluid_hu):
    assert not len(changed_voxels(find_colon(tubes.stretch(fluid_hu, 100))).flat_index)


def test_changed_voxels_rebuild_the_cleansed_image_on_any_number_of_threads(monkeypatch):
    scan = tubes.stretch(300, 60, stool=True)
    monkeypatch.setenv("POLYPCAD_THREADS", "1")
    changes = changed_voxels(find_colon(scan))
    monkeypatch.setenv("POLYPCAD_THREADS", "3")
    colon = find_colon(scan)
    rebuilt = colon.ct.values.copy()
    rebuilt.ravel()[changes.flat_index] = changes.values
    assert np.array_equal(rebuilt, colon.cleansed.values)
    assert np.array_equal(scan.ct.values, tubes.stretch(300, 60, stool=True).ct.values)
