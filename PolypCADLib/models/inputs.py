"""Which features each part of a model reads, and on what scale. Training and detection both come through here."""

import numpy as np

from PolypCADLib.candidates.surroundings import Features
from PolypCADLib.psm.description import PLAIN, TIP
from PolypCADLib.psm.features import PSM_GROUPS, PSM_NAMES
from PolypCADLib.psm.readings import NETWORK

_LINEAR = {"ProbAvg", *PSM_GROUPS["bands"][-5:], *PSM_GROUPS["histograms"]}
_LENGTHS = ("volume", "mask_extent", "rim_q", "boundary_q")


def inputs_for(part: str, features: Features) -> Features:
    """The features of one part, with sizes on a log scale."""
    if part == "ensemble":
        names = list(features)
    elif part in ("milrvm", "size-gated", "shape-gated"):
        names = [name for name in features if name in PSM_NAMES or name.startswith(PLAIN)]
    elif part == "size":
        names = [*PSM_NAMES, *(name for name in features if name.startswith((*_LENGTHS, NETWORK + "log")))]
    else:
        names = [name for name in features if not name.startswith(TIP + "hu")]
    return {name: np.log1p(features[name]) if _is_size(name) else features[name] for name in names}


def _is_size(name: str) -> bool:
    return name.startswith(_LENGTHS) or (name in PSM_NAMES and name not in _LINEAR)
