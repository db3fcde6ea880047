"""Scans that do not show the whole colon say which segments they miss."""

from dataclasses import replace

import numpy as np
import pytest

from PolypCADLib.colon.anatomy import describe_colon
from PolypCADLib.colon.image_warnings import collect_warnings
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.quality_warnings import INADEQUATE
from PolypCADLib.scans.scan import Scan
from PolypCADLib.scans.volume import Volume
from PolypCADLib.simulation.cohorts import DEVELOPMENT_SEEDS, SMALL_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient
from PolypCADLib.simulation.scanner import add_streaks

SETTINGS = replace(
    SMALL_SETTINGS,
    positions=("supine",),
    polyps=(0, 0),
    masses=0,
    stool=(0, 3),
    collapse_share=0,
    tagged_share=1,
    noise_hu=(25, 25),
)
ADENOMA_LPS_MM = np.array([5.6, -73.0, -361.9])


def assess(scan):
    colon = find_colon(scan)
    anatomy = describe_colon(colon)
    return anatomy, {warning.kind: warning for warning in collect_warnings(scan.warnings, colon, anatomy)}


def simulate(**changes):
    return next(simulate_patient(DEVELOPMENT_SEEDS[22_000], replace(SETTINGS, **changes))).scan


@pytest.mark.parametrize("collapsed", [SEGMENTS[:1], SEGMENTS[:3]])
def test_a_collapsed_distal_colon_is_named(collapsed):
    anatomy, _ = assess(simulate(collapsed_segments=collapsed))
    assert tuple(row.segment for row in anatomy.quality if row.unexamined_share > 0.4) == collapsed


def test_a_collapsed_cecum_is_not_confirmed():
    anatomy, warnings = assess(simulate(collapsed_segments=("cecum",)))
    assert anatomy.valve is None
    assert "cecum" in [segment for warning in warnings.values() for segment in warning.segments]


def test_untagged_fluid_is_measured_and_thick_slices_are_inadequate():
    anatomy, warnings = assess(simulate(tagged_share=0, fluid_share=(0.3, 0.3), untagged_fluid_ratio=1))
    assert max(row.untagged_fluid_fraction for row in anatomy.quality) > 0.25
    assert "untagged-fluid" in warnings
    thick = assess(simulate(slice_mm=(5.0,)))[1]["thick-slices"]
    assert (thick.severity, thick.segments, thick.extent) == (INADEQUATE, SEGMENTS, 5)


def test_streaks_through_the_real_adenoma_are_located(real_scan):
    anatomy, warnings = assess(real_scan)
    assert set(warnings) == {"input"}
    assert anatomy.valve and anatomy.rectal_tube
    ct = Volume(real_scan.ct.values.copy(), real_scan.ct.grid)
    add_streaks(np.random.default_rng(0), ct, ADENOMA_LPS_MM + np.array([110, 30, 0]), 100)
    colon = find_colon(Scan(ct))
    streaks = [warning for warning in collect_warnings((), colon, describe_colon(colon)) if warning.kind == "streaks"]
    assert ("sigmoid",) in [warning.segments for warning in streaks]
