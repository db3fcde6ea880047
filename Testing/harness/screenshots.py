"""Pictures of the panel and of the current layout, put together as the desktop would show them."""

from xml.etree import ElementTree

import numpy as np
from PIL import Image
from PySide6 import QtWidgets

from Testing.harness.pythonqt import unwrap

GAP = 3


def widget_picture(widget):
    QtWidgets.QApplication.processEvents()
    return Image.fromqpixmap(unwrap(widget).grab()).convert("RGB")


def arrange_views(app, width, height):
    """Size each view of the layout as a window of this size would. Returns each view with its top left corner."""
    placed = []

    def place(element, corner, size):
        if element.tag == "view":
            view = app.view(element.get("singletontag"))
            view.resize(*(size - GAP).tolist())
            placed.append((view, tuple(corner.tolist())))
            return
        axis = int(element.get("type") == "vertical")
        edges = np.cumsum([0, *(int(item.get("splitSize", 500)) for item in element)])
        edges = edges * size[axis] // edges[-1]
        for item, start, stop in zip(element, edges, edges[1:], strict=False):
            along = np.arange(2) == axis
            place(item[0], corner + along * start, np.where(along, stop - start, size))

    description = app.layouts.layoutLogic().GetLayoutNode().GetCurrentLayoutDescription()
    place(ElementTree.fromstring(description), np.zeros(2, int), np.array([width, height]))
    return placed


def layout_picture(app, width, height):
    picture = Image.new("RGB", (width, height), "#efefef")
    for view, corner in arrange_views(app, width, height):
        picture.paste(Image.fromarray(view.picture()), corner)
    return picture


def window_picture(app, width, height):
    """The panel on the left and the views on the right."""
    app.window.resize(app.window.width(), height)
    views = layout_picture(app, width - app.window.width(), height)
    picture = Image.new("RGB", (width, height), "#efefef")
    picture.paste(widget_picture(app.window))
    picture.paste(views, (width - views.width, 0))
    return picture
