"""Ranks by a model's scores and evidence together."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts
from rhkh_ext.evaluation.chunks import Chunk, Copies, chunks_of
from rhkh_ext.evaluation.queries import Group
from rhkh_ext.evaluation.ranker import Ranker
from rhkh_ext.evidence.evidence import Evidence
from rhkh_ext.evidence.links import Links
from rhkh_ext.evidence.network import FOLDS
from rhkh_ext.evidence.scoring import describe_candidates, sum_links
from rhkh_ext.evidence.shortlist import Examples, Labels, Shortlist, inputs_of, penalties_of
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import Queries, key_terms, query_keys
from rhkh_ext.ops.backend import send
from rhkh_ext.ops.survey import Standing, Survey
from rhkh_ext.ops.target_scores import Shifts

LINKS_CHUNK = 1 << 25  # one source's links for a chunk of queries then take at most 670 MB
HUB_FACTOR = 6  # a hub's shortlist is up to this many times as long as another query's


class EvidenceRanker(Ranker):
    """Reuses the encoded table of `plain`. `valid` has the facts that fitted the combiner."""

    uses_evidence = True

    def __init__(self, plain: Ranker, evidence: Evidence, indexes: Indexes, valid: Facts) -> None:
        vars(self).update(vars(plain))
        self.evidence, self.indexes, self._valid = evidence, indexes, valid
        self._plain = plain

    @property
    def alone(self) -> Ranker:
        return self._plain

    def betas_for(self, query: Facts) -> Tensor:
        """Gives the sources' weights in the first scores of one query."""
        return self.evidence.betas

    def is_hub(self, keys: Tensor) -> Tensor:
        """Says which queries have more answers in the graph than the usual shortlist has room for.

        Such a query tends to lack many answers too, and those alone could fill the list.
        """
        combiner, answers = self.evidence.combiner, self.indexes.answers
        return answers.counts(answers.find(keys)) > (combiner.length if combiner else math.inf)

    def rank(self, facts: Facts, known: KnownAnswers | None = None) -> tuple[Tensor, ...]:
        return self.survey(facts, known).shifted[:2]

    def shortlist(self, chunk: Chunk, length: int) -> tuple[Shortlist, Survey, Shifts]:
        """Lists the best candidates by their first scores, other than the graph's own answers."""
        queries, sources, betas = chunk.queries, self.evidence.sources, self.evidence.betas
        links = [source.links(self.indexes, queries) for source in sources]
        shifts = self._shifts(queries, links)
        found = chunk.survey(length, shifts, skip=self.indexes.answers)
        # A table that is shorter than the list must still leave the list's end empty.
        spare = 0, length - found.ids.shape[1]
        scores = torch.nn.functional.pad(found.scores, spare, value=-math.inf)
        ids = torch.nn.functional.pad(found.ids, spare, value=-1)

        described = describe_candidates(self.indexes, queries, sources, links, ids)
        more = [own.inputs(self.indexes, queries, ids) for own in sources if own.num_inputs]
        inputs = inputs_of(self.indexes, queries, scores, described, betas, more)
        penalties = penalties_of(self.indexes, queries, described)
        return Shortlist(scores, *inputs, queries.slots, penalties), found._replace(ids=ids), shifts

    def examples(self, chunk: Chunk, length: int, folds: Tensor) -> Examples:
        """Gives what the combiner can learn from a chunk. `folds` has each asked query's fold."""
        shortlist, found, _ = self.shortlist(chunk, length)
        labels, folds = self._labels(chunk, shortlist, found), folds[chunk.copies.numbers]
        others = self._folds(chunk.queries, found.ids.T.contiguous()).T.where(found.ids >= 0, -1)
        is_other = ~labels.is_answer & ~labels.is_rival
        is_sibling = is_other & (others[labels.owners] == folds[:, None])
        return Examples(shortlist, labels._replace(is_sibling=is_sibling), folds)

    def _labels(self, chunk: Chunk, shortlist: Shortlist, found: Survey) -> Labels:
        owners, is_known = chunk.copies.owners, chunk.known.contains(chunk.queries.keys, found.ids)
        ids, scores = found.ids[owners], shortlist.scores[owners]
        is_answer = (ids == chunk.answers[:, None]) & (ids >= 0)
        is_rival = (ids >= 0) & ~is_answer & ~is_known[owners]
        # The unlisted rivals' mass is the total less the listed ones'. Rounding can inflate that
        # difference, so it is capped as if every entity had the list's last score.
        total = found.shifted.log_sum.double()
        listed = (scores.double() - total[:, None]).where(is_rival, -math.inf).exp().sum(1)
        rest = (total + (1 - listed).clamp(min=0).log()).float()
        rest = rest.minimum(scores[:, -1] + math.log(len(self.table)))
        no_siblings = torch.zeros_like(is_rival)
        return Labels(owners, is_answer, is_rival, no_siblings, rest, found.shifted.score)

    def _survey(self, chunk: Chunk, k: int) -> tuple[Survey, Shifts | None]:
        sources, combiner = self.evidence.sources, self.evidence.combiner
        if combiner is None:
            links = [source.links(self.indexes, chunk.queries) for source in sources]
            shifts = self._shifts(chunk.queries, links)
            return chunk.survey(k, shifts), shifts
        # A chunk holds only hubs or none.
        if self.evidence.hub_combiner and self.is_hub(chunk.queries.keys[:1]).any():
            combiner = self.evidence.hub_combiner
        shortlist, found, shifts = self.shortlist(chunk, combiner.length)
        labels = self._labels(chunk, shortlist, found)
        owners, folds = labels.owners, -torch.ones_like(labels.owners)
        if k == 0:
            folds = self._folds(chunk.queries.pick(owners), chunk.answers)
        scores = combiner.scores(shortlist, owners, folds)
        final = _final_standing(shortlist.scores[owners], scores, labels, found.shifted)
        plain = Standing(*found.plain[:2], *(x.double() for x in found.plain[2:]))
        return Survey.of(final, plain, scores[chunk.copies.offsets[:-1]], found.ids), shifts

    def _shifts(self, queries: Queries, links: Sequence[Links]) -> Shifts:
        """Gives what the sources add to the model's scores."""
        return sum_links(self.evidence.sources, links, self.evidence.betas)

    def _folds(self, queries: Queries, answers: Tensor) -> Tensor:
        """Gives the fold of valid that holds each query with this answer, or -1.

        The last axis of `answers` runs over the queries.
        """
        keys, folds = self._valid_keys
        own = queries.keys + key_terms(queries.slots, answers)
        places = torch.searchsorted(keys, own).clamp(max=len(keys) - 1)
        return folds[places].where(keys[places] == own, -1)

    @cached_property
    def _valid_keys(self) -> tuple[Tensor, Tensor]:
        """The sorted hashes of valid's queries with their answers, and the fold of each."""
        valid = self._valid
        slots, answers = torch.tensor(self.graph.slots_of(valid)), torch.tensor(valid.entities)
        keys = torch.cat(
            [query_keys(valid, self.graph) + key_terms(slots, answers), slots.new_zeros(1)]
        )
        keys, order = keys.sort()
        return keys, torch.tensor(np.append(valid.owners % FOLDS, -1))[order]

    def _chunks(
        self, group: Group, asked: Queries, copies: Copies, known: KnownAnswers
    ) -> Iterator[Chunk]:
        """Keeps hubs apart from other queries, since a chunk's shortlists have one length."""
        # Small chunks keep the links in cache, but each chunk has a fixed cost in Python.
        size = min(max(512 * torch.get_num_threads(), 1024), 4096) if self.table.is_cpu else 4096
        size = min(size, LINKS_CHUNK // max(source.max_links for source in self.evidence.sources))
        is_hub = self.is_hub(asked.keys[copies.numbers[copies.offsets[group.numbers]]])
        parts, device = [(group, size)], self.table.device
        if self.evidence.hub_combiner and is_hub.any():
            sides = (torch.nonzero(is_hub == side)[:, 0] for side in (False, True))
            groups = (Group(group.numbers[x], group.queries[send(x, device)]) for x in sides)
            parts = list(zip(groups, (size, -(-size // HUB_FACTOR)), strict=True))
        for part, most in parts:
            if len(part.numbers) or len(parts) == 1:
                yield from chunks_of(part, asked, copies, known, device, most)


def _final_standing(before: Tensor, scores: Tensor, labels: Labels, first: Standing) -> Standing:
    """Updates each answer's standing, given that its shortlist went from `before` to `scores`."""
    is_listed, is_rival = labels.is_answer.any(1), labels.is_rival
    own = scores.where(labels.is_answer, 0).sum(1).where(is_listed, first.score.double())

    def rank(earlier: Tensor, beats: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        listed = (beats(before, first.score[:, None]) & is_rival).sum(1)
        ahead = (beats(scores, own[:, None]) & is_rival).sum(1)
        return ((earlier - listed).where(~is_listed, 1) + ahead) * (earlier > 0)

    rivals = scores.masked_fill(~is_rival, -torch.inf)
    peak = rivals.amax(1).where(is_rival.any(1), first.peak.double())
    log_sum = torch.logaddexp(rivals.logsumexp(1), labels.log_rest.double())
    return Standing(rank(first.best, torch.gt), rank(first.worst, torch.ge), own, peak, log_sum)
