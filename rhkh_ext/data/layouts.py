"""Reads rows without a header, in the layout that the options give or the data shows."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NoReturn

import numpy as np

from rhkh_ext.data.facts import Ids
from rhkh_ext.data.inference import find_relations, is_dated, triples_or_qualifiers
from rhkh_ext.data.names import NUMBER, show, show_all
from rhkh_ext.data.options import LAST, Notes, Options
from rhkh_ext.data.qualifiers import MAIN_COLUMNS, qualified
from rhkh_ext.data.rows import Rows
from rhkh_ext.data.screening import ENOUGH_ROWS, Column, note_left_out
from rhkh_ext.data.statements import Known, Statements, group_by, pick_cells, renumber
from rhkh_ext.errors import UserError

_RELATION_PLACES = {"relation-first": 0, "triples": 1, "id-column": 1, "qualifiers": 1}


def read_layout(rows: Rows, options: Options, known: Known | None, notes: Notes) -> Statements:
    if options.format in ("role-value", "gran"):
        raise UserError(f"{rows.origin.name} does not hold JSON objects: leave out `format`")
    if options.format == "table":
        raise UserError(f"{rows.origin.name} has no header: add one, or leave out `format`")
    _check_numbers(rows, options)
    is_inferred = not options.has_layout
    options = _best_fit(rows, options, known) if known else _settle(rows, options, notes)
    if LAST in (options.drop_columns or ()):
        rows = rows.without_column(-1)

    relation, entities = _places(options, int(rows.widths.max()))
    if len(short := np.flatnonzero(rows.widths <= (relation or 0))):
        rows.refuse(short[0], "a fact needs a relation and at least two entities")
    if options.format == "qualifiers":
        return _with_qualifiers(rows, options)
    if relation is None:
        names, relations = [options.relation or ""], np.zeros(len(rows), dtype=np.int64)
    else:
        names, relations = group_by(rows, rows.column(relation))
        if is_inferred:
            _check_stray_separators(rows, relation, names, relations)
    columns = [f"column_{place + 1}" for place in entities] if options.described else None
    if options.format == "triples" and len(entities) == 3 and is_dated(rows, entities[2]):
        columns = columns or [*MAIN_COLUMNS, "date"]

    if options.columns or (relation is None and np.ptp(rows.written) == 0):
        rows = pick_cells(rows, np.zeros_like(relations), [entities])
        if relation is not None:
            rows = rows.without_trailing_empties()
    else:
        rows = rows.keeping_columns(entities)
    return Statements(
        options, names, relations, rows, dict.fromkeys(names, columns) if columns else {}
    )


def _check_numbers(rows: Rows, options: Options) -> None:
    width = int(rows.widths.max())
    dropped = [name for name in options.drop_columns or () if name != LAST]
    for name in filter(None, [options.relation_column, *(options.columns or ()), *dropped]):
        if not (name.isdecimal() and 1 <= int(name) <= width):
            raise UserError(
                f"{rows.origin.name} has no header: its columns are 1 to {width}, not {show(name)}"
            )


def _check_stray_separators(rows: Rows, place: int, names: list[str], relations: Ids) -> None:
    """A separator inside a name gives one row a relation of its own and a cell too many."""
    widths = np.zeros(len(names), dtype=np.int64)
    widths[relations] = rows.widths
    usual = dict(zip(map(_letters, names), widths.tolist(), strict=True))
    is_alone = (np.bincount(relations) == 1)[relations] & (rows.widths > max(3, widths.min()))
    for row in np.flatnonzero(is_alone).tolist():
        name, after = [*rows.text(row), ""][place : place + 2]
        meant = [name + after, after] if place else [name + after]
        if not name.isdecimal() and rows.widths[row] - 1 in map(usual.get, map(_letters, meant)):
            rows.refuse(
                row,
                f"{show(name)} is no other row's relation, and {show(after)} follows it. Take the "
                "stray separator out of the name, or give the layout if the row is right",
            )


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def _places(options: Options, width: int) -> tuple[int | None, list[int]]:
    """Where the relation and the entities stand in a row of that width."""
    relation = _RELATION_PLACES.get(options.format or "")
    if options.relation_column:
        relation = int(options.relation_column) - 1
    if options.columns:
        return relation, [int(name) - 1 for name in options.columns]
    if options.format == "qualifiers":
        return relation, list(range(0, width, 2))
    first = int(options.format == "id-column")
    return relation, sorted({*range(first, width)} - {relation, *options.dropped_places})


def _reading(cells: list[str], options: Options) -> tuple[str, list[str]]:
    """The relation and the entities that the options find in one row."""
    cells = cells[:-1] if LAST in (options.drop_columns or ()) else cells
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
    examples, groups = renumber(keys.first_copies(), len(rows))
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
    if options.columns:
        return options
    dropped = options.drop_columns or []
    if LAST not in dropped and (reason := _unfit_ending(rows)):
        note_left_out(rows, "the last cell of each row", reason, notes)
        dropped = [*dropped, LAST]
    body = rows.without_column(-1) if LAST in dropped else rows
    reasons = _unfit_columns(body, options) if options.format != "qualifiers" else {}
    options = replace(options, drop_columns=[*dropped, *(str(p + 1) for p in reasons)] or None)
    if not options.has_layout:
        options = _infer(rows, body, options, notes)
    for place, reason in sorted(reasons.items()):
        if place or options.format != "id-column":
            note_left_out(rows, f"the column '{place + 1}'", reason, notes)
    return options


def _could_be_ids(rows: Rows) -> bool:
    return 10 * Column(rows, 0).count >= len(rows.sample)


def _unfit_ending(rows: Rows) -> str | None:
    """What rows of unequal length end in, if that cannot be a name."""
    if np.ptp(rows.widths) == 0 or rows.widths.min() <= 3:
        return None
    last = Column(rows, -1)
    reason = last.objection() if last.holds(NUMBER) or not last.is_typed else None
    return "weights" if reason == "measurements" else reason  # `ordered` cannot name this cell.


def _unfit_columns(rows: Rows, options: Options) -> dict[int, str]:
    """The columns to leave out, with what each holds. A relation and two entities always remain."""
    relation, dropped = _places(options, 0)[0], options.dropped_places
    needed = 2 + (not options.relation) + (options.format == "id-column")
    spare = int(np.median(rows.widths)) - len(dropped) - needed
    kept = {relation, *(int(name) - 1 for name in options.described if name.isdecimal())}
    first, may_be_ids = Column(rows, 0), not options.format and 0 not in {*kept, *dropped}
    is_numbered = may_be_ids and first.numbers_rows

    reasons: dict[int, str] = {}
    is_at_end = True  # A constant before other columns may be the only relation or qualifier.
    for place in reversed(range(rows.widths.max() if np.ptp(rows.widths) == 0 else 0)):
        if place not in {*kept, *dropped} and len(reasons) < spare:
            column = Column(rows, place)
            may_go = column.count > 1 or (is_at_end and len(reasons) + is_numbered < spare)
            if may_go and (reason := column.objection()):
                reasons[place] = reason
            elif is_at_end and len(rows) >= 5 * ENOUGH_ROWS and column.numbers_rows:
                reasons[place] = "row numbers"
        is_at_end &= place in {*reasons, *dropped}
    if may_be_ids and len(reasons) < spare:
        if is_numbered and (len(rows) >= ENOUGH_ROWS or not options.relation):
            reasons[0] = "row numbers"
        elif first.count == len(first.cells) >= 5 * ENOUGH_ROWS and not first.is_typed:
            reasons.setdefault(0, "an id for each row")
    return reasons


def _infer(rows: Rows, body: Rows, options: Options, notes: Notes) -> Options:
    """The layout, if the evidence is decisive. `body` is `rows` without any dropped last cell."""
    places = sorted({*range(body.widths.max())} - {*options.dropped_places})
    if len(places) < 3:
        rows.refuse(
            0,
            f"{show_all(rows.text(0))} is too short for a relation and two entities. If the rows "
            "are pairs, name their relation with `relation=NAME`; if cells ran together, give "
            "`separator`",
        )
    body = body.sample.keeping_columns(places)
    side, doubt = find_relations(body)
    format = triples_or_qualifiers(body) if side == 1 else "relation-first"
    if side is None or not format or (format == "qualifiers" and options.dropped_places):
        _refuse(rows, body, options, places)
    if doubt is not None:
        cells, taken, other = rows.text(0), places[side], places[doubt]
        notes.warn(
            f"{rows.origin.name}: took {show(cells[taken])} for a relation only because its column "
            f"has the fewest names. If {show(cells[other])} is the relation, pass "
            f"`relation_column={other + 1}`"
        )
    if side == 0 and places[0] == 1:
        return replace(options, format="id-column")
    if _RELATION_PLACES[format] == places[side]:
        return replace(options, format=format)
    return replace(options, relation_column=str(places[side] + 1))


def _refuse(rows: Rows, body: Rows, options: Options, places: list[int]) -> NoReturn:
    """Shows the first row as each layout would read it."""
    cells = rows.text(0)
    layouts: list[dict[str, str]] = [{"relation_column": str(place + 1)} for place in places[:3]]
    if places[:3] == [0, 1, 2]:
        layouts[:2] = {"format": "relation-first"}, {"format": "triples"}
        if len(places) > 3 and _could_be_ids(rows):
            layouts.append({"format": "id-column"})
    if body.widths.max() >= 5 and (body.widths % 2).all() and not options.dropped_places:
        layouts.append({"format": "qualifiers"})
    lines = []
    for layout in [*layouts, {"relation": "NAME"}]:
        relation, entities = _reading(cells, replace(options, **layout))  # type: ignore[arg-type]
        ((key, value),) = layout.items()
        lines.append(f'`{key}="{value}"` reads {show(relation)}({show_all(entities)})')
    advice = ". Leave out ids and remarks with `drop_columns`" if len(places) > 3 else ""
    choices = "; ".join(lines)
    rows.refuse(0, f"cannot tell which cell is the relation{advice}. Choose one: {choices}")
