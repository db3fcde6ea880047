"""What `pipeline.detect` does with the work that its output directory already holds."""

from dataclasses import replace

import numpy as np
import pytest

from PolypCADLib import pipeline
from PolypCADLib.errors import Refusal
from PolypCADLib.models.model import load_model, save_model
from PolypCADLib.results.anatomy import Landmarks
from PolypCADLib.results.derived import publish
from PolypCADLib.results.folder import read_result
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.scans.scan import Scan, checksum
from PolypCADLib.scans.volume import Volume
from Testing.results import made_up

SCAN, OTHER_SCAN = (Scan(Volume(np.full(made_up.GRID.shape, hu, np.int16), made_up.GRID)) for hu in (0, 1))


@pytest.fixture(autouse=True)
def skip_detection(monkeypatch):
    def examine(scan, model, options, correction, progress):
        return made_up.scan(checksum=checksum(scan), source=scan.source, landmarks=correction.landmarks, maps={})

    monkeypatch.setattr(pipeline, "examine", examine)
    monkeypatch.setattr(pipeline, "find_scans", list)
    monkeypatch.setattr(pipeline, "read_pending", iter)


def test_another_patient_needs_overwrite_and_inherits_no_report(tmp_path):
    output = tmp_path / "result"
    pipeline.detect([SCAN], output)
    publish(output, {"dicom/sr.dcm": b"first"}, result_id=pipeline.detect([SCAN], output).result_id)
    with pytest.raises(Refusal, match="--overwrite"):
        pipeline.detect([OTHER_SCAN], output)
    assert read_result(output).scans[0].checksum == checksum(SCAN)
    pipeline.detect([OTHER_SCAN], output, overwrite=True)
    assert read_result(output).scans[0].checksum == checksum(OTHER_SCAN)
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.dcm")] == ["result-replaced-reports-1"]


def test_a_stored_correction_is_kept_unless_one_is_given(tmp_path):
    landmarks = Landmarks((1.0, 2.0, 3.0))
    Reviewing(tmp_path, pipeline.detect([SCAN], tmp_path), "A").correct(0, landmarks=landmarks)
    assert pipeline.detect([SCAN], tmp_path).scans[0].landmarks == landmarks
    assert pipeline.detect([SCAN], tmp_path, corrections=[pipeline.Correction()]).scans[0].landmarks == Landmarks()


def test_a_click_uses_the_model_that_made_the_result(tmp_path):
    model_path, output = tmp_path / "model.npz", tmp_path / "result"
    save_model(replace(load_model(), card={}), model_path)
    pipeline.detect([SCAN], output, model=model_path)
    assert pipeline.find_result_model(output) == model_path.resolve()
    model_path.unlink()
    with pytest.raises(Refusal, match="moved or changed"):
        pipeline.outline_at(output, 0, (0, 0, 0))
