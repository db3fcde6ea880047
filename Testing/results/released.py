"""The result directory that release 0.5.0 wrote for a tube phantom in two positions. Never regenerate the archive.

It holds the two DICOM series, the result with a review and a second-reader read, and expected.json: each field's value
as 0.5.0 read it, with an array given as its dtype, shape and SHA-256 prefix.
"""

import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).with_name("result-0.5.0.zip")
READER = "Dr Ünal"


def extract_released_result(directory):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(directory)
    return directory / "result"


def read_expected_values():
    with zipfile.ZipFile(ARCHIVE) as archive:
        return json.loads(archive.read("expected.json"))


def assert_stored_values(actual, expected, path=""):
    """Compare every value in `expected`. Dataclass fields that later releases added are not compared."""
    if isinstance(actual, np.ndarray):
        digest = hashlib.sha256(actual.tobytes()).hexdigest()[:16]
        assert f"{actual.dtype.name}{list(actual.shape)} {digest}" == expected, path
    elif isinstance(expected, dict):
        if isinstance(actual, dict):
            values = {str(key): value for key, value in actual.items()}
        else:
            values = {name: getattr(actual, name) for name in expected}
        assert values.keys() == expected.keys(), path
        for name, value in values.items():
            assert_stored_values(value, expected[name], f"{path}.{name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(actual):
            assert_stored_values(value, expected[index], f"{path}[{index}]")
    else:
        assert actual == expected, path
