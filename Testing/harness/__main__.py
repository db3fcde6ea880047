"""Run the module's self-test in the harness: `python -m Testing.harness [path/to/PolypCAD.py]`."""

import sys
import tempfile
import unittest
from pathlib import Path

from Testing.harness.limits import block_what_slicer_lacks

block_what_slicer_lacks()

from Testing.harness.application import CHECKOUT, Application  # noqa: E402

# As in Slicer, the module has to find its own library.
sys.path = [entry for entry in sys.path if Path(entry).resolve() != CHECKOUT.resolve()]

with tempfile.TemporaryDirectory() as folder:
    application = Application(folder, *sys.argv[1:])
    application.watch_for_errors()
    application.use_this_environment()
    outcome = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromModule(application.module))
    application.unload_module()
print("Tested", sys.modules["PolypCADLib"].__path__[0], *application.errors, sep="\n")
sys.exit(not outcome.wasSuccessful() or not outcome.testsRun or bool(outcome.skipped or application.errors))
