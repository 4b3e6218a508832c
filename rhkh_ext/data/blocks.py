"""A user's table in blocks of rows, with every cell as it was given, and what its columns mean."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhkh_ext.data import delimited, records
from rhkh_ext.data.facts import Ids
from rhkh_ext.data.headers import relation_column
from rhkh_ext.data.names import column_key, normalise, show_all, to_name, unique_keys
from rhkh_ext.data.options import Options
from rhkh_ext.data.paths import JSON_SUFFIXES, WORKBOOK_SUFFIXES, open_text, suffix_of
from rhkh_ext.data.rows import ROWS_CHUNK, TEXT, Lines, Origin
from rhkh_ext.data.sources import load, reading
from rhkh_ext.data.spreadsheets import GUARDED
from rhkh_ext.data.statements import GAP, Known
from rhkh_ext.data.tables import too_wide
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError

_MAX_TITLES = 30  # rows that may stand above the header

# Gets an ordered column's index and some cells, and gives the nearest known value of each, or -1.
Nearest = Callable[[int, list[str]], Ids]


class TableBlocks:
    """Text and Parquet files are read again for each pass, so their size does not matter."""

    UNKNOWN = -2  # the id of a name that the vocabulary lacks

    def __init__(
        self, source: Any, vocabulary: Vocabulary, like: Mapping[str, Any], options: Options
    ) -> None:
        self.vocabulary, self._options, self._source = vocabulary, options, source
        self._known = Known(vocabulary, Options.of(like))
        self._columns = [
            vocabulary.headings(relation)[: 2 if vocabulary.takes_qualifiers(relation) else None]
            for relation in range(len(vocabulary.relations))
        ]
        is_path = isinstance(source, str | os.PathLike)
        self._origin = Origin.of(Path(source)) if is_path else Origin("the table", "row")
        self._suffix = suffix_of(Path(source)) if is_path else None
        self.is_text = self._suffix not in (None, ".parquet", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
        self._whole = None if self.is_text or self._suffix == ".parquet" else self._read_whole()
        self.header: list[str] = next(iter(self)).column_names
        self._match(list(map(normalise, self.header)))

    def __iter__(self) -> Iterator[pa.Table]:
        """There is always a first block, which may be empty."""
        if self._whole is not None:
            starts = range(0, max(len(self._whole), 1), ROWS_CHUNK)
            yield from (self._whole.slice(start, ROWS_CHUNK) for start in starts)
            return
        with reading(path := Path(self._source).expanduser(), self._options):
            if self.is_text:
                yield from self._text_blocks(path)
                return
            import pyarrow.parquet  # slow to import, and seldom needed

            with pyarrow.parquet.ParquetFile(path) as file:
                yield file.schema_arrow.empty_table()
                yield from map(pa.table, file.iter_batches(ROWS_CHUNK))

    def places_of(self, relation: int) -> list[list[int]]:
        """Lists where the relation's columns are, or -1. `GAP` lists those of every relation."""
        if relation == GAP:
            return list(self.places.values())
        return [self.places[relation]] if relation >= 0 else []

    def relations(self, block: pa.Table) -> Ids:
        """Gives each row's relation, or else `GAP` or `UNKNOWN`."""
        if self.relation_place < 0:
            return np.full(len(block), next(iter(self.places)))
        ids = {self.vocabulary.relations[relation]: relation for relation in self.places}
        names, which = self._names(block.column(self.relation_place))
        return self._look_up(names, ids, "")[which]

    def ids(self, block: pa.Table, nearest: Nearest | None = None) -> Ids:
        """Gives each cell's entity, or else `GAP` or `UNKNOWN`. Unused columns get -1."""
        cells, known = np.full(block.shape, -1), self.vocabulary
        for place, heading in self._headings.items():
            names, which = self._names(block.column(place))
            ids = self._look_up(names, known.entity_ids, known.prefix(heading))
            if nearest and heading in known.ordered:
                new = np.flatnonzero(ids == self.UNKNOWN)
                found = nearest(known.ordered.index(heading), [names[i] for i in new])
                ids[new[found >= 0]] = found[found >= 0]
            cells[:, place] = ids[which]
        return cells

    def _look_up(self, names: list[str], ids: Mapping[str, int], prefix: str) -> Ids:
        gaps = {"", *(self._options.missing or self._known.options.missing or ())}
        found = [
            GAP if name in gaps else ids.get(prefix + name, GAP if name == "?" else self.UNKNOWN)
            for name in names
        ]
        return np.array(found, dtype=np.int64)

    def _names(self, column: pa.ChunkedArray) -> tuple[list[str], Ids]:
        """Gives the column's distinct names, and says which of them each cell has."""
        if pa.types.is_dictionary(column.type) or pa.types.is_null(column.type):
            column = column.cast(getattr(column.type, "value_type", TEXT))
        values = column.unique()
        names = [normalise(to_name(value)) for value in values.to_pylist()]
        if self.is_text:
            names = [re.sub(GUARDED, r"\1", name) for name in names]
        return names, pc.index_in(column, values).to_numpy()

    def _match(self, header: list[str]) -> None:
        """Finds the column of relations, and the place of each relation's columns."""
        vocabulary, options = self.vocabulary, self._options
        index = {key: place for place, key in enumerate(unique_keys(header))}
        place = None if options.relation else relation_column(header, self._known)
        if options.relation_column:
            place = index.get((column_key(options.relation_column), 0))
            if place is None:
                raise UserError(f"{self._origin.name} has no column {options.relation_column!r}")
        self.relation_place = -1 if place is None else place
        places = [[index.get(key, -1) for key in unique_keys(own)] for own in self._columns]
        found = [sum(place >= 0 for place in own) for own in places]
        chosen = [relation for relation, count in enumerate(found) if count >= 2]
        if options.relation:
            chosen = [r for r in chosen if r == vocabulary.relation_id(options.relation)]
        elif place is None:
            chosen = [relation for relation in chosen if found[relation] == max(found)]
        if not chosen:
            raise self._no_header()
        if place is None and len(chosen) > 1:
            raise UserError(
                f"{self._origin.name} fits {show_all([vocabulary.relations[r] for r in chosen])}: "
                "give `relation`, or add a column called 'relation', which may be empty"
            )
        self.places = {relation: places[relation] for relation in chosen}
        self._headings = {
            place: name
            for relation in chosen
            for place, name in zip(places[relation], self._columns[relation], strict=True)
            if place >= 0
        }

    def _no_header(self) -> UserError:
        names = show_all(list(dict.fromkeys(chain.from_iterable(self._columns))))
        return UserError(
            f"{self._origin.name} needs a header with at least two of the run's columns: {names}"
        )

    def _text_blocks(self, path: Path) -> Iterator[pa.Table]:
        with open_text(path, "r", self._options.encoding) as file:
            top = list(islice(file, delimited.SAMPLE_LINES)) or [""]
            top[0] = top[0].removeprefix("\ufeff")
            mark = self._options.separator or delimited.find_separator("".join(top))
            yield from self._blocks(delimited.parse_quoted(self._origin, chain(top, file), mark))

    def _blocks(self, lines: Lines) -> Iterator[pa.Table]:
        """Finds the header below any titles, and packs the rows under it."""
        keys = {column_key(name) for names in self._columns for name in names}
        tops = (cells for _, cells in islice(lines, _MAX_TITLES))
        header = next((top for top in tops if sum(column_key(c) in keys for c in top) >= 2), None)
        if header is None:
            raise self._no_header()
        yield pa.table([pa.array([], TEXT)] * len(header), names=header)
        while block := list(islice(((n, cells) for n, cells in lines if cells), ROWS_CHUNK)):
            for line, cells in block:
                if any(cells[len(header) :]):
                    self._origin.refuse(line, too_wide(len(cells), len(header)))
            columns = list(zip_longest(header, *(cells for _, cells in block)))[: len(header)]
            yield pa.table(
                [pa.array([c or None for c in own[1:]], TEXT) for own in columns], header
            )

    def _read_whole(self) -> pa.Table:
        if hasattr(self._source, "iloc"):
            return records.from_pandas(self._origin, self._source)
        if hasattr(self._source, "__arrow_c_stream__"):
            return pa.table(self._source)
        rows = load(self._source, self._origin.name, replace(self._options, format="table"))
        return pa.concat_tables(self._blocks(chain([(0, list(rows.header))], rows)))
