"""Stands in for PythonSlicer: it starts Python as a child, so killing it leaves that Python running."""

import subprocess
import sys

sys.exit(1 if subprocess.call([sys.executable, *sys.argv[1:]]) else 0)
