"""Reading more facts, or queries, in the names of an existing vocabulary."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pyarrow.compute as pc

from rhkh_ext.data.delimited import comments, unquote
from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.data.indexing import index
from rhkh_ext.data.merging import merge_vocabularies, restate
from rhkh_ext.data.names import column_key, unknown
from rhkh_ext.data.options import Notes, Options, ReadOptions
from rhkh_ext.data.reader import EMPTY_NAME, Reader
from rhkh_ext.data.rows import EMPTY, Mask, Rows, count_per_row, occurring
from rhkh_ext.data.sources import load
from rhkh_ext.data.spelling import OPEN, Shape, canonical, find_shape, per_position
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
        vocabulary = _with_values(statements, vocabulary, is_value)
    skipped = reader.notes if skip_unknown else None
    return vocabulary, *_look_up(statements, vocabulary, None, skipped)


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
    columns = dict(statements.columns)
    for name, width, own in statements.forms[0]:
        # Cells without the known headings stand in the known columns' order.
        relation = vocabulary.relation_ids.get(name)
        known = None if relation is None else vocabulary.columns[relation]
        has_headings = {*map(column_key, own or ())} == {*map(column_key, known or ())}
        if known and len(known) == width and not has_headings and not vocabulary.qualifiers:
            columns[name] = known
    chosen = replace(reader.options, symmetric=None, separate=None, ordered=None)
    own_vocabulary, (facts,) = index(
        [replace(statements, columns=columns)], chosen, reader.notes, vocabulary
    )
    merged = merge_vocabularies(vocabulary, own_vocabulary)
    restated, kept = restate(facts, own_vocabulary, merged)
    if not kept.all():
        statements.entities.refuse(np.argmin(kept), "this fact does not fit its relation's columns")
    return merged, restated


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
    try:
        return vocabulary, _look_up(statements, vocabulary, None, skipped)[0]
    except UserError as error:
        if not (advice and _shapes(statements, vocabulary)[1]):
            raise
        raise UserError(f"{error}{'' if str(error).endswith('?') else '.'} {advice}") from None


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
        is_open |= (rows.cells == EMPTY) & np.repeat(
            count_per_row(is_open, rows.offsets) == 0, rows.widths
        )
    if reader.options.empty_cells == "keep":
        rows = rows.filled_with(EMPTY_NAME, rows.cells == EMPTY)
    statements = replace(statements, entities=rows.filled_with("", is_open))
    vocabulary = _extended(statements, vocabulary) if new_entities else vocabulary
    queries, _ = _look_up(statements, vocabulary, is_open, None)
    counts = count_per_row(is_open, rows.offsets)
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
    chosen = Options.of({"encoding": encoding, "separator": "tab"})
    rows = load(path, "the names", chosen)
    if isinstance(rows, Rows) and len(rows):
        rows = rows.select(~comments(rows))
    if not isinstance(rows, Rows) or not len(rows) or (rows.filled != 1).any():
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
    # These say what the training data's facts mean. Its encoding and layout bind no other file.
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


def _extended(statements: Statements, vocabulary: Vocabulary) -> Vocabulary:
    """Appends the statements' unknown entities to the vocabulary."""
    rows = statements.entity_names(vocabulary, _shapes(statements, vocabulary)[0])
    cells = rows.cells[_entity_ids(rows, vocabulary)[rows.cells] == _UNKNOWN]
    names = sorted(rows.spell(np.unique(cells)))
    return replace(vocabulary, entities=vocabulary.entities + names) if names else vocabulary


def _with_values(statements: Statements, vocabulary: Vocabulary, is_value: ValueTest) -> Vocabulary:
    """Appends the unknown entities that are values of an ordered column wherever they occur."""
    shapes = _shapes(statements, vocabulary)[0]
    rows = statements.entity_names(vocabulary, shapes)
    axes = [[vocabulary.role_axis(r, role) if r >= 0 else -1 for role in own] for r, own in shapes]
    cells = np.stack(
        [rows.cells, statements.entities.cells, per_position(axes, statements.forms[1])]
    )
    new = np.unique(cells[:, _entity_ids(rows, vocabulary)[rows.cells] == _UNKNOWN], axis=1)
    texts = zip(new[2].tolist(), statements.entities.spell(new[1]), strict=True)
    is_refused = np.array([axis < 0 or not is_value(axis, text) for axis, text in texts], bool)
    names = sorted(rows.spell(np.setdiff1d(new[0], new[0, is_refused])))
    return replace(vocabulary, entities=vocabulary.entities + names) if names else vocabulary


def _look_up(
    statements: Statements, vocabulary: Vocabulary, is_open: Mask | None, skipped: Notes | None
) -> tuple[Facts, Ids]:
    """Gives the facts and their lines. An unknown name is an error, or a note in `skipped`."""
    (shapes, problems), which = _shapes(statements, vocabulary), statements.forms[1]
    rows = statements.entity_names(vocabulary, shapes)
    entities = _entity_ids(rows, vocabulary)[rows.cells]
    if is_open is not None:
        entities[is_open] = OPEN
    if vocabulary.qualifiers:  # a subject or an object cannot be left out
        is_predicate = np.array([r >= 0 and vocabulary.takes_qualifiers(r) for r, _ in shapes])
        is_main = np.repeat(is_predicate[which], rows.widths) & (rows.columns() < 2)
        entities[is_main & (entities == GAP)] = _UNKNOWN
    facts = statements.facts(vocabulary, shapes, entities)
    faulty = (facts.relations < 0) | (count_per_row(entities == _UNKNOWN, rows.offsets) > 0)
    if not faulty.any():
        return facts, rows.lines
    if skipped is not None and not faulty.all():
        skipped.warn(f"{rows.origin.at(rows.lines[faulty])}: skipped for an unknown name or arity")
        return canonical(facts[~faulty], vocabulary), rows.lines[~faulty]

    row = int(np.argmax(faulty))
    own = entities[rows.offsets[row] : rows.offsets[row + 1]]
    if which[row] in problems:
        problem = problems[which[row]]
    elif name := rows.text(row)[np.argmax(own == _UNKNOWN)]:
        problem = unknown("entity", name, vocabulary.entities)
    else:
        problem = "the subject or the object is empty"
    others = int(faulty.sum()) - 1
    rows.refuse(row, problem + (f" ({others:,} more row(s) are at fault)" if others else ""))
