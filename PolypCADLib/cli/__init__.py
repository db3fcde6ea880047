"""The `polypcad` command. Commands import their work only when they run, so that help is quick."""

import click

from PolypCADLib import __version__
from PolypCADLib.cli import colon_classifier, detect, report, research, simulate, train
from PolypCADLib.problems import EXPECTED, message_for


class _PlainErrors(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except EXPECTED as error:
            raise click.ClickException(message_for(error)) from None


@click.group(
    cls=_PlainErrors,
    commands=[
        command
        for module in (detect, report, research, simulate, train, colon_classifier)
        for command in module.COMMANDS
    ],
)
@click.version_option(__version__)
def main() -> None:
    """Find, outline and measure colon polyps in CT colonography. Research software, not a medical device."""
