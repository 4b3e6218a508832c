"""Rows under a header: the columns name the positions."""

from __future__ import annotations

import numpy as np

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.data.hashing import distinct
from rhkh_ext.data.headers import needs_relation, relation_column
from rhkh_ext.data.limits import MAX_COLUMNS
from rhkh_ext.data.names import column_key, show, show_all, unique_keys, unknown
from rhkh_ext.data.options import Notes, Options
from rhkh_ext.data.qualifiers import MAIN_COLUMNS
from rhkh_ext.data.rows import EMPTY, Rows, matching, occurring, trailing_empties
from rhkh_ext.data.statements import Known, Statements, group_by, pick_cells
from rhkh_ext.errors import UserError

_INDEX_HEADERS = {"", "unnamed:_0", "__index_level_0__"}  # what pandas leaves
ID_HEADERS = _INDEX_HEADERS | {
    "#",
    "id",
    "index",
    "no",
    "no.",
    "row",
    "row_id",
    "fact_id",
    "instance",
}
_MANY_ROWS = 100

Slot = tuple[str, int]  # a column's key, and how many columns before it have the same


def read_table(
    rows: Rows, header: list[str], settings: Options, known: Known | None, notes: Notes
) -> Statements:
    _check_width(rows, header)
    source = rows.origin.name
    column = None if settings.relation else relation_column(header, settings, known)
    if column is not None:
        names, relations = group_by(rows, rows.column(column))
    elif settings.relation_column:
        raise UserError(f"{source}: {unknown('column', settings.relation_column, header)}")
    else:
        names = [settings.relation or _implied_relation(source, header, known)]
        relations = np.zeros(len(rows), dtype=np.int64)

    candidates = [index for index in range(len(header)) if index != column]
    slots = dict(zip(unique_keys([header[index] for index in candidates]), candidates, strict=True))
    expected = {name: unique_keys(known.columns[name]) for name in known.columns} if known else {}
    named = {slots[slot] for wanted in expected.values() for slot in wanted if slot in slots}
    qualifiers = [i for i in candidates if known and header[i] in known.qualifiers]
    named |= {*qualifiers}
    if settings.columns:
        chosen = _find(source, settings.columns, slots, header)
    elif len(named) >= 2 and all(name in expected for name in names):
        chosen = sorted(named)
    else:
        chosen = [i for i in candidates if i in named or not _numbers_rows(rows, header, i, column)]
    if left_out := [header[i] for i in candidates if i not in chosen and rows.column(i).any()]:
        notes.tell(f"{source}: left out the column(s) {show_all(left_out)}; see --columns")

    # A relation's positions are the columns that it ever fills.
    fills = np.zeros((len(names), len(chosen)), dtype=bool)
    for place, index in enumerate(chosen):
        fills[relations[rows.column(index) != EMPTY], place] = True
    if not known and (
        idle := [header[i] for i in np.array(chosen, int)[~fills.any(0)] if header[i]]
    ):
        notes.warn(f"{source}: no row has a value in {show_all(idle)}")
    picks = []
    for name, filled in zip(names, fills, strict=True):
        pick = [chosen[place] for place in np.flatnonzero(filled)]
        if known and name in expected and len(named) >= 2 and not settings.columns:
            own = known.columns[name]
            if known.qualifiers and own[:2] == MAIN_COLUMNS:
                wanted = _find(source, MAIN_COLUMNS, slots, header) + qualifiers
            elif {*candidates} <= named and settings.empty_cells == "shorten":
                wanted = [slots.get(slot, len(header)) for slot in expected[name]]
                if absent := [c for c, i in zip(own, wanted, strict=True) if i == len(header)]:
                    notes.tell(f"{source} has no column {show_all(absent)}, which counts as empty")
            else:  # an unknown heading may be a misspelt one
                wanted = _find(source, own, slots, header)
            pick = wanted + [index for index in pick if index not in wanted]
        elif known and len(pick) < known.arities.get(name, 0):
            pick = sorted({*chosen[: known.arities[name]], *pick}, key=chosen.index)
        picks.append(pick)
    if not known and not settings.columns:
        _warn_of_unique_columns(rows, header, chosen, notes)

    if settings.empty_cells == "shorten" and settings.mixed_arity != "split":
        _check_short_rows(rows, header, relations, picks)

    entities = pick_cells(rows, relations, picks)
    if settings.mixed_arity == "split":
        entities = entities.without_cells(trailing_empties(entities.cells, entities.offsets))
    columns = {
        name: [header[i] if i < len(header) else own[n] for n, i in enumerate(pick)]
        for name, pick in zip(names, picks, strict=True)
        for own in [known.columns.get(name, []) if known else []]
    }
    return Statements("table", names, relations, entities, columns)


def _check_width(rows: Rows, header: list[str]) -> None:
    if len(header) > MAX_COLUMNS:
        raise UserError(f"{rows.origin.name} has more than the limit of {MAX_COLUMNS:,} columns")
    if len(wide := np.flatnonzero(rows.widths > len(header))):
        rows.refuse(
            wide[0],
            f"{rows.widths[wide[0]]} cells under a header of {len(header)}. Put quotes round a "
            "name that holds the separator, or name every column",
        )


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


def _find(source: str, wanted: list[str], slots: dict[Slot, int], header: list[str]) -> list[int]:
    for name, slot in zip(wanted, unique_keys(wanted), strict=True):
        if slot not in slots:
            raise UserError(f"{source} needs a column {show(name)}; it has {show_all(header, 20)}")
    return [slots[slot] for slot in unique_keys(wanted)]


def _implied_relation(source: str, header: list[str], known: Known | None) -> str:
    """The one known relation that a table with these columns can be about."""
    if known:
        slots = set(unique_keys(header))
        fitting = [
            name for name, columns in known.columns.items() if {*unique_keys(columns)} <= slots
        ]
        if len(fitting) == 1:
            return fitting[0]
        if len(known.arities) == 1:
            return next(iter(known.arities))
    raise UserError(f"{source}: {needs_relation(header)}")


def _is_unique(rows: Rows, index: int) -> bool:
    """Whether each row has a value of its own. A row that was pasted twice counts once."""
    count = occurring(rows.column(index), len(rows.names))[1:].sum()
    whole = Facts(rows.widths, rows.offsets, rows.cells.astype(np.int64))
    return bool(count == len(rows) or count == len(distinct(whole)))


def _numbers_rows(rows: Rows, header: list[str], index: int, relations: int | None) -> bool:
    key = column_key(header[index])
    if key not in ID_HEADERS or len(header) - (relations is not None) < 3:
        return False
    own, size = rows.column(index), len(rows.names)
    if key == "id" and relations is None:
        # In `id,manager,team` the ids are entities: they occur in another column too.
        elsewhere = np.bincount(rows.cells, minlength=size) > np.bincount(own, minlength=size)
        return not elsewhere[own].any() and _is_unique(rows, index)
    if key in _INDEX_HEADERS and matching(rows.names, r"^\d+$")[own].all():
        return True  # joined frames repeat their numbers
    return _is_unique(rows, index)


def _warn_of_unique_columns(rows: Rows, header: list[str], chosen: list[int], notes: Notes) -> None:
    if len(rows) < _MANY_ROWS:
        return
    once = np.bincount(rows.cells) == 1
    if unique := [header[index] for index in chosen if once[rows.column(index)].all()]:
        notes.warn(
            f"{rows.origin.name}: no value in {show_all(unique)} occurs twice, so nothing can be "
            "learnt about them. Choose the other columns with --columns"
        )
