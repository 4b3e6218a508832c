"""Re-ranking: target scoring picks each query's best few, and full scoring orders them."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from rhkh_ext.evaluation.full import FullQueries
from rhkh_ext.evaluation.queries import ids_at, keeping, listed_scores, marked, owners_of
from rhkh_ext.evaluation.target import TargetQueries
from rhkh_ext.ops.rank import rank_scores
from rhkh_ext.ops.target_scores import Exclusions
from rhkh_ext.ops.topk import topk_scores


@dataclass
class RerankedQueries:
    full: FullQueries
    depth: int

    def __getitem__(self, rows: slice) -> RerankedQueries:
        return RerankedQueries(self.full[rows], self.depth)

    def rank(self, answers: Tensor, exclude: Exclusions | None) -> tuple[Tensor, Tensor]:
        """An answer that misses the shortlist keeps its target rank."""
        target = self._target()
        if exclude is not None:
            exclude = keeping(exclude[1] != answers[owners_of(exclude)], *exclude)
        shortlist = target.topk(self.depth, exclude)[1]
        is_answer = shortlist == answers[:, None]
        within = rank_scores(
            listed_scores(self.full, shortlist), is_answer.byte().argmax(1), *marked(shortlist < 0)
        )
        best, worst = (
            torch.where(is_answer.any(1), near, far.clamp(min=self.depth + 1))
            for near, far in zip(within, target.rank(answers, exclude), strict=True)
        )
        return best, worst

    def topk(
        self, k: int, exclude: Exclusions | None, ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The shortlist is at least `k` long, so all the scores are full scores."""
        places = self._target().topk(max(k, self.depth), exclude, ids)[1].sort(1).values
        scores = listed_scores(self.full, places if ids is None else ids_at(places, ids))
        best, order = topk_scores(scores, k, *marked(places < 0))
        return best, ids_at(order, places)

    def log_probabilities(self, answers: Tensor) -> Tensor:
        return self.full.log_probabilities(answers)

    def scores_of(self, ids: Tensor) -> Tensor:
        return self.full.scores_of(ids)

    def _target(self) -> TargetQueries:
        (targets,) = self.full.model.targets(self.full.table, self.full.batch)
        return TargetQueries(targets)
