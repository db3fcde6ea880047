"""The small patient behind the demo and the self-test."""

from dataclasses import dataclass, replace
from pathlib import Path

from PolypCADLib.results.truth import TrueLesion
from PolypCADLib.scans.images import write_volume
from PolypCADLib.simulation.cohorts import SMALL_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient

DEMO_SEED = 1
DEMO_SETTINGS = replace(
    SMALL_SETTINGS,
    polyps=(4, 4),
    size_mm=(8, 17),
    small_share=0.25,
    flat_share=0,
    stalked_share=0.25,
    submerged_share=0,
    families=("dome", "lobulated", "stalked"),
    diminutive_polyps=(0, 0),
    masses=0,
    tagged_share=1,
    tagging_hu=(600, 600),
    fluid_share=(0.08, 0.08),
    stool=(4, 4),
    mimics=False,
    distension=(1, 1),
    collapse_share=0,
    twist_deg=(20, 20),
    body_scale=(0.76, 0.76),
    noise_hu=(20, 20),
)


@dataclass(frozen=True)
class DemoStudy:
    scan_paths: list[Path]
    lesions: list[TrueLesion]
    """One for each lesion in each scan."""


def write_demo_study(folder: Path) -> DemoStudy:
    """Write a supine and a prone scan of a whole colon with four clear polyps and some tagged fluid."""
    folder.mkdir(parents=True, exist_ok=True)
    study = DemoStudy([], [])
    for simulated in simulate_patient(DEMO_SEED, DEMO_SETTINGS):
        study.scan_paths.append(folder / f"{simulated.position}.nrrd")
        write_volume(simulated.scan.ct, study.scan_paths[-1], compress=False)
        study.lesions.extend(simulated.lesions)
    return study
