"""The reading layouts, and the views in them."""

from typing import Any

import slicer

from PolypCADLib.workstation import desktop

LAYOUTS = ("3D first", "2D first")
ORIENTATIONS = ("Axial", "Coronal", "Sagittal")
OUTSIDE, FLAT = "PolypCADOutside", "PolypCADFlat"
FIRST_NUMBER = 7410
"""Slicer's own layouts have numbers under 100."""
COLOURS = ("#e8a33d", "#5fb3a1", "#a58fd0")
"""One for each position."""


def inside_name(scan_index: int) -> str:
    return f"PolypCADInside{scan_index + 1}"


def slice_names(scan_index: int) -> list[str]:
    return [f"PolypCAD{orientation}{scan_index + 1}" for orientation in ORIENTATIONS]


def node_id(name: str) -> str:
    """A view node is a singleton, so its ID is known before any layout has made it."""
    is_3d = name.startswith((OUTSIDE, "PolypCADInside"))
    return f"vtkMRML{'View' if is_3d else 'Slice'}Node{name}"


def view_node(name: str) -> Any:
    return slicer.mrmlScene.GetNodeByID(node_id(name))


def register_layouts() -> None:
    """All of them, so that a saved scene finds the one that it was saved in."""
    if not desktop.has_views():
        return
    node = desktop.layout_node()
    for layout in LAYOUTS:
        for positions in range(1, len(COLOURS) + 1):
            node.AddLayoutDescription(layout_number(layout, positions), _description(layout, positions))


def leave_reading_layout() -> None:
    """Without a study its views stay empty, whatever the user loads."""
    if desktop.has_views() and 0 < desktop.layout_node().GetViewArrangement() - FIRST_NUMBER < 10 * len(LAYOUTS):
        desktop.set_layout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)


def layout_number(layout: str, positions: int) -> int:
    return FIRST_NUMBER + 10 * LAYOUTS.index(layout) + positions


def _description(layout: str, positions: int) -> str:
    inside = [_view(inside_name(index), str(index + 1), COLOURS[index]) for index in range(positions)]
    slices = [
        [
            _view(name, f"{orientation[0]}{index + 1}", COLOURS[index], orientation=orientation, viewgroup=101 + index)
            for name, orientation in zip(slice_names(index), ORIENTATIONS, strict=True)
        ]
        for index in range(positions)
    ]
    axial = [each[0] for each in slices]
    outside, flat = _view(OUTSIDE, "O", "#7483e9"), _view(FLAT, "F", "#c9c9c9", orientation="Axial", viewgroup=100)
    if layout == "3D first" and positions == 1:
        rows = [([*inside, *axial], 550), ([*slices[0][1:], outside], 280)]
    elif layout == "3D first":
        rows = [(inside, 500), ([*axial, outside], 330)]
    else:
        reformats = [_split("vertical", [(view, 500) for view in each[1:]]) for each in slices]
        columns = [item for pair in zip(axial, reformats, strict=True) for item in zip(pair, (680, 320), strict=True)]
        rows = [([_split("horizontal", columns)], 580), ([*inside, outside], 250)]
    return _split(
        "vertical", [*((_split("horizontal", [(view, 500) for view in row]), size) for row, size in rows), (flat, 170)]
    )


def _split(direction: str, items: list[tuple[str, int]]) -> str:
    body = "".join(f'<item splitSize="{size}">{content}</item>' for content, size in items)
    return f'<layout type="{direction}" split="true">{body}</layout>'


def _view(name: str, label: str, colour: str, **more: str | int) -> str:
    properties = {"viewlabel": label, "viewcolor": colour, **more}
    body = "".join(f'<property name="{key}" action="default">{value}</property>' for key, value in properties.items())
    return f'<view class="{node_id(name).removesuffix(name)}" singletontag="{name}">{body}</view>'
