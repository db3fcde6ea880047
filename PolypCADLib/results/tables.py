"""CSV tables that are safe to open in a spreadsheet, and are read back however it saves them, also as a workbook."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from PolypCADLib.errors import Refusal
from PolypCADLib.results.files import write_atomically
from PolypCADLib.results.workbooks import Lines, is_workbook, read_workbook

_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*(?!\1)([.,]\d*)?")
_MAYBE_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NOTHING = {"na", "n/a", "#n/a", "nan", "null", "-"}
_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "x", "wahr", "vrai"), True)
_FLAGS |= dict.fromkeys(("", "0", "0.0", "false", "no", "n", "falsch", "faux"), False)


@dataclass(frozen=True)
class Row:
    """One line of a table. Columns are named in lower case with underscores, and a missing one reads as empty."""

    cells: dict[str, str]
    table: Path
    line: int
    decimal_marks: str
    """The marks that this table is known to use, which settle what 1,234 means."""

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def refusal(self, problem: str) -> Refusal:
        return Refusal(f"{self.table.name}, line {self.line}: {problem}")

    def word(self, column: str) -> str:
        """The cell in lower case; empty if it says that there is no value."""
        text = self[column].casefold()
        return "" if text in _NOTHING else text

    def number(self, column: str) -> float | None:
        text = self.word(column).replace("\N{MINUS SIGN}", "-").removesuffix("mm").strip()
        if not text:
            return None
        if _MAYBE_GROUPED.fullmatch(text):
            if text[-4] not in self.decimal_marks:
                raise self.refusal(f"{column} {text} could be a decimal or thousands. Write it with fewer decimals.")
        elif grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            raise self.refusal(f'{column} is "{self[column]}". Write a plain number there.')
        return value

    def count(self, column: str) -> int | None:
        value = self.number(column)
        if value is not None and (value < 1 or not value.is_integer()):
            raise self.refusal(f'{column} is "{self[column]}". Write a whole number, from 1.')
        return None if value is None else int(value)

    def flag(self, column: str) -> bool:
        if self.word(column) not in _FLAGS:
            raise self.refusal(f'{column} is "{self[column]}". Write 1 or 0.')
        return _FLAGS[self.word(column)]

    def choice(self, column: str, allowed: Sequence[str]) -> str:
        """One of the allowed words, or empty."""
        if self.word(column) not in ("", *allowed):
            raise self.refusal(f'{column} is "{self[column]}". Write one of: {", ".join(allowed)}.')
        return self.word(column)

    def name(self, column: str) -> str:
        """An identifier that must be there."""
        if not self[column]:
            raise self.refusal(f"{column} is empty. Fill it in on every row.")
        if re.fullmatch(r"\d[.,]\d+E\+\d+", self[column], re.IGNORECASE):
            raise self.refusal(f"a spreadsheet rounded the {column} to {self[column]}. Format that column as text.")
        return self.label(column)

    def label(self, column: str) -> str:
        """The cell as an identifier. pandas writes a whole number as 7.0 if its column has an empty cell."""
        return re.sub(r"^(\d+)[.,]0$", r"\1", self[column])

    def path(self, column: str) -> Path | None:
        """A path in either system's spelling, taken from the table's folder if it is relative."""
        text = self[column].strip('"')
        if not self.word(column):
            return None
        return Path(
            os.path.normpath(self.table.absolute().parent / Path(PureWindowsPath(text).as_posix()).expanduser())
        )


class MissingHeader(Refusal):
    """No line of a table names the required columns."""


def read_table(
    path: Path,
    required: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    sheet_columns: Sequence[str] = (),
) -> list[Row]:
    """The rows below the first line that names every required column. `aliases` maps other headings to columns.

    Of several such sheets in a workbook, the one that has any of the `sheet_columns` is read.
    """
    path, aliases = Path(path), aliases or {}
    if is_workbook(path):
        sheets = {name: _find_header(lines, required, aliases) for name, lines in read_workbook(path).items()}
        tables = {name: table for name, table in sheets.items() if table and any(any(cells) for _, cells in table[1])}
        tables = {name: table for name, table in tables.items() if set(table[0]) & set(sheet_columns)} or tables
        if len(tables) > 1:
            raise Refusal(f"{path.name} has such a table in several sheets: {', '.join(tables)}. Hide all but one.")
        for table in filter(None, (*tables.values(), *sheets.values())):
            return _rows(path, *table, delimiter="")
    else:
        try:
            text = path.read_text(encoding="utf-8-sig")
            for delimiter in ",;\t|":
                reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
                if csv_table := _find_header(((reader.line_num, cells) for cells in reader), required, aliases):
                    return _rows(path, *csv_table, delimiter)
        except (UnicodeDecodeError, csv.Error):
            raise Refusal(f'{path.name} is not a table in UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.') from None
    raise MissingHeader(f"{path.name} has no header line with the columns {', '.join(required)}. Add one.")


def _find_header(
    lines: Iterable[tuple[int, list[str]]], required: Sequence[str], aliases: Mapping[str, str]
) -> tuple[list[str], Lines] | None:
    """Return the column names, and the lines below the header without its repetitions."""
    cleaned = ((number, [_unescaped(cell) for cell in cells]) for number, cells in lines)
    for _, headings in cleaned:
        names = list(map(_column_name, headings))
        # A column under its own name takes precedence over a synonym, which is then an extra column.
        columns = [name if aliases.get(name) in names else aliases.get(name, name) for name in names]
        if any(columns) and set(required) <= set(columns):
            return columns, [(number, cells) for number, cells in cleaned if list(map(_column_name, cells)) != names]
    return None


def write_table(path: Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str] = ()) -> None:
    """Replace the file in one step."""
    write_atomically(Path(path), table_bytes(rows, columns))


def table_bytes(rows: Iterable[Mapping[str, object]], columns: Sequence[str] = ()) -> bytes:
    """A table with `columns` first. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows, text = list(rows), io.StringIO()
    columns = list(dict.fromkeys([*columns, *(column for row in rows for column in row)]))
    lines: list[Sequence[object]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(text).writerows([_escaped(cell) for cell in line] for line in lines)
    # Excel needs the byte-order mark to show accents; scripts are happier without it.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def path_cell(path: Path | None, table: Path) -> str:
    """A path as `Row.path` reads it: relative if it lies under the table's folder, so that both can move together."""
    if path is None:
        return ""
    path, folder = Path(path).absolute(), Path(table).absolute().parent
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _rows(path: Path, columns: list[str], lines: Lines, delimiter: str) -> list[Row]:
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise Refusal(f"{path.name} has two columns for {twice[0]}. Remove or rename one.")
    lines = [(line, cells) for line, cells in lines if any(cells)]
    measures = [cell for _, cells in lines for name, cell in zip(columns, cells, strict=False) if name.endswith("_mm")]
    clear = "".join(cell for cell in measures if _NUMBER.fullmatch(cell) and not _MAYBE_GROUPED.fullmatch(cell))
    marks = "".join(mark for mark in ".," if mark in clear) or ("," if delimiter == ";" else ".")
    rows = [Row(dict(zip(columns, cells, strict=False)), path, line, marks) for line, cells in lines]
    for row, (_, cells) in zip(rows, lines, strict=True):
        if any(cells[len(columns) :]):
            raise row.refusal(f'it has more cells than the header. Put quotes round any that holds "{delimiter}".')
    return rows


def _column_name(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def _escaped(cell: object) -> object:
    if isinstance(cell, float) and math.isnan(cell):
        return None
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescaped(cell: str) -> str:
    cell = cell.replace("\N{NO-BREAK SPACE}", " ").replace("\N{NARROW NO-BREAK SPACE}", " ").strip()
    if kept_as_text := re.fullmatch(r'="(.*)"', cell):
        return kept_as_text[1]
    return cell[1:] if cell.startswith("'") and (_FORMULA.match(cell) or cell[1:].isdigit()) else cell
