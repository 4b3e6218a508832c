"""Finding where the facts start: below any title, and below the header if there is one."""

from __future__ import annotations

import numpy as np

from rhkh_ext.data.layouts import recognised
from rhkh_ext.data.names import column_key, show_all
from rhkh_ext.data.options import Options
from rhkh_ext.data.rows import EMPTY, Mask, Rows
from rhkh_ext.data.statements import Known

RELATION_HEADERS = {
    *("relation", "relationship", "predicate", "rel", "edge_type"),
    *("relation_name", "relation_type", "relation_label", "relation_id"),
}
_INITIALS: dict[tuple[str, ...], int] = {
    ("h", "r", "t"): 1,
    ("s", "p", "o"): 1,
    ("h", "t", "r"): 2,
    ("r", "h", "t"): 0,
}
_PREAMBLE = 30  # rows searched for a header
_ENOUGH = 20  # rows it takes to tell that one of them is unlike the rest
_SAMPLE = 50_000


def relation_column(header: list[str], settings: Options, known: Known | None) -> int | None:
    keys = list(map(column_key, header))
    trained = known.options if known else {}
    if settings.relation_column:
        wanted = {column_key(settings.relation_column)}
    elif (earlier := trained.get("relation_column")) and column_key(earlier) in keys:
        wanted = {column_key(earlier)}
    elif tuple(keys) in _INITIALS:
        return _INITIALS[tuple(keys)]
    else:
        wanted = {"relation"} if "relation" in keys else RELATION_HEADERS
        if known and trained.get("relation") in known.columns:  # these are positions
            wanted = wanted - set(map(column_key, known.columns[trained["relation"]]))
    return next((index for index, key in enumerate(keys) if key in wanted), None)


def needs_relation(header: list[str]) -> str:
    return (
        f"the columns {show_all(header)} do not include 'relation'. Name the relation of every "
        "row with --relation NAME, or the column that holds it with --relation-column NAME"
    )


def find_start(rows: Rows, settings: Options, known: Known | None) -> tuple[int, bool]:
    """The first row that is not a title, and whether it is a header."""
    if known:
        return _start_among_known(rows, settings, known)
    sample = rows.select(np.arange(len(rows)) < _SAMPLE)
    novel = _novel(sample)
    filled = sample.filled
    usual = int(np.median(filled[filled > 1])) if (filled > 1).any() else 2
    # A title is too short for a fact, and its words are not names.
    short = (filled == 1) | ((filled < min(3, usual)) & novel)
    start = int(np.argmin(short))

    for row in range(start, min(_PREAMBLE, len(sample))):
        column = relation_column(sample.text(row), settings, None)
        if column is not None and filled[row] > 2:
            recurs = _recurs(sample, row)
            if not recurs[column] and recurs.mean() < 0.5:
                return row, True
        if not (novel[row] or short[row]):
            break

    # With no relation column to go by, a header is a row of new names as wide as the table.
    wide = sample.widths >= np.median(sample.widths[start:])
    candidate = start + int(np.argmax(wide[start:]))
    is_header = bool(novel[start : candidate + 1].all())
    if settings.wants_header or (settings.relation and is_header):
        return (candidate if novel[start:candidate].all() else start), True
    if not settings.format and not settings.relation and novel[start]:
        _refuse_likely_header(sample, candidate if is_header else start, novel)
    return start, False


def _refuse_likely_header(rows: Rows, row: int, novel: Mask) -> None:
    below = novel[row + 1 :]
    if not len(below):
        return
    even = np.mean(rows.widths[row + 1 :] == rows.widths[row]) > 0.5
    if len(below) < _ENOUGH:
        apart = not np.isin(rows.codes(row), rows.cells[rows.offsets[row + 1] :]).any()
        likely = apart and np.ptp(rows.widths[row:]) == 0 and below.mean() < 0.5
    else:
        likely = below.mean() < (0.5 if even else 0.05)
    if likely:
        rows.refuse(
            row,
            f"this looks like a header, and {needs_relation(rows.text(row))}. If it is a title, "
            "delete it; if it is a fact, give --format relation-first or triples",
        )


def _novel(rows: Rows) -> Mask:
    """Marks rows that share no name with another row in the same column."""
    keys = rows.columns() * len(rows.names) + rows.cells
    _, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
    shared = (counts[index] > 1) & (rows.cells != EMPTY)
    novel = ~np.logical_or.reduceat(shared, rows.offsets[:-1])
    novel[0] = not _recurs(rows, 0).any()  # joined files repeat their header
    return novel


def _recurs(rows: Rows, row: int) -> Mask:
    """Which of the row's names stand in the same column of a row that differs from it."""
    others = rows.select(~copies_of(rows, row))
    codes = rows.codes(row)[:_PREAMBLE]
    recurs = np.zeros(rows.widths[row], dtype=bool)
    if len(others):
        recurs[: len(codes)] = [
            code != EMPTY and (others.column(i) == code).any() for i, code in enumerate(codes)
        ]
    return recurs


def copies_of(rows: Rows, row: int) -> Mask:
    same = np.flatnonzero(rows.widths == rows.widths[row])
    for index, code in enumerate(rows.codes(row)):
        same = same[rows.cells[rows.offsets[same] + index] == code]
    copies = np.zeros(len(rows), dtype=bool)
    copies[same] = True
    return copies


def _start_among_known(rows: Rows, settings: Options, known: Known) -> tuple[int, bool]:
    columns = {column_key(name) for names in known.columns.values() for name in names}
    first_full = None
    for row in range(min(_PREAMBLE, len(rows))):
        cells = rows.text(row)
        if rows.filled[row] == 1:
            continue
        if recognised(cells, known):
            break
        named = sum(column_key(cell) in columns for cell in cells)
        entities = sum(map(known.is_entity, cells)) if known.is_entity else None
        has_relation = relation_column(cells, settings, known) is not None
        if (has_relation and len(cells) > 2) or named >= max(2, 1 + (entities or 0)):
            if "?" not in cells:
                return row, True
        elif "?" in cells or entities or any(cell in known.arities for cell in cells):
            break
        is_full = rows.filled[row] >= min(3, np.median(rows.filled[row:]))
        if first_full is None and is_full:
            first_full = row
    else:
        row = int(np.argmax(rows.filled > 1))
    if first_full is None:
        return row, False
    # Where the entities are known, a row of a one-relation table that names none is its header.
    return first_full, settings.wants_header or bool(settings.relation and known.is_entity)
