"""The coded terms for what is exported as DICOM."""

from dataclasses import dataclass

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from PolypCADLib.results.lesions import Lesion, Sighting

SOFTWARE = "PolypCAD"
SEGMENT_CODES = {
    "rectum": codes.SCT.Rectum,
    "sigmoid": codes.SCT.SigmoidColon,
    "descending": codes.SCT.DescendingColon,
    "transverse": codes.SCT.TransverseColon,
    "ascending": codes.SCT.AscendingColon,
    "cecum": codes.SCT.Cecum,
}
SHAPE_CODES = {"sessile": codes.SCT.Sessile, "pedunculated": codes.SCT.Pedunculated, "flat": codes.SCT.Flat}
CATEGORY_CODES = {
    "C0": codes.DCM.C0InadequateStudyAwaitingPriorComparisons,
    "C1": codes.DCM.C1NormalColonOrBenignLesion,
    "C2": codes.DCM.C2IntermediatePolypOrIndeterminateFinding,
    "C3": codes.DCM.C3PolypPossiblyAdvancedAdenoma,
    "C4": codes.DCM.C4ColonicMassLikelyMalignant,
}
"""DICOM has no codes for C2a and C2b."""


@dataclass(frozen=True, eq=False)
class Exported:
    """A lesion in one scan. Its tracking UID is the same in every position."""

    lesion: Lesion
    sighting: Sighting
    tracking_uid: str

    @property
    def name(self) -> str:
        return f"Lesion {self.lesion.number}"

    @property
    def tracking_id(self) -> str:
        """The same in every position. It is the only text of a measurement group that Slicer's table shows."""
        lesion = self.lesion
        summary = ", ".join(filter(None, (lesion.segment, lesion.shape, lesion.status)))
        return replace_unprintable(": ".join(filter(None, (f"{self.name} ({summary})", lesion.comment))))

    @property
    def finding_code(self) -> Code:
        return codes.SCT.TumorOfColon if self.lesion.shape == "mass" else codes.SCT.PolypOfColon

    @property
    def site_code(self) -> Code:
        return SEGMENT_CODES.get(self.lesion.segment, codes.SCT.Colon)


def replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
