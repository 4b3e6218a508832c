"""Fills the gaps of a table, a block of rows at a time."""

from __future__ import annotations

import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhkh_ext.data import Facts
from rhkh_ext.data.blocks import TableBlocks
from rhkh_ext.data.facts import Ids, offsets_of
from rhkh_ext.data.rows import TEXT
from rhkh_ext.data.statements import GAP
from rhkh_ext.prediction.cells import REPEATS, SHORTLIST, Cells
from rhkh_ext.prediction.columns import Spelling
from rhkh_ext.prediction.judge import graph_ids
from rhkh_ext.prediction.relations import KNOWN_SHARE, Relations, best_of, has_rivals, softmax_by

log = logging.getLogger("rhkh_ext")


@dataclass(frozen=True)
class Filling:
    """Each gap is a query of its own, from the row's known cells. A gap in the column of relations
    is filled first."""

    relations: Relations
    cells: Cells
    source: TableBlocks
    min_probability: float

    key: ClassVar[str] = "rows"

    @cached_property
    def gap_columns(self) -> list[int]:
        """This takes a pass over the table, so a faulty row is found before anything is written."""
        found: set[int] = set()
        for block in self.source:
            relations, cells = self.source.relations(block), self.source.ids(block)
            for relation in np.unique(relations).tolist():
                own = cells[relations == relation]
                for places in self.source.places_of(relation):
                    found |= {p for p in places if p >= 0 and (own[:, p] == GAP).any()}
            if (relations == GAP).any():
                found.add(self.source.relation_place)
        return sorted(found)

    @cached_property
    def new_columns(self) -> list[str]:
        names = list(self.source.header)
        for place in self.gap_columns:
            names.append(f"{names[place]}_probability")
            while names[-1] in names[:-1]:
                names[-1] += "_"
        return names[len(self.source.header) :]

    def tables(self, spell: Spelling) -> Iterator[pa.Table]:
        for block, filled in self._blocks():
            columns = block.columns
            if spell is not str and not self.source.is_text:
                columns = [_spelt(column, spell) for column in columns]
            for place, (values, _) in filled.items():
                columns[place] = _merged(columns[place], _spelt(values, spell))
            chances = [chance for _, chance in filled.values()]
            yield pa.table(columns + chances, names=self.source.header + self.new_columns)

    def json_lines(self) -> Iterator[str]:
        for table in self.tables(str):
            yield from (json.dumps(row, default=str) for row in table.to_pylist())

    def into(self, frame: Any) -> Any:
        """Gives a copy of the pandas frame that was read, with its index and types."""
        blocks, frame = [filled for _, filled in self._blocks()], frame.copy()
        levels = len(self.source.header) - frame.shape[1]  # a named index counts as columns
        for place, name in zip(self.gap_columns, self.new_columns, strict=True):
            values, chances = map(pa.chunked_array, zip(*(b[place] for b in blocks), strict=True))
            if place >= levels:
                frame.isetitem(
                    place - levels, _merged_series(frame.iloc[:, place - levels], values)
                )
            frame[name] = chances.to_numpy()
        return frame

    def _blocks(self) -> Iterator[tuple[pa.Table, dict[int, tuple[pa.Array, pa.Array]]]]:
        """Yields each block, and the new values and their probabilities by column."""
        source, counts = self.source, Counter[str]()
        cells = pa.array(source.vocabulary.cells, TEXT)
        relations = pa.array(source.vocabulary.relations, TEXT)
        graph = self.relations.judge.indexes.graph
        nearest = graph.values.nearest if graph.has_values else None
        for block in source if self.gap_columns else ():
            ids, chances = self._best(source.relations(block), source.ids(block, nearest), counts)
            is_left = (ids < 0) | (chances < self.min_probability)
            counts.update(filled=int((~is_left).sum()), doubtful=int((is_left & (ids >= 0)).sum()))
            filled = {}
            for place in self.gap_columns:
                names = relations if place == source.relation_place else cells
                mask = is_left[:, place]
                values = names.take(pa.array(ids[:, place], mask=mask))
                filled[place] = values, pa.array(chances[:, place], mask=mask)
            yield block, filled
        if not self.gap_columns:
            yield from ((block, {}) for block in source)
        doubts = f", and left {counts['doubtful']:,} doubtful one(s) empty"
        log.info(
            "filled %s cell(s)%s", f"{counts['filled']:,}", doubts if counts["doubtful"] else ""
        )
        if counts["unknown"]:
            log.warning(
                "%s row(s) with a gap hold a name that the run does not know, which was no help",
                f"{counts['unknown']:,}",
            )

    def _best(self, relations: Ids, cells: Ids, counts: Counter[str]) -> tuple[Ids, np.ndarray]:
        """Gives an id and a probability for each gap. Every other cell gets -1."""
        source = self.source
        ids, chances = np.full(cells.shape, -1), np.zeros(cells.shape)
        trust = np.ones(len(cells))
        if len(rows := np.flatnonzero(relations == GAP)):
            relations[rows], trust[rows] = self._likeliest_relations(cells[rows])
            place = source.relation_place
            ids[rows, place], chances[rows, place] = relations[rows], trust[rows]
        counts["unknown"] += int((relations == source.UNKNOWN).sum())
        for relation in np.unique(relations[relations >= 0]).tolist():
            (places,), rows = source.places_of(relation), np.flatnonzero(relations == relation)
            own, roles = self._cells_of(relation, cells[rows])
            gaps = own == GAP
            counts["unknown"] += int((gaps.any(1) & (own == source.UNKNOWN).any(1)).sum())
            for column in np.flatnonzero(gaps.any(0)).tolist():
                some = np.flatnonzero(gaps[:, column])
                is_kept = (own[some] >= 0) | (np.arange(len(places)) == column)
                queries = _facts(relation, own[some].clip(min=-1), roles, is_kept)
                best = self.cells.likeliest(queries, np.flatnonzero(queries.entities < 0))
                # Two gaps of one role, as in symmetric columns, get different values.
                nth = (gaps[some, :column] & (roles[:column] == roles[column])).sum(1)
                at = np.arange(len(some)), nth.clip(max=SHORTLIST - 1)
                cell = rows[some], places[column]
                ids[cell], chances[cell] = best[0].numpy()[at], best[1].numpy()[at] * trust[cell[0]]
        return ids, chances.astype(np.float32)

    def _likeliest_relations(self, cells: Ids) -> tuple[Ids, np.ndarray]:
        """Chooses among the relations that have most of each row's known cells."""
        tried = [self._cells_of(relation, cells) for relation in self.source.places]
        sizes = np.stack([(own >= 0).sum(1) for own, _ in tried])
        fits = (sizes == sizes.max(0)) & (sizes >= 2)
        facts = Facts.concatenate(
            [
                _facts(relation, own[fit], roles, own[fit] >= 0)
                for relation, (own, roles), fit in zip(self.source.places, tried, fits, strict=True)
            ]
        ).sorted_pairs()
        ids, chances, rows = np.full(len(cells), -1), np.zeros(len(cells)), np.nonzero(fits)[1]
        if len(facts):
            known, copies = graph_ids(self.relations.judge.indexes, facts), self.cells.copies
            counts = copies[known].clip(min=1) * (known >= 0)
            # Where rows repeat, and may do so under another relation, a known one is only a sample.
            doubt = np.full(len(facts), 1 - KNOWN_SHARE)
            if copies[copies > 0].mean() > 1 + REPEATS:
                doubt[~has_rivals(self.relations.judge.indexes, facts)] = 2
            guesses = softmax_by(rows, self.relations.scores(facts).numpy())
            found = (counts + doubt * guesses) / (np.bincount(rows, counts)[rows] + doubt)
            best = best_of(rows, found)
            ids[rows[best]], chances[rows[best]] = facts.relations[best], found[best]
        return ids, chances

    def _cells_of(self, relation: int, cells: Ids) -> tuple[Ids, Ids]:
        """Gives the cells in the relation's columns, and those columns' roles."""
        places = np.array(self.source.places[relation])
        roles = self.source.vocabulary.column_roles(relation)[: len(places)]
        return np.where(places >= 0, cells[:, places], -1), np.array(roles)


def _facts(relation: int, cells: Ids, roles: Ids, is_kept: np.ndarray) -> Facts:
    offsets, relations = offsets_of(is_kept.sum(1)), np.full(len(cells), relation)
    return Facts(relations, offsets, cells[is_kept], roles[np.nonzero(is_kept)[1]])


def _spelt(column: Any, spell: Spelling) -> Any:
    if spell is str or column.type not in (pa.string(), TEXT):
        return column
    distinct = column.drop_null().unique()
    return pa.array(map(spell, distinct.to_pylist()), TEXT).take(pc.index_in(column, distinct))


def _merged(column: Any, values: Any) -> Any:
    """Puts `values` where they are not null. The column keeps its type if they fit that."""
    with suppress(pa.ArrowException):
        return pc.coalesce(values.cast(column.type), column)
    return pc.coalesce(values, column.cast(TEXT))


def _merged_series(series: Any, values: pa.ChunkedArray) -> Any:
    """`_merged` for pandas, which reads an empty column as floats whatever it should hold."""
    is_new, merged = values.is_valid().to_numpy(), series.astype(object)
    kinds = {"i": pa.int64(), "u": pa.uint64(), "f": pa.float64(), "b": pa.bool_()}
    kind = kinds.get(series.dtype.kind, TEXT) if series.notna().any() else TEXT
    with suppress(ValueError, TypeError):
        merged[is_new] = values.drop_null().cast(kind).to_pylist()
        if series.dtype == "category":
            return merged.astype("category")
        if series.notna().any() or series.dtype.kind == "O":
            return merged.astype(series.dtype)
    merged[is_new] = values.drop_null().to_pylist()
    return merged
