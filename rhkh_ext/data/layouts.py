"""Rows with no header: working out which cell is the relation, and taking it out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rhkh_ext.data.facts import Facts
from rhkh_ext.data.hashing import first_occurrences
from rhkh_ext.data.names import show_all
from rhkh_ext.data.options import Options
from rhkh_ext.data.qualifiers import qualified, unqualified
from rhkh_ext.data.rows import EMPTY, Rows, matching, occurring
from rhkh_ext.data.statements import Known, Statements, pick_cells, renumber
from rhkh_ext.errors import UserError

LAYOUTS = ("relation-first", "triples", "id-column", "qualifiers")
_ID = r"(?i)^(instance|statement|stmt|fact|row|id|f|#)?[ _:-]?\d+$"
_SAMPLE = 100_000
_ENOUGH = 20  # rows it takes for relations to be bound to repeat
_FEW_RELATIONS = 32


def read_layout(rows: Rows, settings: Options, known: Known | None) -> Statements:
    if settings.relation:
        return _one_relation(rows, settings.relation)
    format = settings.format
    if format in ("role-value", "gran"):
        raise UserError(f"{rows.origin.name} does not hold JSON objects: leave out --format")
    if format == "table":
        raise UserError(f"{rows.origin.name} has no header: add one, or leave out --format table")
    if known and format in (None, "relation-first", "id-column"):
        # In JF17K only one of the three files has the id column.
        format = _best_fit(rows, known, (format, *LAYOUTS[::2]) if format else LAYOUTS)
    elif format == "id-column" and _column(rows, 0).distinct < len(rows) / 10:
        format = "relation-first"  # a training file without the ids that its test file has
    format = format or _guess(rows)

    if format == "table" and known:
        return _one_relation(rows, known.options["relation"])
    if len(short := np.flatnonzero(rows.widths < 2 + (format == "id-column"))):
        rows.refuse(short[0], "a fact needs a relation and at least two entities")
    if format == "qualifiers":
        return _with_qualifiers(rows)
    if format == "id-column":
        rows = rows.without_column(0)
    return Statements.with_relation_in(rows, int(format == "triples"), format)


def _one_relation(rows: Rows, relation: str) -> Statements:
    relations = np.zeros(len(rows), dtype=np.int64)
    if np.ptp(rows.written) == 0:  # so the shorter rows end in empty cells
        rows = pick_cells(rows, relations, [range(rows.widths.max())])
    return Statements("table", [relation], relations, rows)


def _with_qualifiers(rows: Rows) -> Statements:
    if len(even := np.flatnonzero(rows.widths % 2 == 0)):
        rows.refuse(even[0], "expected subject, predicate, object, then qualifier-value pairs")
    keys = rows.without_cells(rows.columns() % 2 == 0)
    same_keys = first_occurrences(Facts(keys.widths, keys.offsets, keys.cells.astype(np.int64)))
    examples, groups = renumber(same_keys, len(rows))
    written = [keys.text(row) for row in examples]
    signatures = [qualified(names[0], tuple(names[1:])) for names in written]
    return Statements(
        "qualifiers",
        # A fact that lacks a qualifier's name is treated as one that lacks its relation.
        [s.relation if all(names) else "" for s, names in zip(signatures, written, strict=True)],
        groups,
        pick_cells(rows, groups, [[2 * i for i in s.order] for s in signatures]),
        {s.relation: s.columns for s in signatures if len(s.columns) > 2},
    )


def _fit(cells: list[str], format: str, known: Known) -> int:
    """2 if read this way the row has a known relation and its arity, 1 if only the relation."""
    if len(cells) < 3:
        return 0
    relation, arity = cells[format != "relation-first"], len(cells) - 1 - (format == "id-column")
    if format == "qualifiers":
        relation, arity = qualified(cells[1], tuple(cells[3::2])).relation, (len(cells) + 1) // 2
    if relation not in known.arities and unqualified(relation, arity)[0] in known.arities:
        return 2 if known.qualifiers else 1
    if known.qualifiers and arity == 2:
        return 2 * (relation in known.arities)
    return (relation in known.arities) + (known.arities.get(relation) == arity)


def recognised(cells: list[str], known: Known) -> bool:
    return any(_fit(cells, format, known) for format in LAYOUTS)


def _best_fit(rows: Rows, known: Known, formats: tuple[str, ...]) -> str | None:
    """The layout under which most rows have known relations; on a tie, the training file's."""
    sample = [rows.text(row) for row in range(0, len(rows), 1 + len(rows) // 200)]
    usual = known.options.get("format")
    fits = {format: sum(_fit(cells, format, known) for cells in sample) for format in formats}
    best = max(formats, key=lambda format: (fits[format], format == usual))
    relation = known.options.get("relation")
    if relation and formats == LAYOUTS:
        as_entities = sum(len(cells) <= known.arities.get(relation, 0) for cells in sample)
        if as_entities > fits[best]:
            return "table"
    if fits[best] or formats != LAYOUTS:
        return best
    return usual if usual in LAYOUTS else "relation-first"


class _Column(NamedTuple):
    distinct: int
    shared: float  # the share of its names that also stand where entities do


def _column(rows: Rows, index: int) -> _Column:
    columns = rows.columns()
    # Beside a predicate, the other odd columns may hold qualifiers, which are predicates too.
    elsewhere = columns % 2 == 0 if index == 1 else columns != index
    names = occurring(rows.column(index), len(rows.names))
    names[EMPTY] = False
    distinct = max(1, int(names.sum()))
    shared = names & occurring(rows.cells[elsewhere], len(rows.names))
    return _Column(distinct, shared.sum() / distinct)


def _relation_side(first: _Column, second: _Column) -> int | None:
    """Relations are few, and are seldom entities too."""
    if (first.shared > 0.5) != (second.shared > 0.5):
        return int(first.shared > 0.5)
    if max(first.distinct, second.distinct) >= 2 * min(first.distinct, second.distinct):
        return int(second.distinct < first.distinct)
    if (first.shared > 0) != (second.shared > 0):
        return int(first.shared > 0)
    return None


def _is_plausible(columns: list[_Column], side: int, rows: Rows) -> bool:
    chosen, other, last = columns[side], columns[1 - side], columns[2]
    too_many = len(rows) >= _ENOUGH and 2 * chosen.distinct >= len(rows)
    are_entities = chosen.shared > 0.5 and 2 * chosen.distinct > other.distinct
    last_is_likelier = not last.shared and 4 * last.distinct <= chosen.distinct
    return not (too_many or are_entities or (last_is_likelier and rows.widths.max() == 3))


def _guess(rows: Rows) -> str:
    example = f"{rows.origin.at(rows.lines[:1])} is {show_all(rows.text(0))}"
    rows = rows.select(np.arange(len(rows)) % (1 + len(rows) // _SAMPLE) == 0)
    widths = rows.widths
    if widths.max() < 3:
        raise UserError(
            f"{example}, but a fact needs a relation and at least two entities. If the rows are "
            "pairs, name their relation with --relation NAME; if cells ran together, --separator"
        )
    columns = [_column(rows, index) for index in range(3)]
    is_numbered = np.median(widths) > 3 and columns[0].distinct >= 0.9 * len(rows)
    if is_numbered and matching(rows.names.take(rows.column(0)), _ID).all():
        return "id-column"

    # Shares rather than all or none, so that one faulty row gets its own message.
    side = _relation_side(*columns[:2])
    could_be_first = columns[0].distinct <= _FEW_RELATIONS and not columns[0].shared
    if np.mean(widths % 2) <= 0.9:  # triples and qualifiers have odd widths
        side = 0 if side != 1 or could_be_first or np.ptp(widths) > 0 else None
    elif side == 1 and could_be_first and len(rows) > 100 * columns[0].distinct:
        side = None  # as likely a few relations of one hub
    if side is not None and _is_plausible(columns, side, rows):
        has_qualifiers = np.mean(widths >= 5) >= 0.01
        return "relation-first" if side == 0 else "qualifiers" if has_qualifiers else "triples"
    raise UserError(
        f"{example}: cannot tell which cell is the relation. Give --format relation-first, "
        "triples (the relation is second), id-column or qualifiers; or --relation NAME if every "
        "cell is an entity; or add a header that calls one column 'relation'"
    )


def without_margin(rows: Rows) -> Rows:
    """Drops the empty columns to the left of a block of cells."""
    while len(rows) and not rows.column(0).any():
        rows = rows.without_column(0)
    return rows
