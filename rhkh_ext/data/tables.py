"""Rows under a header, whose columns name the roles."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from rhkh_ext.data.facts import Ids
from rhkh_ext.data.headers import edge_columns, relation_column
from rhkh_ext.data.names import column_key, show, show_all, unique_keys, unknown
from rhkh_ext.data.options import LAST, Notes, Options
from rhkh_ext.data.qualifiers import MAIN_COLUMNS
from rhkh_ext.data.rows import EMPTY, Rows
from rhkh_ext.data.screening import ENOUGH_ROWS, Column, note_left_out, warn_of_telling_columns
from rhkh_ext.data.statements import Known, Statements, group_by, pick_cells
from rhkh_ext.errors import UserError

_RELATION_WORD = re.compile(r"(type|label)(_?id)?$|(^|_)(r|rel|relation|pred|edge)(_|$)")
_INDEX_HEADERS = {"", "unnamed:_0", "__index_level_0__"}  # what pandas leaves
ID_HEADERS = {
    *_INDEX_HEADERS,
    *("#", "id", "index", "no", "no.", "row", "row_id", "fact_id", "instance"),
}


def read_table(
    rows: Rows, header: list[str], options: Options, known: Known | None, notes: Notes
) -> Statements:
    if len(wide := np.flatnonzero(rows.widths > len(header))):
        rows.refuse(
            wide[0],
            f"{rows.widths[wide[0]]} cells under a header of {len(header)}. Put quotes round a "
            "name that holds the separator, or name every column",
        )
    source, column = rows.origin.name, None
    if options.relation_column:
        (column,) = _find(source, [options.relation_column], header)
    elif not options.relation:
        column = relation_column(header, known)
    offered = [index for index in range(len(header)) if index != column]
    if options.columns:
        chosen = _find(source, options.columns, header, column)
    else:
        dropped = _dropped(source, header, options, known)
        offered = chosen = [index for index in offered if index not in dropped]
        if not known:
            chosen = _entity_columns(rows, header, offered, column, options, notes)

    if column is None:
        name = options.relation or _implied_relation(rows, header, chosen, known, notes)
        names, relations = [name], np.zeros(len(rows), dtype=np.int64)
        options = replace(options, relation=name)
    else:
        names, relations = group_by(rows, rows.column(column))
    by_name = known and not options.columns and _familiar(header, offered, known)
    if by_name and known:
        chosen = by_name if all(name in known.columns for name in names) else chosen
    elif known and not options.columns:
        chosen = [i for i in chosen if not _numbers_rows(rows, header, i, column)]
    if known and (left_out := [header[i] for i in offered if i not in chosen and header[i]]):
        notes.tell(f"{source}: left out the column(s) {show_all(left_out)}")

    # A relation's columns are those that it ever fills.
    fills = np.zeros((len(names), len(chosen)), dtype=bool)
    for place, index in enumerate(chosen):
        fills[relations[rows.column(index) != EMPTY], place] = True
    picks, columns = [], {}
    for name, filled in zip(names, fills, strict=True):
        pick, own = [chosen[place] for place in np.flatnonzero(filled)], []
        if known and by_name and name in known.columns:
            own = known.columns[name]
            if known.vocabulary.qualifiers and own[:2] == MAIN_COLUMNS:
                own = [*MAIN_COLUMNS, *(n for n in header if n in known.vocabulary.qualifiers)]
            # A missing column counts as empty, unless an unknown heading may be its misspelling.
            may_lack = by_name == offered and options.empty_cells == "shorten"
            wanted = _find(source, own, header, column, may_lack)
            if absent := [n for n, index in zip(own, wanted, strict=True) if index == len(header)]:
                notes.tell(f"{source} has no column {show_all(absent)}, which counts as empty")
            pick = wanted + [index for index in pick if index not in wanted]
        elif known and len(pick) < (arity := known.relations.get(name, 0)):
            pick = sorted({*chosen[:arity], *pick}, key=chosen.index)
        picks.append(pick)
        columns[name] = own + [header[index] for index in pick[len(own) :]]
    if not known:
        if idle := [header[i] for i in np.array(chosen, int)[~fills.any(0)] if header[i]]:
            notes.warn(f"{source}: no row has a value in {show_all(idle)}")
        warn_of_telling_columns(rows, header, chosen, column, notes)
    if options.empty_cells == "shorten" and options.mixed_arity != "split":
        _check_short_rows(rows, header, relations, picks)

    entities = pick_cells(rows, relations, picks)
    if options.mixed_arity == "split":
        entities = entities.without_trailing_empties()
    if not options.columns:
        left_out = [header[i] for i in range(len(header)) if i != column and i not in chosen]
        options = replace(options, drop_columns=left_out or None)
    return Statements(replace(options, format="table"), names, relations, entities, columns)


def _dropped(source: str, header: list[str], options: Options, known: Known | None) -> list[int]:
    """The columns to leave out. Those that the training file lost may be absent."""
    names = options.drop_columns or (known and known.options.drop_columns) or []
    given = [str(len(header)) if name == LAST else name for name in options.drop_columns or ()]
    keys = set(map(column_key, names))
    places = _find(source, [name for name in given if name.isdecimal() or not known], header)
    return places + [index for index, name in enumerate(header) if column_key(name) in keys]


def _check_short_rows(
    rows: Rows, header: list[str], relations: Ids, picks: list[list[int]]
) -> None:
    """A row that lacks a separator does not show which of its cells is the missing one."""
    needed = np.array([1 + max((i for i in pick if i < len(header)), default=0) for pick in picks])
    if len(short := np.flatnonzero(rows.written < needed[relations])):
        rows.refuse(
            short[0],
            f"{rows.written[short[0]]} cells under a header of {len(header)}. Leave an empty cell "
            'for the missing value, or pass `empty_cells="skip"` or `mixed_arity="split"`',
        )


def _find(
    source: str,
    wanted: list[str],
    header: list[str],
    taken: int | None = None,
    may_lack: bool = False,
) -> list[int]:
    """The place of each column, given by heading or number. One that is lacking is past the end."""
    places = [index for index in range(len(header)) if index != taken]
    index = dict(zip(unique_keys([header[i] for i in places]), places, strict=True))
    index = {(str(place + 1), 0): place for place in places if not may_lack} | index
    for name, key in zip(wanted, unique_keys(wanted), strict=True):
        if key not in index and not may_lack:
            raise UserError(
                f"{source} needs a column {show(name)}: {unknown('column', name, header, 20)}"
            )
    return [index.get(key, len(header)) for key in unique_keys(wanted)]


def _familiar(header: list[str], offered: list[int], known: Known) -> list[int]:
    """The columns that the training data has too, if there are enough to go by their names."""
    keys = set(map(column_key, known.headings))
    found = [index for index in offered if column_key(header[index]) in keys]
    return found if len(found) >= 2 else []


def _entity_columns(
    rows: Rows,
    header: list[str],
    offered: list[int],
    column: int | None,
    options: Options,
    notes: Notes,
) -> list[int]:
    """Leaves out, with a note, the columns that cannot hold names, as long as two remain."""
    described, reasons = set(map(column_key, options.described)), dict[int, str]()
    edge = edge_columns(header)
    for index in reversed(offered):
        if column_key(header[index]) in described or len(offered) - len(reasons) <= 2:
            continue
        if edge and edge[1] == column:
            reason = None if index in edge else "a property of the edge"
        elif _numbers_rows(rows, header, index, column):
            reason = "row numbers"
        else:
            reason = Column(rows, index).objection(header[index], has_relations=column is not None)
        if reason:
            reasons[index] = reason
    for index, reason in sorted(reasons.items()):
        note_left_out(rows, f"the column {show(header[index] or str(index + 1))}", reason, notes)
    chosen = [index for index in offered if index not in reasons]
    ends = [index for index in edge[::2] if index in chosen] if edge and edge[1] == column else []
    return ends + [index for index in chosen if index not in ends]


def _numbers_rows(rows: Rows, header: list[str], index: int, relations: int | None) -> bool:
    key = column_key(header[index])
    if key not in ID_HEADERS or len(header) - (relations is not None) < 3:
        return False
    column, cells = Column(rows, index), rows.sample.cells
    if key == "id" and relations is None:
        # In `id,manager,team` the ids are entities: they occur in another column too.
        return column.is_unique and np.isin(cells, column.values).sum() <= len(column.cells)
    return column.is_unique or (key in _INDEX_HEADERS and column.is_integer)


def _implied_relation(
    rows: Rows, header: list[str], chosen: list[int], known: Known | None, notes: Notes
) -> str:
    """The one relation that a table without a column of relations can be about."""
    if known:
        keys = set(unique_keys(header))
        fitting = [name for name, own in known.columns.items() if {*unique_keys(own)} <= keys]
        if len(fitting) == 1 or len(known.relations) == 1:
            return (fitting or list(known.relations))[0]
    elif rows.origin.stem and len(rows) >= ENOUGH_ROWS:
        # A word above numbers or dates is surely a heading.
        columns = [Column(rows, index) for index in range(len(header))]
        has_header = any(
            c.is_typed and name[:1].isalpha() for c, name in zip(columns, header, strict=True)
        )
        counts = [columns[index].count for index in chosen]
        may_be_triples = len(counts) in (3, 4) and (
            2 * counts[1] <= min(counts[0], counts[2])
            or any(_RELATION_WORD.search(column_key(header[index])) for index in chosen)
        )
        if has_header and len(counts) > 1 and not may_be_triples:
            notes.tell(
                f"{rows.origin.name} has no column called 'relation', so every row is a fact of "
                f"{show(rows.origin.stem)}. To change that, give `relation` or `relation_column`"
            )
            return rows.origin.stem
    raise UserError(
        f"{rows.origin.name}: the header {show_all(header)} has no column called 'relation'. Name "
        "the relation of every row with `relation=NAME`, or the column that holds it with "
        "`relation_column=NAME`. If that row is a title, delete it; if it is a fact, give `format`"
    )
