"""What the cells of a file without a header show about its layout."""

from __future__ import annotations

from operator import attrgetter

import numpy as np

from rhkh_ext.data.names import ISO_DATE
from rhkh_ext.data.rows import Rows
from rhkh_ext.data.screening import ENOUGH_ROWS, Column

_SELDOM, _OFTEN = 0.1, 0.3  # shares of a column's names that occur in other columns too
_FEW_RELATIONS, _MANY_RELATIONS = 32, 100
_count = attrgetter("count")


def find_relations(rows: Rows) -> tuple[int | None, int | None]:
    """Which of the first three columns holds the relations, or None unless that is clear.

    Relations are seldom entities too, they decide a row's length, and they are few. If only their
    number tells them from another column, the second result is that column.
    """
    columns = [Column(rows, place) for place in range(3)]
    first, second, third = columns
    width = np.median(rows.widths)
    is_ragged = np.mean(rows.widths == width) < 0.95
    if width > 3 and first.count == 1 and not first.is_typed and first.shared < _SELDOM:
        return 0, None

    # Ids of relations and of entities overlap by chance, so an overlap rules out only text.
    candidates = [c for c in columns if c.is_integer or (c.shared < _OFTEN and not c.is_typed)]
    if is_ragged:
        candidates = _that_decide_widths(rows, [c for c in candidates if c is not third])
    choices = [c for c in candidates if c.is_integer or c.shared < _SELDOM]
    choices = [c for c in choices if c is not third or width == 3]
    if not choices:
        return None, None
    best = min(choices, key=_count)
    others = [column for column in columns if column is not best]
    rivals = [column for column in others if column in candidates]
    if best is first and width > 3 and not Column(rows, 3).is_typed:
        rivals = [c for c in rivals if c is not third]  # Only a time follows a relation there.
    if best is third:
        if best.is_integer or rivals:
            return None, None  # It may as well be a rating or a category.
    elif best.is_integer and not is_ragged:
        if best.numbers.min() not in (0, 1):
            return None, None
        rivals = others

    margin = 2 if best.count < 8 or best is third else 4
    if any(c.count < margin * best.count for c in (others if best is third else rivals)):
        return None, None
    if len(rows) >= ENOUGH_ROWS and 2 * best.count >= len(rows):
        return None, None
    # A second column with few values may hold a hub, under a few more relations.
    may_be_hub = len(rows) > 100 * first.count or (best.count == 1 and len(rows) >= 100)
    if best is second and first in rivals and first.count <= _FEW_RELATIONS and may_be_hub:
        return None, None

    # A side of a two-sided graph can have fewer entities than the graph has relations.
    doubts = [column for column in rivals if _could_be_relations(column)]
    if not doubts or _are_one_kind(*others):
        return best.index, None
    if best.is_integer or any(_are_one_kind(best, other) for other in others):
        return None, None
    return best.index, min(doubts, key=_count).index if best.count > 1 else None


def _that_decide_widths(rows: Rows, columns: list[Column]) -> list[Column]:
    """The columns that fit the rows' lengths. If none does, the lengths rule nothing out."""
    is_odd = _has_odd_widths(rows)  # as with qualifiers, whose number varies freely
    fitting = [c for c in columns if c.decides_width or (c.index == 1 and is_odd)]
    if len(fitting) == 2 and not is_odd and fitting[0].count <= fitting[1].count:
        return fitting[:1]
    return fitting or columns


def _has_odd_widths(rows: Rows) -> bool:
    return bool(np.mean(rows.widths % 2) > 0.9)


def _could_be_relations(column: Column) -> bool:
    """Whether the column has few values. Integers must also fill most of a range from 0 or 1."""
    if column.is_integer and (column.numbers.min() > 1 or column.numbers.max() > 2 * column.count):
        return False
    return column.count <= _MANY_RELATIONS


def _are_one_kind(a: Column, b: Column) -> bool:
    """Whether two columns are numbered together, or have names such as `Q1` and `Q7`."""
    if not (a.is_integer and b.is_integer):
        return a.stems == b.stems
    small, large = sorted([a, b], key=_count)
    low, high = sorted([a.numbers.max(), b.numbers.max()])
    # Columns with few ids in common share one range, unless the larger lacks those ids by chance.
    are_apart = np.isin(small.values, large.values).mean() <= _SELDOM
    chance = (1 - large.count / (1 + np.ptp(large.numbers))) ** (small.count / 2)
    return bool(low >= 0.9 * high or (are_apart and chance < 0.001))


def is_dated(rows: Rows, place: int) -> bool:
    return Column(rows, place).holds(ISO_DATE, 0.9)


def triples_or_qualifiers(rows: Rows) -> str | None:
    """What the cells after head, relation and tail are, or None unless that is clear."""
    heads, relations, keys = (Column(rows, place) for place in (0, 1, 3))
    if np.mean(rows.widths > 3) < 0.01 or is_dated(rows, 3):
        return "triples"  # A few long rows are faults, and get their own message.
    if _has_odd_widths(rows):
        # Qualifiers vary in number within a relation, or are named as the relations are.
        if not relations.decides_width or relations.stems & keys.stems:
            return "qualifiers"
        if keys.shared < _SELDOM and not keys.is_typed:
            return "qualifiers" if np.ptp(rows.widths) else None
        if keys.is_integer and relations.is_integer:
            return None
    could_be_relations = heads.count <= _FEW_RELATIONS and heads.shared < _OFTEN
    return None if could_be_relations or heads.is_unique else "triples"
