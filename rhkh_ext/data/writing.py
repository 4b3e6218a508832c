"""Writing facts in the formats that the reader takes."""

from __future__ import annotations

import csv
import graphlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from rhkh_ext.data.facts import Facts
from rhkh_ext.data.names import column_key, show
from rhkh_ext.data.paths import open_text, suffix_of
from rhkh_ext.data.qualifiers import numbered_qualifiers, unqualified
from rhkh_ext.data.spreadsheets import RowWriter
from rhkh_ext.data.tables import ID_HEADERS
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError

# The first suffix of each format is the usual one.
SUFFIXES = {
    "relation-first": (".txt", ".tsv", ".csv"),
    "id-column": (".txt", ".tsv", ".csv"),
    "triples": (".txt", ".tsv", ".csv"),
    "table": (".csv", ".tsv", ".txt", ".parquet"),
    "qualifiers": (".txt", ".tsv", ".csv"),
    "role-value": (".jsonl", ".json"),
    "gran": (".jsonl", ".json"),
}
_BLOCK = 1 << 16


def write_facts(path: Path, facts: Facts, vocabulary: Vocabulary, format: str) -> None:
    suffix = suffix_of(path)
    named = _named(facts, vocabulary)
    if format in ("role-value", "gran"):
        with open_text(path, "w") as file:
            for record in _records(named, vocabulary, format):
                file.write(json.dumps(record, ensure_ascii=False) + "\n")
        return
    rows = _ROWS[format](named, vocabulary)
    if suffix == ".parquet":
        _write_parquet(path, rows)
        return
    commas = suffix == ".csv" or (suffix == ".txt" and format == "qualifiers")
    if not commas:
        _refuse_breaks(vocabulary)
    with open_text(path, "w") as file:
        if suffix == ".txt":
            _write_plain(file, rows, vocabulary, "," if commas else "\t")
        else:
            RowWriter(file, "," if commas else "\t").writerows(rows)


Named = Iterator[tuple[int, list[str]]]  # each fact's relation id and entity names


def _named(facts: Facts, vocabulary: Vocabulary) -> Named:
    for start in range(0, len(facts), _BLOCK):
        block = facts[start : start + _BLOCK]
        names = [vocabulary.entities[entity] for entity in block.entities.tolist()]
        bounds = pairwise(block.offsets.tolist())
        yield from zip(block.relations.tolist(), (names[a:b] for a, b in bounds), strict=True)


def _relation_first(named: Named, vocabulary: Vocabulary) -> Iterator[list[str]]:
    return ([vocabulary.relations[relation], *names] for relation, names in named)


def _id_column(named: Named, vocabulary: Vocabulary) -> Iterator[list[str]]:
    return ([f"instance{i}", *row] for i, row in enumerate(_relation_first(named, vocabulary)))


def _triples(named: Named, vocabulary: Vocabulary) -> Iterator[list[str]]:
    if max(vocabulary.arities) > 2:
        raise UserError(
            f"triples cannot hold facts of {max(vocabulary.arities)} entities: "
            "convert --to reified or --to clique"
        )
    return ([head, vocabulary.relations[relation], tail] for relation, (head, tail) in named)


def _qualifiers(named: Named, vocabulary: Vocabulary) -> Iterator[list[str]]:
    parts = []
    for name, arity in zip(vocabulary.relations, vocabulary.arities, strict=True):
        predicate, qualifiers = unqualified(name, arity)
        parts.append((predicate, qualifiers or numbered_qualifiers(name, arity - 2)))
    for relation, (subject, target, *values) in named:
        predicate, qualifiers = parts[relation]
        pairs = zip(qualifiers, values, strict=True)
        yield [subject, predicate, target, *(cell for pair in pairs for cell in pair)]


def _table(named: Named, vocabulary: Vocabulary) -> Iterator[list[str]]:
    header, columns = _table_columns(vocabulary)
    places = [[1 + header.index(name) for name in names] for names in columns]
    yield ["relation", *header]
    for relation, names in named:
        row = [vocabulary.relations[relation], *[""] * len(header)]
        for place, name in zip(places[relation], names, strict=True):
            row[place] = name
        yield row


def _table_columns(vocabulary: Vocabulary) -> tuple[list[str], list[list[str]]]:
    """A header that has every relation's columns in order, or numbered columns if none can."""
    columns = [names for names in vocabulary.columns if names]
    keys = {name: column_key(name) for names in columns for name in names}
    distinct = len(set(keys.values()) - ID_HEADERS - {"relation"}) == len(keys)
    if len(columns) == len(vocabulary.columns) and distinct:
        sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
        for names in columns:
            for before, after in pairwise(names):
                sorter.add(after, before)
        try:
            return list(sorter.static_order()), columns
        except graphlib.CycleError:
            pass
    header = [f"entity_{position + 1}" for position in range(max(vocabulary.arities))]
    return header, [header[:arity] for arity in vocabulary.arities]


_ROWS: dict[str, Callable[[Named, Vocabulary], Iterator[list[str]]]] = {
    "relation-first": _relation_first,
    "id-column": _id_column,
    "triples": _triples,
    "qualifiers": _qualifiers,
    "table": _table,
}


def _records(named: Named, vocabulary: Vocabulary, format: str) -> Iterator[dict[str, Any]]:
    for subject, predicate, target, *pairs in _qualifiers(named, vocabulary):
        record: dict[str, Any] = {"N": 2 + len(pairs) // 2}
        if format == "gran":
            record |= {"relation": predicate, "subject": subject, "object": target}
        else:
            record |= {f"{predicate}_h": subject, f"{predicate}_t": target}
        for qualifier, value in zip(pairs[::2], pairs[1::2], strict=True):
            record.setdefault(qualifier, []).append(value)
        yield record


def _refuse_breaks(vocabulary: Vocabulary) -> None:
    for name in filter(re.compile(r"[\t\n\r]").search, vocabulary.relations + vocabulary.entities):
        raise UserError(
            f"{show(name)} holds a tab or a line break, which a tab-separated file cannot: "
            "write it with --to table"
        )


def _write_plain(
    file: TextIO, rows: Iterable[list[str]], vocabulary: Vocabulary, separator: str
) -> None:
    """Names exactly as they are, for other programs; quoted only if some would be misread."""
    unsafe = re.compile(r'^"' if separator == "\t" else r'[",;|\t\n\r]')
    if any(map(unsafe.search, vocabulary.relations + vocabulary.entities)):
        csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(
            rows
        )
    else:
        file.writelines(separator.join(row) + "\n" for row in rows)


def _write_parquet(path: Path, rows: Iterator[list[str]]) -> None:
    import pyarrow.parquet  # slow to import, and seldom needed

    schema = pa.schema([(name, pa.string()) for name in next(rows)])
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while block := list(islice(rows, _BLOCK)):
            columns = [[cell or None for cell in column] for column in zip(*block, strict=True)]
            writer.write_table(pa.table(columns, schema=schema))
