"""Writing CSV and TSV that a spreadsheet shows as text and never runs."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

# An apostrophe before a formula's first character. The reader takes one off again.
GUARDED = r"^'('*[=+\-@\t\n])"
_FORMULA = re.compile(r"'*[=+\-@\t\n]")
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SUSPECT_STARTS = frozenset("'=+-@\t\n")


def as_text(name: str) -> str:
    """`=SUM(A1)` becomes `'=SUM(A1)`; a name that is no formula stays as it is."""
    name = name.replace("\r", "\n")  # the csv module would leave a return unquoted
    is_formula = name[:1] in _SUSPECT_STARTS and _FORMULA.match(name)
    return "'" + name if is_formula and not _SIGNED_NUMBER.fullmatch(name) else name


class RowWriter:
    """A `csv.writer` that passes every string through `as_text`. Open `file` with `newline=""`."""

    def __init__(self, file: TextIO, separator: str = ",") -> None:
        self._writer = csv.writer(file, delimiter=separator, lineterminator="\n")

    def writerow(self, row: Iterable[Any]) -> None:
        self.writerows([row])

    def writerows(self, rows: Iterable[Iterable[Any]]) -> None:
        self._writer.writerows(
            [as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )
