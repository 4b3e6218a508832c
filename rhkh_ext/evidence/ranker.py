"""Ranks by a model's scores and evidence together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts
from rhkh_ext.evaluation.chunks import Chunk
from rhkh_ext.evaluation.ranker import Ranker
from rhkh_ext.evidence.evidence import Evidence
from rhkh_ext.evidence.links import Links
from rhkh_ext.evidence.network import FOLDS
from rhkh_ext.evidence.scoring import describe_candidates, sum_links
from rhkh_ext.evidence.shortlist import Shortlist, inputs_of, penalties_of
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import Queries, key_terms, query_keys
from rhkh_ext.ops.survey import Standing, Survey
from rhkh_ext.ops.target_scores import Shifts

LINKS_CHUNK = 1 << 25  # one source's links for a chunk of queries then take at most 670 MB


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
        more = [source.inputs(self.indexes, queries, ids) for source in sources]
        inputs = inputs_of(self.indexes, queries, scores, described, betas, more)
        penalties = penalties_of(self.indexes, queries, described)
        is_answer = (ids == queries.answers[:, None]) & (ids >= 0)
        is_rival = (ids >= 0) & ~is_answer & ~chunk.known.contains(queries.keys, ids)
        # The unlisted rivals' mass is the total less the listed ones'. Rounding can inflate that
        # difference, so it is capped as if every entity had the list's last score.
        total = found.shifted.log_sum.double()
        listed = (scores.double() - total[:, None]).where(is_rival, -math.inf).exp().sum(1)
        rest = (total + (1 - listed).clamp(min=0).log()).float()
        rest = rest.minimum(scores[:, -1] + math.log(len(self.table)))
        masks = is_answer, is_rival, torch.zeros_like(is_rival), rest, found.shifted.score
        return (
            Shortlist(scores, *inputs, queries.slots, penalties, *masks),
            found._replace(ids=ids),
            shifts,
        )

    def example(self, chunk: Chunk, length: int) -> Shortlist:
        """Gives the shortlists of valid's queries, for the combiner to learn from."""
        shortlist, found, _ = self.shortlist(chunk, length)
        own = self._folds(chunk.queries, chunk.queries.answers)
        others = self._folds(chunk.queries, found.ids.T.contiguous())
        is_sibling = ((others == own) & (own >= 0)).T & ~shortlist.is_answer & ~shortlist.is_rival
        return shortlist._replace(is_sibling=is_sibling & (found.ids >= 0))

    def _survey(self, chunk: Chunk, k: int) -> tuple[Survey, Shifts | None]:
        sources, combiner = self.evidence.sources, self.evidence.combiner
        if combiner is None:
            links = [source.links(self.indexes, chunk.queries) for source in sources]
            shifts = self._shifts(chunk.queries, links)
            return chunk.survey(k, shifts), shifts
        shortlist, found, shifts = self.shortlist(chunk, combiner.length)
        queries = chunk.queries
        folds = self._folds(queries, queries.answers) if k == 0 else -torch.ones_like(chunk.numbers)
        scores = combiner.scores(shortlist, folds)
        final = _final_standing(shortlist, found.shifted, scores)
        plain = Standing(*found.plain[:2], *(x.double() for x in found.plain[2:]))
        return Survey.of(final, plain, scores, found.ids), shifts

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

    def _chunk_size(self) -> int:
        """Small chunks keep the links in cache, but each chunk has a fixed cost in Python."""
        size = min(max(512 * torch.get_num_threads(), 1024), 4096) if self.table.is_cpu else 4096
        return min(size, LINKS_CHUNK // max(source.max_links for source in self.evidence.sources))


def _final_standing(shortlist: Shortlist, first: Standing, scores: Tensor) -> Standing:
    """Updates each answer's standing, given that the shortlist now has the final `scores`."""
    is_listed, is_rival = shortlist.is_answer.any(1), shortlist.is_rival
    own = scores.where(shortlist.is_answer, 0).sum(1).where(is_listed, first.score.double())

    def rank(before: Tensor, beats: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        listed = (beats(shortlist.scores, first.score[:, None]) & is_rival).sum(1)
        ahead = (beats(scores, own[:, None]) & is_rival).sum(1)
        return ((before - listed).where(~is_listed, 1) + ahead) * (before > 0)

    rivals = scores.masked_fill(~is_rival, -torch.inf)
    peak = rivals.amax(1).where(is_rival.any(1), first.peak.double())
    log_sum = torch.logaddexp(rivals.logsumexp(1), shortlist.log_rest.double())
    return Standing(rank(first.best, torch.gt), rank(first.worst, torch.ge), own, peak, log_sum)
