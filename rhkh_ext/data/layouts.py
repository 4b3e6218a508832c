"""Rows with no header. The options say which cell is the relation, or else the data must."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NoReturn

import numpy as np

from rhkh_ext.data.facts import Facts
from rhkh_ext.data.hashing import first_occurrences
from rhkh_ext.data.names import ISO_DATE, show, show_all
from rhkh_ext.data.options import Notes, Options
from rhkh_ext.data.qualifiers import MAIN_COLUMNS, qualified
from rhkh_ext.data.rows import Rows, occurring
from rhkh_ext.data.screening import ENOUGH_ROWS, INTEGER, Column, note_left_out
from rhkh_ext.data.statements import Known, Statements, group_by, pick_cells, renumber
from rhkh_ext.errors import UserError

_RELATION_PLACES = {"relation-first": 0, "triples": 1, "id-column": 1, "qualifiers": 1}
_FEW_RELATIONS = 32
_SELDOM, _OFTEN = 0.1, 0.3  # shares of a column's names that occur in other columns too


def read_layout(rows: Rows, options: Options, known: Known | None, notes: Notes) -> Statements:
    if options.format in ("role-value", "gran"):
        raise UserError(f"{rows.origin.name} does not hold JSON objects: leave out `format`")
    if options.format == "table":
        raise UserError(f"{rows.origin.name} has no header: add one, or leave out `format`")
    width = int(rows.widths.max())
    for name in filter(None, [options.relation_column, *(options.columns or ())]):
        if not (name.isdecimal() and 1 <= int(name) <= width):
            raise UserError(
                f"{rows.origin.name} has no header: its columns are 1 to {width}, not {show(name)}"
            )
    options = _best_fit(rows, options, known) if known else _settle(rows, options, notes)

    relation, entities = _places(options, width)
    if len(short := np.flatnonzero(rows.widths <= (relation or 0))):
        rows.refuse(short[0], "a fact needs a relation and at least two entities")
    if options.format == "qualifiers":
        return _with_qualifiers(rows, options)
    if relation is None:
        names, relations = [options.relation or ""], np.zeros(len(rows), dtype=np.int64)
    else:
        names, relations = group_by(rows, rows.column(relation))
    columns = [f"column_{place + 1}" for place in entities] if options.described else None
    if options.format == "triples" and len(entities) == 3 and _is_dated(rows, entities[2]):
        columns = columns or [*MAIN_COLUMNS, "date"]

    if options.columns or (relation is None and np.ptp(rows.written) == 0):
        rows = pick_cells(rows, np.zeros_like(relations), [entities])
        if relation is not None:
            rows = rows.without_trailing_empties()
    else:
        for place in sorted({*range(width)} - {*entities}, reverse=True):
            rows = rows.without_column(place)
    return Statements(
        options, names, relations, rows, dict.fromkeys(names, columns) if columns else {}
    )


def _places(options: Options, width: int) -> tuple[int | None, list[int]]:
    """Where the relation and the entities stand in a row of that width."""
    relation = _RELATION_PLACES.get(options.format or "")
    if options.relation_column:
        relation = int(options.relation_column) - 1
    if options.columns:
        return relation, [int(name) - 1 for name in options.columns]
    if options.format == "qualifiers":
        return relation, list(range(0, width, 2))
    skipped = {
        relation,
        *(int(name) - 1 for name in options.drop_columns or () if name.isdecimal()),
    }
    return relation, [p for p in range(options.format == "id-column", width) if p not in skipped]


def _reading(cells: list[str], options: Options) -> tuple[str, list[str]]:
    """The relation and the entities that the options find in one row."""
    place, entities = _places(options, len(cells))
    padded = dict(enumerate(cells))
    relation = (options.relation or "") if place is None else padded.get(place, "")
    if options.format == "qualifiers":
        relation = qualified(relation, tuple(cells[3::2])).relation
    return relation, [padded.get(entity, "") for entity in entities]


def _with_qualifiers(rows: Rows, options: Options) -> Statements:
    if len(even := np.flatnonzero(rows.widths % 2 == 0)):
        rows.refuse(even[0], "expected subject, predicate, object, then qualifier-value pairs")
    keys = rows.without_cells(rows.columns() % 2 == 0)
    same_keys = first_occurrences(Facts(keys.widths, keys.offsets, keys.cells.astype(np.int64)))
    examples, groups = renumber(same_keys, len(rows))
    written = [keys.text(row) for row in examples]
    signatures = [qualified(names[0], tuple(names[1:])) for names in written]
    return Statements(
        options,
        # A fact that lacks a qualifier's name is treated as one that lacks its relation.
        [s.relation if all(names) else "" for s, names in zip(signatures, written, strict=True)],
        groups,
        pick_cells(rows, groups, [[2 * i for i in s.order] for s in signatures]),
        {s.relation: s.columns for s in signatures if len(s.columns) > 2},
    )


def _best_fit(rows: Rows, options: Options, known: Known) -> Options:
    """The training file's layout, unless another clearly gives more rows a known relation."""
    trained = known.options
    layouts = [replace(options, format=format) for format in _RELATION_PLACES]
    if options.format in ("relation-first", "id-column"):  # JF17K has ids in its test file only.
        layouts = [options, layouts[0], layouts[2]]
    elif options.has_layout:
        layouts = [options]
    elif trained.relation:
        layouts.insert(0, replace(options, relation=trained.relation))
    is_positional = trained.has_layout and trained.format not in ("table", "role-value", "gran")
    if is_positional and (not options.has_layout or options.layout == trained.layout):
        layouts.insert(0, options.with_layout_of(trained))
    sample = [rows.text(row) for row in range(0, len(rows), 1 + len(rows) // 64)]

    def fit(layout: Options) -> int:
        return sum(known.fit(*_reading(cells, layout)) for cells in sample)

    # Integers fit a wrong layout by chance, so the first is kept unless it fits few rows.
    if fit(layouts[0]) > len(sample):
        return layouts[0]
    best = max(layouts, key=fit)
    return best if fit(best) >= len(sample) else layouts[0]


def _settle(rows: Rows, options: Options, notes: Notes) -> Options:
    """The options, completed by the layout and by the columns that hold no names."""
    if options.format == "id-column" and not _could_be_ids(rows):
        options = replace(options, format="relation-first")  # Only its test file has the ids.
    if options.columns and not options.has_layout:
        relation, _ = _places(_settle(rows, replace(options, columns=None), Notes(silent=True)), 0)
        return replace(options, relation_column=str((relation or 0) + 1))
    if options.columns or options.format == "qualifiers":
        return options
    width, left_out = int(rows.widths.max()), _unfit_columns(rows, options)
    options = replace(options, drop_columns=[str(place + 1) for place in sorted(left_out)] or None)
    if not options.has_layout:
        options = _infer(rows, options, [place for place in range(width) if place not in left_out])
    if options.format == "id-column":
        left_out.pop(0, None)
        options = replace(options, drop_columns=[str(place + 1) for place in left_out] or None)
    reasons = {place: reason for place, reason in sorted(left_out.items()) if reason}
    note_left_out(rows, reasons, [str(place + 1) for place in range(width)], notes)
    return options


def _could_be_ids(rows: Rows) -> bool:
    return 10 * Column(rows, 0).count >= len(rows.sample)


def _unfit_columns(rows: Rows, options: Options) -> dict[int, str]:
    """The columns to leave out, with what each holds. A relation and two entities always remain."""
    width, relation = int(rows.widths.max()), _places(options, 0)[0]
    left_out = {int(name) - 1: "" for name in options.drop_columns or () if name.isdecimal()}
    needed = 2 + (not options.relation) + (options.format == "id-column")
    first = Column(rows, 0)
    is_numbered = not options.format and relation != 0 and first.numbers_rows
    is_at_end = True  # A constant before other columns may be the only relation or qualifier.
    for place in reversed(range(width if np.ptp(rows.widths) == 0 else 0)):
        is_wanted = place == relation or str(place + 1) in options.described
        if not is_wanted and place not in left_out and width - len(left_out) > needed:
            column = Column(rows, place)
            may_go = column.count > 1 or (
                is_at_end and width - len(left_out) > needed + is_numbered
            )
            if may_go and (reason := column.objection()):
                left_out[place] = reason
        is_at_end &= place in left_out

    is_spare = np.median(rows.widths) - len(left_out) > needed and "1" not in options.described
    if is_spare and not options.format and relation != 0:
        if is_numbered and (len(rows) >= ENOUGH_ROWS or not options.relation):
            left_out.setdefault(0, "row numbers")
        elif first.count == len(first.cells) >= 5 * ENOUGH_ROWS and not first.is_typed:
            left_out.setdefault(0, "an id for each row")
    return left_out


def _infer(rows: Rows, options: Options, places: list[int]) -> Options:
    """The layout, if the evidence is decisive. `places` are the columns that hold names."""
    if len(places) < 3:
        rows.refuse(
            0,
            f"{show_all(rows.text(0))} is too short for a relation and two entities. If the rows "
            "are pairs, name their relation with `relation=NAME`; if cells ran together, give "
            "`separator`",
        )
    body = rows.sample
    for place in sorted({*range(rows.widths.max())} - {*places}, reverse=True):
        body = body.without_column(place)
    side = _relation_side(body)
    format = None if side is None else ("relation-first", "triples", None)[side]
    if side == 1 and body.widths.max() > 3:
        format = _triples_or_qualifiers(body)
    if (
        side is None
        or (side == 1 and not format)
        or (format == "qualifiers" and options.drop_columns)
    ):
        _refuse(rows, options, places)
    if format == "relation-first" and places[0] == 1:
        format = "id-column"
    if _RELATION_PLACES.get(format or "") == places[side]:
        return replace(options, format=format)
    return replace(options, relation_column=str(places[side] + 1))


def _relation_side(rows: Rows) -> int | None:
    """Which of the first three columns holds the relations; None unless that is clear.

    Relations are seldom entities too, they decide a row's length, and they are few.
    """
    widths, columns = rows.widths, [Column(rows, place) for place in range(3)]
    counts = [column.count for column in columns]
    shares = [_shared(rows, place) for place in range(3)]
    # Ids of relations and of entities overlap by chance, so for integers that tells nothing.
    is_integer = [column.holds(INTEGER) for column in columns]
    is_ragged = np.mean(widths == np.median(widths)) < 0.95
    candidates = [
        place
        for place, column in enumerate(columns)
        if is_integer[place] or (shares[place] < _SELDOM and not column.is_typed)
        if place < 2 or (np.median(widths) == 3 and not is_ragged)
    ]
    if is_ragged:
        is_odd = np.mean(widths % 2) > 0.9  # as with qualifiers, whose number varies freely
        fitting = [p for p in candidates if _decides_width(columns[p]) or (p == 1 and is_odd)]
        if fitting == [0, 1] and not is_odd and counts[0] <= counts[1]:
            fitting = [0]
        candidates = fitting or candidates
    if not candidates:
        return None
    if candidates[0] == 0 and counts[0] == 1 and widths.min() > 3 and not is_integer[0]:
        return 0

    side = min(candidates, key=counts.__getitem__)
    rivals = {*candidates, *(p for p in range(3) if _SELDOM <= shares[p] < _OFTEN)} - {side}
    if not is_ragged and shares[2] < _OFTEN and (side == 1 or Column(rows, 3).is_typed):
        rivals |= {2} - {side}  # as in head, tail, relation, time
    if side == 2:
        if is_integer[2] or min(shares[:2]) < _OFTEN:
            return None  # It may as well be a rating or a category.
        rivals = {0, 1}
    elif is_integer[side] and not is_ragged:
        rivals = {0, 1, 2} - {side}
        if not {"0", "1"} & set(rows.spell(columns[side].values)):
            return None  # Ids of relations start at 0 or 1.
    margin = 2 if counts[side] < 8 or side == 2 else 4
    if any(counts[rival] < margin * counts[side] for rival in rivals):
        return None
    if len(rows) >= ENOUGH_ROWS and 2 * counts[side] >= len(rows):
        return None
    # A second column with few values may hold a hub, under a few more relations.
    may_be_hub = len(rows) > 100 * counts[0] or (counts[1] == 1 and len(rows) >= 5 * ENOUGH_ROWS)
    if side == 1 and 0 in candidates and counts[0] <= _FEW_RELATIONS and may_be_hub:
        return None
    return side


def _shared(rows: Rows, place: int) -> float:
    """The share of the column's names that also stand where entities do."""
    columns, values = rows.columns(), Column(rows, place).values
    # Beside a predicate, the other odd columns may hold qualifiers, which are predicates too.
    elsewhere = columns % 2 == 0 if place % 2 else columns != place
    return occurring(rows.cells[elsewhere], len(rows.names))[values].sum() / max(1, len(values))


def _decides_width(column: Column) -> bool:
    widths = column.rows.sample.widths
    _, first, inverse = np.unique(column.cells, return_index=True, return_inverse=True)
    return bool(np.mean(widths == widths[first[inverse]]) >= 0.95)


def _is_dated(rows: Rows, place: int) -> bool:
    return Column(rows, place).holds(ISO_DATE, 0.9)


def _triples_or_qualifiers(rows: Rows) -> str | None:
    """What the cells after head, relation and tail are; None unless that is clear."""
    heads, relations, keys = (Column(rows, place) for place in (0, 1, 3))
    if np.mean(rows.widths > 3) < 0.01 or _is_dated(rows, 3):
        return "triples"  # A few long rows are faults, and get their own message.
    if np.mean(rows.widths % 2) > 0.9:
        # Qualifiers vary in number within a relation, or are named as the relations are.
        stems = [
            {re.sub(r"_?\d+$", "", name) for name in rows.spell(c.values)}
            for c in (relations, keys)
        ]
        if not _decides_width(relations) or (stems[0] & stems[1]) - {""}:
            return "qualifiers"
        if _shared(rows, 3) < _SELDOM and not keys.is_typed:
            return "qualifiers" if np.ptp(rows.widths) else None
        if keys.holds(INTEGER) and relations.holds(INTEGER):
            return None
    could_be_relations = heads.count <= _FEW_RELATIONS and _shared(rows, 0) < _OFTEN
    return None if could_be_relations or heads.is_unique else "triples"


def _refuse(rows: Rows, options: Options, places: list[int]) -> NoReturn:
    """Shows the first row as each layout would read it."""
    cells = rows.text(0)
    layouts: list[dict[str, str]] = [{"relation_column": str(place + 1)} for place in places[:3]]
    if places[:3] == [0, 1, 2]:
        layouts[:2] = {"format": "relation-first"}, {"format": "triples"}
        if len(places) > 3 and _could_be_ids(rows):
            layouts.append({"format": "id-column"})
    if rows.widths.max() >= 5 and (rows.widths % 2).all() and not options.drop_columns:
        layouts.append({"format": "qualifiers"})
    lines = []
    for layout in [*layouts, {"relation": "NAME"}]:
        relation, entities = _reading(cells, replace(options, **layout))  # type: ignore[arg-type]
        ((key, value),) = layout.items()
        lines.append(f'`{key}="{value}"` reads {show(relation)}({show_all(entities)})')
    rows.refuse(0, f"cannot tell which cell is the relation. Choose one: {'; '.join(lines)}")
