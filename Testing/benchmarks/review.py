"""How long a reader waits, in the harness: `python -m Testing.benchmarks.review RESULT_FOLDER`. It works on a copy."""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from PolypCADLib.results.folder import find_ct, read_result
from Testing.harness.application import Application


def timed(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def main(source, scratch):
    folder = shutil.copytree(source, scratch / "result", ignore=shutil.ignore_patterns("reviews"))
    for index, scan in enumerate(read_result(source).scans):
        find_ct(folder, index, scan.source.path)
    app = Application(scratch)
    app.use_this_environment()
    app.select_module("PolypCAD")
    from Testing.workstation.review.reader import Reader

    reader = Reader(app, app.widget.panel)
    review, study = reader.workstation.review, reader.workstation.open_result(folder).wait()
    findings = study.result.scans[0].findings[:5]
    print(f"Getting ready for the first click: {timed(lambda: (review.prepare_to_add(), reader.wait())):.2f} s")
    clicks = [timed(lambda at: review.add_polyp(0, at).wait(), each.tip_lps_mm) for each in findings]
    print(f"One click, to the outline shown and saved: median {median(clicks):.2f} s, longest {max(clicks):.2f} s")
    print(f"A verdict: {median(timed(reader.decision.acceptButton.click) for _ in range(5)):.2f} s")
    point = findings[0].tip_lps_mm
    print(f"Adding a piece of colon: {timed(lambda: review.colon.change_piece(0, point, True).wait()):.2f} s")
    print(f"A verdict, with a corrected mask in the review: {timed(reader.decision.acceptButton.click):.2f} s")
    app.unload_module()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(sys.argv[1]), Path(name))
