"""Numbers as spreadsheets write them, in any locale."""

import math
import re

_THOUSANDS_SPACE = re.compile(r"(?<=\d) (?=\d{3}\b)")
_ONE_GROUP = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")
# With both marks, the last one is the decimal mark.
_BOTH_MARKS = re.compile(r"-?[1-9]\d{0,2}(?P<thousands>[.,])\d{3}(?!(?P=thousands))[.,]\d+")
_SURE_DECIMAL = r"(?<![\d.,])(?:0|\d{{4,}}){0}\d|\d{0}(?:\d{{1,2}}|\d{{4,}})(?!\d)"
_MARK_NAMES = {",": "comma", ".": "point"}


def plain_number(cell: str) -> float | None:
    try:
        value = float(cell)
    except ValueError:
        return None
    return value if math.isfinite(value) and abs(value) < 2**53 else None


def local_number(cell: str) -> float | None:
    """A lone comma or point is a decimal mark. `Marks` tells where that is in doubt."""
    cell = _THOUSANDS_SPACE.sub("", cell).replace("\N{MINUS SIGN}", "-")
    if both := _BOTH_MARKS.fullmatch(cell):
        cell = cell.replace(both["thousands"], "")
    return plain_number(cell.replace(",", "."))


class Marks:
    """What one file's other numbers say about 1,296 and 1.296."""

    def __init__(self, text: str) -> None:
        self._decimal = {mark for mark in ",." if re.search(_SURE_DECIMAL.format(re.escape(mark)), text)}

    def doubt(self, box: list[str], separator: str) -> str | None:
        """Why one of a box's cells could be read in two ways, if one could."""
        for cell in box:
            if (found := _ONE_GROUP.fullmatch(cell)) and self._may_group(found[1], box, separator):
                return f"the {_MARK_NAMES[found[1]]} in {cell} may mark decimals or thousands"
        return None

    def _may_group(self, mark: str, box: list[str], separator: str) -> bool:
        if mark == "." and separator in ", ":
            return False  # Locales that group with points part their cells otherwise.
        if mark == "," and (separator == "," or "." in self._decimal):
            return True
        # A program that writes three decimals gives them to every coordinate.
        return mark not in self._decimal and not all(_ONE_GROUP.fullmatch(cell) for cell in box)
