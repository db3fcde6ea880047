"""The choices that the method offers. The first of each is the default."""

from dataclasses import dataclass

from PolypCADLib.errors import Refusal

CHOICES = {
    "classifier": ("ensemble", "milrvm", "size-gated", "shape-gated"),
    "shape_feature": ("k2", "shape-index"),
    "prior": ("mrf", "uniform"),
    "rank_by": ("probability", "size"),
}


@dataclass(frozen=True)
class Options:
    classifier: str = CHOICES["classifier"][0]
    shape_feature: str = CHOICES["shape_feature"][0]
    prior: str = CHOICES["prior"][0]
    ye_filter: bool = False
    """Pass the candidates through Ye and Slabaugh's filter before they are outlined."""
    rank_by: str = CHOICES["rank_by"][0]

    def __post_init__(self) -> None:
        for name, allowed in CHOICES.items():
            if getattr(self, name) not in allowed:
                raise Refusal(f"{getattr(self, name)!r} is not a choice for {name}. Use one of: {', '.join(allowed)}.")
