"""What a reader of an evaluation must know about its figures."""

from collections.abc import Mapping

from PolypCADLib.research.arms import ArmCase
from PolypCADLib.research.froc import Group
from PolypCADLib.research.outputs import some_of
from PolypCADLib.results.truth import PatientTruth, TrueLesion
from PolypCADLib.results.worklist import is_open

_REMARKS = {
    "simulated": "Simulated polyps, which are easier than real ones: this is no clinical validation",
    "approximate": "Approximate: lesions with no point are matched by segment and size alone, and some hits are chance",
    "failed": "Failed cases: their lesions count as missed, and their diagnoses as wrong",
    "outside": "Truth that lies outside its scan, and so is missed. Check LPS against RAS, and the scans' numbers",
    "reviewed": "Truth from a review, which lacks what both the reader and the detector missed",
    "some_partial": "Partial truth: left out of the false marks",
    "all_partial": "Partial truth: only rejected marks count as false, so their rate is a lower bound",
    "no_truth": "Left out, since the truth does not list them and unlisted is not negative",
    "not_in_batch": "Left out, since they have truth but are not in the batch",
    "not_read": "Left out, since they have no finished read",
    "in_one_batch_only": "Left out, since only one of the two batches has them",
}


def caveats(
    cases: Mapping[str, ArmCase], known: Mapping[str, PatientTruth], left_out: Mapping[str, list[str]]
) -> list[str]:
    """A sentence for each remark that applies, with the patients that it is about."""

    def having(test: Group) -> list[str]:
        return [patient for patient, its in known.items() if any(map(test, its.lesions))]

    def outside(lesion: TrueLesion) -> bool:
        grids = cases[lesion.patient].grids
        if not (grids and lesion.center_lps_mm):
            return False
        index = grids[lesion.scan - 1].to_index(lesion.center_lps_mm)
        return bool((index < -1).any() or (index > grids[lesion.scan - 1].shape).any())

    any_complete = any(not (its.partial or cases[patient].problem) for patient, its in known.items())
    patients = {
        "simulated": having(lambda lesion: "simulated" in lesion.source or "inserted" in lesion.source),
        "approximate": [
            name for name, its in known.items() if any(map(is_open, its.in_each_scan(len(cases[name].findings))))
        ],
        "failed": [patient for patient in known if cases[patient].problem],
        "outside": having(outside),
        "reviewed": having(lambda lesion: lesion.source.startswith("review by ")),
        "some_partial" if any_complete else "all_partial": [patient for patient, its in known.items() if its.partial],
        **left_out,
    }
    return [
        f"{_REMARKS[key]} ({len(who)} patient{'s' * (len(who) > 1)}: {some_of(who, 3)})."
        for key, who in patients.items()
        if who
    ]
