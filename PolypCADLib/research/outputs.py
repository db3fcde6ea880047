"""Writing a cohort's pages and tables without overwriting a file that someone else made or edited."""

import json
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.results.files import locked, refusing_damage, write_atomically
from PolypCADLib.results.records import to_json

_LEDGER = ".polypcad-files.json"


def check_own(folder: Path, names: Collection[str]) -> None:
    """Refuse now, before any work, what `write_own` would refuse."""
    made = _made(folder)
    if foreign := [name for name in names if name not in made and (folder / name).exists()]:
        raise Refusal(f"The output holds a {foreign[0]} that PolypCAD did not make. Move it, or choose another folder.")


def write_own(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace each file in one step. One that was edited since it was written is kept, under another name."""
    with locked(folder):
        check_own(folder, files)
        made = _made(folder)
        for name, content in files.items():
            path, known = folder / name, [zlib.crc32(content)]
            if path.exists():
                if (crc := zlib.crc32(path.read_bytes())) in made[name]:
                    known.append(crc)  # a kill may leave either
                else:
                    path.replace(path.with_stem(f"{path.stem}-edited-{crc:08x}"))
            made[name] = known
        write_atomically(folder / _LEDGER, to_json(made))
        for name, content in files.items():
            write_atomically(folder / name, content)


def check_new(path: Path) -> None:
    """For the tables that users go on to edit."""
    if path.exists():
        raise Refusal(f"{path.name} exists already. Give a new file's name, or remove that one first.")


def some_of(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _made(folder: Path) -> dict[str, list[int]]:
    with refusing_damage(_LEDGER, "Remove it, with the tables and pages beside it."):
        return dict(json.loads((folder / _LEDGER).read_bytes())) if (folder / _LEDGER).exists() else {}
