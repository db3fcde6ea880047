"""The parts of the workstation that have a package of their own: review and cohort.

Each has a module `plugin` with:

- `Logic(workstation)`, whose instance becomes the attribute of `PolypCADLogic` that is named after the package;
- `SECTIONS`, a list of `Section` classes for the panel;
- `self_test(test, panel)`, which goes on from the demo study that the self-test has opened.
"""

import importlib
from types import ModuleType


def load() -> dict[str, ModuleType]:
    """They import the workstation in turn, so it cannot import them at the top of a file."""
    return {name: importlib.import_module(f"{__package__}.{name}.plugin") for name in ("review", "cohort")}
