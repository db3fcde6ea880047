"""The classes that Slicer looks for. They import the workstation only when used, so Slicer starts no slower."""

import sys
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

# PolypCADLib and Resources lie beside this file in a packaged extension, and one level up in a checkout.
_HERE = Path(__file__).resolve().parent
ROOT = _HERE if (_HERE / "PolypCADLib").is_dir() else _HERE.parent
if str(ROOT) not in sys.path:
    sys.path.append(str(ROOT))


class PolypCAD(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("PolypCAD")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.dependencies = ["Markups", "Models", "Segmentations", "VolumeRendering", "Volumes"]
        parent.contributors = ["The PolypCAD contributors"]
        parent.icon = qt.QIcon(str(ROOT / "Resources" / "Icons" / "PolypCAD.png"))
        parent.helpText = _(
            "Finds, outlines and measures colon polyps in CT colonography, and flies through the colon. "
            "Choose one to three positions of a patient and press Run, or try the demo. "
            "Research software: not a medical device, and not clinically validated."
        )
        parent.acknowledgementText = _(
            "Developed with data from The Cancer Imaging Archive's CT COLONOGRAPHY collection "
            "(ACRIN 6664, CC BY 3.0, doi:10.7937/K9/TCIA.2015.NWTESAY1)."
        )
        slicer.app.connect("startupCompleted()", _on_startup)


def _on_startup() -> None:
    from PolypCADLib.workstation import layouts, scratch

    # Slicer starts in the layout that it last had, and a saved scene may name one of ours.
    layouts.register_layouts()
    layouts.leave_reading_layout()
    scratch.sweep()


class PolypCADWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from PolypCADLib.workstation.panel import Panel

        super().setup()
        self.logic = PolypCADLogic()
        self.panel = Panel(self.logic.workstation)
        self.layout.addWidget(self.panel.widget)

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.cleanup()


class PolypCADLogic(ScriptedLoadableModuleLogic):
    """Has all that `Workstation` has. For example: `PolypCADLogic().detect([volume_node]).wait().marks`."""

    @property
    def workstation(self) -> Any:
        from PolypCADLib.workstation.logic import Workstation

        return Workstation.shared()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.workstation, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *dir(self.workstation)]


class PolypCADTest(ScriptedLoadableModuleTest):
    def runTest(self, **_: Any) -> None:
        self.test_demo_through_the_panel()

    def test_demo_through_the_panel(self) -> None:
        from PolypCADLib.workstation import self_test

        self_test.run(self)
        self.delayDisplay("PolypCAD passed its self-test")
