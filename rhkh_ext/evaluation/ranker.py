"""A trained model, encoded once, that ranks candidates for any number of queries."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation.chunks import Chunk, Copies, chunks_of
from rhkh_ext.evaluation.full import FullQueries, full_groups
from rhkh_ext.evaluation.queries import Group, ids_at
from rhkh_ext.evaluation.reranking import RerankedQueries
from rhkh_ext.evaluation.target import target_groups
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.lists import take_lists
from rhkh_ext.graph.queries import Queries, query_places
from rhkh_ext.models.base import Model
from rhkh_ext.ops.backend import fetch, full_float32, has_fast_bf16, has_kernels
from rhkh_ext.ops.checks import as_ids, check_range
from rhkh_ext.ops.nconve_scores_bound import RoughScorer
from rhkh_ext.ops.survey import Survey
from rhkh_ext.ops.target_scores import Exclusions, Shifts
from rhkh_ext.ops.threads import overlapped
from rhkh_ext.settings import WHOLE_FACT_LOSSES

SCORINGS = ("target", "full")
QUERIES_CHUNK = 1 << 14
Result = TypeVar("Result")


class Best(NamedTuple):
    """Each query's best candidates. A row that runs out ends in the score -inf and the id -1."""

    scores: Tensor  # (queries, k)
    ids: Tensor
    probabilities: Tensor  # that this is the query's one missing answer; 0 for a known answer
    answer_scores: Tensor  # (queries,); -inf where the position is open


def trained_scoring(model: Model) -> str:
    return "full" if model.settings.loss in WHOLE_FACT_LOSSES else "target"


class Ranker:
    """Results come back on the CPU, with a row for each query, whatever the model's device.

    The queries are the positions `places` of `facts`. By default they are the open positions (an
    entity of -1) or, if there are none, all positions. `known` has the answers to leave out.

    `scoring` is by default the one that the model was trained with. With `rerank`, target scoring
    picks that many candidates and full scoring orders them. `bf16` lets full scoring find the
    same ranks sooner, where the hardware has such products.
    """

    uses_evidence: ClassVar[bool] = False

    def __init__(
        self,
        model: Model,
        graph: Hypergraph,
        scoring: str | None = None,
        *,
        rerank: int | None = None,
        bf16: bool = True,
    ) -> None:
        if scoring is None:
            scoring = trained_scoring(model) if rerank is None else "full"
        if scoring not in SCORINGS:
            raise UserError(f"unknown scoring {scoring!r}: choose from {', '.join(SCORINGS)}")
        if rerank is not None and (scoring != "full" or rerank < 1):
            raise UserError('`rerank` must be at least 1, and needs `scoring="full"`')
        self.model, self.graph = model, graph.to(model.entities.device)
        self._rerank, self._bf16 = rerank, bf16
        self.scoring = scoring if rerank is None else f"target, top {rerank} re-ranked by full"
        with self._inference():
            self.table = model.encode(self.graph)
            # Where scores are linear in the candidate, the two scorings are one.
            nothing = Batch.of(graph.facts[:0], self.graph)
            opened = model.open_facts(self.table, nothing)
        self.scores_as_trained = opened is None or self.scoring == trained_scoring(model)
        self._weights = opened.weights if opened is not None and scoring == "full" else None

    @property
    def alone(self) -> Ranker:
        """The ranker of the model's own scores."""
        return self

    def rank(self, facts: Facts, known: KnownAnswers | None = None) -> tuple[Tensor, ...]:
        """Gives each answer's best and worst rank among ties."""
        return tuple(self._by_copy(Chunk.rank, facts, known, rounded=True))

    def survey(
        self,
        facts: Facts,
        known: KnownAnswers | None = None,
        *,
        places: Ids | None = None,
        hidden: Ids | None = None,
        rounded: bool = False,
        afresh: Tensor | bool = False,
    ) -> Survey:
        """Gives each answer's standing: `shifted` is the final one, and `plain` the model's own.

        `hidden` names, for each of `facts`, a fact of the graph that evidence must not see, or -1.
        `rounded` lets full scoring round the scores to bf16 where that changes no rank.
        The queries that `afresh` marks are ranked as if none of their answers were known.
        """

        def standings(chunk: Chunk) -> tuple[Tensor, ...]:
            return self._survey(chunk, 0)[0][:2]

        ranks, levels = self._by_copy(standings, facts, known, places, hidden, rounded, afresh)
        return Survey(ranks, levels, levels[:, 0, :0], ranks[:, 0, :0])

    def topk(
        self,
        facts: Facts,
        k: int,
        known: KnownAnswers | None = None,
        *,
        candidates: Tensor | None = None,
        include_known: bool = False,
        places: Ids | None = None,
        hidden: Ids | None = None,
        afresh: Tensor | bool = False,
    ) -> Best:
        """Gives each query's best candidates, from all entities or from the ids `candidates`."""
        ids = None if candidates is None else self._checked(candidates)
        k = min(k, len(self.table) if ids is None else len(ids))
        best = partial(self._best, k=k, ids=ids, include_known=include_known)
        return Best._make(self._by_copy(best, facts, known, places, hidden, afresh=afresh))

    def map(
        self,
        function: Callable[[Chunk], Result],
        facts: Facts,
        known: KnownAnswers | None,
        places: Ids | None = None,
        hidden: Ids | None = None,
        rounded: bool = False,
        afresh: Tensor | bool = False,
    ) -> list[Result]:
        """Calls `function` on every chunk of the queries.

        With evidence, two calls may run at the same time.
        """
        places = query_places(facts) if places is None else places
        asked = Queries.of(facts, self.graph, hidden, places)
        asked = asked._replace(keys=asked.keys + afresh)  # no index has the altered keys
        known = known or KnownAnswers(facts[:0], self.graph)
        is_target = self._weights is None
        copies = Copies.among(asked, known) if is_target else Copies.none(asked.size)
        with self._inference():
            # The model has learnt nothing of a value that train lacks, so it reads a near one.
            read, firsts = self.graph.with_stand_ins(facts), places[copies.firsts.numpy()]
            groups = self._groups(read, firsts, rounded)
            chunks = (c for group in groups for c in self._chunks(group, asked, copies, known))
            # Evidence takes many small steps in Python, which threads cannot share.
            each = partial(overlapped, device=self.table.device) if self.uses_evidence else map
            return list(each(function, chunks))

    def _by_copy(
        self, function: Callable[[Chunk], Sequence[Tensor]], *arguments: Any, **options: Any
    ) -> list[Tensor]:
        """Runs `map` on a function that gives a row for each copy, and puts the rows in order."""
        parts = self.map(lambda c: [c.copies.numbers, *function(c)], *arguments, **options)
        numbers, *outputs = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
        del parts  # or a third copy of the rows would be held
        order = numbers.argsort()
        return [output[order] for output in outputs]

    def _survey(self, chunk: Chunk, k: int) -> tuple[Survey, Shifts | None]:
        """Gives the final standings, some of the best candidates, and what was added to the scores.

        A subclass may list any number of candidates in any order, with scores of its own. All that
        it does not list must have the model's score plus the shift, and must rank below those.
        """
        return chunk.survey(k), None

    def _best(self, chunk: Chunk, k: int, ids: Tensor | None, include_known: bool) -> Best:
        (found, shifts), keys = self._survey(chunk, k), chunk.queries.keys
        is_wanted = found.ids >= 0 if ids is None else torch.isin(found.ids, ids)
        if not include_known:
            is_wanted &= ~chunk.known.contains(keys, found.ids)
        # A second sweep fills the rows that are too short. Known answers may outrank any row.
        more = torch.full((len(is_wanted), k), -1)
        scores = torch.cat([found.scores.double(), more.double()], 1)
        listed = torch.cat([found.ids.masked_fill(~is_wanted, -1), more], 1)
        is_short = (is_wanted.sum(1) < k) & (found.ids >= 0).all(1)
        short = torch.nonzero(is_short | include_known)[:, 0]
        for rows in (short[part] for part in chunk.known.chunks(keys[short]) if len(short)):
            exclude = None if include_known else chunk.known.answers(keys[rows])
            scores[rows, -k:], listed[rows, -k:] = self._unlisted(
                chunk, rows, k, found.ids[rows], exclude, ids, shifts
            )
        scores, order = scores.masked_fill(listed < 0, -torch.inf).sort(
            descending=True, stable=True
        )
        scores, listed = scores[:, :k], listed.gather(1, order[:, :k])

        standing, owners = found.shifted, chunk.copies.owners
        scores, listed = scores[owners], listed[owners]
        # If the facts are complete, their answers count as known, like those that are excluded.
        chances = (scores - standing.log_sum[:, None].double()).exp().clamp(max=1)
        is_new = (listed >= 0) & (listed != chunk.answers[:, None])
        if include_known:
            is_new &= ~chunk.known.contains(keys[owners], listed)
        return Best(
            scores.float(), listed, chances.where(is_new, 0).float(), standing.score.float()
        )

    def _unlisted(
        self,
        chunk: Chunk,
        rows: Tensor,
        k: int,
        listed: Tensor,
        exclude: Exclusions | None,
        ids: Tensor | None,
        shifts: Shifts | None,
    ) -> tuple[Tensor, Tensor]:
        """Gives the `k` best candidates of some queries, other than those that are `listed`."""
        shifts = shifts and Shifts(*take_lists(shifts, rows))
        scored, arguments = (
            chunk.scored[chunk.moved(rows)],
            map(chunk.moved, (exclude, ids, shifts)),
        )
        scores, found = fetch(scored.topk(k + listed.shape[1], *arguments))
        found, rising = found if ids is None else ids_at(found, ids), listed.sort().values
        is_listed = torch.searchsorted(rising, found, right=True) > torch.searchsorted(
            rising, found
        )
        order = is_listed.byte().argsort(dim=1, stable=True)[:, :k]
        scores = scores.gather(1, order).double()
        return scores, found.masked_fill(is_listed, -1).gather(1, order)

    def _checked(self, candidates: Tensor) -> Tensor:
        ids = torch.as_tensor(candidates).cpu()
        if ids.numel() == 0:
            raise UserError("the list of candidates is empty")
        ids = as_ids("topk", "candidates", ids, ids.device, None)
        check_range("topk", "candidates", ids, 0, len(self.table))
        return ids.unique()

    def _chunks(
        self, group: Group, asked: Queries, copies: Copies, known: KnownAnswers
    ) -> Iterator[Chunk]:
        return chunks_of(group, asked, copies, known, self.table.device, QUERIES_CHUNK)

    def _groups(self, facts: Facts, places: Ids, rounded: bool) -> Iterator[Group]:
        if self._weights is None or len(places) == 0:
            yield from target_groups(self.model, self.graph, self.table, facts, places)
            return
        device = self.table.device
        can_round = rounded and self._bf16 and self._rerank is None and has_fast_bf16(device)
        can_round = can_round and has_kernels(device, self.table.dtype, tensor_cores=True)
        rough = RoughScorer(self._weights) if can_round else None
        for group in full_groups(self.model, self.graph, self.table, facts, places, rough):
            if self._rerank is not None:
                assert isinstance(group.queries, FullQueries)
                group = group._replace(queries=RerankedQueries(group.queries, self._rerank))
            yield group

    @contextmanager
    def _inference(self) -> Iterator[None]:
        was_training = self.model.training
        self.model.eval()
        try:
            with torch.no_grad(), full_float32(self.model.entities.device):
                yield
        except FloatingPointError as error:
            raise UserError(
                "the model gives a NaN or infinite score: its weights are damaged or have diverged"
            ) from error
        finally:
            self.model.train(was_training)
