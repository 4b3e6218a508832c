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
from rhkh_ext.ops.bilinear import factors


class LinearScores(NamedTuple):
    """A part of each query's scores that is `vectors · candidate + constants`."""

    vectors: Tensor  # (queries, dim)
    constants: Tensor  # (queries, 1)


class Bilinear(NamedTuple):
    """The term for one batch."""

    entities: Tensor  # (positions, dim)
    weights: Tensor  # (slots, 2 * dim)
    batch: Batch

    def queries(self) -> Tensor:
        """Gives each query a vector whose product with a candidate is `g^p`."""
        entities, weights, batch = self
        return batch.pick(ops.bilinear(entities, weights, batch.slots, batch.offsets))

    def of_facts(self) -> LinearScores:
        """Gives the mean of `g^p` over each query's fact, as a function of the candidate."""
        entities, weights, batch = self
        a, b = factors(weights, batch.slots, batch.offsets)
        given, opened = entities * a, entities * b
        others_given, others_opened, others_both = (
            ops.leave_one_out(rows, batch.offsets) for rows in (given, opened, given * opened)
        )
        vectors = b * others_given + a * others_opened
        constants = (others_given * others_opened - others_both).sum(1, True)
        arities = batch.offsets.diff()[batch.owners, None]
        return LinearScores(*(batch.pick(x / arities) for x in (vectors, constants)))
