"""Merges the copies of a query, and cuts queries into chunks that each take one sweep."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhkh_ext.evaluation.queries import Group, ScoredQueries, without
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.lists import offsets_from, running_totals, take_lists
from rhkh_ext.graph.queries import Queries, key_terms
from rhkh_ext.ops.backend import fetch, send
from rhkh_ext.ops.survey import Survey
from rhkh_ext.ops.target_scores import Shifts, rows_of

MAX_COPIES = 256  # one thread ranks all of a query's answers, so a hub is cut into several queries
MANY_ANSWERS = 1024  # listing so many known answers for each copy would cost more than scoring it


class Copies(NamedTuple):
    """Facts that differ only in their answer ask the same query, which needs scoring only once.

    Distinct query `q` stands for the asked queries `numbers[offsets[q]:offsets[q + 1]]`.
    """

    offsets: Tensor
    numbers: Tensor

    @classmethod
    def none(cls, count: int) -> Copies:
        return cls(torch.arange(count + 1), torch.arange(count))

    @classmethod
    def among(cls, asked: Queries, known: KnownAnswers) -> Copies:
        """Finds the copies among `asked`. A query that hides a fact is never a copy.

        One whose answer is not known is merged only at a hub, since merging it changes the last
        bits of its probability.
        """
        if asked.size < 2:
            return cls.none(asked.size)
        is_hub = known.counts(known.find(asked.keys)) >= MANY_ANSWERS
        may_merge = is_hub | ~_is_new(asked.keys, asked.answers, known)
        rows = torch.nonzero(may_merge & (asked.hidden < 0))[:, 0]
        # The gaps of one fact have the same key, and differ only in their slots.
        keys, order = (asked.keys + key_terms(asked.slots, -1))[rows].sort(stable=True)
        rows, turns = rows[order], running_totals(keys, torch.ones_like(keys)) - 1
        firsts = torch.arange(asked.size)
        firsts[rows] = rows[torch.arange(len(rows)) - turns % MAX_COPIES]
        firsts, numbers = firsts.sort(stable=True)
        return cls(offsets_from(firsts.unique_consecutive(return_counts=True)[1]), numbers)

    @property
    def firsts(self) -> Tensor:
        """The first copy of each query, in rising order."""
        return self.numbers[self.offsets[:-1]]

    @property
    def owners(self) -> Tensor:
        """The distinct query of each copy."""
        return torch.repeat_interleave(self.offsets.diff())


class Chunk(NamedTuple):
    """All but `scored` is on the CPU."""

    queries: Queries  # the distinct ones
    scored: ScoredQueries
    copies: Copies
    answers: Tensor  # one for each copy
    known: KnownAnswers  # the answers to leave out
    device: torch.device

    def moved(self, value: Any) -> Any:
        """Moves a tensor, or a tuple of them, to the model's device."""
        if not isinstance(value, tuple):
            return None if value is None else send(value, self.device)
        parts = tuple(send(part, self.device) for part in value)
        return Shifts(*parts) if isinstance(value, Shifts) else parts

    def rank(self) -> tuple[Tensor, ...]:
        if len(self.answers) > self.queries.size:
            return tuple(self.moved(self.survey(0).plain[:2]))
        exclude = self.known.answers(self.queries.keys)
        return self.scored.rank(self.moved(self.answers), self.moved(exclude))

    def survey(
        self, k: int, shifts: Shifts | None = None, skip: KnownAnswers | None = None
    ) -> Survey:
        """Runs `ops.survey`. The best candidates leave out `skip`, or else the known answers."""
        queries = self.queries
        exclude = skipped = self.moved(self.known.answers(queries.keys))
        if skip is not None:
            lists = skip.answers(queries.keys)
            if (queries.hidden >= 0).any():  # a hidden fact's answer is a candidate again
                lists = without(lists, queries.answers.where(queries.hidden >= 0, -1))
            skipped = self.moved(lists)
        answers, counts = self.moved(self.answers), self.copies.offsets.diff()
        found = self.scored.survey(answers, counts, k, exclude, self.moved(shifts), skipped)
        found = Survey._make(fetch(found))
        if len(self.answers) > queries.size:
            self._restore_rivals(found)
        return found

    def _restore_rivals(self, found: Survey) -> None:
        """The op leaves out all of a query's answers, but those that are not known are rivals."""
        owners, offsets = self.copies.owners, self.copies.offsets
        is_new = _is_new(self.queries.keys[owners], self.answers, self.known)
        for query in owners[is_new & (offsets.diff()[owners] > 1)].unique().tolist():
            rows = slice(*offsets[query : query + 2].tolist())
            answers, ranks, levels = self.answers[rows], found.ranks[rows], found.levels[rows]
            is_same = answers[:, None] == answers
            is_rival = is_new[rows] & ~is_same.tril(-1).any(1) & ~is_same
            own = levels[:, :, :1]
            rivals = levels[:, :, 0].T.where(is_rival[:, None], -torch.inf)
            ahead = torch.stack([(rivals > own).sum(2), (rivals >= own).sum(2)], 2)
            ranks += ahead * (answers >= 0)[:, None, None]
            levels[:, :, 1] = levels[:, :, 1].maximum(rivals.amax(2))
            levels[:, :, 2] = levels[:, :, 2].logaddexp(rivals.logsumexp(2))


def _is_new(keys: Tensor, answers: Tensor, known: KnownAnswers) -> Tensor:
    return (answers >= 0) & ~known.contains(keys, answers[:, None])[:, 0]


def chunks_of(
    group: Group,
    asked: Queries,
    copies: Copies,
    known: KnownAnswers,
    device: torch.device,
    most: int,
) -> Iterator[Chunk]:
    """Yields chunks of at most `most` distinct queries, whose known answers fit in memory."""
    offsets, numbers = take_lists(copies, group.numbers)
    distinct = asked.pick(numbers[offsets[:-1]])
    for rows in known.chunks(distinct.keys, most):
        own = Copies(*rows_of((offsets, numbers), rows))
        answers = asked.entities[asked.opens[own.numbers]]
        yield Chunk(distinct.pick(rows), group.queries[rows], own, answers, known, device)
