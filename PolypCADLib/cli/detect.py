"""`polypcad detect` and `polypcad demo`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from PolypCADLib.cli.shared import EXISTING_PATH, detection_options, model_option, output_option, progress_bar
from PolypCADLib.imports import import_for_good
from PolypCADLib.progress import part_of
from PolypCADLib.results.options import Options

if TYPE_CHECKING:
    from PolypCADLib.results.study import StudyResult

_overwrite_option = click.option("--overwrite", is_flag=True, help="Replace a result that was made from other scans.")


@click.command()
@click.argument("scans", nargs=-1, required=True, type=click.Path(path_type=Path))
@output_option
@model_option
@click.option("--mask", "masks", multiple=True, type=EXISTING_PATH, help="A corrected colon lumen; one for each scan.")
@_overwrite_option
@detection_options
def detect(
    scans: tuple[Path, ...], output: Path, model: Path | None, masks: tuple[Path, ...], overwrite: bool, **options: Any
) -> None:
    """Find polyps in one to three positions of one patient.

    Each of SCANS is a DICOM folder, or a NRRD, NIfTI or MetaImage file.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # detection uses one, and the others would spin as it loads
    import_for_good("PolypCADLib.scans.reading")
    from PolypCADLib.results.folder import check_output
    from PolypCADLib.scans.reading import find_scans, read_ahead

    check_output(output)
    first, *others = find_scans(scans)
    pending = [read_ahead(first), *others]  # while the other libraries load
    import_for_good("PolypCADLib.pipeline")
    from PolypCADLib import pipeline

    corrections = [pipeline.Correction(mask) for mask in masks]
    with progress_bar() as progress:
        study = pipeline.detect(
            pending,
            output,
            model=model,
            options=Options(**options),
            corrections=corrections,
            overwrite=overwrite,
            progress=progress,
        )
    click.echo("\n".join(_summary(study)))


@click.command()
@output_option
@_overwrite_option
def demo(output: Path, overwrite: bool) -> None:
    """Simulate a patient, find the polyps and write the report."""
    from PolypCADLib import pipeline
    from PolypCADLib.reporting.report import write_report
    from PolypCADLib.results.folder import check_output
    from PolypCADLib.simulation.demo import write_demo_study

    check_output(output)
    with progress_bar() as progress:
        progress(0.0, "Simulating a patient")
        scan_paths = write_demo_study(output / "simulated").scan_paths
        study = pipeline.detect(scan_paths, output, overwrite=overwrite, progress=part_of(progress, 1, 2))
        write_report(output)
    click.echo("\n".join([*_summary(study), f"The polyps are simulated. Open {output / 'report.html'}"]))


def _summary(study: "StudyResult") -> list[str]:
    from PolypCADLib.results.crads import suggest_category
    from PolypCADLib.results.places import format_location

    lines = []
    for number, scan in enumerate(study.scans, 1):
        marked = [each for each in scan.findings if each.marked]
        lines.append(
            f"Scan {number} ({scan.position}): {scan.colon_volume_ml:.0f} mL of colon, "
            f"{len(marked)} of {len(scan.findings)} candidates marked"
        )
        lines += [
            f"  Lesion {each.lesion}: {each.size_mm:.1f} mm, {each.shape}, "
            f"{format_location(each.segment, each.distance_from_anus_mm, ' from the anus')}, "
            f"score {each.probability:.2f}"
            for each in marked
        ]
        lines += [f"  Warning: {warning}" for warning in scan.warnings]
    category = suggest_category(study, None)
    return [*lines, f"Unreviewed suggestion: C-RADS {category.code}. {category.reason}", *category.limitations]


COMMANDS = [demo, detect]
