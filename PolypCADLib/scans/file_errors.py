"""Errors that name an input file. A file name can identify a patient, so stored text uses the redacted message."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from PolypCADLib.errors import Refusal

DAMAGED = "is truncated or corrupt. Copy or export it again."


class FileRefusal(Refusal):
    """`cause` completes a sentence whose subject is the file at `path`."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"The file '{self.path.name}' {self.cause}"


def get_redacted_message(error: Refusal) -> str:
    return f"A file {error.cause}" if isinstance(error, FileRefusal) else str(error)


@contextmanager
def attribute_errors_to(path: Path) -> Iterator[None]:
    """Add the file name to a Refusal that has none."""
    try:
        yield
    except FileRefusal:
        raise
    except Refusal as error:
        raise FileRefusal(path, f"cannot be used. {error}") from None


@contextmanager
def libraries_silenced() -> Iterator[IO[bytes]]:
    """Catch what C++ readers print: it buries the one plain message, and their paths may name a patient."""
    with tempfile.TemporaryFile(buffering=0) as printed, ExitStack() as undo:
        with suppress(OSError):  # a windowed program has no such stream
            kept = os.dup(2)
            undo.callback(os.close, kept)
            undo.callback(os.dup2, kept, 2)
            os.dup2(printed.fileno(), 2)
        yield printed
