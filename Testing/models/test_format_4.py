"""Models that commit 6fa6d1a wrote; make_format_4_models.py says how."""

import json
from pathlib import Path

import pytest

from PolypCADLib.models.model import load_model
from Testing.models.format_4_predictions import NETWORK_INPUT_SHAPES, compute_predictions


@pytest.mark.parametrize(
    ("name", "expected_networks"), [("from-scratch", {"network", "scout"}), ("blended", set(NETWORK_INPUT_SHAPES))]
)
def test_released_model_loads_completely_and_reproduces_its_predictions(name, expected_networks):
    path = Path(__file__).with_name(f"format-4-{name}.npz")
    expected = json.loads(path.with_suffix(".json").read_bytes())
    actual = json.loads(json.dumps(compute_predictions(load_model(path))))
    assert actual["stored"] == expected["stored"]
    assert actual["predicted"].keys() == expected["predicted"].keys()
    assert actual["predicted"].keys() & NETWORK_INPUT_SHAPES.keys() == expected_networks
    for component, values in expected["predicted"].items():
        tolerance = 1e-2 if component.endswith("finding") else 1e-4  # a finding's sizes are rounded to 0.1 mm
        assert actual["predicted"][component] == pytest.approx(values, rel=tolerance, abs=1e-5), component
