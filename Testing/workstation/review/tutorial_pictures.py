"""The pictures of the tutorial's second half. They go on from the demo study that the first half has opened."""

import shutil

from PIL import Image

from PolypCADLib.results.places import frame_at
from Testing.harness.screenshots import arrange_views, widget_picture, window_picture
from Testing.workstation.review.reader import Reader

WIDTH, HEIGHT = 1400, 820


def take_pictures(app, save):
    panel, reader = app.widget.panel, Reader(app, app.widget.panel)
    study, viewer = reader.study, reader.workstation.viewer

    def window(name, group):
        for title, each in panel.groups.items():
            each.collapsed = title != group
        save(window_picture(app, WIDTH, HEIGHT).quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1), name)

    viewer.set_display(tint_seen=False, layout="3D first")
    arrange_views(app, WIDTH - app.window.width(), HEIGHT)
    reader.type(reader.tools.readerBox.lineEdit(), "Reader A")
    best = max(study.marks, key=lambda mark: mark.finding.probability)
    reader.accept(study.marks.index(best))
    reader.type(reader.decision.commentEdit, "Soft tissue, and stays put when prone")
    app.click(reader.decision.rulerButton)
    window("review-ruler.png", "Review")
    app.click(reader.decision.rulerButton)

    panel.groups["Report"].collapsed = False
    save(widget_picture(panel.groups["Report"]), "review-report.png")

    viewer.set_display(layout="2D first")
    arrange_views(app, WIDTH - app.window.width(), HEIGHT)
    line = study.result.scans[0].anatomy.centreline
    reader.correct("Set the start of the sigmoid", 0, frame_at(line, line.along_mm[(line.segment == 1).argmax()])[0])
    window("review-colon.png", "Correct the colon")

    cases = app.folder / "cases"
    shutil.copytree(study.folder, cases / "demo")
    viewer.set_display(layout="3D first")
    reader.start_reading(cases, "Reader B", "second-reader")
    reader.reads.casesEdit.text = "cases"
    arrange_views(app, WIDTH - app.window.width(), HEIGHT)
    reader.study.go_to(best.scan_index, best.finding.center_lps_mm, best.finding.normal_lps)
    window("review-blinded.png", "Reader study")
