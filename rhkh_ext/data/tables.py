"""Reads rows under a header, whose columns name the roles."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from rhkh_ext.data.facts import Ids
from rhkh_ext.data.headers import edge_columns, relation_column
from rhkh_ext.data.layouts import entity_places, find_columns, relation_place, relations_of
from rhkh_ext.data.names import column_key, show, show_all, unique_keys, unknown
from rhkh_ext.data.options import Notes, Options
from rhkh_ext.data.qualifiers import MAIN_COLUMNS
from rhkh_ext.data.rows import EMPTY, Rows, occurring
from rhkh_ext.data.screening import (
    ENOUGH_ROWS,
    Column,
    note_left_out,
    unfit_columns,
    warn_of_telling_columns,
)
from rhkh_ext.data.statements import Known, Statements
from rhkh_ext.errors import UserError

Picks = dict[str, list[int]]  # the places of each relation's columns

_RELATION_WORD = re.compile(r"(type|label)(_?id)?$|(^|_)(r|rel|relation|pred|edge)(_|$)")


def read_table(rows: Rows, options: Options, known: Known | None, notes: Notes) -> Statements:
    header, source = rows.header, rows.origin.name
    if len(wide := np.flatnonzero(rows.widths > len(header))):
        rows.refuse(wide[0], too_wide(rows.widths[wide[0]], len(header)))
    column = relation_place(header, options)
    if column is None and not options.relation:
        column = relation_column(header, known)
    chosen = entity_places(header, options, column, len(header))
    if known and not options.columns:
        dropped = set(map(column_key, known.options.drop_columns or ()))
        chosen = [place for place in chosen if column_key(header[place]) not in dropped]
    elif not options.columns:
        chosen = _entity_columns(rows, chosen, column, options, notes)
    if column is None and not options.relation:
        options = replace(options, relation=_implied_relation(rows, chosen, known, notes))
    names, relations = relations_of(rows, column, options)

    # A relation's columns are those that it ever fills.
    fills = {p: occurring(relations[rows.column(p) != EMPTY], len(names)) for p in chosen}
    picks = {name: [place for place in chosen if fills[place][i]] for i, name in enumerate(names)}
    if known:
        picks, columns = _like_train(rows, chosen, picks, options, known, notes)
    else:
        columns = {name: [header[place] for place in picks[name]] for name in names}
        if idle := [header[place] for place in chosen if header[place] and not fills[place].any()]:
            notes.warn(f"{source}: no row has a value in {show_all(idle)}")
        ordered = find_columns(header, options.ordered or [])
        warn_of_telling_columns(rows, [p for p in chosen if p not in ordered], column, notes)

    entities = rows.pick(relations, list(picks.values()))
    if options.mixed_arity == "split":
        entities = entities.trimmed()
    elif options.empty_cells == "shorten":
        _check_short_rows(rows, relations, picks)
    if not options.columns:
        used = {column, *chosen}
        left_out = [name for place, name in enumerate(header) if place not in used]
        options = replace(options, drop_columns=left_out or None)
    return Statements(replace(options, format="table"), names, relations, entities, columns)


def too_wide(cells: int, headings: int) -> str:
    return (
        f"{cells} cells under a header of {headings}. Put quotes round a name that holds the "
        "separator, or name every column"
    )


def _check_short_rows(rows: Rows, relations: Ids, picks: Picks) -> None:
    """A row that lacks a separator does not show which of its cells is the missing one."""
    width = len(rows.header)
    needed = np.array([1 + max({*pick} - {width}, default=0) for pick in picks.values()])
    if len(short := np.flatnonzero(rows.written < needed[relations])):
        rows.refuse(
            short[0],
            f"{rows.written[short[0]]} cells under a header of {width}. Leave an empty cell for "
            'the missing value, or pass `empty_cells="skip"` or `mixed_arity="split"`',
        )


def _entity_columns(
    rows: Rows, offered: list[int], column: int | None, options: Options, notes: Notes
) -> list[int]:
    """Leaves out, with a note, the columns that cannot hold names, as long as two remain."""
    edge = edge_columns(rows.header)
    if edge and edge[1] == column and {*edge[::2]} <= {*offered}:
        described = find_columns(rows.header, options.described)
        offered = [*edge[::2], *(place for place in offered if place not in edge)]
        reasons = {p: "a property of the edge" for p in offered[2:] if p not in described}
    else:
        if column is not None:
            options = replace(options, relation_column=rows.header[column])
        reasons = unfit_columns(rows, offered, len(offered) - 2, options)
    note_left_out(rows, reasons, notes)
    return [place for place in offered if place not in reasons]


def _like_train(
    rows: Rows, offered: list[int], filled: Picks, options: Options, known: Known, notes: Notes
) -> tuple[Picks, dict[str, list[str]]]:
    """Gives each relation's columns in a later file, by place and by name.

    If two headings are the training file's, columns are matched by name, and otherwise by order.
    """
    header, source, chosen = rows.header, rows.origin.name, offered
    familiar = [place for place in offered if column_key(header[place]) in known.headings]
    by_name = len(familiar) >= (len(offered) if options.columns else 2)
    if by_name and known.columns.keys() >= filled.keys():
        chosen = familiar
    elif not by_name and not options.columns and len(offered) > 2:
        chosen = [place for place in offered if not Column(rows, place).numbers_rows]
    if left_out := [header[place] for place in offered if place not in chosen and header[place]]:
        notes.tell(f"{source}: left out the column(s) {show_all(left_out)}")

    places = dict(zip(unique_keys([header[place] for place in offered]), offered, strict=True))
    picks, columns, order = {}, {}, {place: rank for rank, place in enumerate(chosen)}
    for name in filled:
        own, pick = known.columns.get(name, []) if by_name else [], order.keys() & filled[name]
        if known.vocabulary.qualifiers and own[:2] == MAIN_COLUMNS:
            own = [*MAIN_COLUMNS, *(n for n in header if n in known.vocabulary.qualifiers)]
        first = [places.get(key, len(header)) for key in unique_keys(own)]
        # A missing column counts as empty, unless an unknown heading may be its misspelling.
        if absent := [n for n, place in zip(own, first, strict=True) if place == len(header)]:
            if familiar != offered or options.empty_cells != "shorten":
                raise UserError(lacks_column(rows, absent[0]))
            notes.tell(f"{source} has no column {show_all(absent)}, which counts as empty")
        if not own and len(pick) < known.relations.get(name, 0):
            first = chosen[: known.relations[name]]
        picks[name] = first + sorted(pick.difference(first), key=order.__getitem__)
        columns[name] = own + [header[place] for place in picks[name][len(own) :]]
    return picks, columns


def lacks_column(rows: Rows, name: str) -> str:
    source = rows.origin.name
    if not rows.header:
        return f"{source} has no header: its columns are 1 to {rows.widths.max()}, not {show(name)}"
    return f"{source} needs a column {show(name)}: {unknown('column', name, rows.header, 20)}"


def _implied_relation(rows: Rows, chosen: list[int], known: Known | None, notes: Notes) -> str:
    """Names the one relation that a table without a column of relations can be about."""
    header, origin = rows.header, rows.origin
    if known:
        keys = set(unique_keys(header))
        fitting = [name for name, own in known.columns.items() if {*unique_keys(own)} <= keys]
        if len(fitting) == 1 or len(known.relations) == 1:
            return (fitting or list(known.relations))[0]
    elif origin.stem and len(rows) >= ENOUGH_ROWS and len(chosen) > 1:
        columns = [Column(rows, place) for place in range(len(header))]
        # A word above numbers or dates is surely a heading.
        has_header = any(c.is_typed and header[c.place][:1].isalpha() for c in columns)
        counts = [columns[place].count for place in chosen]
        may_be_triples = len(counts) in (3, 4) and (
            2 * counts[1] <= min(counts[0], counts[2])
            or any(_RELATION_WORD.search(column_key(header[place])) for place in chosen)
        )
        if has_header and not may_be_triples:
            notes.tell(
                f"{origin.name} has no column called 'relation', so every row is a fact of "
                f"{show(origin.stem)}. To change that, give `relation` or `relation_column`"
            )
            return origin.stem
    raise UserError(
        f"{origin.name}: the header {show_all(header)} has no column called 'relation'. Name "
        "the relation of every row with `relation=NAME`, or the column that holds it with "
        "`relation_column=NAME`. If that row is a title, delete it; if it is a fact, give `format`"
    )
