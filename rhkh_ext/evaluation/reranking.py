"""Re-ranking: target scoring picks each query's best few, and full scoring orders them."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from rhkh_ext.evaluation.full import FullQueries
from rhkh_ext.evaluation.queries import ids_at, marked, without
from rhkh_ext.evaluation.target import TargetQueries
from rhkh_ext.ops.rank import rank_scores
from rhkh_ext.ops.survey import Standing, Survey
from rhkh_ext.ops.target_scores import Exclusions, Shifts
from rhkh_ext.ops.topk import topk_scores


@dataclass
class RerankedQueries:
    full: FullQueries
    depth: int

    def __getitem__(self, rows: slice | Tensor) -> RerankedQueries:
        return RerankedQueries(self.full[rows], self.depth)

    def rank(self, answers: Tensor, exclude: Exclusions | None) -> tuple[Tensor, Tensor]:
        """An answer that misses the shortlist keeps its target rank."""
        target = self._target()
        if exclude is not None:
            exclude = without(exclude, answers)
        shortlist = target.topk(self.depth, exclude)[1]
        is_answer = shortlist == answers[:, None]
        within = rank_scores(
            self.full.scores_of(shortlist), is_answer.byte().argmax(1), *marked(shortlist < 0)
        )
        best, worst = (
            torch.where(is_answer.any(1), near, far.clamp(min=self.depth + 1))
            for near, far in zip(within, target.rank(answers, exclude), strict=True)
        )
        return best, worst

    def topk(
        self,
        k: int,
        exclude: Exclusions | None,
        ids: Tensor | None = None,
        shifts: Shifts | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The shortlist is at least `k` long, so all the scores are full scores."""
        assert shifts is None, "evidence is fitted to one scoring"
        places = self._target().topk(max(k, self.depth), exclude, ids)[1].sort(1).values
        scores = self.full.scores_of(places if ids is None else ids_at(places, ids))
        best, order = topk_scores(scores, k, *marked(places < 0))
        return best, ids_at(order, places)

    def survey(
        self,
        answers: Tensor,
        counts: Tensor,
        k: int,
        exclude: Exclusions | None,
        shifts: Shifts | None,
        skip: Exclusions | None,
    ) -> Survey:
        """The softmax covers only the shortlist and the answer."""
        scores, ids = self.topk(max(k, self.depth), exclude, shifts=shifts)
        rivals = scores.masked_fill(ids == answers[:, None], -torch.inf)
        own = self.full.scores_of(answers[:, None])[:, 0].masked_fill(answers < 0, -torch.inf)
        standing = Standing(*self.rank(answers, exclude), own, rivals.amax(1), rivals.logsumexp(1))
        best = (scores[:, :k], ids[:, :k]) if skip is exclude or k == 0 else self.topk(k, skip)
        return Survey.of(standing, standing, *best)

    def _target(self) -> TargetQueries:
        (targets,) = self.full.model.targets(self.full.table, self.full.batch)
        return TargetQueries(targets)
