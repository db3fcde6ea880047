"""The commands for cohorts."""

from pathlib import Path
from typing import Any

import click

from PolypCADLib.cli.shared import EXISTING_PATH, detection_options, model_option, output_option, progress_bar

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_truth_option = click.option(
    "--truth",
    type=EXISTING_PATH,
    required=True,
    multiple=True,
    help="Any source that `polypcad truth` takes. Repeatable.",
)


@click.command()
@click.argument("tree", type=_FOLDER)
@output_option
def cohort(tree: Path, output: Path) -> None:
    """Make a cohort table from a folder tree of DICOM studies.

    Patients get pseudonyms, unless their headers say that the identity was removed. The key is a separate file.
    """
    from PolypCADLib.research.discovery import make_cohort

    with progress_bar() as progress:
        found = make_cohort(tree, output, progress)
    click.echo(found.account(output))


@click.command()
@click.argument("cohort", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@output_option
@model_option
@detection_options
@click.option("--workers", type=click.IntRange(1), help="Patients at a time. By default one a core, if memory allows.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers see the same folders.")
def batch(
    cohort: Path, output: Path, model: Path | None, workers: int | None, scheduler: str | None, **options: Any
) -> None:
    """Detect polyps in every patient of a cohort. Run it again to resume, or to redo what changed or failed."""
    from PolypCADLib.research.batch import run_batch
    from PolypCADLib.results.batches import QUALITY_PAGE, account_of
    from PolypCADLib.results.options import Options

    cases = run_batch(
        cohort,
        output,
        model=model,
        options=Options(**options),
        workers=workers,
        scheduler=scheduler,
        progress=lambda _, step: click.echo(step, err=True),  # lines, not a bar: a night's run is read from its log
    )
    click.echo(f"{account_of(cases)}\nCheck their colons in {output / QUALITY_PAGE}")
    if any(case.problem for case in cases):
        raise SystemExit(1)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=EXISTING_PATH)
@output_option
@click.option("--reader", help="Whose reviews to take, where there are several.")
@click.option("--cohort", type=EXISTING_PATH, help="A cohort table or batch, whose pseudonyms and scan numbers to use.")
def truth(sources: tuple[Path, ...], output: Path, reader: str | None, cohort: Path | None) -> None:
    """Make one truth table.

    A source is a truth table (CSV or Excel), a cohort with an "annotation" column of Slicer markups or segmentations,
    a folder of reviewed results, or TCIA's ACRIN spreadsheets. A later source's patient replaces an earlier one's.
    """
    from PolypCADLib.research.truth_sources import make_truth

    click.echo(f"{make_truth(sources, output, reader, cohort).census()}: {output}")


@click.command()
@click.argument("folder", type=_FOLDER)
@_truth_option
@click.option("-o", "--output", type=click.Path(path_type=Path), help="A folder to write to, in place of the batch's.")
@click.option("--threshold", type=click.FloatRange(0, 1), help="An operating point, in place of the model's.")
@click.option("--read", metavar="READER[/MODE]", help="Evaluate a reader's finished reads, in place of the detector.")
@click.option("--against", type=_FOLDER, help="Compare with another batch of the same cohort.")
@click.option("--against-read", metavar="READER[/MODE]", help="Compare with a reader's finished reads.")
@click.option(
    "--pictures", "picture_count", type=click.IntRange(0), default=8, show_default=True, help="Of each kind of error."
)
def evaluate(folder: Path, truth: tuple[Path, ...], **settings: Any) -> None:
    """Measure a batch against its truth: FROC, diagnosis by patient, size and outline."""
    from PolypCADLib.research import evaluation
    from PolypCADLib.results.batches import EVALUATION_PAGE

    with progress_bar() as progress:
        figures = evaluation.evaluate(folder, truth, progress=progress, **settings)
    click.echo(
        "\n".join([*figures["headlines"], *figures["notes"], str((settings["output"] or folder) / EVALUATION_PAGE)])
    )


@click.command()
@click.argument("folder", type=_FOLDER)
@_truth_option
@output_option
@click.option(
    "--size", "size_mm", type=click.IntRange(1), default=6, show_default=True, help="The mm that make a case positive."
)
def mrmc(folder: Path, truth: tuple[Path, ...], output: Path, size_mm: int) -> None:
    """Export a reader study as a table of readers, cases and modalities."""
    from PolypCADLib.research.mrmc import write_mrmc_table

    click.echo("\n".join([*write_mrmc_table(folder, truth, output, size_mm), str(output)]))


COMMANDS: list[click.Command] = [cohort, batch, truth, evaluate, mrmc]
