"""Which way is down, and how the patient lies. Headers state this wrongly too often to be trusted."""

import numpy as np

from PolypCADLib.colon.blocks import Blocks
from PolypCADLib.colon.faces import DIRECTIONS, Faces
from PolypCADLib.colon.morphology import dilate, erode

LEAST_LEVEL_MM2 = 250
BONE_HU = 150


def find_down(blocks: Blocks, all_faces: list[Faces]) -> np.ndarray | None:
    """The array direction of gravity: from flat fluid levels, tagged or not, or else from the table."""
    # A flat wall can pass for untagged fluid, but hardly for tagged: there, even a narrow level counts.
    tagged = [faces.where(faces.read(blocks.mean_hu, 2) > BONE_HU) for faces in all_faces[:4]]
    tagged_mm2 = np.array([faces.flat(span=1).sum() * faces.face_mm2 for faces in tagged])
    any_mm2 = np.array([faces.flat().sum() * faces.face_mm2 for faces in all_faces[:4]])
    level_mm2 = any_mm2 + 4 * tagged_mm2
    second, best = np.sort(level_mm2)[-2:]
    if best > LEAST_LEVEL_MM2 + 3 * second:
        return DIRECTIONS[level_mm2.argmax()]
    return _towards_table(blocks)


def find_back(blocks: Blocks, lumen: np.ndarray) -> np.ndarray | None:
    """Return the array direction of the side that the spine is on."""
    bone = (blocks.mean_hu > BONE_HU) & ~dilate(lumen, 2)
    body = blocks.mean_hu > -300
    # The spine is the only bone that runs through most slices.
    spine = (dilate(bone).mean(axis=0) > 0.45) & erode(body.mean(axis=0) > 0.5, 3)
    return _side_of(spine, body.sum(axis=0), blocks)


def name_position(down: np.ndarray | None, back: np.ndarray | None) -> str:
    """The position, from gravity and the side that the spine is on."""
    if down is None:
        return "unknown"
    return {1: "supine", -1: "prone", 0: "decubitus"}[int(down @ (DIRECTIONS[0] if back is None else back))]


def _towards_table(blocks: Blocks) -> np.ndarray | None:
    """The table is thin, lies outside the body, and is the same in every slice."""
    table = ((blocks.highest_hu > -600).sum(axis=0) > 0.9 * blocks.present.sum()) & ~blocks.silhouette
    return _side_of(table, blocks.silhouette, blocks)


def _side_of(part: np.ndarray, body: np.ndarray, blocks: Blocks) -> np.ndarray | None:
    """The side of the body's cross-section that a part clearly lies on."""
    if part.sum() < 20 or not body.any():
        return None
    centre = np.average(np.indices(body.shape).reshape(2, -1), axis=1, weights=body.ravel())
    offsets_mm = DIRECTIONS[:4, 1:] @ ((np.argwhere(part).mean(axis=0) - centre) * blocks.grid.spacing_mm[1:])
    second, best = np.sort(offsets_mm)[-2:]
    return DIRECTIONS[offsets_mm.argmax()] if best > 8 + 1.3 * second else None
