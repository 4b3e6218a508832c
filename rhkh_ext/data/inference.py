"""Finds which column holds the relations in a training file that has no header."""

from __future__ import annotations

import numpy as np

from rhkh_ext.data.names import ISO_DATE
from rhkh_ext.data.rows import Rows
from rhkh_ext.data.screening import ENOUGH_ROWS, Column

_SELDOM, _OFTEN = 0.1, 0.3  # shares of a column's names that occur in other columns too
_FEW_RELATIONS, _MANY_RELATIONS = 32, 100
_PREPOSITION = "as|at|by|for|from|in|of|on|to|with"
_RELATION_NAME = (
    rf".+[_ ](?i:{_PREPOSITION})|.*[a-z]({_PREPOSITION.title()})"  # born_in, bornIn
    r"|(has|is|was)[_ A-Z].+|[a-z]{3,}ed"  # hasChild, played
    r"|buys|causes|cites|contains|follows|knows|likes|loves|owns|plays|teaches|treats|uses|visits"
    r"|(?i:r|(rel|relation|pred|predicate)[_ ]?\d*)"  # r, rel7
)
_RELATION_CODE = r"[rR][_ ]?\d+|P\d{1,4}"  # r7, and Wikidata's P31
_ENTITY_NAME = r"\p{Lu}\p{Ll}.*|.*\d.*"  # Oslo, user7
_WORD = "[a-z_]+"
_MOST = 0.6


def find_relations(rows: Rows) -> int | None:
    """Gives the place of the relations among the first three columns, if that is beyond doubt.

    Relations are seldom entities too, they decide a row's length, and they are few.
    """
    columns = [Column(rows, place) for place in range(3)]
    width = np.median(rows.widths)
    is_ragged = np.mean(rows.widths == width) < 0.95
    # Ids of relations and of entities overlap by chance, so an overlap rules out only text.
    candidates = [c for c in columns if c.is_integer or (c.shared < _OFTEN and not c.is_typed)]
    if is_ragged or (width > 3 and not Column(rows, 3).is_typed):
        candidates = [c for c in candidates if c.place < 2]  # Only a time follows a third one.
    if is_ragged:
        candidates = _that_decide_widths(rows, candidates)
    best = min(candidates, key=lambda column: column.count, default=None)
    if best is None or ENOUGH_ROWS <= len(rows) <= 2 * best.count:
        return None
    others = [column for column in columns if column is not best]
    rivals = [column for column in others if column in candidates]
    if best.place == 2:  # A last column with few values may as well hold ratings or categories.
        is_alone = width == 3 and not rivals and not best.is_integer
        return 2 if is_alone and all(c.count >= 2 * best.count for c in others) else None
    if best.is_integer and not is_ragged:
        if best.integers.min() not in (0, 1):
            return None
        rivals = others
    return best.place if all(_rules_out(best, rival, others) for rival in rivals) else None


def _rules_out(best: Column, rival: Column, entities: list[Column]) -> bool:
    """Whether `rival` cannot hold the relations in place of `best`, which has fewer names.

    Counts are not enough, since one side of a two-sided graph can have fewer entities than the
    graph has relations.
    """
    if not best.is_integer and any(_are_one_kind(best, column) for column in entities):
        return False
    if _sounds_likelier(best, rival):
        return True
    if rival.count < best.count * (2 if best.count < 8 else 4):
        return False
    could_be_relations = _is_few(rival) or _sounds_likelier(rival, best)
    return not could_be_relations or _are_one_kind(*entities)


def triples_or_qualifiers(rows: Rows) -> str | None:
    """Says what the cells after head, relation and tail are, if that is beyond doubt."""
    heads, relations, keys = (Column(rows, place) for place in (0, 1, 3))
    if np.mean(rows.widths > 3) < 0.01 or keys.holds(ISO_DATE, 0.9):
        return "triples"  # A few long rows are faults, and get their own message.
    if _has_odd_widths(rows):
        # Qualifiers vary in number within a relation, or are named as the relations are.
        if not _decides_width(relations) or _stems(relations) & _stems(keys):
            return "qualifiers"
        if keys.shared < _SELDOM and not keys.is_typed:
            return "qualifiers" if np.ptp(rows.widths) else None
        if keys.is_integer and relations.is_integer:
            return None
    could_be_relations = heads.count <= _FEW_RELATIONS and heads.shared < _OFTEN
    return None if could_be_relations or heads.is_unique else "triples"


def _that_decide_widths(rows: Rows, columns: list[Column]) -> list[Column]:
    """Keeps the columns that fit the rows' lengths. If none does, the lengths rule nothing out."""
    is_odd = _has_odd_widths(rows)  # as with qualifiers, whose number varies freely
    fitting = [c for c in columns if _decides_width(c) or (c.place == 1 and is_odd)]
    if len(fitting) == 2 and not is_odd and fitting[0].count <= fitting[1].count:
        return fitting[:1]
    return fitting or columns


def _decides_width(column: Column) -> bool:
    """Whether rows with the same value in this column have the same length."""
    widths, by_value = column.rows.sample.widths, np.zeros(len(column.rows.names), dtype=np.int64)
    by_value[column.cells] = widths
    return bool(np.mean(widths == by_value[column.cells]) >= 0.95)


def _has_odd_widths(rows: Rows) -> bool:
    return bool(np.mean(rows.widths % 2) > 0.9)


def _is_few(column: Column) -> bool:
    """Whether the column has few values. Integers must also fill most of a range from 0 or 1."""
    ids = column.integers if column.is_integer else None
    is_range = ids is None or (ids.min() <= 1 and ids.max() <= 2 * column.count)
    return bool(is_range and column.count <= _MANY_RELATIONS)


def _sounds_likelier(a: Column, b: Column) -> bool:
    """Whether the names of `a` are more like those of relations than the names of `b` are."""
    name_or_code = f"{_RELATION_NAME}|{_RELATION_CODE}"
    if b.holds(name_or_code, 1 - _MOST):
        return False
    are_words = a.holds(_WORD, _MOST) and b.holds(_ENTITY_NAME, _MOST)
    # Beside words such as `buy`, a few codes such as P1 or R1 may as well be patients or rooms.
    may_be_verbs = b.holds(_WORD, _MOST) and a.count <= b.count <= _MANY_RELATIONS
    return are_words or a.holds(_RELATION_NAME if may_be_verbs else name_or_code, _MOST)


def _stems(column: Column) -> set[str]:
    """Gives the names without any number at their end."""
    return {name.rstrip("0123456789_") for name in column.examples.to_pylist()} - {""}


def _are_one_kind(a: Column, b: Column) -> bool:
    """Whether two columns are numbered together, or have names such as `Q1` and `Q7`."""
    if not (a.is_integer and b.is_integer):
        return _stems(a) == _stems(b)
    small, large = sorted([a, b], key=lambda column: column.count)
    low, high = sorted([a.integers.max(), b.integers.max()])
    # Columns with few ids in common share one range, unless the larger lacks those ids by chance.
    are_apart = np.isin(small.values, large.values).mean() <= _SELDOM
    chance = (1 - large.count / (1 + np.ptp(large.integers))) ** (small.count / 2)
    return bool(low >= 0.9 * high or (are_apart and chance < 0.001))
