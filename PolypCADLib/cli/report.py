"""`polypcad report`."""

from pathlib import Path

import click

from PolypCADLib.cli.shared import EXISTING_PATH


@click.command()
@click.argument("folder", metavar="DIR", type=EXISTING_PATH)
@click.option("--dicom", is_flag=True, help="Also write a Segmentation and a TID 1500 report for each scan.")
@click.option("--reader", help="Whose review to follow, if there are several.")
def report(folder: Path, dicom: bool, reader: str | None) -> None:
    """Write report.html and findings.csv into a result folder."""
    from PolypCADLib.reporting.report import write_report

    written = write_report(folder, dicom, reader)
    category = written.category
    click.echo(f"C-RADS {category.code} ({'reviewed' if category.reviewed else 'unreviewed'}). {category.reason}")
    for caution in (*category.limitations, *written.warnings):
        click.echo(f"  {caution}")
    click.echo(f"Wrote {', '.join(path.relative_to(folder).as_posix() for path in written.files)}.")
    for note in written.notes:
        click.echo(note, err=True)


COMMANDS: list[click.Command] = [report]
