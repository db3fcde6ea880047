"""The terms that researchers write in tables, mapped to PolypCAD's own."""

import re

from PolypCADLib.results.findings import SEGMENTS, SHAPES
from PolypCADLib.results.tables import Row
from PolypCADLib.scans.scan import MOST_POSITIONS

POSITIONS = ("supine", "prone", "decubitus")
"""In the order in which scans that a table names by position are numbered."""

_POSITION_PATTERNS = {
    "supine": r"sup|supi|supine|[hf]fs",
    "prone": r"pron|prone|[hf]fp",
    "decubitus": r"((left|right) )?(lateral|(lateral )?decub(itus)?)|[lr]ld|[hf]fd[lr]",
}
_SEGMENT_PATTERNS = {
    "rectum": r"rect(um|al)",
    "sigmoid": r"sigm(a|oid|oideum)",
    "descending": r"desc(ending|endens)?",
    "transverse": r"transvers(e|um)",
    "ascending": r"asc(ending|endens)?",
    "cecum": r"c[ao]?ec(um|al)",
}
_SHAPE_PATTERNS = {
    "sessile": r"sessile|(0 )?is",
    "pedunculated": r"pedunculated|stalked|(0 )?ip",
    "flat": r"flat( elevated)?|(0 )?ii[ab]",
    "mass": r"mass",
}
_FILLER_WORDS = {"colon", "polyp", "lesion", "paris", "position", "scan"}


def parse_segment(row: Row) -> str:
    return _parse_term(row, "segment", _SEGMENT_PATTERNS, SEGMENTS)


def parse_shape(row: Row) -> str:
    return _parse_term(row, "shape", _SHAPE_PATTERNS, SHAPES)


def parse_scan(row: Row) -> tuple[int | None, str]:
    """Return the row's scan number, and the position if the row names its scan by that.

    The number of a scan that is named by position is provisional, until the table is matched to a cohort.
    """
    position = _parse_term(row, "scan_position", _POSITION_PATTERNS, POSITIONS)
    if not position:
        position = match_position(row["scan"] if row.word("scan") else row["position"])
    if position:
        return POSITIONS.index(position) + 1, position
    if row.word("scan")[:1].isalpha():
        raise row.refusal(f'scan is "{row["scan"]}". Write 1 to {MOST_POSITIONS}, or one of: {", ".join(POSITIONS)}.')
    return row.count("scan"), ""


def match_position(text: str) -> str:
    """Return the position that `text` stands for, or an empty string."""
    return _match_term(text, _POSITION_PATTERNS)


def _parse_term(row: Row, column: str, patterns: dict[str, str], terms: tuple[str, ...]) -> str:
    return _match_term(row[column], patterns) or row.choice(column, terms)


def _match_term(text: str, patterns: dict[str, str]) -> str:
    words = " ".join(word for word in re.findall(r"[^\W_]+", text.casefold()) if word not in _FILLER_WORDS)
    return next((term for term, pattern in patterns.items() if re.fullmatch(pattern, words)), "")
