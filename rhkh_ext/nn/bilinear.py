"""A bilinear term for each pair of a fact's positions, which the setting `bilinear` adds to eq. 9.

    g^p = (e_p ∘ b_p) · Σ_{j ≠ p} (e_j ∘ a_j)

Eq. 8 gives a role one vector, whether the role is given or open. Here it has two, `a` and `b`, so a
pair of roles can attract in one direction and not in the other, and a repeated role can repel the
entities that already fill it.
"""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch

SCALE = 0.3  # `b` learns this much more slowly than the roles do


class LinearScores(NamedTuple):
    """A part of each query's scores that is `vectors · candidate + constants`."""

    vectors: Tensor  # (queries, dim)
    constants: Tensor  # (queries, 1)


class Bilinear:
    """The term for one batch. `weights` has `a - 1` and `b` side by side, so zeros add nothing."""

    def __init__(self, entities: Tensor, weights: Tensor, batch: Batch) -> None:
        self.entities, self.batch = entities, batch
        self.arities = batch.offsets.diff()[batch.owners, None].to(entities.dtype)
        a, b = weights.chunk(2, 1)
        # The root keeps the term of a long fact about as large as that of a short one.
        self.a, self.b = 1 + a, b * (SCALE * (self.arities - 1).clamp(min=1).rsqrt())

    def queries(self) -> Tensor:
        """Gives each query a vector whose product with a candidate is `g^p`."""
        return self.batch.pick(self.b * self._others(self.entities * self.a))

    def of_facts(self) -> LinearScores:
        """Gives the mean of `g^p` over each query's fact, as a function of the candidate."""
        given, opened = self.entities * self.a, self.entities * self.b
        others_given, others_opened = self._others(given), self._others(opened)
        vectors = self.b * others_given + self.a * others_opened
        constants = (others_given * others_opened - self._others(given * opened)).sum(1, True)
        return LinearScores(*(self.batch.pick(x / self.arities) for x in (vectors, constants)))

    def _others(self, rows: Tensor) -> Tensor:
        return ops.leave_one_out(rows, self.batch.offsets)
