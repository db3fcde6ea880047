from dataclasses import replace

import pytest

from PolypCADLib.simulation.cohorts import DEVELOPMENT_SEEDS, SMALL_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient


@pytest.fixture(scope="session")
def crowded():
    """A small, tagged patient with many lesions, supine and prone."""
    settings = replace(
        SMALL_SETTINGS,
        polyps=(30, 30),
        size_mm=(6, 16),
        masses=0,
        tagged_share=1,
        tagging_hu=(700, 700),
        fluid_share=(0.15, 0.15),
        stool=(40, 40),
        distension=(1.15, 1.15),
        collapse_share=0,
        twist_deg=(70, 70),
        noise_hu=(20, 20),
    )
    return list(simulate_patient(DEVELOPMENT_SEEDS[100], settings))
