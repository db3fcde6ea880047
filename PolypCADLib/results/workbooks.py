"""Excel workbooks as rows of text. Slicer does not bundle the parser, so only the worker and the CLI call this."""

from pathlib import Path

from PolypCADLib.errors import Refusal

Lines = list[tuple[int, list[str]]]
"""Each row's number, from 1, and its cells."""
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in WORKBOOK_SUFFIXES


def read_workbook(path: Path) -> dict[str, Lines]:
    """Return the visible sheets by name. A formula gives its stored value, and rows merged in one column repeat it."""
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

    sheets = {}
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            for metadata in workbook.sheets_metadata:
                if (metadata.typ, metadata.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible):
                    sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
                    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                    rows = [[_format_cell(value) for value in row] for row in values]
                    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
                        for row in rows[first_row + 1 : last_row + 1]:
                            row[column : column + 1] = rows[first_row][column : column + 1]
                    sheets[metadata.name] = list(enumerate(rows, 1))
    except PasswordError:
        raise Refusal(f"{path.name} is protected by a password. Save a copy without one.") from None
    except CalamineError as error:
        remedy = 'Save it again as .xlsx or as "CSV UTF-8".'
        raise Refusal(f"{path.name} cannot be read as an Excel workbook ({error}). {remedy}") from None
    return sheets


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        # An exponent marks the point as a decimal point, where 1.234 in a text cell could be thousands.
        text = f"{value:.15g}"
        return f"{text}e0" if text[-4:-3] == "." else text
    return str(getattr(value, "value", value))  # an error cell, such as #DIV/0!, has its text in `value`
