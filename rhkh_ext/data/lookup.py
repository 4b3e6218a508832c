"""Reading more facts, or queries, in the names of an existing vocabulary."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pyarrow.compute as pc

from rhkh_ext.data.delimited import unquote
from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.data.indexing import with_arity
from rhkh_ext.data.names import column_key, show, unknown
from rhkh_ext.data.options import Notes, ReadOptions, Settings
from rhkh_ext.data.reader import Reader, settle_empty_cells
from rhkh_ext.data.rows import EMPTY, Rows, count_per_row, occurring
from rhkh_ext.data.statements import Known, Statements
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError

OPEN = -1  # the id of a query's open position
_UNKNOWN = -2


def read_facts(
    source: Any,
    vocabulary: Vocabulary,
    *,
    like: Mapping[str, Any] | None = None,
    skip_unknown: bool = False,
    **options: Unpack[ReadOptions],
) -> Facts:
    """One fact per row of a file, data frame or list, in order and with any duplicates.

    `like` is the training data's `Dataset.read_options`: it decides what the names leave open.
    An unknown name is an error, unless `skip_unknown` leaves its row out.
    """
    return read_numbered_facts(source, vocabulary, like, skip_unknown, options)[0]


def read_numbered_facts(
    source: Any,
    vocabulary: Vocabulary,
    like: Mapping[str, Any] | None,
    skip_unknown: bool,
    options: ReadOptions,
) -> tuple[Facts, Ids]:
    """As `read_facts`, with each fact's line in a file, or else its row, from 1."""
    reader = _reader(vocabulary, like, options)
    statements = settle_empty_cells(reader.read(source, "the data"), reader.settings, reader.notes)
    entities = _entity_ids(statements.entities, vocabulary)[statements.entities.cells]
    return _checked(statements, entities, vocabulary, reader.notes if skip_unknown else None)


def read_queries(
    source: Any,
    vocabulary: Vocabulary,
    *,
    like: Mapping[str, Any] | None = None,
    chunk_size: int = 16_384,
    **options: Unpack[ReadOptions],
) -> Iterator[Facts]:
    """Queries in order, `chunk_size` at a time, each with the id -1 in its open position.

    That is a `?`, or in a table an empty cell. The whole source is checked before this returns,
    so a faulty row never leaves half a result behind.
    """
    if chunk_size < 1:
        raise UserError(f"chunk_size must be at least 1, not {chunk_size}")
    statements = _reader(vocabulary, like, options).read(source, "the query data", open_cells=True)
    rows = statements.entities
    ids = _entity_ids(rows, vocabulary)
    if (mark := pc.index(rows.names, "?").as_py()) >= 0:
        ids[mark] = OPEN
    if statements.format == "table":
        ids[EMPTY] = OPEN
    queries, _ = _checked(statements, ids[rows.cells], vocabulary, None)
    gaps = count_per_row(queries.entities == OPEN, queries.offsets)
    if len(faulty := np.flatnonzero(gaps != 1)):
        rows.refuse(
            faulty[0],
            f"a query has one open position, not {gaps[faulty[0]]}: put ? where the answer goes, "
            "and a name in every other cell",
        )
    return (queries[start : start + chunk_size] for start in range(0, len(queries), chunk_size))


def read_entities(
    path: str | os.PathLike[str], vocabulary: Vocabulary, encoding: str | None = None
) -> Ids:
    """The ids of a file's names, one to a line, under at most one of the table's column names."""
    settings = Settings.of({"encoding": encoding, "separator": "tab"})
    rows = Reader(settings, Notes()).load(path, "the names")
    if not isinstance(rows, Rows) or not len(rows) or (rows.filled != 1).any():
        raise UserError(f"{path} must hold one entity's name on each line")
    rows = replace(rows, cells=rows.cells[rows.cells != EMPTY], offsets=np.arange(len(rows) + 1))
    ids = _entity_ids(rows, vocabulary)[rows.cells]
    headers = {column_key(name) for names in vocabulary.columns for name in names or ["entity"]}
    first = int(ids[0] == _UNKNOWN and column_key(rows.text(0)[0].strip('"')) in headers)
    for row in (np.flatnonzero(ids[first:] == _UNKNOWN) + first).tolist():
        rows.refuse(row, unknown("entity", rows.text(row)[0], vocabulary.entities))
    return ids[first:]


def _reader(vocabulary: Vocabulary, like: Mapping[str, Any] | None, options: ReadOptions) -> Reader:
    like = dict(like or {})
    settings = Settings.of(options)
    # These say what the training data's facts mean. Its encoding and layout bind no other file.
    if options.get("mixed_arity") is None and like.get("mixed_arity"):
        settings = replace(settings, mixed_arity=like["mixed_arity"])
    if options.get("empty_cells") is None and like.get("empty_cells") == "keep":
        settings = replace(settings, empty_cells="keep")

    arities, columns = {}, {}
    shapes = zip(vocabulary.arities, vocabulary.relations, vocabulary.columns, strict=True)
    for arity, name, names in sorted(shapes, key=lambda shape: shape[0]):
        written = re.sub(r"/\d+$", "", name) if settings.mixed_arity == "split" else name
        for spelling in name, written:
            arities[spelling] = arity
            if names:
                columns[spelling] = names
    known = Known(arities, columns, like, vocabulary.entity_ids.__contains__)
    return Reader(settings, Notes(), known)


def _entity_ids(rows: Rows, vocabulary: Vocabulary) -> Ids:
    """The id of each of the rows' names."""
    ids = np.full(len(rows.names), _UNKNOWN)
    missing = np.flatnonzero(occurring(rows.cells, len(rows.names)))
    # A spreadsheet puts quotes round some cells even of a tab-separated file.
    for spell in (lambda names: names), unquote:
        names = spell(rows.names.take(missing)).to_pylist()
        ids[missing] = [vocabulary.entity_ids.get(name, _UNKNOWN) for name in names]
        missing = missing[ids[missing] == _UNKNOWN]
    return ids


def _checked(
    statements: Statements, entities: Ids, vocabulary: Vocabulary, skipped: Notes | None
) -> tuple[Facts, Ids]:
    """The facts and their lines, if all are of known names. With `skipped`, those that are."""
    rows, known = statements.entities, vocabulary.relation_ids
    shapes, which = statements.shapes()
    ids = [known.get(name, known.get(with_arity(name, arity), _UNKNOWN)) for name, arity in shapes]
    fits = [i >= 0 and vocabulary.arities[i] == n for i, (_, n) in zip(ids, shapes, strict=True)]
    facts = Facts(np.array(ids)[which], rows.offsets, entities)
    misfit = ~np.array(fits)[which]
    faulty = misfit | (count_per_row(entities == _UNKNOWN, rows.offsets) > 0)
    if not faulty.any():
        return facts, rows.lines
    if skipped is not None and not faulty.all():
        skipped.warn(f"{rows.origin.at(rows.lines[faulty])}: skipped for an unknown name or arity")
        return facts[~faulty], rows.lines[~faulty]

    row = int(np.argmax(faulty))
    (relation, arity), relation_id = shapes[which[row]], facts.relations[row]
    if relation_id < 0:
        problem = unknown("relation", relation, vocabulary.relations)
    elif misfit[row]:
        problem = f"{show(relation)} takes {vocabulary.arities[relation_id]} entities, not {arity}"
    elif name := rows.text(row)[np.argmax(facts[row : row + 1].entities == _UNKNOWN)]:
        problem = unknown("entity", name, vocabulary.entities)
    else:
        problem = "an empty cell; put ? where the answer goes, and a name in every other cell"
    others = int(faulty.sum()) - 1
    rows.refuse(row, problem + (f" ({others:,} more row(s) are at fault)" if others else ""))
