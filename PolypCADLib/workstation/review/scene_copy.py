"""The copy of the review that a saved scene carries. Slicer announces no save, so it is renewed at every edit."""

from typing import Any

import slicer

from PolypCADLib.results.review import Review, review_from_json, review_to_json
from PolypCADLib.results.study import StudyResult
from PolypCADLib.workstation.nodes import remove_node

_CLASS, _MODULE, _PARAMETER = "vtkMRMLScriptedModuleNode", "PolypCADReview", "Review"


class SceneCopy:
    def __init__(self) -> None:
        self._node: Any = None

    def keep(self, review: Review) -> None:
        if not (self._node and slicer.mrmlScene.IsNodePresent(self._node)):
            self._node = slicer.mrmlScene.AddNewNodeByClass(_CLASS, "PolypCAD review")
            self._node.SetModuleName(_MODULE)
        self._node.SetParameter(_PARAMETER, review_to_json(review).decode())

    def drop(self) -> None:
        if self._node and not slicer.mrmlScene.IsClosing():
            remove_node(self._node)
        self._node = None

    def take_loaded(self, result: StudyResult) -> Review | None:
        """Remove the copies that scenes have brought, and return the last that is about these scans."""
        loaded = [node for node in slicer.util.getNodesByClass(_CLASS) if node.GetModuleName() == _MODULE]
        texts = [node.GetParameter(_PARAMETER) for node in loaded]
        for node in loaded:
            remove_node(node)
        checksums = {scan.checksum for scan in result.scans}
        reviews = [review_from_json(text, "The scene's copy of the review") for text in reversed(texts)]
        return next((review for review in reviews if checksums.intersection(review.scans)), None)
