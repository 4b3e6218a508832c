"""Reads JSON, Python lists and data frames into `Rows`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhkh_ext.data.facts import offsets_of
from rhkh_ext.data.headers import RELATION_HEADERS
from rhkh_ext.data.limits import MAX_ARITY, MAX_COLUMNS
from rhkh_ext.data.names import column_key, normalise, show, show_all, to_name
from rhkh_ext.data.options import Options
from rhkh_ext.data.rows import TEXT, Lines, Origin, Rows, encode
from rhkh_ext.errors import UserError

Numbered = Iterator[tuple[int, Any]]

JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[{\["\]])')
_GRAN_KEYS = ("subject", "relation", "object")
_SPACE = re.compile(r"\s*")
_SEQUENCES = (list, tuple, np.ndarray)


def read_json(origin: Origin, text: str, options: Options) -> Rows:
    """Reads a record from each line, or one array that holds all the records."""
    values = _json_values(origin, text)
    first = next(values, None)
    if first and isinstance(first[1], list) and all(isinstance(v, list | dict) for v in first[1]):
        records = chain(first[1], (value for _, value in values))
        return read_records(replace(origin, unit="record"), enumerate(records, 1), options)
    return read_records(origin, chain([first] if first else [], values), options)


def _json_values(origin: Origin, text: str) -> Numbered:
    # Numbers stay as they are spelt: 1e3 and 1000 are different names.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            origin.refuse(error.lineno, f"not valid JSON ({error.msg}, column {error.colno})")
        except RecursionError:
            origin.refuse(line, "the JSON is nested too deeply to be a fact")
        yield line, value


def read_records(
    origin: Origin, records: Numbered, options: Options, queries: bool = False
) -> Rows:
    """Reads records that are lists of names or else mappings, as the first of them is."""
    first = next(records, None)
    records = chain([first] if first else [], records)
    if not (first and isinstance(first[1], Mapping)):
        return Rows.from_lists(origin, ((n, _row(origin, n, row, queries)) for n, row in records))
    format = options.format or _format_of([normalise(str(key)) for key in first[1]], options)
    objects = ((n, _fields(origin, n, record)) for n, record in records)
    if format == "table":
        return _table(origin, objects)
    if format not in ("role-value", "gran"):
        raise UserError(f"{origin.name} holds JSON objects: leave out `format`")
    rows = ((n, _values_and_keys(origin, n, fields, format)) for n, fields in objects)
    return replace(Rows.from_lists(origin, rows), format=format)


def _format_of(keys: list[str], options: Options) -> str:
    if options.wants_table:
        return "table"
    if set(_GRAN_KEYS) <= set(keys):
        return "gran"
    names_relation = "N" not in keys and any(column_key(key) in RELATION_HEADERS for key in keys)
    return "table" if names_relation else "role-value"


def _name(origin: Origin, line: int, value: Any) -> str:
    if isinstance(value, (*_SEQUENCES, Mapping, set, bytes)):
        origin.refuse(line, f"expected a name, found {show(str(value))}")
    return to_name(value)


def _names(origin: Origin, line: int, value: Any) -> list[str]:
    """Gives the names in a value, which is one name or a list of them."""
    if type(value) is str:
        return [value]
    items = value if isinstance(value, _SEQUENCES) else [value]
    return [item if type(item) is str else _name(origin, line, item) for item in items]


def _row(origin: Origin, line: int, row: Any, is_query: bool) -> list[str]:
    """Reads `[relation, a, b]` or `[relation, [a, b]]`. A query's only None is its `?`."""
    if not isinstance(row, _SEQUENCES):
        origin.refuse(line, f"expected a list of names, found {show(str(row))}")
    names = [name for value in row for name in _names(origin, line, value)]
    if is_query and names.count("") == 1 and "?" not in names:
        names[names.index("")] = "?"
    return names


def without_padding(array: Any) -> Iterable[Any]:
    """Yields the rows of an array or tensor, without any -1 that pads their ends."""
    for row in array.tolist():
        while row and type(row[-1]) is int and row[-1] == -1:
            row.pop()
        yield row


def _fields(origin: Origin, line: int, record: Any) -> dict[str, list[str]]:
    if not isinstance(record, Mapping):
        origin.refuse(line, f"expected an object like those before it, found {show(str(record))}")
    return {str(key): _names(origin, line, value) for key, value in record.items()}


def _table(origin: Origin, records: Numbered) -> Rows:
    """Makes a column for each key, in order of appearance. A list fills several columns."""
    slots: dict[tuple[str, int], int] = {}

    def rows() -> Lines:
        for line, fields in records:
            cells = {
                slots.setdefault((key, i), len(slots)): name
                for key, names in fields.items()
                for i, name in enumerate(names)
            }
            if len(slots) > MAX_COLUMNS:
                origin.refuse(line, f"more than the limit of {MAX_COLUMNS:,} different keys")
            yield line, [cells.get(slot, "") for slot in range(len(slots))]

    table = Rows.from_lists(origin, rows())
    header = [f"{key}_{i + 1}" if (key, 1) in slots else key for key, i in slots]
    return replace(
        table, header=list(map(normalise, header)), written=np.full(len(table), len(slots))
    )


def _values_and_keys(
    origin: Origin, line: int, fields: dict[str, list[str]], format: str
) -> list[str]:
    """Lays an object out as a row in which values and keys alternate, as qualifiers do."""
    fields.pop("N", None)
    if format == "gran":
        if missing := [key for key in _GRAN_KEYS if len(fields.get(key, ())) != 1]:
            origin.refuse(line, f"a GRAN fact needs one name under {show_all(missing)}")
        main = [fields.pop(key)[0] for key in _GRAN_KEYS]
        return main + [cell for key, names in fields.items() for n in names for cell in (key, n)]
    row = [cell for key, names in fields.items() for name in names for cell in (name, key)]
    if not 2 <= len(row) // 2 <= MAX_ARITY:
        origin.refuse(line, f"a fact has 2 to {MAX_ARITY:,} values, not {len(row) // 2:,}")
    return row


def read_frame(origin: Origin, frame: Any, options: Options) -> Rows:
    """Reads a pandas data frame, or any table that Arrow can import."""
    table = from_pandas(origin, frame) if hasattr(frame, "iloc") else pa.table(frame)
    if any(map(_is_from_pandas, table.schema)):
        if not find_spec("pandas"):
            raise UserError(
                f"{origin.name} holds periods or intervals, which need pandas: install it"
            )
        table = from_pandas(origin, table.to_pandas())
    if options.columns and options.headings:  # Other columns may hold values that are not names.
        wanted = {*map(column_key, [*options.columns, options.relation_column or ""])}
        keys = enumerate(map(column_key, table.column_names))
        if wanted - {""} <= {*map(column_key, table.column_names)}:
            table = table.select([i for i, key in keys if key in wanted | RELATION_HEADERS])
    if any(pa.types.is_nested(column.type) for column in table.columns):
        records: Iterable[Any] = chain.from_iterable(b.to_pylist() for b in table.to_batches())
        return read_records(origin, enumerate(records, 1), options)

    height, width = table.shape
    chunks = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            chunks += _as_names(column).fill_null("").chunks
        except (pa.ArrowException, OverflowError):
            raise UserError(
                f"{origin.name}: column {show(name)} holds {column.type}, which cannot be a "
                "name; choose the others with `columns`"
            ) from None
    names, codes = encode(chunks)
    cells = codes.reshape(width, height).T.ravel()
    widths = np.full(height, width)
    rows = Rows(origin, names, cells, offsets_of(widths), np.arange(height) + 1, widths)
    header = list(map(normalise, table.column_names))
    unnamed = header in ([f"{stem}{i}" for i in range(width)] for stem in ("", "column_", "f"))
    return replace(rows.renamed(names), header=() if unnamed else header)


def _as_names(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not (pa.types.is_floating(column.type) or pa.types.is_temporal(column.type)):
        return column.cast(TEXT)
    # Arrow would spell these otherwise than `to_name`, as in 1.2345678901e+10.
    values = column.drop_null().unique()
    own = values.to_numpy() if pa.types.is_floating(column.type) else values.to_pylist()
    return pc.take(pa.array(map(to_name, own), TEXT), pc.index_in(column, values))


def _is_from_pandas(field: pa.Field) -> bool:
    """Whether the field holds periods or intervals, which Arrow stores as bare numbers."""
    return "pandas." in f"{field.type}{field.metadata}"


def from_pandas(origin: Origin, frame: Any) -> pa.Table:
    if frame.ndim != 2:
        raise UserError("expected a data frame with a column for each position, not a series")
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for _, series in frame.items():
        try:
            column = pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # numbers and text in one column
            column = None
        if column is None or _is_from_pandas(pa.field("", column.type)):
            column = pa.array([_name(origin, *cell) for cell in enumerate(series, 1)], TEXT)
        columns.append(column)
    return pa.table(columns, names=list(map(str, frame.columns)))
