"""Slicer's layout manager and views, off screen.

A view has no render timer. It draws when it is forced to and, as CTK's does, inside a render request if an earlier
request is overdue. On the desktop that takes 16.7 ms; here `LayoutManager.requests_are_overdue` decides it.
"""

import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

THREE_D_MANAGERS = [
    "CameraDisplayableManager",
    "ViewDisplayableManager",
    "ModelDisplayableManager",
    "VolumeRenderingDisplayableManager",
    "SegmentationsDisplayableManager3D",
    "MarkupsDisplayableManager",
]
SLICE_MANAGERS = [
    "ModelSliceDisplayableManager",
    "CrosshairDisplayableManager",
    "ScalarBarDisplayableManager",
    "SegmentationsDisplayableManager2D",
    "MarkupsDisplayableManager",
]
VIEW_SIZE = 160


class View:
    """The methods in camel case are qMRMLThreeDView's and qMRMLSliceView's. The others are for tests."""

    def __init__(self, node, factory, managers, observer, layouts):
        self.node, self.wants_render = node, True
        self._layouts, self._is_ready = layouts, False
        self.renderer = vtk.vtkRenderer()
        self.window = vtk.vtkRenderWindow()
        self.window.SetOffScreenRendering(True)
        self.window.SetMultiSamples(0)
        self.window.AddRenderer(self.renderer)
        self._interactor = vtk.vtkGenericRenderWindowInteractor()
        self._interactor.SetRenderWindow(self.window)
        self._interactor.SetInteractorStyle(vtk.vtkInteractorStyle3D())
        self._interactor.EnableRenderOff()
        self._interactor.Enable()
        for name in managers:
            if not factory.IsDisplayableManagerRegistered(f"vtkMRML{name}"):
                factory.RegisterDisplayableManager(f"vtkMRML{name}")
        self._managers = slicer.vtkMRMLDisplayableManagerGroup()
        self._managers.Initialize(factory, self.renderer)
        self._managers.AddObserver("UpdateEvent", lambda *_: self.scheduleRender())
        self._observer = observer
        observer.SetDisplayableManagers(self._managers)
        observer.SetInteractor(self._interactor)
        self._managers.SetMRMLDisplayableNode(node)
        self.resize(VIEW_SIZE, VIEW_SIZE)
        self._is_ready = True

    def renderWindow(self):
        return self.window

    def interactor(self):
        return self._interactor

    def displayableManagerByClassName(self, name):
        return self._managers.GetDisplayableManagerByClassName(name)

    def scheduleRender(self):
        is_overdue = self.wants_render and self._layouts.requests_are_overdue
        self.wants_render = True
        if is_overdue and self._is_ready and not self._layouts.pause_count:
            self.forceRender()

    def forceRender(self):
        if self.node.IsMappedInLayout():
            self.window.Render()
            self.wants_render = False

    def resize(self, width, height):
        self.window.SetSize(width, height)
        self._interactor.SetSize(width, height)

    def picture(self):
        """The rendered frame as RGB, top row first."""
        self.forceRender()
        pixels, (width, height) = vtk.vtkUnsignedCharArray(), self.window.GetSize()
        self.window.GetPixelData(0, 0, width - 1, height - 1, 0, pixels, 0)
        return vtk_to_numpy(pixels).reshape(height, width, 3)[::-1].copy()

    def depths(self):
        """The last frame's depth buffer, top row first. It is 1 where the background shows."""
        depths, (width, height) = vtk.vtkFloatArray(), self.window.GetSize()
        self.window.GetZbufferData(0, 0, width - 1, height - 1, depths)
        return vtk_to_numpy(depths).reshape(height, width)[::-1].copy()

    def send(self, event, x, y):
        """Send a mouse event at a pixel, counted from the bottom left."""
        self._interactor.SetEventInformation(int(x), int(y))
        self._interactor.InvokeEvent(event)

    def send_key(self, key_symbol):
        self._interactor.SetKeyEventInformation(0, 0, key_symbol if len(key_symbol) == 1 else "\0", 1, key_symbol)
        self._interactor.InvokeEvent("KeyPressEvent")
        self._interactor.InvokeEvent("KeyReleaseEvent")

    def click(self, x, y):
        self.drag((x, y), (x, y))

    def drag(self, start, end):
        self.forceRender()
        self.send("MouseMoveEvent", *start)
        self.send("LeftButtonPressEvent", *start)
        if end != start:
            self.send("MouseMoveEvent", *end)
        self.send("LeftButtonReleaseEvent", *end)

    def close(self):
        self._is_ready = False
        self._observer.SetInteractor(None)
        self._managers.SetMRMLDisplayableNode(None)
        self.window.Finalize()


class ThreeDView(View):
    def __init__(self, node, application_logic, layouts):
        factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(application_logic)
        super().__init__(node, factory, THREE_D_MANAGERS, slicer.vtkMRMLThreeDViewInteractorStyle(), layouts)

    def threeDView(self):
        return self

    def pixel_of(self, point_ras):
        self.renderer.SetWorldPoint(*point_ras, 1)
        self.renderer.WorldToDisplay()
        return self.renderer.GetDisplayPoint()[:2]


class SliceView(View):
    def __init__(self, node, application_logic, layouts):
        self._logic = slicer.vtkMRMLSliceLogic()
        self._logic.SetMRMLApplicationLogic(application_logic)
        self._logic.SetMRMLScene(node.GetScene())
        self._logic.SetSliceNode(node)
        self._logics = application_logic.GetSliceLogics()
        self._logics.AddItem(self._logic)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(application_logic)
        observer = slicer.vtkMRMLSliceViewInteractorStyle()
        super().__init__(node, factory, SLICE_MANAGERS, observer, layouts)
        observer.SetSliceLogic(self._logic)
        self.renderer.GetActiveCamera().ParallelProjectionOn()
        self._image = vtk.vtkActor2D(mapper=vtk.vtkImageMapper(color_window=255, color_level=127.5))
        self._image.GetProperty().SetDisplayLocationToBackground()
        self.renderer.AddViewProp(self._image)
        self._logic.AddObserver("ModifiedEvent", lambda *_: self.scheduleRender())

    def sliceView(self):
        return self

    def sliceLogic(self):
        return self._logic

    def forceRender(self):
        connection = self._logic.GetImageDataConnection()
        self._image.GetMapper().SetInputConnection(connection)
        self._image.SetVisibility(connection is not None)
        super().forceRender()

    def resize(self, width, height):
        super().resize(width, height)
        self._logic.ResizeSliceNode(width, height)

    def pixel_of(self, point_ras):
        to_pixel = vtk.vtkMatrix4x4()
        vtk.vtkMatrix4x4.Invert(self.node.GetXYToRAS(), to_pixel)
        return to_pixel.MultiplyPoint([*point_ras, 1])[:2]

    def close(self):
        super().close()
        self._logics.RemoveItem(self._logic)
        self._logic.SetMRMLScene(None)


class LayoutManager:
    """As on the desktop, a view lives as long as its node, and is mapped only while the layout holds it."""

    def __init__(self, scene, application_logic):
        self.views, self.pause_count, self.requests_are_overdue = {}, 0, False
        self._scene, self._application_logic = scene, application_logic
        self._logic = slicer.vtkMRMLLayoutLogic()
        self._logic.SetMRMLScene(scene)
        self._logic.GetLayoutNode().AddObserver("ModifiedEvent", self._update, -1.0)
        scene.AddObserver(scene.NodeRemovedEvent, self._drop_removed)
        scene.AddObserver(scene.EndBatchProcessEvent, self._update, -1.0)
        self.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView)

    @property
    def layout(self):
        return self._logic.GetLayoutNode().GetViewArrangement()

    def setLayout(self, layout):
        self._logic.GetLayoutNode().SetViewArrangement(layout)

    def pauseRender(self):
        self.pause_count += 1

    def resumeRender(self):
        assert self.pause_count > 0, "rendering is not paused"
        self.pause_count -= 1
        for view in list(self.views.values()):
            if view.wants_render:
                view.scheduleRender()

    def layoutLogic(self):
        return self._logic

    def viewWidget(self, node):
        return self.views.get(node.GetLayoutName())

    def sliceWidget(self, name):
        return self.views.get(name)

    def _update(self, *_):
        if self._scene.IsBatchProcessing():
            return
        shown = list(self._logic.GetViewNodes())
        for node in shown:
            if node.GetScene() and node.GetLayoutName() not in self.views:
                kind = SliceView if node.IsA("vtkMRMLSliceNode") else ThreeDView
                self.views[node.GetLayoutName()] = kind(node, self._application_logic, self)
        for view in self.views.values():
            view.node.SetMappedInLayout(view.node in shown)

    def _drop_removed(self, *_):
        for name in [name for name, view in self.views.items() if not self._scene.IsNodePresent(view.node)]:
            self.views.pop(name).close()
