"""Start the worker: `PythonSlicer __main__.py <folder of private packages>`."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    # Slicer's launcher puts its own packages ahead of PYTHONPATH, so the private ones go in front here.
    sys.path[:1] = [sys.argv[1], str(Path(__file__).parents[2])]
    # A batch's processes import joblib before they are told the path. They do not start through the launcher.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.argv[1], os.environ.get("PYTHONPATH")]))
    from PolypCADLib.worker.server import serve

    serve()
