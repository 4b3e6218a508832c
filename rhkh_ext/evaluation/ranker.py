"""A trained model, encoded once, that ranks candidates for any number of queries."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation.full import FullQueries, full_groups
from rhkh_ext.evaluation.queries import Group, ids_at, topk_of_lists
from rhkh_ext.evaluation.reranking import RerankedQueries
from rhkh_ext.evaluation.shifted import ShiftedQueries
from rhkh_ext.evaluation.target import target_groups
from rhkh_ext.evidence.evidence import Evidence
from rhkh_ext.evidence.rivals import margins
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.queries import Queries, query_places
from rhkh_ext.models.base import Model
from rhkh_ext.ops.backend import full_float32, has_fast_bf16, has_kernels, send
from rhkh_ext.ops.checks import as_ids, check_range
from rhkh_ext.ops.nconve_scores_bound import RoughScorer
from rhkh_ext.ops.target_scores import Exclusions
from rhkh_ext.settings import WHOLE_FACT_LOSSES

SCORINGS = ("target", "full")

# Takes a group of queries and their exclusions; gives tensors with a row for each.
Consumer = Callable[[Group, Tensor, Exclusions | None], tuple[Tensor, ...]]


def trained_scoring(model: Model) -> str:
    return "full" if model.settings.loss in WHOLE_FACT_LOSSES else "target"


class Ranker:
    """Answers come back on the CPU, a row for each query, whatever the model's device.

    If `facts` have open positions (an entity of -1), those are the queries; otherwise every
    position is one. `known` names the answers to leave out.

    `scoring` is by default the one that the model was trained with. With `rerank`, target scoring
    picks that many candidates and full scoring orders them. `bf16` lets full scoring find the
    same ranks sooner, where the hardware has such products.
    """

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
            raise UserError("re-ranking needs full scoring, and at least 1 candidate")
        self.model, self.graph = model, graph.to(model.entities.device)
        self._rerank, self._bf16 = rerank, bf16
        self.scoring = scoring if rerank is None else f"target, top {rerank} re-ranked by full"
        with self._inference():
            self.table = model.encode(self.graph)
            # Where scores are linear in the candidate, the two scorings are one.
            nothing = Batch.of(graph.facts[:0], self.graph)
            opened = model.open_facts(self.table, nothing)
        self._is_linear = opened is None
        self._weights = opened.weights if opened is not None and scoring == "full" else None
        self.evidence: Evidence | None = None

    def with_evidence(self, evidence: Evidence | None) -> Ranker:
        """This ranker with `evidence` added to its scores, if they are those it was fitted to."""
        fits = self.scoring == trained_scoring(self.model) or self._is_linear
        ranker = copy.copy(self)
        ranker.evidence = evidence if fits else None
        return ranker

    def rank(self, facts: Facts, known: KnownAnswers | None = None) -> tuple[Tensor, ...]:
        """Each answer's best and worst rank among ties."""
        device, rough = self.table.device, None
        can_round = self._bf16 and self._rerank is None and has_fast_bf16(device)
        if self._weights and can_round and has_kernels(device, self.table.dtype, tensor_cores=True):
            rough = RoughScorer(self._weights)
        return self._map(
            facts, known, lambda g, answers, exclude: g.queries.rank(answers, exclude), rough
        )

    def topk(
        self,
        facts: Facts,
        k: int,
        known: KnownAnswers | None = None,
        *,
        candidates: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """The scores and ids of each query's best candidates, as `ops.topk` gives them.

        `candidates` holds the only ids to consider: `(K,)` for all the queries, or `(queries, K)`,
        where -1 fills up a shorter list. An id that is given twice counts once.
        """
        if candidates is None:
            return self._map(facts, known, lambda g, _, exclude: g.queries.topk(k, exclude))
        ids = self._checked(candidates, facts)

        def best(group: Group, _: Tensor, exclude: Exclusions | None) -> tuple[Tensor, Tensor]:
            if ids.dim() == 2:
                return topk_of_lists(group.queries, ids[group.numbers], k, exclude)
            scores, places = group.queries.topk(k, exclude, ids)
            return scores, ids_at(places, ids)

        return self._map(facts, known, best)

    def log_probabilities(self, facts: Facts) -> Tensor:
        """Each answer's log-probability under a softmax over all entities."""
        return self._map(
            facts, None, lambda g, answers, _: (g.queries.log_probabilities(answers),)
        )[0]

    def margins(self, facts: Facts, known: KnownAnswers, evidence: Evidence) -> Tensor:
        """`rivals.margins` for each query, with each source of `evidence` apart."""
        questions = Queries.of(facts, self.graph)

        def of_group(group: Group, answers: Tensor, exclude: Exclusions | None) -> tuple[Tensor]:
            shifts = evidence.shifts_by_source(questions.pick(group.numbers.cpu()))
            return (margins(group.queries, answers, exclude, shifts.to(self.table.device)),)

        return self.with_evidence(None)._map(facts, known, of_group)[0]

    def _checked(self, candidates: Tensor, facts: Facts) -> Tensor:
        ids = torch.as_tensor(candidates, device=self.table.device)
        if ids.dim() and ids.shape[-1] == 0:
            raise UserError("the list of candidates is empty")
        is_shared = ids.dim() == 1
        queries = len(query_places(facts))
        ids = as_ids("topk", "candidates", ids, ids.device, *(queries, None)[is_shared:])
        check_range("topk", "candidates", ids, 0 if is_shared else -1, len(self.table))
        return ids.unique() if is_shared else ids

    def _groups(self, facts: Facts, rough: RoughScorer | None) -> Iterator[Group]:
        if self.evidence is None:
            yield from self._model_groups(facts, rough)
            return
        questions = Queries.of(facts, self.graph)
        for group in self._model_groups(facts, None):
            shifts = self.evidence.shifts(questions.pick(group.numbers.cpu()))
            shifts = shifts.to(self.table.device)
            yield group._replace(queries=ShiftedQueries(group.queries, shifts))

    def _model_groups(self, facts: Facts, rough: RoughScorer | None) -> Iterator[Group]:
        if self._weights is None or len(facts) == 0:
            yield from target_groups(self.model, self.graph, self.table, facts)
            return
        for group in full_groups(self.model, self.graph, self.table, facts, rough):
            if self._rerank is not None:
                assert isinstance(group.queries, FullQueries)
                group = group._replace(queries=RerankedQueries(group.queries, self._rerank))
            yield group

    def _map(
        self,
        facts: Facts,
        known: KnownAnswers | None,
        consume: Consumer,
        rough: RoughScorer | None = None,
    ) -> tuple[Tensor, ...]:
        pieces, asked, device = [], Queries.of(facts, self.graph), self.table.device
        with self._inference():
            for numbers, scored in self._groups(facts, rough):
                for rows in known.chunks(asked.keys[numbers]) if known else [slice(None)]:
                    part, some = Group(numbers[rows], scored[rows]), asked.pick(numbers[rows])
                    exclude: Any = known and tuple(
                        send(x, device) for x in known.answers(some.keys)
                    )
                    found = consume(part, send(some.answers, device), exclude)
                    pieces.append([part.numbers, *found])
        numbers, *outputs = (torch.cat(column).cpu() for column in zip(*pieces, strict=True))
        order = numbers.argsort()
        return tuple(output[order] for output in outputs)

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
