"""Make the tutorial's pictures from the demo, in the harness: `python -m Testing.workstation.tutorial_pictures`."""

import tempfile
from pathlib import Path

from PIL import Image

from Testing.harness.application import CHECKOUT, Application
from Testing.harness.screenshots import arrange_views, layout_picture, widget_picture, window_picture

IMAGES = CHECKOUT / "docs" / "images"


def save(picture, name):
    picture.save(IMAGES / name, optimize=True, quality=85)


def take_pictures(app):
    from PolypCADLib.workstation.detect_sections import DetectSection, ScansSection
    from Testing.workstation.review.reader import Reader
    from Testing.workstation.views import inside

    panel, logic = app.widget.panel, app.widget.logic
    panel.section(DetectSection).ui.advancedGroup.collapsed = False
    app.window.resize(480, 480)
    save(widget_picture(app.window), "tutorial-start.png")
    app.click(panel.section(ScansSection).ui.demoButton)
    app.wait_for_jobs()
    study, viewer, reader = logic.study, logic.viewer, Reader(app, panel)
    reader.type(reader.tools.readerBox.lineEdit(), "Reader A")  # in place of this account's name

    best = max(study.marks, key=lambda mark: mark.finding.probability)
    arrange_views(app, 1020, 900)
    viewer.set_display(layout="3D first")
    study.select(best)
    save(window_picture(app, 1500, 900), "workstation.png")

    renderings = Image.new("RGB", (900, 300))
    view = inside(app, best.scan_index)
    view.resize(300, 300)
    for column, rendering in enumerate(("Surface", "Volume", "Translucent")):
        viewer.set_display(rendering=rendering)
        renderings.paste(Image.fromarray(view.picture()), (300 * column, 0))
    save(renderings, "tutorial-renderings.jpg")

    viewer.set_display(rendering="Surface", layout="2D first", cleansing=True, overlay="K2 flow")
    arrange_views(app, 1100, 720)
    study.select(best)
    save(layout_picture(app, 1100, 720), "tutorial-2d-first.jpg")

    viewer.set_display(layout="3D first", cleansing=False, overlay="None")
    viewer.navigator.lead_with(0)
    arrange_views(app, 700, 500)
    for along_mm in range(500, 800, 5):
        viewer.navigator.move_to(along_mm)
        for index in range(len(study.cts)):
            inside(app, index).forceRender()
    viewer.navigator.move_to(720)
    viewer.navigator.turn_round()
    viewer.set_display(tint_seen=True)
    save(layout_picture(app, 1000, 760), "tutorial-coverage.jpg")


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        application = Application(Path(folder))
        application.use_this_environment()
        application.select_module("PolypCAD")
        take_pictures(application)
        from Testing.workstation.review import tutorial_pictures as second_half  # it needs the running application

        second_half.take_pictures(application, save)
        application.unload_module()
