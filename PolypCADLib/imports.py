"""Loading the heavy modules, in a process that PolypCAD owns."""

import gc
import importlib
import sys
from types import ModuleType


def import_for_good(name: str) -> ModuleType:
    """Keep the garbage collector off a module and its libraries, which it would search in vain until the exit."""
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[name]
