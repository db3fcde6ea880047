"""`polypcad train`, `polypcad experiments` and `polypcad rebuild-model`."""

from pathlib import Path
from typing import Any

import click

from PolypCADLib.cli.shared import EXISTING_PATH, model_option, output_option, progress_bar

_cohort_argument = click.argument("cohort", type=EXISTING_PATH)
_truth_option = click.option("--truth", required=True, type=EXISTING_PATH, help="The known lesions.")


@click.command()
@_cohort_argument
@_truth_option
@output_option
@click.option("--folds", default=3, show_default=True, help="For cross-validation by patient.")
@click.option("--feature-table", type=click.Path(path_type=Path), help="Also write each candidate's features as CSV.")
@click.option("--from-scratch", is_flag=True, help="Do not blend with the shipped model. Needs masks, and many polyps.")
def train(cohort: Path, truth: Path, output: Path, **settings: Any) -> None:
    """Fit a model to a cohort with known lesions."""
    from PolypCADLib.research import training

    with progress_bar() as progress:
        model = training.train(cohort, truth, output, progress=progress, **settings)
    click.echo(f"Wrote model {model.hash}, from {model.card['scans']} scans. Cross-validated by patient:")
    for name, figures in model.card["cross_validation"].items():
        click.echo(f"  {name}: " + ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in figures.items()))
    for line in model.card["comparison_summary"]:
        click.echo(line)


@click.command()
@_cohort_argument
@_truth_option
@output_option
@model_option
def experiments(cohort: Path, truth: Path, output: Path, model: Path | None) -> None:
    """Repeat the two papers' experiments on a cohort."""
    from PolypCADLib.models.model import load_model
    from PolypCADLib.research.examples import cohort_scans
    from PolypCADLib.research.experiments import run_experiments

    with progress_bar() as progress:
        run_experiments(cohort_scans(cohort, truth), output, load_model(model), progress)
    click.echo(f"See {output / 'experiments.html'}")


@click.command("rebuild-model")
@click.argument("real_scan", type=EXISTING_PATH)
@click.option("--cache", required=True, type=click.Path(path_type=Path), help="A folder for 40 GB of simulated scans.")
@output_option
def rebuild_model(real_scan: Path, cache: Path, output: Path) -> None:
    """Train the shipped model again. REAL_SCAN is the series that its card names."""
    from PolypCADLib.research import recipe

    with progress_bar() as progress:
        recipe.rebuild_model(real_scan, cache, output, progress)


COMMANDS = [train, experiments, rebuild_model]
