"""Desktop Slicer's stand-in: its real scene, logics and displayable managers, under PythonQt's conventions."""

import os

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")
