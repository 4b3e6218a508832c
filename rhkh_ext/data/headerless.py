"""Reads rows without a header, in the layout that the options, the data or train show."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from rhkh_ext.data.inference import find_relations, triples_or_qualifiers
from rhkh_ext.data.layouts import RELATION_PLACES, arrange, entity_places, relation_place
from rhkh_ext.data.names import ISO_DATE, show, show_all
from rhkh_ext.data.options import LAST, Notes, Options
from rhkh_ext.data.qualifiers import MAIN_COLUMNS
from rhkh_ext.data.rows import Rows
from rhkh_ext.data.screening import Column, note_left_out, unfit_columns
from rhkh_ext.data.statements import Known, Statements
from rhkh_ext.errors import UserError


def read_headerless(rows: Rows, options: Options, known: Known | None, notes: Notes) -> Statements:
    if options.format and options.format not in RELATION_PLACES:
        lacks = "has no header" if options.format == "table" else "does not hold JSON objects"
        raise UserError(f"{rows.origin.name} {lacks}: leave out `format`")
    layout = _fit_to_train(rows, options, known) if known else _complete(rows, options, notes)
    place, widths = relation_place((), layout), rows.widths - (LAST in (layout.drop_columns or ()))
    if len(short := np.flatnonzero(widths <= (place or 0))):
        rows.refuse(short[0], "a fact needs a relation and at least two entities")
    if layout.format == "qualifiers" and len(even := np.flatnonzero(widths % 2 == 0)):
        rows.refuse(even[0], "expected subject, predicate, object, then qualifier-value pairs")

    statements = arrange(rows, layout)
    if place is not None and not options.has_layout and layout.format != "qualifiers":
        _check_stray_separators(rows, place, statements)
    entities = statements.entities
    is_quadruple = layout.format == "triples" and entities.widths.max() == 3
    if is_quadruple and not statements.columns and Column(entities, 2).holds(ISO_DATE, 0.9):
        columns = {name: [*MAIN_COLUMNS, "date"] for name in statements.relation_names}
        return replace(statements, columns=columns)
    return statements


def _fit_to_train(rows: Rows, options: Options, known: Known) -> Options:
    """Gives the training file's layout, unless another gives clearly more rows a known relation."""
    trained = known.options
    is_odd = bool((rows.widths % 2).all())
    layouts = [replace(options, format=f) for f in RELATION_PLACES if is_odd or f != "qualifiers"]
    if options.format in ("relation-first", "id-column"):  # JF17K has ids in its test file only.
        layouts = [options, layouts[0], layouts[2]]
    elif options.has_layout:
        layouts = [options]
    elif trained.relation:
        layouts.insert(0, replace(options, relation=trained.relation))
    had_no_header = trained.has_layout and trained.format in (None, *RELATION_PLACES)
    if had_no_header and (not options.has_layout or options.layout == trained.layout):
        layouts.insert(0, replace(options, drop_columns=trained.drop_columns, **trained.layout))
    sample = rows.take(slice(None, None, 1 + len(rows) // 64))

    def fit(layout: Options) -> int:
        forms, which = arrange(sample, layout).forms
        return int(np.array([known.fit(name, width) for name, width, _ in forms])[which].sum())

    # Integers fit a wrong layout by chance, so the first is kept unless it fits few rows.
    if fit(layouts[0]) > len(sample):
        return layouts[0]
    best = max(layouts, key=fit)
    return best if fit(best) >= len(sample) else layouts[0]


def _complete(rows: Rows, options: Options, notes: Notes) -> Options:
    """Adds the layout, and the columns that hold no names, to the options for a training file."""
    if options.format == "id-column" and not _could_be_ids(rows):
        options = replace(options, format="relation-first")  # Only its test file has the ids.
    if options.columns and not options.has_layout:
        layout = _complete(rows, replace(options, columns=None), Notes(silent=True))
        return replace(options, relation_column=str((relation_place((), layout) or 0) + 1))
    if options.columns:
        return options

    dropped, relation = options.drop_columns or [], relation_place((), options)
    width = int(np.median(rows.sample.widths)) - (LAST in dropped)
    places = entity_places((), options, relation, width)
    spare = len(places) - (2 if options.has_layout else 3)
    if np.ptp(rows.widths) or options.format == "qualifiers":
        # Only the first and the last cell mean the same in every row.
        ends_in_value = options.format == "qualifiers" and (rows.widths % 2).all()
        may_drop_last = rows.widths.min() > 3 and LAST not in dropped and not ends_in_value
        places = [0] * (0 in places) + [-1] * int(may_drop_last)
    reasons = unfit_columns(rows, places, spare, options)
    dropped = dropped + [LAST if place < 0 else str(place + 1) for place in reasons]
    options = replace(options, drop_columns=dropped or None)
    options = options if options.has_layout else _infer(rows, options)
    if options.format == "id-column":
        reasons.pop(0, None)
    note_left_out(rows, reasons, notes)
    return options


def _could_be_ids(rows: Rows) -> bool:
    return 10 * Column(rows, 0).count >= len(rows.sample)


def _infer(rows: Rows, options: Options) -> Options:
    """Finds the layout if the evidence is decisive, and refuses the file if not."""
    cut = LAST in (options.drop_columns or ())
    places = entity_places((), options, None, rows.widths.max() - cut)
    if len(places) < 3:
        rows.refuse(
            0,
            f"{show_all(rows.text(0))} is too short for a relation and two entities. If the rows "
            "are pairs, name their relation with `relation=NAME`; if cells ran together, give "
            "`separator`",
        )
    body = rows.sample.pick_by_width(lambda width: entity_places((), options, None, width - cut))
    side = find_relations(body)
    format = triples_or_qualifiers(body) if side == 1 else "relation-first"
    may_be_qualifiers = places[-1] == len(places) - 1
    if side is None or not format or (format == "qualifiers" and not may_be_qualifiers):
        _refuse(rows, options, places, may_be_qualifiers and bool((body.widths % 2).all()))
    if side == 0 and places[0] == 1:
        return replace(options, format="id-column")
    if RELATION_PLACES[format] == places[side]:
        return replace(options, format=format)
    return replace(options, relation_column=str(places[side] + 1))


def _refuse(rows: Rows, options: Options, places: list[int], may_be_qualifiers: bool) -> NoReturn:
    """Shows the first row as each layout would read it."""
    choices = [("relation_column", str(place + 1)) for place in places[:3]]
    if places[:3] == [0, 1, 2]:
        choices[:2] = ("format", "relation-first"), ("format", "triples")
        if len(places) > 3 and _could_be_ids(rows):
            choices.append(("format", "id-column"))
    if may_be_qualifiers and len(places) >= 5:
        choices.append(("format", "qualifiers"))
    readings = []
    for key, value in [*choices, ("relation", "NAME")]:
        choice: Any = {key: value}
        fact = arrange(rows.take(slice(1)), replace(options, **choice))
        text = f"{show(fact.relation_names[0])}({show_all(fact.entities.text(0))})"
        readings.append(f'`{key}="{value}"` reads {text}')
    advice = ". Leave out ids and remarks with `drop_columns`" if len(places) > 3 else ""
    problem = f"cannot tell which cell is the relation{advice}"
    rows.refuse(0, f"{problem}. Choose one: {'; '.join(readings)}")


def _check_stray_separators(rows: Rows, place: int, statements: Statements) -> None:
    """A separator inside a name gives one row a relation of its own and a cell too many."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name)

    names, relations = statements.relation_names, statements.relations
    if not (is_alone := np.bincount(relations) == 1).any():
        return
    widths = np.zeros(len(names), dtype=np.int64)
    widths[relations] = rows.widths
    usual = dict(zip(map(letters, names), widths.tolist(), strict=True))
    for row in np.flatnonzero(is_alone[relations] & (rows.widths > max(3, widths.min()))).tolist():
        name, after = [*rows.text(row), ""][place : place + 2]
        meant = [name + after, after] if place else [name + after]
        if not name.isdecimal() and rows.widths[row] - 1 in map(usual.get, map(letters, meant)):
            rows.refuse(
                row,
                f"{show(name)} is no other row's relation, and {show(after)} follows it. Take the "
                "stray separator out of the name, or give the layout if the row is right",
            )
