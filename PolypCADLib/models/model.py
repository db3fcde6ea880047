"""A trained model and its file: an .npz archive of arrays with one JSON record, and no pickles."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib.candidates.bayes import VoxelModel
from PolypCADLib.errors import Refusal
from PolypCADLib.learning.convolution import ConvolutionalNetwork
from PolypCADLib.learning.portable import Predictor, from_arrays, to_arrays
from PolypCADLib.psm.segmenter import Segmenter
from PolypCADLib.results.files import check_format, refusing_damage, write_atomically
from PolypCADLib.results.options import CHOICES, Options
from PolypCADLib.results.records import pack, unpack

FORMAT = 4
SHIPPED = Path(__file__).with_name("shipped.npz")
SEGMENTER_PARTS = ("tip", "interior", "boundary", "voxel")
SIZE_PARTS = ("size", "size_correction", "overlap")
SHAPE_PARTS = ("flat", "pedunculated")
PARTS = ("screen", "mass", *SEGMENTER_PARTS, *CHOICES["classifier"], *SIZE_PARTS, "size_error", *SHAPE_PARTS)
_WHAT, _REMEDY = "The model", "Give a file that `polypcad train` wrote."


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    voxel_models: dict[str, VoxelModel]
    """By `voxel_model_name`."""
    network: ConvolutionalNetwork | None
    """It reads patches of wall. A model has none if too few polyps were set aside for it, or if it is of format 1."""
    scout: ConvolutionalNetwork | None
    """A small network that picks the places for the other one. Formats 1 and 2 have none."""
    earlier_network: ConvolutionalNetwork | None
    """The network as it was before a round on its misses, if it had one. The two err in different places."""
    wall_network: ConvolutionalNetwork | None
    """It reads the wall unrolled. Formats 1 to 3 have none."""
    parts: dict[str, Predictor]
    thresholds: dict[str, float]
    """The default operating point of each classifier."""
    interval_scale: float
    """Turns the expected error of the log size into half the width of its 95% interval."""
    trained_on: tuple[str, ...] = ()
    """The checksums of the scans that it saw."""
    card: dict[str, Any] = field(default_factory=dict)
    hash: str = ""

    @property
    def threshold(self) -> float:
        return self.thresholds[Options().classifier]

    @cached_property
    def segmenter(self) -> Segmenter:
        return Segmenter(*(self.parts[name].predict for name in SEGMENTER_PARTS), network=self.wall_network)


@dataclass(frozen=True)
class _Header:
    format: int


@dataclass(frozen=True)
class _StoredPart:
    numbers: dict[str, np.ndarray]
    words: dict[str, str]

    @classmethod
    def of(cls, part: Predictor) -> "_StoredPart":
        arrays = to_arrays(part)
        words = {name: str(each) for name, each in arrays.items() if each.dtype.kind == "U"}
        return cls({name: each for name, each in arrays.items() if name not in words}, words)

    def predictor(self) -> Predictor:
        return from_arrays(self.numbers | {name: np.array(word) for name, word in self.words.items()})


@dataclass(frozen=True)
class _Stored(_Header):
    voxel_models: dict[str, VoxelModel]
    parts: dict[str, _StoredPart]
    thresholds: dict[str, float]
    interval_scale: float
    trained_on: tuple[str, ...]
    card: dict[str, Any]
    network: ConvolutionalNetwork | None = None
    scout: ConvolutionalNetwork | None = None
    earlier_network: ConvolutionalNetwork | None = None
    wall_network: ConvolutionalNetwork | None = None


def voxel_model_name(shape_feature: str, prior: str) -> str:
    return f"{shape_feature}, {prior}"


DEFAULT_VOXELS = voxel_model_name(Options().shape_feature, Options().prior)


def save_model(model: Model, path: Path) -> None:
    parts = {name: _StoredPart.of(part) for name, part in model.parts.items()}
    settings = model.thresholds, model.interval_scale, model.trained_on, model.card
    networks = model.network, model.scout, model.earlier_network, model.wall_network
    stored = _Stored(FORMAT, model.voxel_models, parts, *settings, *networks)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(Path(path), pack(stored))


def load_model(path: Path | None = None) -> Model:
    """The model in a file, or the shipped one."""
    path = Path(path or SHIPPED)
    if not path.is_file():
        raise Refusal(f"{_WHAT} does not exist, or is a folder. {_REMEDY}")
    return _parsed(path.read_bytes())


@lru_cache(maxsize=1)
def _parsed(content: bytes) -> Model:
    with refusing_damage(_WHAT, _REMEDY):
        check_format(unpack(_Header, content).format, FORMAT, _WHAT)
        stored = unpack(_Stored, content)
        names = [voxel_model_name(shape, prior) for shape in CHOICES["shape_feature"] for prior in CHOICES["prior"]]
        thresholds = {name: stored.thresholds[name] for name in CHOICES["classifier"]}
        if not all(0 < each < 1 for each in thresholds.values()):
            raise ValueError("a threshold is not between 0 and 1")
        return Model(
            voxel_models={name: stored.voxel_models[name] for name in names},
            network=stored.network,
            scout=stored.scout,
            earlier_network=stored.earlier_network,
            wall_network=stored.wall_network,
            parts={name: stored.parts[name].predictor() for name in PARTS},
            thresholds=thresholds,
            interval_scale=stored.interval_scale,
            trained_on=stored.trained_on,
            card=stored.card,
            hash=hashlib.sha256(content).hexdigest()[:16],
        )
