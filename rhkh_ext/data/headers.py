"""Tells the facts of a file from its titles, its header and its totals."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from rhkh_ext.data.names import column_key
from rhkh_ext.data.options import Options
from rhkh_ext.data.rows import EMPTY, Mask, Rows, occurring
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
_TOTALS = re.compile(r"(grand )?(totals?|sum):?( [-+$€£]?[\d.,]+%?)+", re.IGNORECASE)
_PREAMBLE = 30  # rows searched for a header
_ENOUGH = 20  # It takes this many rows to tell that one is unlike the rest.
_SAMPLE = 50_000
_SMALL_SAMPLE = 1_000  # This is enough if a name of the first row recurs in it.


def edge_columns(header: Sequence[str]) -> list[int] | None:
    """Finds head, relation and tail, if this is the header of a known kind of edge file."""
    keys = [_NEO4J_FIELD.sub(r"\1", column_key(name[:100])) for name in header]
    for words in _EDGE_HEADERS:
        if set(words) <= set(keys) and (len(words[0]) > 1 or len(keys) == 3):
            return [keys.index(word) for word in words]
    return None


def relation_column(header: Sequence[str], known: Known | None) -> int | None:
    """Finds the column whose heading says that it holds relations."""
    keys, trained = list(map(column_key, header)), known.options if known else Options()
    if trained.relation_column and column_key(trained.relation_column) in keys:
        return keys.index(column_key(trained.relation_column))
    wanted = {"relation"} if "relation" in keys else RELATION_HEADERS
    if known and trained.relation:  # In the training file, these headings named entities.
        wanted = wanted - set(map(column_key, known.columns.get(trained.relation, ())))
    found = next((index for index, key in enumerate(keys) if key in wanted), None)
    return edge[1] if found is None and (edge := edge_columns(header)) else found


def find_start(rows: Rows, options: Options, known: Known | None) -> tuple[int, bool]:
    """Finds the first row that is not a title, and says whether it is a header."""
    few = rows.take(slice(_SMALL_SAMPLE))
    recurs = _recurring(few)
    is_plain = known or recurs[few.span(0)].any() or relation_column(few.text(0), None) is not None
    if len(rows) > len(few) and not is_plain:
        few = rows.take(slice(_SAMPLE))  # A rare name may recur only further down.
        recurs = _recurring(few)
    rows, top = few, [cells for _, cells in few.take(slice(_PREAMBLE))]
    # A novel row has no name that is known, or none that another row has in the same column.
    novel = (rows.count(recurs) == 0) & (not known)
    if known:
        novel[: len(top)] = [not any(map(known.has, cells)) for cells in top]
    filled = rows.filled
    usual = int(np.median(filled[filled > 1])) if (filled > 1).any() else 2
    is_title = (filled == 1) | ((filled < min(3, usual)) & novel)
    start = int(np.argmin(is_title))

    for row, cells in enumerate(top):
        if filled[row] > 1 and _has_familiar_headings(
            cells, recurs[rows.span(row)], options, known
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
    cells = rows.text(row)
    is_from_pandas = cells == [str(number) for number in range(len(cells))]
    if options.format or not novel[row] or (all(map(str.isdecimal, cells)) and not is_from_pandas):
        return start, False
    is_header = (options.relation and not options.columns) or _stands_out(rows, row, novel)
    return (row, True) if is_header else (start, False)


def _has_familiar_headings(
    cells: list[str], recurs: Mask, options: Options, known: Known | None
) -> bool:
    """Whether the row names the columns that are expected, or a column of relations."""
    expected = {*map(column_key, options.headings), *(known.headings if known else ())}
    others = [cell for cell in cells if column_key(cell) not in expected]
    if "?" in cells:
        return False
    is_fact = known and not known.relations.keys().isdisjoint(others)
    entities = sum(map(known.has, cells)) if known else 0
    if len(cells) - len(others) >= max(min(2, len(expected)), entities + 1) and not is_fact:
        return True
    column = relation_column(cells, known)
    if column is None or sum(map(bool, cells)) < 3 or (known and cells[column] in known.relations):
        return False
    return not recurs[column] and bool(recurs.mean() < 0.5)


def _stands_out(rows: Rows, row: int, novel: Mask) -> bool:
    """Whether a row of new names is unlike those below it, which share names with each other."""
    if not len(below := novel[row + 1 :]):
        return False
    if len(below) < _ENOUGH:
        is_apart = not np.isin(
            rows.cells[rows.span(row)], rows.cells[rows.offsets[row + 1] :]
        ).any()
        return bool(is_apart and np.ptp(rows.widths[row:]) == 0 and below.mean() < 0.5)
    is_as_wide = np.mean(rows.written[row + 1 :] == rows.written[row]) > 0.5
    return bool(below.mean() < (0.5 if is_as_wide else 0.05))


def _recurring(rows: Rows) -> Mask:
    """Marks the cells whose name stands in the same column of a row that differs from theirs."""
    keys = rows.places * len(rows.names) + rows.cells
    is_first = rows.first_copies() == np.arange(len(rows))  # Joined files repeat their header.
    index = np.unique(keys, return_inverse=True)[1]
    counts = np.bincount(index, weights=np.repeat(is_first, rows.widths))
    return (counts[index] > 1) & (rows.cells != EMPTY)


def ends_in_totals(rows: Rows, known: Known | None) -> bool:
    """Whether the last row is the word `Total`, which no other row has, and then numbers."""
    codes = rows.cells[rows.span(len(rows) - 1)]
    codes = codes[codes != EMPTY]
    cells = rows.spell(codes)
    if not _TOTALS.fullmatch(" ".join(cells)) or (known and known.has(cells[0])):
        return False
    return bool(np.count_nonzero(rows.cells == codes[0]) == 1)


def copies_of(rows: Rows, row: int) -> Mask:
    """Marks the rows that have the same cells as this one."""
    same = np.flatnonzero(rows.widths == rows.widths[row])
    for index, code in enumerate(rows.cells[rows.span(row)]):
        same = same[rows.cells[rows.offsets[same] + index] == code]
    return occurring(same, len(rows))
