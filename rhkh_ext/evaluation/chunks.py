"""Cuts a group of queries into chunks, each of which takes one sweep of the table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhkh_ext.evaluation.queries import Group, ScoredQueries, among, ids_at, without
from rhkh_ext.evaluation.target import TargetQueries
from rhkh_ext.graph.answers import IDS_CHUNK, KnownAnswers
from rhkh_ext.graph.queries import Queries
from rhkh_ext.ops.backend import fetch, send
from rhkh_ext.ops.survey import Survey
from rhkh_ext.ops.target_scores import Exclusions, Shifts

# A hub query has at least this many known answers, and is asked at least this often in its group.
HUB_ANSWERS, HUB_COPIES = 1024, 16


class Chunk(NamedTuple):
    """All but `scored` is on the CPU."""

    numbers: Tensor  # where these queries stand among all that were asked
    queries: Queries
    scored: ScoredQueries
    known: KnownAnswers  # the answers to leave out
    device: torch.device
    is_hub: bool  # whether the queries are copies of one hub query, with different answers

    def moved(self, value: Any) -> Any:
        """Moves a tensor, or a tuple of them, to the model's device."""
        if not isinstance(value, tuple):
            return None if value is None else send(value, self.device)
        parts = tuple(send(part, self.device) for part in value)
        return Shifts(*parts) if isinstance(value, Shifts) else parts

    def survey(
        self, k: int, shifts: Shifts | None = None, skip: KnownAnswers | None = None
    ) -> Survey:
        """Runs `ops.survey`. The best candidates leave out `skip`, or else the known answers."""
        if self.is_hub:
            return self._survey_of_hub(k, shifts, skip or self.known)
        queries = self.queries
        exclude = skipped = self.moved(self.known.answers(queries.keys))
        if skip is not None:
            lists = skip.answers(queries.keys)
            if (queries.hidden >= 0).any():  # a hidden fact's answer is a candidate again
                lists = without(lists, queries.answers.where(queries.hidden >= 0, -1))
            skipped = self.moved(lists)
        found = self.scored.survey(
            self.moved(queries.answers), k, exclude, self.moved(shifts), skipped
        )
        return Survey._make(fetch(found))

    def _survey_of_hub(self, k: int, shifts: Shifts | None, skip: KnownAnswers) -> Survey:
        """Listing a hub's answers for every copy would cost more than scoring them. So the answers
        that no result needs are taken out of the table instead."""
        assert isinstance(self.scored, TargetQueries)
        answers, total = self.queries.answers, len(self.scored.targets.candidates)
        masks = torch.zeros(2, total, dtype=torch.bool)
        for mask, index in zip(masks, (self.known, skip), strict=True):
            mask[index.answers(self.queries.keys[:1])[1]] = True
        ids = torch.nonzero((~masks.all(0)).index_fill_(0, answers.clamp(min=0), True))[:, 0]
        exclude, skipped = (
            _repeated(torch.nonzero(mask[ids])[:, 0], len(answers)) for mask in masks
        )
        local = torch.searchsorted(ids, answers).where(answers >= 0, -1)
        arguments = map(self.moved, (exclude, among(ids, shifts), skipped))
        found = self.scored.among(self.moved(ids)).survey(self.moved(local), k, *arguments)
        found = Survey._make(fetch(found))
        return found._replace(ids=ids_at(found.ids, ids))


def chunks_of(
    group: Group, asked: Queries, known: KnownAnswers, device: torch.device, most: int
) -> Iterator[Chunk]:
    """Yields chunks of at most `most` queries, whose lists of known answers fit in memory."""
    keys = asked.keys[group.numbers]
    counts = known.counts(known.find(keys))

    def chunk(rows: Tensor | slice, is_hub: bool = False) -> Chunk:
        numbers = group.numbers[rows]
        scored = group.queries[rows if isinstance(rows, slice) else send(rows, device)]
        return Chunk(numbers, asked.pick(numbers), scored, known, device, is_hub)

    is_large = (counts >= HUB_ANSWERS) & (asked.hidden[group.numbers] < 0)
    hubs, copies = keys[is_large].unique(return_counts=True)
    hubs = hubs[copies >= HUB_COPIES]
    if len(hubs) == 0 or not isinstance(group.queries, TargetQueries):
        yield from map(chunk, known.chunks(keys, most))
        return
    for key in hubs:
        rows = torch.nonzero(is_large & (keys == key))[:, 0]
        # The answers of valid and test may still need listing, and are about a quarter of all.
        size = min(max(4 * IDS_CHUNK // int(counts[rows[0]]), 1), most)
        yield from (chunk(part, is_hub=True) for part in rows.split(size))
    rest = torch.nonzero(~(is_large & torch.isin(keys, hubs)))[:, 0]
    yield from (chunk(rest[rows]) for rows in known.chunks(keys[rest], most))


def _repeated(ids: Tensor, count: int) -> Exclusions:
    return torch.arange(count + 1) * len(ids), ids.repeat(count)
