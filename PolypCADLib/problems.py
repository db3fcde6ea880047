"""What the command and the panel say when work fails."""

from PolypCADLib.errors import Refusal

EXPECTED = (Refusal, OSError, MemoryError)
"""The errors that are no bug, and need no traceback."""


def message_for(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory. Close other programs, and try again."
    if isinstance(error, EXPECTED):
        return str(error)
    return f"PolypCAD failed ({error!r}). Slicer's error log has the details."
