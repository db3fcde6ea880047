"""What the commands have in common."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from PolypCADLib.progress import Progress
from PolypCADLib.results.options import CHOICES

EXISTING_PATH = click.Path(exists=True, path_type=Path)
output_option = click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="Where to write.")
model_option = click.option("--model", type=EXISTING_PATH, help="A trained model, in place of the shipped one.")


_OPTION_HELP = {
    "classifier": "What scores the candidates. All but the ensemble are Lu's.",
    "shape_feature": "What the voxel model takes as shape.",
    "prior": "The voxel model's prior.",
    "rank_by": "The order of the findings.",
}


def detection_options(command: Callable) -> Callable:
    """Give a command one option for each field of Options."""
    command = click.option("--ye-filter", is_flag=True, help="Filter the candidates before outlining them.")(command)
    for name, choices in reversed(CHOICES.items()):
        flag, kind = f"--{name.replace('_', '-')}", click.Choice(choices)
        command = click.option(flag, type=kind, default=choices[0], show_default=True, help=_OPTION_HELP[name])(command)
    return command


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show progress and the time left on a terminal."""
    from tqdm import tqdm

    from PolypCADLib.kernels import when_compiling

    when_compiling(lambda: tqdm.write("Compiling for this computer. Only the first run waits for this.", sys.stdout))
    layout = "{percentage:3.0f}% |{bar:25}| {elapsed}<{remaining} {desc}"
    with tqdm(total=1.0, bar_format=layout, leave=False, disable=None) as bar:

        def show(done: float, step: str) -> None:
            bar.n = done
            bar.set_description_str(step)

        yield show
