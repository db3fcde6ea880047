"""A model's stored values and its predictions on seeded inputs. Commit 6fa6d1a computed the expected ones with this."""

from dataclasses import astuple

import numpy as np

from PolypCADLib.candidates.patches import CHANNELS, COARSE, FINE
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.models.assessment import assess_candidates
from PolypCADLib.psm.unrolled import UNROLLED, UNROLLED_CHANNELS
from Testing.candidates.walls import wall_with

NETWORK_INPUT_SHAPES = {
    "network": (len(FINE.offsets_mm), CHANNELS),
    "earlier_network": (len(FINE.offsets_mm), CHANNELS),
    "scout": (len(COARSE.offsets_mm), CHANNELS),
    "wall_network": (len(UNROLLED.offsets_mm), UNROLLED_CHANNELS),
}


def compute_predictions(model):
    """Return JSON values: "stored" must match exactly, and "predicted" to rounding error."""
    predicted = {}
    for name, part in model.parts.items():
        inputs = generate_inputs((8, part.feature_count))
        predicted[name] = part.predict(inputs * np.logspace(-2, 2, 8)[:, None])
    for name, shape in NETWORK_INPUT_SHAPES.items():
        if network := getattr(model, name):
            output = network(generate_inputs((2, *shape)))
            predicted[name] = np.concatenate([output[:, 0, :4].ravel(), output.mean(axis=(1, 2))])
    wall = wall_with("hemisphere", noise_hu=25)
    for classifier in model.thresholds:
        (finding,) = assess_candidates(model, classifier, wall, Seeds(*wall.nearest_surface(np.array([0, 0, 5.0]))))
        predicted[f"{classifier} finding"] = np.array([finding.probability, finding.size_mm, *finding.size_interval_mm])
    stored = {
        "voxel_models": {name: astuple(voxel_model) for name, voxel_model in model.voxel_models.items()},
        "thresholds": model.thresholds,
        "interval_scale": model.interval_scale,
        "trained_on": model.trained_on,
        "card": model.card,
        "hash": model.hash,
    }
    return {"stored": stored, "predicted": {name: values.tolist() for name, values in predicted.items()}}


def generate_inputs(shape):
    """RandomState's stream is the same in every numpy version."""
    return np.random.RandomState(0).normal(size=shape).astype(np.float32)
