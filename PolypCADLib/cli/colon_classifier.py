"""`polypcad rebuild-colon-classifier`."""

from pathlib import Path

import click

from PolypCADLib.cli.shared import output_option


@click.command("rebuild-colon-classifier")
@output_option
@click.option("--scans", default=500, show_default=True, type=click.IntRange(3), help="How many scans to simulate.")
@click.option("--workers", default=2, show_default=True, type=click.IntRange(1), help="Processes, of 1.5 GB each.")
def rebuild_colon_classifier(output: Path, scans: int, workers: int) -> None:
    """Train again the classifier that tells colon from small bowel, stomach and bone."""
    from PolypCADLib.research.colon_training import rebuild_classifier

    output.parent.mkdir(parents=True, exist_ok=True)
    rebuild_classifier(output, scans, workers)
    click.echo(f"Wrote {output}. To use it, replace PolypCADLib/colon/cell_classifier.npz.")


COMMANDS = [rebuild_colon_classifier]
