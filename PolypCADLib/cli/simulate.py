"""`polypcad simulate`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from PolypCADLib.cli.shared import output_option, progress_bar
from PolypCADLib.errors import Refusal
from PolypCADLib.simulation.cohorts import ABDOMEN_SETTINGS, SMALL_SETTINGS, TEST_SEEDS, TEST_SETTINGS, cohort_seeds
from PolypCADLib.simulation.settings import GRAVITY_LPS, Settings


@click.command()
@output_option
@click.option("--patients", default=1, show_default=True, help="How many patients. Each takes about 500 MB.")
@click.option("--seed", default=0, show_default=True, help="Cohorts with different seeds share no patient.")
@click.option("--dicom", is_flag=True, help="Write DICOM series in place of NRRD files.")
@click.option("--small", is_flag=True, help="Small patients on a coarse grid, for quick trials.")
@click.option(
    "--position",
    "positions",
    multiple=True,
    type=click.Choice(list(GRAVITY_LPS)),
    help="Give it once for each scan.  [default: supine, prone]",
)
@click.option("--polyps", type=(int, int), metavar="MIN MAX", help="Polyps of 6 mm or more in a patient.")
@click.option("--masses", type=float, help="The mean number of cancers and carpet lesions in a patient.")
@click.option("--noise-hu", type=(float, float), metavar="MIN MAX", help="The range of the noise.")
@click.option("--tagged-share", type=float, help="The share of patients with tagged residue.")
@click.option("--packed-abdomen", is_flag=True, help="Packed small bowel, thin shared walls and redundant colons.")
@click.option("--test-cohort", is_flag=True, help="Write the fixed cohort behind the reported figures.")
@click.pass_context
def simulate(
    context: click.Context,
    output: Path,
    patients: int,
    seed: int,
    dicom: bool,
    small: bool,
    packed_abdomen: bool,
    test_cohort: bool,
    **changes: Any,
) -> None:
    """Simulate patients, and write their scans, cohort.csv and truth.csv."""
    from PolypCADLib.simulation.writing import write_simulated_cohort

    if test_cohort:
        fixed = ("patients", "seed", "small", "packed_abdomen", *changes)
        if any(context.get_parameter_source(name) != ParameterSource.DEFAULT for name in fixed):
            raise Refusal("The test cohort is fixed. With --test-cohort, give only --output and --dicom.")
        seeds, settings = TEST_SEEDS, TEST_SETTINGS
    else:
        given = {name: value for name, value in changes.items() if value not in (None, ())}
        if small and packed_abdomen:
            raise Refusal("A packed abdomen needs a full-size patient. Give --small or --packed-abdomen, not both.")
        base = SMALL_SETTINGS if small else ABDOMEN_SETTINGS if packed_abdomen else Settings()
        seeds, settings = cohort_seeds(seed, patients), replace(base, **given)
    with progress_bar() as progress:
        lesions = write_simulated_cohort(output, seeds, settings, dicom=dicom, progress=progress)
    count = len({(lesion.patient, lesion.lesion) for lesion in lesions})
    click.echo(f"Simulated patients: {len(seeds)}. Lesions: {count}. See {output / 'cohort.csv'} and truth.csv.")


COMMANDS = [simulate]
