"""Reading more facts, or queries, in the names of an existing vocabulary."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pyarrow.compute as pc

from rhkh_ext.data.delimited import comments, unquote
from rhkh_ext.data.facts import Facts, Ids, per_position
from rhkh_ext.data.indexing import index
from rhkh_ext.data.merging import merge_vocabularies
from rhkh_ext.data.names import column_key, unknown
from rhkh_ext.data.options import Notes, Options, ReadOptions
from rhkh_ext.data.reader import EMPTY_NAME, Reader
from rhkh_ext.data.rows import EMPTY, Mask, Rows, occurring
from rhkh_ext.data.sources import load
from rhkh_ext.data.spelling import OPEN, Shape, canonical, find_shape
from rhkh_ext.data.statements import GAP, Known, Statements
from rhkh_ext.data.vocabulary import ValueTest, Vocabulary
from rhkh_ext.errors import UserError

_UNKNOWN = -2


def read_facts(
    source: Any,
    vocabulary: Vocabulary,
    *,
    like: Mapping[str, Any] | None = None,
    skip_unknown: bool = False,
    **options: Unpack[ReadOptions],
) -> Facts:
    """Reads one fact per row of a file, data frame or list, in order and with any duplicates.

    `like` is the training data's `Dataset.read_options`: it decides what the names leave open.
    An unknown name is an error, unless `skip_unknown` leaves its row out.
    """
    return read_numbered_facts(source, vocabulary, like, skip_unknown, options)[1]


def read_numbered_facts(
    source: Any,
    vocabulary: Vocabulary,
    like: Mapping[str, Any] | None,
    skip_unknown: bool,
    options: ReadOptions,
    is_value: ValueTest | None = None,
) -> tuple[Vocabulary, Facts, Ids]:
    """As `read_facts`, with each fact's line in a file, or else its row, from 1.

    The vocabulary gains the unknown cells of ordered columns that `is_value` accepts.
    """
    reader = _reader(vocabulary, like, options)
    statements = reader.read_facts(source, "the data")
    if is_value and vocabulary.ordered:
        vocabulary = _extended(statements, vocabulary, is_value)
    return vocabulary, *_look_up(statements, vocabulary, reader.notes if skip_unknown else None)


def read_new_facts(
    source: Any,
    vocabulary: Vocabulary,
    *,
    like: Mapping[str, Any] | None = None,
    **options: Unpack[ReadOptions],
) -> tuple[Vocabulary, Facts]:
    """As `read_facts`, but new names are welcome. Also returns the vocabulary with them added.

    Known entities, relations and roles keep their ids; see `merge_vocabularies`.
    """
    reader = _reader(vocabulary, like, options)
    statements = reader.read_facts(source, "the data")
    plain = replace(reader.options, symmetric=None, separate=None, ordered=None)
    own = index([statements], plain, reader.notes, vocabulary.relation_ids)[0]
    merged = _extended(statements, merge_vocabularies(vocabulary, replace(own, entities=[])))
    return merged, _look_up(statements, merged)[0]


def read_with_new_entities(
    source: Any,
    vocabulary: Vocabulary,
    like: Mapping[str, Any] | None,
    options: ReadOptions,
    skip_unknown: bool = False,
    advice: str = "",
) -> tuple[Vocabulary, Facts]:
    """Reads facts whose entities may be new. Any other new name is an error, with `advice`."""
    reader = _reader(vocabulary, like, options)
    statements = reader.read_facts(source, "the data")
    vocabulary, skipped = _extended(statements, vocabulary), reader.notes if skip_unknown else None
    return vocabulary, _look_up(statements, vocabulary, skipped, advice=advice)[0]


def read_queries(
    source: Any,
    vocabulary: Vocabulary,
    *,
    like: Mapping[str, Any] | None = None,
    chunk_size: int = 16_384,
    **options: Unpack[ReadOptions],
) -> Iterator[Facts]:
    """Gives the queries in order, `chunk_size` at a time, with the id -1 in its open position.

    That is a `?`, and any empty cells are left out. In a table, a row's only empty cell is open if
    it has no `?`. The whole source is checked before this returns, so a faulty row never leaves
    half a result behind.
    """
    if chunk_size < 1:
        raise UserError(f"`chunk_size` must be at least 1, not {chunk_size}")
    queries = read_all_queries(source, vocabulary, like, options)[1]
    return (queries[start : start + chunk_size] for start in range(0, len(queries), chunk_size))


def read_all_queries(
    source: Any,
    vocabulary: Vocabulary,
    like: Mapping[str, Any] | None,
    options: ReadOptions,
    new_entities: bool = False,
) -> tuple[Vocabulary, Facts]:
    """As `read_queries`, in one piece. With `new_entities`, the vocabulary gains unknown names."""
    reader = _reader(vocabulary, like, options)
    statements = reader.read(source, "the query data", queries=True)
    rows = statements.entities
    is_open = rows.cells == pc.index(rows.names, "?").as_py()
    if statements.format == "table":
        is_open |= (rows.cells == EMPTY) & np.repeat(rows.count(is_open) == 0, rows.widths)
    if reader.options.empty_cells == "keep":
        rows = rows.filled_with(EMPTY_NAME, rows.cells == EMPTY)
    statements = replace(statements, entities=rows.filled_with("", is_open))
    vocabulary = _extended(statements, vocabulary) if new_entities else vocabulary
    queries, _ = _look_up(statements, vocabulary, is_open=is_open)
    counts = rows.count(is_open)
    if len(faulty := np.flatnonzero(counts != 1)):
        problem = f"a query has one open position, not {counts[faulty[0]]}"
        rows.refuse(faulty[0], f"{problem}: put ? where the answer goes")
    if len(faulty := np.flatnonzero(queries.arities < 2)):
        rows.refuse(faulty[0], "a query needs at least one name beside its open position")
    return vocabulary, queries


def read_names(
    path: str | os.PathLike[str], vocabulary: Vocabulary, encoding: str | None = None
) -> list[str]:
    """Reads one entity's name from each line. The first line may be a column's heading."""
    rows = load(path, "the names", Options.of({"encoding": encoding, "separator": "tab"}))
    rows = rows.select(~comments(rows))
    if not len(rows) or (rows.filled != 1).any():
        raise UserError(f"{path} must hold one entity's name on each line")
    rows = replace(rows, cells=rows.cells[rows.cells != EMPTY], offsets=np.arange(len(rows) + 1))
    vocabulary = replace(vocabulary, entities=vocabulary.cells)
    ids = _entity_ids(rows, vocabulary)[rows.cells]
    headers = {column_key(name) for names in vocabulary.columns for name in names or ["entity"]}
    first = int(ids[0] == _UNKNOWN and column_key(rows.text(0)[0].strip('"')) in headers)
    for row in (np.flatnonzero(ids[first:] == _UNKNOWN) + first).tolist():
        rows.refuse(row, unknown("entity", rows.text(row)[0], vocabulary.entities))
    return [vocabulary.entities[entity] for entity in ids[first:].tolist()]


def _reader(vocabulary: Vocabulary, like: Mapping[str, Any] | None, options: ReadOptions) -> Reader:
    trained, chosen = Options.of(like or {}), Options.of(options)
    # Only the options that change what facts mean carry over from the training data.
    if options.get("mixed_arity") is None:
        chosen = replace(chosen, mixed_arity=trained.mixed_arity)
    if options.get("empty_cells") is None and trained.empty_cells == "keep":
        chosen = replace(chosen, empty_cells="keep")
    known = Known(vocabulary, replace(trained, mixed_arity=chosen.mixed_arity))
    return Reader(chosen, Notes(), known)


def _entity_ids(rows: Rows, vocabulary: Vocabulary) -> Ids:
    """Looks up the id of each of the rows' names."""
    ids = np.full(len(rows.names), _UNKNOWN)
    missing = np.flatnonzero(occurring(rows.cells, len(rows.names)))
    # A spreadsheet puts quotes round some cells even of a tab-separated file.
    for spell in (lambda names: names), unquote:
        names = spell(rows.names.take(missing)).to_pylist()
        ids[missing] = [vocabulary.entity_ids.get(name, _UNKNOWN) for name in names]
        missing = missing[ids[missing] == _UNKNOWN]
    ids[EMPTY] = GAP
    return ids


def _shapes(statements: Statements, vocabulary: Vocabulary) -> tuple[list[Shape], dict[int, str]]:
    """Gives each form's shape, and says what is wrong with the forms that have none."""
    shapes, problems = [], {}
    for number, form in enumerate(statements.forms[0]):
        try:
            shapes.append(find_shape(vocabulary, *form))
        except UserError as error:
            shapes.append(Shape(-1, tuple(range(form[1]))))
            problems[number] = str(error)
    return shapes, problems


def _extended(
    statements: Statements, vocabulary: Vocabulary, is_value: ValueTest | None = None
) -> Vocabulary:
    """Appends the unknown entities. With `is_value`, they must be values of ordered columns."""
    shapes = _shapes(statements, vocabulary)[0]
    rows = statements.entity_names(vocabulary, shapes)
    is_new = _entity_ids(rows, vocabulary)[rows.cells] == _UNKNOWN
    new = np.unique(rows.cells[is_new])
    if is_value:
        axes = [[-1 if r < 0 else vocabulary.role_axis(r, p) for p in own] for r, own in shapes]
        cells = rows.cells, statements.entities.cells, per_position(axes, statements.forms[1])
        codes, plain, axis = np.unique(np.stack(cells)[:, is_new], axis=1)
        uses = zip(codes, statements.entities.spell(plain), axis.tolist(), strict=True)
        new = np.setdiff1d(new, [code for code, text, a in uses if a < 0 or not is_value(a, text)])
    names = sorted(rows.spell(new))
    return replace(vocabulary, entities=vocabulary.entities + names) if names else vocabulary


def _look_up(
    statements: Statements,
    vocabulary: Vocabulary,
    skipped: Notes | None = None,
    is_open: Mask | None = None,
    advice: str = "",
) -> tuple[Facts, Ids]:
    """Gives the facts and their lines. An unknown name is an error, or a note in `skipped`."""
    (shapes, problems), which = _shapes(statements, vocabulary), statements.forms[1]
    rows = statements.entity_names(vocabulary, shapes)
    entities = _entity_ids(rows, vocabulary)[rows.cells]
    if is_open is not None:
        entities[is_open] = OPEN
    if vocabulary.qualifiers:  # a subject or an object cannot be left out
        is_predicate = np.array([r >= 0 and vocabulary.takes_qualifiers(r) for r, _ in shapes])
        is_main = np.repeat(is_predicate[which], rows.widths) & (rows.places < 2)
        entities[is_main & (entities == GAP)] = _UNKNOWN
    facts = statements.facts(vocabulary, shapes, entities)
    faulty = (facts.relations < 0) | (rows.count(entities == _UNKNOWN) > 0)
    if not faulty.any():
        return facts, rows.lines
    if skipped is not None and not faulty.all():
        skipped.warn(f"{rows.origin.at(rows.lines[faulty])}: skipped for an unknown name or arity")
        return canonical(facts[~faulty], vocabulary), rows.lines[~faulty]

    row = int(np.argmax(faulty))
    if which[row] in problems:
        problem = problems[which[row]]
    elif name := rows.text(row)[np.argmax(entities[rows.span(row)] == _UNKNOWN)]:
        problem = unknown("entity", name, vocabulary.entities)
    else:
        problem = "the subject or the object is empty"
    if others := int(faulty.sum()) - 1:
        problem += f" ({others:,} more row(s) are at fault)"
    if advice and problems:
        problem += f" {advice}" if problem.endswith("?") else f". {advice}"
    rows.refuse(row, problem)
