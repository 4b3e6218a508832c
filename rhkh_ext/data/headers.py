"""Finding where the facts start: below any title, and below the header if there is one."""

from __future__ import annotations

import re

import numpy as np

from rhkh_ext.data.names import column_key
from rhkh_ext.data.options import Options
from rhkh_ext.data.rows import EMPTY, Mask, Rows
from rhkh_ext.data.statements import Known

RELATION_HEADERS = {
    *("relation", "relationship", "predicate", "rel", "edge_type"),
    *("relation_name", "relation_type", "relation_label", "relation_id"),
}
# The headings of head, relation and tail in files of edges. Other columns describe the edge.
_EDGE_HEADERS = [
    (":start_id", ":type", ":end_id"),  # Neo4j
    ("node1", "label", "node2"),  # KGTK
    ("source", "metaedge", "target"),  # SIF, as in Hetionet
    ("source", "interaction", "target"),  # SIF, as in Cytoscape
    ("h", "r", "t"),
    ("s", "p", "o"),
]
_NEO4J_FIELD = re.compile(r".*(:start_id|:end_id|:type)(\(.*\))?")
_PREAMBLE = 30  # rows searched for a header
_ENOUGH = 20  # rows it takes to tell that one of them is unlike the rest
_SAMPLE = 50_000


def edge_columns(header: list[str]) -> list[int] | None:
    """The places of head, relation and tail, if this is the header of a known kind of edge file."""
    keys = [_NEO4J_FIELD.sub(r"\1", column_key(name[:100])) for name in header]
    for words in _EDGE_HEADERS:
        if set(words) <= set(keys) and (len(words[0]) > 1 or len(keys) == 3):
            return [keys.index(word) for word in words]
    return None


def relation_column(header: list[str], known: Known | None) -> int | None:
    """The column whose heading says that it holds relations."""
    keys, trained = list(map(column_key, header)), known.options if known else Options()
    if trained.relation_column and column_key(trained.relation_column) in keys:
        return keys.index(column_key(trained.relation_column))
    wanted = {"relation"} if "relation" in keys else RELATION_HEADERS
    if known and trained.relation:  # these headings name its positions
        wanted = wanted - set(map(column_key, known.columns.get(trained.relation, ())))
    found = next((index for index, key in enumerate(keys) if key in wanted), None)
    return edge[1] if found is None and (edge := edge_columns(header)) else found


def find_start(rows: Rows, options: Options, known: Known | None) -> tuple[int, bool]:
    """The first row that is not a title, and whether it is a header."""
    rows = rows.select(np.arange(len(rows)) < _SAMPLE)
    top = [rows.text(row) for row in range(min(_PREAMBLE, len(rows)))]
    novel = np.zeros(len(rows), dtype=bool) if known else _novel(rows)
    if known:
        novel[: len(top)] = [not any(map(known.has, cells)) for cells in top]
    filled = rows.filled
    usual = int(np.median(filled[filled > 1])) if (filled > 1).any() else 2
    is_title = (filled == 1) | ((filled < min(3, usual)) & novel)
    start = int(np.argmin(is_title))

    headings = [*options.headings, *(known.headings if known else ())]
    expected = set(map(column_key, headings))
    for row, cells in enumerate(top):
        named = sum(column_key(cell) in expected for cell in cells)
        entities = sum(map(known.has, cells)) if known else 0
        is_fact = "?" in cells or any(
            known and cell in known.relations and column_key(cell) not in expected for cell in cells
        )
        if named >= max(min(2, len(expected)), entities + 1) and filled[row] > 1 and not is_fact:
            return row, True
        if (column := relation_column(cells, known)) is not None and filled[row] > 2:
            recurs = _recurs(rows, row)
            if not (
                recurs[column]
                or recurs.mean() >= 0.5
                or "?" in cells
                or (known and cells[column] in known.relations)
            ):
                return row, True
        if not (novel[row] or is_title[row]):
            break

    # With no familiar heading to go by, a header is a row of new names as wide as the table.
    row = start + int(np.argmax(rows.widths[start:] >= np.median(rows.widths[start:])))
    if not novel[start:row].all():
        row = start
    if options.format == "table" or options.headings:
        return row, True
    if known:
        return start, bool(options.relation and known.vocabulary.entities and novel[start])
    if options.format or not novel[row]:
        return start, False
    if options.relation and not options.columns:
        is_header = not all(map(str.isdecimal, rows.text(row))) or _counts_columns(rows.text(row))
    else:
        is_header = _stands_out(rows, row, novel)
    return (row, True) if is_header else (start, False)


def _counts_columns(cells: list[str]) -> bool:
    """pandas calls unnamed columns 0, 1, 2."""
    return cells == [str(number) for number in range(len(cells))]


def _stands_out(rows: Rows, row: int, novel: Mask) -> bool:
    """Whether a row of new names is unlike those below it, which share names with each other."""
    below, cells = novel[row + 1 :], rows.text(row)
    if not len(below) or (all(map(str.isdecimal, cells)) and not _counts_columns(cells)):
        return False
    if len(below) < _ENOUGH:
        is_apart = not np.isin(rows.codes(row), rows.cells[rows.offsets[row + 1] :]).any()
        return bool(is_apart and np.ptp(rows.widths[row:]) == 0 and below.mean() < 0.5)
    is_as_wide = np.mean(rows.written[row + 1 :] == rows.written[row]) > 0.5
    return bool(below.mean() < (0.5 if is_as_wide else 0.05))


def _novel(rows: Rows) -> Mask:
    """Marks rows that share no name with another row in the same column."""
    is_first_novel = not _recurs(rows, 0).any()  # Joined files repeat their header.
    if not is_first_novel and rows.filled[0] > 1:
        return np.zeros(len(rows), dtype=bool)  # The facts start at once, so nothing else matters.
    keys = rows.columns() * len(rows.names) + rows.cells
    _, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
    shared = (counts[index] > 1) & (rows.cells != EMPTY)
    novel = ~np.logical_or.reduceat(shared, rows.offsets[:-1])
    novel[0] = is_first_novel
    return novel


def _recurs(rows: Rows, row: int) -> Mask:
    """Which of the row's names stand in the same column of a row that differs from it."""
    others, codes = rows.select(~copies_of(rows, row)), rows.codes(row)
    columns = others.columns()
    is_same = (columns < len(codes)) & (others.cells == codes.take(columns, mode="clip"))
    return np.isin(np.arange(len(codes)), columns[is_same]) & (codes != EMPTY)


def copies_of(rows: Rows, row: int) -> Mask:
    same = np.flatnonzero(rows.widths == rows.widths[row])
    for index, code in enumerate(rows.codes(row)):
        same = same[rows.cells[rows.offsets[same] + index] == code]
    return np.bincount(same, minlength=len(rows)) > 0
