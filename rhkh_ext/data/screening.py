"""What a column holds, and whether its values can be the names of entities."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rhkh_ext.data.facts import Ids
from rhkh_ext.data.names import ISO_DATE, NUMBER, column_key, show_all
from rhkh_ext.data.options import Notes
from rhkh_ext.data.rows import EMPTY, Rows, matching

ENOUGH_ROWS = 20  # With fewer rows, a column can be constant or free of repeats by chance.
_ROW_ID = r"(?i)(instance|statement|stmt|fact|row|id|f|#)[ _:-]?\d+"
_WEIGHT_HEADINGS = {"weight", "confidence", "probability"}
_FRACTION = r"[+-]?\d*\.\d*[1-9].*|.*[eE]-\d+"
_FROM_0_TO_1 = r"0?\.\d+|[01](\.0*)?|.*[eE]-\d+"
_MAX_STEPS = 20  # The few steps of a scale, such as half stars, can be names.


class Column:
    """One column's values, judged from a sample of the rows."""

    def __init__(self, rows: Rows, index: int) -> None:
        self.rows, self.index = rows, index
        self.cells = rows.sample.column(index)
        self.values = np.unique(self.cells[self.cells != EMPTY])
        self.count = len(self.values)

    def holds(self, pattern: str, share: float = 1) -> bool:
        """Whether at least that share of the distinct values match the regular expression."""
        names = self.rows.names.take(self.values)
        return bool(self.count and matching(names, f"^({pattern})$").mean() >= share)

    @property
    def is_typed(self) -> bool:
        return self.holds(f"{NUMBER}|{ISO_DATE}", 0.9)

    @cached_property
    def is_integer(self) -> bool:
        return self.holds(r"-?\d{1,18}")

    @property
    def numbers(self) -> Ids:
        """The distinct values of a column of integers."""
        return self.rows.names.take(self.values).cast("int64").to_numpy()

    @property
    def stems(self) -> set[str]:
        """The names without any number at their end."""
        return {name.rstrip("0123456789_") for name in self.rows.spell(self.values)} - {""}

    @cached_property
    def shared(self) -> float:
        """The share of the column's names that also stand where entities do."""
        rows = self.rows.sample
        # Beside a predicate, the other odd columns may hold qualifiers, which are predicates too.
        elsewhere = rows.columns() % 2 == 0 if self.index % 2 else rows.columns() != self.index
        return np.isin(self.values, rows.cells[elsewhere]).sum() / max(1, self.count)

    @property
    def decides_width(self) -> bool:
        """Whether rows with the same value here have the same length."""
        widths = self.rows.sample.widths
        _, first, inverse = np.unique(self.cells, return_index=True, return_inverse=True)
        return bool(np.mean(widths == widths[first[inverse]]) >= 0.95)

    @property
    def is_unique(self) -> bool:
        """Whether nearly every row has a value of its own."""
        return self.count >= 0.9 * len(self.cells)

    @property
    def is_constant(self) -> bool:
        is_likely = self.count == 1 and len(self.rows) >= 2 * ENOUGH_ROWS
        return is_likely and bool((self.rows.column(self.index) == self.values[0]).all())

    @property
    def numbers_rows(self) -> bool:
        """Whether the values are like `instance7`, or are integers that fill a range."""
        if not (self.is_unique and self.is_integer):
            return self.is_unique and self.holds(_ROW_ID)
        slack = 1.25 if len(self.rows) >= ENOUGH_ROWS else 1
        return bool(np.ptp(self.numbers) < slack * len(self.rows))

    def objection(self, heading: str = "", has_relations: bool = False) -> str | None:
        """What the column holds, if that cannot be the names of entities."""
        if self.is_constant:
            return "one value throughout"
        if self.holds(r'(?s)\{\s*(["\'].*:.*)?\}'):
            return "JSON"
        if len(self.cells) < 5 or not self.holds(NUMBER, 0.9):
            return None
        if column_key(heading) in _WEIGHT_HEADINGS and (has_relations or not self.is_integer):
            return "weights"
        if not self.holds(_FRACTION, 0.5):
            return None
        if self.holds(_FROM_0_TO_1):
            return "confidences"
        return "measurements" if self.count > _MAX_STEPS else None


def note_left_out(rows: Rows, what: str, reason: str, notes: Notes) -> None:
    advice = "name it in `ordered`" if reason == "measurements" else "list it in `columns`"
    notes.warn(f"{rows.origin.name}: left out {what}, which holds {reason}. To keep it, {advice}")


def warn_of_telling_columns(
    rows: Rows, header: Sequence[str], chosen: Sequence[int], relations: int | None, notes: Notes
) -> None:
    """Reports columns that give each other away, and columns whose values never recur."""
    if len(rows) < 5 * ENOUGH_ROWS:
        return
    by_pattern = defaultdict(list)
    for index in chosen if relations is None else [relations, *chosen]:
        # Two columns determine each other if their values repeat in the same rows.
        cells = rows.sample.column(index)[:5_000]
        values, first, inverse = np.unique(cells, return_index=True, return_inverse=True)
        if 2 <= np.count_nonzero(values) <= np.count_nonzero(cells) - ENOUGH_ROWS:
            by_pattern[first[inverse].tobytes()].append(header[index])
    if groups := [names for names in by_pattern.values() if len(names) > 1]:
        notes.warn(
            f"{rows.origin.name}: the columns {'; and '.join(map(show_all, groups))} determine "
            "each other. They give the answer away, so any accuracy will be too high. Choose one "
            "of each group with `columns`"
        )
    once = np.bincount(rows.cells) == 1
    if unique := [header[index] for index in chosen if once[rows.column(index)].all()]:
        notes.warn(
            f"{rows.origin.name}: no value in {show_all(unique)} occurs twice, so nothing can be "
            "learnt about them. Choose the other columns with `columns`"
        )
