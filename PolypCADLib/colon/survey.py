"""The coarse segmentation of a whole scan: its gas, its contrast, and the cells that they form."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from PolypCADLib.colon.blocks import Blocks
from PolypCADLib.colon.cell_features import CellShapes, measure_cells
from PolypCADLib.colon.cells import Cells, find_cells
from PolypCADLib.colon.contents import Contents, find_contents
from PolypCADLib.colon.faces import DIRECTIONS, Faces
from PolypCADLib.colon.gas import Gas, find_headward, sort_gas
from PolypCADLib.colon.gravity import BONE_HU, find_back, find_down
from PolypCADLib.colon.pelvis import find_pelvic_floor
from PolypCADLib.kernels import side_by_side
from PolypCADLib.results.findings import Point

BLOCK_MM = 1.99
"""The least size of a block. Below 2 mm a scan has too many; near 3 mm they miss narrow lumen."""


@dataclass(frozen=True, eq=False)
class Survey:
    blocks: Blocks
    gas: Gas
    faces: list[Faces]
    """The boundary of the bowel's gas in each of DIRECTIONS."""
    down: np.ndarray | None
    """Gravity as a step along the array's axes."""
    headward: int
    pelvic_floor_lps_mm: Point | None
    contents: Contents
    cells: Cells
    shapes: CellShapes


def _find_dense_pools(blocks: Blocks) -> np.ndarray:
    """Marrow under a cortex is uneven, and a pool of contrast is not."""
    return (blocks.lowest_hu > blocks.highest_hu // 2) & (blocks.mean_hu > 2 * BONE_HU)


def survey_blocks(blocks: Blocks) -> Survey:
    gas = sort_gas(blocks)
    faces = side_by_side(*(partial(Faces.of, blocks, gas.gut, direction) for direction in DIRECTIONS))
    down, headward = find_down(blocks, faces), find_headward(blocks, gas.lung)
    contents, back = side_by_side(
        lambda: find_contents(blocks, gas.gut, down), lambda: find_back(blocks, gas.gut | _find_dense_pools(blocks))
    )
    cells, floor = side_by_side(lambda: find_cells(blocks, contents), lambda: find_pelvic_floor(blocks, back, headward))
    shapes = measure_cells(blocks, contents, cells, headward, floor)
    return Survey(blocks, gas, faces, down, headward, floor, contents, cells, shapes)
