"""Small models that show where the camera is and what it looks at."""

from typing import Any

import numpy as np
import slicer

from PolypCADLib.workstation.coordinates import to_ras
from PolypCADLib.workstation.flight import Pose
from PolypCADLib.workstation.nodes import PositionNodes

YELLOW = (255, 225, 40)


class Marker:
    def __init__(self, nodes: PositionNodes, name: str, mesh: Any, view_ids: list[str]) -> None:
        self.model = nodes.add_model(name, mesh, view_ids, YELLOW)
        self.model.SetSelectable(False)
        self._placement = nodes.add("vtkMRMLLinearTransformNode", f"{name} placement", saved=False)
        self.model.SetAndObserveTransformNodeID(self._placement.GetID())
        self.display = self.model.GetDisplayNode()
        self.display.SetVisibility2D(True)
        self.display.SetAmbient(0.5)
        self.display.SetVisibility(False)

    def show_at(self, place: Pose | np.ndarray | None) -> None:
        """A pose also turns the model's x axis forward. None hides it."""
        self.display.SetVisibility(place is not None)
        if place is None:
            return
        matrix = np.eye(4)
        if isinstance(place, Pose):
            matrix[:3] = to_ras([place.forward, place.up, np.cross(place.forward, place.up), place.eye]).T
        else:
            matrix[:3, 3] = to_ras(place)
        self._placement.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
