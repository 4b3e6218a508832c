"""The likeliest values of a cell. In a table, a ranker's opinion is pooled with a tally's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rhkh_ext.data import Dataset
from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import Queries
from rhkh_ext.prediction.judge import Judge, graph_ids
from rhkh_ext.prediction.tallies import Tally

SHORTLIST = 16  # how many values of a cell are compared
REPEATS = 0.02  # the share of rows that are expected to be copies of a known row
# A relation is a table if it has three or more columns, and this many and this share of the facts.
MIN_ROWS, MIN_SHARE = 30, 0.05
MAX_CELLS = 2_000_000  # a tally counts a sample of a larger table
MAX_TRIALS, TRUST = 400, 0.7  # valid cells that choose a tally's weight, and its weight with none


class Tallied(NamedTuple):
    rows: Tensor  # which of the queries these are
    tally: Tally
    trust: float  # the tally's weight beside the ranker, in a row without gaps
    cells: Ids
    own: Ids  # 1 where the tally has counted this very row, and must leave it out


@dataclass(frozen=True)
class Cells:
    judge: Judge
    data: Dataset

    def likeliest(self, facts: Facts, places: Ids) -> tuple[Tensor, Tensor]:
        """Gives the best values for the cells `places`, with their probabilities, best first.

        The values are those that the graph has in the cell's role. A row that runs out ends in -1.
        `places` holds one position of each fact. Unlike a new fact, a row of a table may repeat a
        known one, so the known answers are ranked with the rest.
        """
        asked = self._asked(facts, places)
        ids, chances = self._ranked(facts, asked)
        weights = self._known_weights(asked.slots)
        for rows, tally, trust, cells, own in self.tallied(facts, asked):
            weights[rows] *= weights[rows] > 0.5  # below that, a tally judges known rows better
            counted = _counted(tally, cells, own, ids[rows].numpy())
            trusts = trust * tally.coverage(cells)[:, None]
            chances[rows] = _pooled(chances[rows], counted, trusts)[:, :-1].exp()
        return self._with_known(asked, ids, chances * (ids >= 0), weights)

    def tallied(self, facts: Facts, asked: Queries) -> Iterator[Tallied]:
        """Yields the queries of each column that has a tally."""
        fitted = self.judge.indexes.derived(_fitted)
        for slot in asked.slots.unique().tolist() if self.judge.ranker.uses_evidence else ():
            if slot not in fitted:
                fitted[slot] = self._fit(slot)
            if found := fitted[slot]:
                rows = torch.nonzero(asked.slots == slot)[:, 0]
                yield Tallied(rows, *found, *self._rows_of(facts, asked.pick(rows)))

    def _fit(self, slot: int) -> tuple[Tally, float] | None:
        graph, names = self.judge.indexes.graph, self.data.vocabulary
        relation, column = int(graph.slot_relations[slot]), int(graph.slot_positions[slot])
        if relation < 0 or names.takes_qualifiers(relation):
            return None
        is_own, width = graph.facts.relations == relation, graph.arities[relation]
        if is_own.mean() < MIN_SHARE or len({*names.column_roles(relation)}) < max(width, 3):
            return None
        ids = np.flatnonzero(is_own & (self.copies > 0))
        cells = _as_cells(graph.facts[ids], width)
        if (cells[:, column] >= 0).sum() < MIN_ROWS:
            return None
        valid = self.data.valid[self.data.valid.relations == relation]
        held = graph_ids(self.judge.indexes, valid)
        rows = cells, self.copies[ids], ~np.isin(ids, held)
        tally = Tally(*rows, self._numbers, column, names.role_axis(relation, column) >= 0)

        # A valid row is tried as often as it occurs.
        trials = np.flatnonzero(valid.roles == column)
        trials = trials.repeat(np.where(held < 0, 1, self.copies[held])[valid.owners[trials]])
        trials = np.random.default_rng(0).permutation(trials)[:MAX_TRIALS]
        tried = valid[valid.owners[trials]]
        return tally, self._best_trust(tally, tried) if len(tried) else TRUST

    def _best_trust(self, tally: Tally, valid: Facts) -> float:
        """Chooses the tally's weight that gives the valid cells the highest likelihood."""
        asked = self._asked(valid, np.flatnonzero(valid.roles == tally.column))
        ids, ranked = self._ranked(valid, asked)
        counted = _counted(tally, *self._rows_of(valid, asked), ids.numpy())
        answers = pad(ids == asked.answers[:, None], (0, 1), value=True).byte().argmax(1, True)

        def merit(trust: float) -> float:
            logs = _pooled(ranked, counted, trust).gather(1, answers)
            return float(logs.sum()) - 5 * (trust - TRUST) ** 2

        return max(np.linspace(0, 1, 11).tolist(), key=merit)

    @cached_property
    def copies(self) -> Ids:
        """Says how often a tally counts each fact of the graph."""
        indexes = self.judge.indexes
        count, ids = len(indexes.graph.facts), graph_ids(indexes, self.data.repeats)
        copies = 1 + np.bincount(ids[ids >= 0], minlength=count)
        copies //= np.gcd.reduce(copies)  # a table that is given twice over says no more than once
        share = MAX_CELLS / len(indexes.graph.entities)
        return copies * (np.random.default_rng(0).random(count) < share)

    @cached_property
    def _numbers(self) -> np.ndarray:
        return self.data.vocabulary.entity_values()

    def _asked(self, facts: Facts, places: Ids) -> Queries:
        hidden = graph_ids(self.judge.indexes, facts)
        return Queries.of(facts, self.judge.ranker.graph, hidden, places)

    def _rows_of(self, facts: Facts, asked: Queries) -> tuple[Ids, Ids]:
        rows, hidden = facts[facts.owners[asked.opens.numpy()]], asked.hidden.numpy()
        cells = _as_cells(rows, self.data.arities[rows.relations[0]])
        return cells, ((hidden >= 0) & (self.copies[hidden] > 0)).astype(np.int64)

    def _ranked(self, facts: Facts, asked: Queries) -> tuple[Tensor, Tensor]:
        """Gives the ranker's best values, as if no answer were known."""
        ids = torch.full((len(facts), SHORTLIST), -1)
        chances = torch.zeros(ids.shape, dtype=torch.float64)
        offsets, entities, counts = self.judge.indexes.roles.by_slot
        opened = facts.entities.copy()
        opened[asked.opens.numpy()] = -1
        for slot in asked.slots.unique().tolist():
            own = slice(offsets[slot], offsets[slot + 1])
            rows = torch.nonzero(asked.slots == slot)[:, 0].numpy()
            size = min(SHORTLIST, len(counts[own]))
            # A row with no other cell gets the most frequent values.
            ids[rows, :size] = entities[own][:size]
            chances[rows, :size] = counts[own][:size].double() / counts[own].sum()
            if size and len(rows := rows[facts.arities[rows] > 1]):
                best = self.judge.ranker.topk(
                    replace(facts, entities=opened)[rows],
                    size,
                    candidates=entities[own],
                    hidden=asked.hidden.numpy()[rows],
                    afresh=True,
                )
                ids[rows, :size], chances[rows, :size] = best.ids, best.probabilities.double()
        return ids, chances

    def _known_weights(self, slots: Tensor) -> Tensor:
        """Gives the known answers' weight, which is high if the role seldom has a second one."""
        sizes = self.judge.indexes.roles.sizes[slots].double()
        seconds = sizes - self.judge.indexes.queries_by_slot[0][slots]
        return REPEATS * sizes / (REPEATS * sizes + seconds + 0.05)

    def _with_known(
        self, asked: Queries, ids: Tensor, chances: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        known = self.judge.known
        offsets, answers = known.answers(asked.keys, SHORTLIST)
        counts, first = offsets.diff(), pad(answers, (0, 1))[offsets[:-1]]
        weights = weights * (counts > 0)
        is_unlisted = (weights > 0) & (ids != first[:, None]).all(1)
        ids[is_unlisted, -1], chances[is_unlisted, -1] = first[is_unlisted], 0
        bonus = known.contains(asked.keys, ids) * (weights / counts.clamp(min=1))[:, None]
        chances, order = (chances * (1 - weights[:, None]) + bonus).sort(
            descending=True, stable=True
        )
        return ids.gather(1, order), chances


def _fitted(_: Indexes) -> dict[int, tuple[Tally, float] | None]:
    """Holds each slot's tally and its weight, once they have been needed."""
    return {}


def _as_cells(facts: Facts, width: int) -> Ids:
    cells = np.full((len(facts), width), -1)
    cells[facts.owners, facts.roles] = facts.entities
    return cells


def _counted(tally: Tally, cells: Ids, own: Ids, ids: Ids) -> Tensor:
    """Gives the tally's probabilities of each row's `ids`."""
    classes, lifts = torch.from_numpy(tally.classes(ids)), torch.zeros(ids.shape)
    for rows, logs, prior in tally.predict(cells, own):
        lifts[rows] = (logs - prior).gather(1, classes[rows])
    is_own = ids == cells[:, [tally.column]]
    return lifts.exp() * tally.shares(ids, own[:, None] * is_own) * torch.from_numpy(ids >= 0)


def _pooled(ranked: Tensor, counted: Tensor, trust: Tensor | float) -> Tensor:
    """Takes a weighted geometric mean. The last log-probability is that of all other values."""
    first, second = (
        torch.cat([chances, 1 - chances.sum(1, True)], 1).clamp(min=1e-9).log()
        for chances in (ranked, counted)
    )
    return (first + trust * (second - first)).log_softmax(1)
