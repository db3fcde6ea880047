"""Writes the format 4 fixtures and their predictions. Run it as a script, with commit 6fa6d1a on PYTHONPATH.

The networks and the segmenter have narrow hidden layers, and the archives are deflated, to keep the files small.
For the same reason the blended model's base is a small model with all four networks, not the shipped one.
"""

import json
import tempfile
import zipfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from format_4_predictions import compute_predictions

from PolypCADLib.models.model import load_model
from PolypCADLib.research import training, training_segmenter
from PolypCADLib.research.examples import cohort_scans
from PolypCADLib.research.training_estimators import perceptron
from PolypCADLib.simulation.cohorts import SMALL_SETTINGS
from PolypCADLib.simulation.writing import write_simulated_cohort

OUTPUT_DIRECTORY = Path(__file__).parent
CHANNEL_COUNT = 8


def narrow_hidden_layers():
    for name in ("PATCH_NETWORK", "SCOUT", "WALL_NETWORK"):
        design = getattr(training, name)
        layers = tuple((window, stride, CHANNEL_COUNT) for window, stride, _ in design.layers)
        setattr(training, name, replace(design, layers=layers))
    training_segmenter.perceptron = lambda x, y, layers, **settings: perceptron(
        x, y, (CHANNEL_COUNT,) * len(layers), **settings
    )


def deflate_archive(source_path, output_path):
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(output_path, "w") as output:
        for entry in source.infolist():
            output.writestr(entry, source.read(entry), zipfile.ZIP_DEFLATED, 9)


def write_fixtures(directory):
    settings = replace(SMALL_SETTINGS, positions=("supine",), polyps=(45, 45), size_mm=(7, 16), masses=1)
    write_simulated_cohort(directory, range(800_600, 800_603), settings)
    tables = directory / "cohort.csv", directory / "truth.csv"
    scans = [replace(scan, load=cache(scan.load)) for scan in cohort_scans(*tables)]
    training.cohort_scans = lambda *_: scans
    narrow_hidden_layers()
    train = partial(training.train, *tables, folds=2)
    train(directory / "from-scratch", from_scratch=True)

    round_starts, training.ROUND_STARTS = training.ROUND_STARTS, (0, 1, 1, 1, 2)
    base, _ = training.Trainer().fit(scans[:1] * 3, scans[1:], 2)
    training.ROUND_STARTS = round_starts
    training.load_model = lambda path=None: load_model(path) if path else base
    train(directory / "blended")

    for name in ("from-scratch", "blended"):
        path = OUTPUT_DIRECTORY / f"format-4-{name}.npz"
        deflate_archive(directory / name, path)
        path.with_suffix(".json").write_text(json.dumps(compute_predictions(load_model(path))) + "\n", encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_fixtures(Path(temporary_directory))
