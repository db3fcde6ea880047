"""The endoluminal view of one position: its camera, lamp, caption and mouse."""

from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from PolypCADLib.results.places import unit
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.coordinates import to_lps, to_ras
from PolypCADLib.workstation.coverage import Coverage
from PolypCADLib.workstation.events import Observers
from PolypCADLib.workstation.mouse import AFTER_SLICER, Mouse
from PolypCADLib.workstation.navigator import Navigator

VIEW_ANGLE_DEGREES = 100
CLIPPING_RANGE_MM = (0.2, 600)
WHEEL_STEP_MM = 3
CAMERA_EVENTS = ("LeftButtonPress", "MiddleButtonPress", "RightButtonPress", "MouseWheelForward", "MouseWheelBackward")
CAMERA_EVENTS_OF_TOUCH = ("StartPan", "StartPinch", "StartRotate")
CAMERA_KEYS = ("r", "plus", "minus", "Left", "Right", "Up", "Down", "Home", "End", "Next", "Insert", "Clear")
CAMERA_KEYS_OF_KEYPAD = tuple(f"KP_{digit}" for digit in range(9))


def make_bare(view_node: Any, background: float) -> None:
    with slicer.util.NodeModify(view_node):
        view_node.SetBoxVisible(False)
        view_node.SetAxisLabelsVisible(False)
        view_node.SetOrientationMarkerType(view_node.OrientationMarkerTypeNone)
        view_node.SetRenderMode(view_node.Perspective)
        view_node.SetBackgroundColor(background, background, background)
        view_node.SetBackgroundColor2(background, background, background)


class InsideView:
    def __init__(self, node: Any, scan_index: int, navigator: Navigator, coverage: Coverage, wall_node: Any) -> None:
        self.node, self._index, self._navigator, self._coverage = node, scan_index, navigator, coverage
        self._wall_node = wall_node
        self._renderer, interactor = desktop.renderer_of(node), desktop.interactor_of(node)
        self._depths, self._observers = vtk.vtkFloatArray(), Observers()
        make_bare(node, 0)
        node.SetUseDepthPeeling(False)  # nothing here is translucent
        self._caption = vtk.vtkTextActor(position=(8, 6))
        self._caption.GetTextProperty().SetFontSize(14)
        self._caption.GetTextProperty().ShadowOn()
        self._renderer.AddViewProp(self._caption)
        self._take_over_camera()
        Mouse(interactor, self._observers, self._click, self._drag)
        self._observers.add(interactor, "MouseWheelForwardEvent", lambda: self._step(WHEEL_STEP_MM), AFTER_SLICER)
        self._observers.add(interactor, "MouseWheelBackwardEvent", lambda: self._step(-WHEEL_STEP_MM), AFTER_SLICER)
        self.follow()  # the camera may still be where another study left it
        self._observers.add(self._renderer, "EndEvent", self._count_frame)

    def light(self, for_volume: bool) -> None:
        """A headlight shines along the view and leaves a tube's walls black, but the ray caster puts it at the eye."""
        lamp = vtk.vtkLight()
        if for_volume:
            lamp.SetLightTypeToHeadlight()
        else:
            lamp.SetLightTypeToCameraLight()
            lamp.SetPosition(0, 0, 1)  # in a camera light's frame, this is the eye
            lamp.PositionalOn()
            lamp.SetConeAngle(89)
            lamp.SetExponent(0.1)
            lamp.SetAttenuationValues(1, 0.003, 0.00006)
            lamp.SetIntensity(1.15)
        self._renderer.RemoveAllLights()
        self._renderer.AddLight(lamp)

    def _take_over_camera(self) -> None:
        """Orbiting, panning and zooming would carry the camera out through the wall."""
        widget, keys = desktop.camera_widget_of(self.node), vtk.vtkEvent
        for name in CAMERA_EVENTS + CAMERA_EVENTS_OF_TOUCH:
            for modifier in (keys.AnyModifier, *range(keys.ShiftModifier + keys.ControlModifier + keys.AltModifier)):
                event = getattr(vtk.vtkCommand, f"{name}Event")
                widget.SetEventTranslation(widget.WidgetStateIdle, event, modifier, widget.WidgetEventNone)
        for key in CAMERA_KEYS + CAMERA_KEYS_OF_KEYPAD:
            for modifier in (keys.NoModifier, keys.ShiftModifier):
                widget.SetKeyboardEventTranslation(
                    widget.WidgetStateIdle, modifier, "\0", 0, key, widget.WidgetEventNone
                )

    def follow(self) -> None:
        navigator, camera = self._navigator, self._renderer.GetActiveCamera()
        pose = navigator.poses[self._index]
        camera.SetPosition(to_ras(pose.eye))
        camera.SetFocalPoint(to_ras(pose.eye + pose.forward))
        camera.SetViewUp(to_ras(pose.up))
        camera.SetViewAngle(VIEW_ANGLE_DEGREES)
        camera.SetClippingRange(CLIPPING_RANGE_MM)
        self._caption.SetInput(f"{navigator.notices[self._index]}\n{navigator.describe(self._index)}".strip())

    def release(self) -> None:
        self._observers.clear()
        self._renderer.RemoveViewProp(self._caption)

    def _step(self, by_mm: float) -> None:
        self._navigator.lead_with(self._index)
        self._navigator.step(by_mm)

    def _drag(self, right: int, up: int) -> None:
        degrees_per_pixel = VIEW_ANGLE_DEGREES / self._renderer.GetSize()[1]
        self._navigator.lead_with(self._index)
        self._navigator.look_round(-right * degrees_per_pixel, -up * degrees_per_pixel)

    def _click(self, x: int, y: int) -> None:
        self._renderer.SetDisplayPoint(x, y, 1)
        self._renderer.DisplayToWorld()
        eye = to_lps(self._renderer.GetActiveCamera().GetPosition())
        direction = unit(to_lps(self._renderer.GetWorldPoint()[:3]) - eye)
        point = tuple(self._coverage.wall.hit(eye, direction).tolist())
        self._navigator.look_at(self._index, point, keep_camera=True)
        self._navigator.study.wall_clicked(self._index, point)

    def _count_frame(self) -> None:
        renderer, display = self._renderer, self._wall_node.GetDisplayNode()
        camera, (width, height) = renderer.GetActiveCamera(), renderer.GetSize()
        # Picking draws too, and a volume rendering leaves no depths.
        if renderer.GetSelector() or camera.GetParallelProjection() or not (display and display.GetVisibility()):
            return
        renderer.GetRenderWindow().GetZbufferData(0, 0, width - 1, height - 1, self._depths)
        to_clip = slicer.util.arrayFromVTKMatrix(camera.GetCompositeProjectionTransformMatrix(width / height, -1, 1))
        self._coverage.add_frame(
            to_lps(camera.GetPosition()),
            np.column_stack([to_lps(to_clip[:, :3]), to_clip[:, 3]]),
            camera.GetClippingRange(),
            vtk_to_numpy(self._depths).reshape(height, width),
        )
