"""Writing facts in the formats that the reader takes."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from rhkh_ext.data.facts import Facts
from rhkh_ext.data.names import column_key, show
from rhkh_ext.data.paths import open_text, suffix_of
from rhkh_ext.data.qualifiers import numbered_columns, numbered_qualifiers, unqualified
from rhkh_ext.data.screening import ID_HEADINGS
from rhkh_ext.data.spelling import NamedFact, TableLayout, spell
from rhkh_ext.data.spreadsheets import RowWriter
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
_ROWS_CHUNK = 1 << 16
_JSON_KEYS = {"N", "relation", "subject", "object"}


def write_facts(
    path: Path, facts: Facts, vocabulary: Vocabulary, format: str, layout: TableLayout
) -> None:
    """`layout` covers all the splits, so that their tables have the same header."""
    suffix = suffix_of(path)
    if format == "table":
        rows = _table(facts, vocabulary, layout)
    else:
        named = (_whole(fact, format) for fact in spell(facts, vocabulary, plain=False))
        if format in ("role-value", "gran"):
            with open_text(path, "w") as file:
                for fact in named:
                    file.write(json.dumps(_record(fact, format), ensure_ascii=False) + "\n")
            return
        rows = (_ROWS[format](fact, number) for number, fact in enumerate(named))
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


def keeps_column_names(layout: TableLayout) -> bool:
    """Whether a table can have the facts' own header, and be read back with every column."""
    keys = set(map(column_key, layout.header))
    return layout.is_named and not keys & {*ID_HEADINGS, "relation"}


def _table(facts: Facts, vocabulary: Vocabulary, layout: TableLayout) -> Iterator[list[Any]]:
    is_named, width = keeps_column_names(layout), len(layout.header)
    names = vocabulary.cells if is_named else vocabulary.entities
    yield ["relation", *(layout.header if is_named else numbered_columns(width))]
    for start in range(0, len(facts), _ROWS_CHUNK):
        chunk = facts[start : start + _ROWS_CHUNK]
        relations, which, places = layout.of(chunk)
        cells = zip(places.tolist(), chunk.entities.tolist(), strict=True)
        for relation, arity in zip(which.tolist(), chunk.arities.tolist(), strict=True):
            row = [relations[relation], *[""] * width]
            for place, entity in islice(cells, arity):
                row[1 + place] = names[entity]
            yield row


def _whole(fact: NamedFact, format: str) -> NamedFact:
    if fact.has_gaps:
        raise UserError(f'{format} cannot hold facts with empty cells: pass `to="table"`')
    if format == "triples" and len(fact.cells) > 2:
        raise UserError(
            f"triples cannot hold facts of {len(fact.cells)} entities: "
            'pass `to="reified"` or `to="clique"`'
        )
    return fact


def _statement(fact: NamedFact, number: int = 0) -> list[Any]:
    """Subject, predicate and object, then each qualifier and its value."""
    subject, target, *values = fact.cells
    predicate, qualifiers = unqualified(fact.relation, len(fact.cells), fact.columns)
    is_reserved = any(name in _JSON_KEYS or name.endswith(("_h", "_t")) for name in qualifiers)
    if is_reserved or not qualifiers:
        predicate, qualifiers = fact.relation, numbered_qualifiers(fact.relation, len(values))
    pairs = zip(qualifiers, values, strict=True)
    return [subject, predicate, target, *(cell for pair in pairs for cell in pair)]


_ROWS: dict[str, Callable[[NamedFact, int], list[Any]]] = {
    "relation-first": lambda fact, _: [fact.relation, *fact.cells],
    "id-column": lambda fact, number: [f"instance{number}", fact.relation, *fact.cells],
    "triples": lambda fact, _: [fact.cells[0], fact.relation, fact.cells[1]],
    "qualifiers": _statement,
}


def _record(fact: NamedFact, format: str) -> dict[str, Any]:
    subject, predicate, target, *pairs = _statement(fact)
    record: dict[str, Any] = {"N": len(fact.cells)}
    if format == "gran":
        record |= {"relation": predicate, "subject": subject, "object": target}
    else:
        record |= {f"{predicate}_h": subject, f"{predicate}_t": target}
    for qualifier, value in zip(pairs[::2], pairs[1::2], strict=True):
        record.setdefault(qualifier, []).append(value)
    return record


def _names(vocabulary: Vocabulary) -> list[str]:
    return vocabulary.relations + vocabulary.qualifiers + vocabulary.entities


def _refuse_breaks(vocabulary: Vocabulary) -> None:
    for name in filter(re.compile(r"[\t\n\r]").search, _names(vocabulary)):
        raise UserError(
            f"{show(name)} holds a tab or a line break, which a tab-separated file cannot: "
            'pass `to="table"`'
        )


def _write_plain(
    file: TextIO, rows: Iterable[list[str]], vocabulary: Vocabulary, separator: str
) -> None:
    """Names exactly as they are, for other programs; quoted only if some would be misread."""
    unsafe = re.compile(r'^"' if separator == "\t" else r'[",;|\t\n\r]')
    if any(map(unsafe.search, _names(vocabulary))):
        csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(
            rows
        )
    else:
        file.writelines(separator.join(row) + "\n" for row in rows)


def _write_parquet(path: Path, rows: Iterator[list[str]]) -> None:
    import pyarrow.parquet  # slow to import, and seldom needed

    schema = pa.schema([(name, pa.string()) for name in next(rows)])
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while block := list(islice(rows, _ROWS_CHUNK)):
            columns = [[cell or None for cell in column] for column in zip(*block, strict=True)]
            writer.write_table(pa.table(columns, schema=schema))
