"""What a column holds, and whether its values can be the names of entities."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rhkh_ext.data.facts import Ids
from rhkh_ext.data.layouts import find_columns
from rhkh_ext.data.names import ISO_DATE, NUMBER, column_key, show, show_all
from rhkh_ext.data.options import Notes, Options
from rhkh_ext.data.rows import EMPTY, Rows, matching, occurring

ENOUGH_ROWS = 20  # With fewer rows, a column can be constant or free of repeats by chance.
_MANY_ROWS = 100
_INDEX_HEADINGS = {"", "unnamed:_0", "__index_level_0__"}  # as pandas leaves them
_ID_WORDS = {"#", "id", "index", "no", "no.", "row", "row_id", "fact_id", "instance"}
ID_HEADINGS = _INDEX_HEADINGS | _ID_WORDS
_WEIGHT_HEADINGS = {"weight", "confidence", "probability"}
_ROW_ID = r"(?i)(instance|statement|stmt|fact|row|id|f|#)[ _:-]?\d+"
_INTEGER = r"-?\d{1,18}"
_FRACTION = r"[+-]?\d*\.\d*[1-9].*|.*[eE]-\d+"
_FROM_0_TO_1 = r"0?\.\d+|[01](\.0*)?|.*[eE]-\d+"
_JSON = r'(?s)\{\s*(["\'].*:.*)?\}'
_MAX_STEPS = 20  # The few steps of a scale, such as half stars, can be names.
_CONSTANT = "one value throughout"


class Column:
    """One column's values, judged from a sample of the rows. Place -1 is each row's last cell."""

    def __init__(self, rows: Rows, place: int) -> None:
        self.rows, self.place = rows, place
        self.heading = column_key(rows.header[place]) if rows.header else None
        self.cells = rows.sample.column(place)
        ordered = np.sort(self.cells)  # This is several times as quick as `np.unique`.
        self.values = ordered[np.diff(ordered, prepend=EMPTY) > 0]
        self.count = len(self.values)
        self.is_unique = self.count >= 0.9 * len(self.cells)
        self.examples = rows.names.take(self.values[:: 1 + self.count // 500])

    def holds(self, pattern: str, share: float = 1) -> bool:
        """Whether at least that share of the distinct values match the regular expression."""
        return bool(self.count and matching(self.examples, f"^({pattern})$").mean() >= share)

    @cached_property
    def is_typed(self) -> bool:
        return self.holds(f"{NUMBER}|{ISO_DATE}", 0.9)

    @cached_property
    def is_integer(self) -> bool:
        return self.holds(_INTEGER)

    @cached_property
    def integers(self) -> Ids:
        names = self.rows.names.take(self.values)
        return names.filter(matching(names, f"^{_INTEGER}$")).cast("int64").to_numpy()

    @cached_property
    def shared(self) -> float:
        """The share of the column's names that also stand where entities do."""
        sample = self.rows.sample
        elsewhere = sample.places != self.place
        if self.place % 2 and self.heading is None:
            elsewhere = sample.places % 2 == 0  # The other odd columns may hold qualifiers.
        is_shared = occurring(sample.cells[elsewhere], len(sample.names))[self.values]
        return is_shared.sum() / max(1, self.count)

    @property
    def numbers_rows(self) -> bool:
        """Whether the column has a number or an id for each row."""
        rows = self.rows
        if self.heading is not None:
            is_index = self.heading in _INDEX_HEADINGS and self.is_integer
            return is_index or (self.heading in ID_HEADINGS and self.is_unique)
        if not (self.is_unique and self.is_integer):
            return self.is_unique and self.holds(_ROW_ID)
        return bool(np.ptp(self.integers) < len(rows) * (1.25 if len(rows) >= ENOUGH_ROWS else 1))


def unfit_columns(rows: Rows, places: list[int], spare: int, options: Options) -> dict[int, str]:
    """Finds up to `spare` of these columns that cannot hold names, and says what each holds."""
    described = find_columns(rows.header, options.described)
    reasons: dict[int, str] = {}
    is_last = True  # whether every column after this one is unfit
    for place in reversed(places if spare > 0 else []):
        if place not in described and (reason := _objection(Column(rows, place), is_last, options)):
            reasons[place] = reason
        is_last &= place in reasons
    # A constant is the last to go, since it may be the only relation.
    ranked = sorted(reasons, key=lambda place: reasons[place] == _CONSTANT)
    return {place: reasons[place] for place in sorted(ranked[:spare])}


def _objection(column: Column, is_last: bool, options: Options) -> str | None:
    rows, has_header = column.rows, column.heading is not None
    if column.heading == "id" and not options.relation_column and column.shared > 0:
        return None  # In `id,manager,team` the ids are entities, since other rows refer to them.
    is_first = column.place == 0 and not options.format and not has_header
    may_count = is_first and (len(rows) >= ENOUGH_ROWS or not options.relation)
    if (has_header or may_count or (is_last and len(rows) >= _MANY_ROWS)) and column.numbers_rows:
        return "row numbers"
    if is_first and column.count == len(column.cells) >= _MANY_ROWS and not column.is_typed:
        return "an id for each row"
    if column.count == 1 and len(rows) >= 2 * ENOUGH_ROWS:
        is_constant = (rows.column(column.place) == column.values[0]).all()
        # Without a header, a constant before other columns may be a relation or a qualifier.
        return _CONSTANT if is_constant and (has_header or is_last) else None
    if column.holds(_JSON):
        return "JSON"
    # Some relations may end in a number and others in a name, so last cells must all be numbers.
    if len(rows) < 5 or not column.holds(NUMBER, 1 if column.place < 0 else 0.9):
        return None
    if column.heading in _WEIGHT_HEADINGS and (options.relation_column or not column.is_integer):
        return "weights"
    if not column.holds(_FRACTION, 0.5):
        return None
    if column.holds(_FROM_0_TO_1):
        return "confidences"
    return "measurements" if column.count > _MAX_STEPS else None


def note_left_out(rows: Rows, reasons: dict[int, str], notes: Notes) -> None:
    for place, reason in reasons.items():
        heading = (rows.header[place] if rows.header else "") or str(place + 1)
        what = "the last cell of each row" if place < 0 else f"the column {show(heading)}"
        is_ordered = reason == "measurements" and place >= 0
        advice = "name it in `ordered`" if is_ordered else "list it in `columns`"
        notes.warn(
            f"{rows.origin.name}: left out {what}, which holds {reason}. To keep it, {advice}"
        )


def warn_of_telling_columns(
    rows: Rows, chosen: Sequence[int], relation: int | None, notes: Notes
) -> None:
    """Reports columns that give each other away, and columns whose values never recur."""
    if len(rows) < _MANY_ROWS:
        return
    by_pattern, unique = defaultdict(list), []
    for place in chosen if relation is None else [relation, *chosen]:
        # Two columns determine each other if their values repeat in the same rows.
        cells = rows.sample.column(place)[:5_000]
        values, first, inverse = np.unique(cells, return_index=True, return_inverse=True)
        if 2 <= np.count_nonzero(values) <= np.count_nonzero(cells) - ENOUGH_ROWS:
            by_pattern[first[inverse].tobytes()].append(rows.header[place])
        if np.count_nonzero(values) == len(cells) and place != relation:
            unique.append(place)
    if groups := [names for names in by_pattern.values() if len(names) > 1]:
        notes.warn(
            f"{rows.origin.name}: the columns {'; and '.join(map(show_all, groups))} determine "
            "each other. They give the answer away, so any accuracy will be too high. Choose one "
            "of each group with `columns`"
        )
    is_single = np.bincount(rows.cells) == 1 if unique else np.empty(0, dtype=bool)
    if names := [rows.header[place] for place in unique if is_single[rows.column(place)].all()]:
        notes.warn(
            f"{rows.origin.name}: no value in {show_all(names)} occurs twice, so nothing can be "
            "learnt about them. Choose the other columns with `columns`"
        )
