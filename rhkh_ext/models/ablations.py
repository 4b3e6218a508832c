"""RHKH's five ablations (table 5). The setting `ablation` chooses one."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models.base import Model, Targets
from rhkh_ext.models.rhkh import RHKH
from rhkh_ext.nn.nconve import Shift
from rhkh_ext.settings import Settings


class WithoutMulti(RHKH):
    """All of a relation's slots share one role vector."""

    ablation = "multi"
    rows = {**RHKH.rows, "parametrizations.roles.original": "relation"}

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__(graph, settings)
        self.roles, self.qualifiers = self.new_roles(graph.num_relations), None
        parametrize.register_parametrization(self, "roles", _BySlot(graph), unsafe=True)


class _BySlot(nn.Module):
    def __init__(self, graph: Hypergraph) -> None:
        super().__init__()
        self.owners = nn.Buffer(graph.slot_relations.clamp(min=0), persistent=False)

    def forward(self, by_relation: Tensor) -> Tensor:
        return ops.gather(by_relation, self.owners)


class WithoutShift(RHKH):
    """`θ_p = e_p ∘ r_p`."""

    ablation = "shift"

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__(graph, settings)
        _fix(self.scorer, "shift_weight", torch.eye(settings.dim))
        _fix(self.scorer, "position_shift", torch.zeros(graph.max_arity, settings.dim))
        _fix(self.scorer, "shift_bias", torch.zeros(settings.dim))


class WithoutRelations(RHKH):
    """The encoder adds up plain entity vectors.

    Its roles are fixed to `(1, 0, 0, ...)`. Correlation with that only reorders a vector, in the
    same way for all, and the layer's weights absorb the order.
    """

    ablation = "r"
    rows = {**RHKH.rows, "scorer_roles": "slot"}

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__(graph, settings)
        self.scorer_roles, self.qualifiers = self.new_roles(graph.num_slots), None
        impulse = torch.eye(1, settings.dim)
        _fix(self, "roles", impulse.repeat(graph.num_slots, 1))
        for layer in self.layers:
            _fix(layer, "self_loop", impulse)

    def _vectors(self, table: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        entities, _, relations = super()._vectors(table, batch)
        return entities, ops.gather(self.scorer_roles, batch.slots), relations


class _WithoutConvolution(RHKH):
    """A scorer that joins the `θ_p` of eq. 8 and the relation directly."""

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__(graph, settings)
        del self.scorer
        self.bilinear = self.bilinear_qualifiers = None
        self.theta = Shift(settings.dim, graph.max_arity)

    def open_facts(self, table: Tensor, batch: Batch) -> None:
        return None

    def scores(self, table: Tensor, batch: Batch) -> Tensor:
        return Model.scores(self, table, batch)

    def _others(self, table: Tensor, batch: Batch, product: bool) -> Tensor:
        """Gives each query's sum or product of the relation and the other positions' `θ`."""
        entities, roles, relations = self._vectors(table, batch)
        shifted = self.theta.shift(entities, roles, batch.positions)
        others = ops.leave_one_out(shifted, batch.offsets, product)
        joined = batch.pick(others * relations if product else others + relations)
        return functional.dropout(joined, self.settings.hidden_dropout, self.training)

    def _shifted(self, table: Tensor, batch: Batch, candidates: Tensor) -> Tensor:
        """Gives `θ` of each query's candidates, `(queries, K, dim)`."""
        slots, positions = (
            batch.pick(ids).repeat_interleave(candidates.shape[1])
            for ids in (batch.slots, batch.positions)
        )
        entities, roles = (
            ops.gather(table, candidates.flatten()),
            ops.gather(self.role_vectors(), slots),
        )
        return self.theta.shift(entities, roles, positions).unflatten(0, candidates.shape)

    def _transposed(self, vectors: Tensor, batch: Batch) -> Tensor:
        """Gives `q` such that `q · candidate` is `vectors · θ(candidate)`, less a constant."""
        roles = ops.gather(self.role_vectors(), batch.pick(batch.slots))
        return ops.linear(vectors, self.theta.shift_weight.T) * roles


class NDistMult(_WithoutConvolution):
    """Eq. 12: `⟨r, θ_0, θ_1, ...⟩`."""

    ablation = "n-distmult"

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__(graph, settings)
        with torch.no_grad():  # θ starts near 1, so that a long fact's product does not underflow
            self.theta.shift_bias.fill_(1)
            self.theta.shift_weight.mul_(graph.max_arity**-0.5)

    def queries(self, table: Tensor, batch: Batch) -> Tensor:
        return self._transposed(self._others(table, batch, product=True), batch)

    def candidate_scores(self, table: Tensor, batch: Batch, candidates: Tensor) -> Tensor:
        others = self._others(table, batch, product=True)
        return (others[:, None] * self._shifted(table, batch, candidates)).sum(2)


class NTransE(_WithoutConvolution):
    """Eq. 11, as a distance: `-‖r + Σ_p θ_p‖`."""

    ablation = "n-transe"
    static_shapes = False

    def candidate_scores(self, table: Tensor, batch: Batch, candidates: Tensor) -> Tensor:
        others = self._others(table, batch, product=False)
        return -(others[:, None] + self._shifted(table, batch, candidates)).norm(dim=2)

    def targets(self, table: Tensor, batch: Batch) -> Iterator[Targets]:
        """`-‖c + x‖² = -2 c · x - ‖x‖² - ‖c‖²`, where `x = (e ∘ r_p) Z` and `c` is all the rest.

        `‖x‖²` joins the table as a column for each of the batch's slots.
        """
        biases = self.theta.position_shift + self.theta.shift_bias
        rest = self._others(table, batch, product=False)
        rest = rest + ops.gather(biases, batch.pick(batch.positions))
        slots, which = batch.pick(batch.slots).unique(return_inverse=True)
        # Backward recomputes these. Otherwise each slot would hold as much memory as the table.
        columns = [
            checkpoint(self._squared_lengths, table, role, use_reentrant=False)
            for role in ops.gather(self.role_vectors(), slots)
        ]
        choices = which[:, None] == torch.arange(len(slots), device=table.device)
        queries = torch.cat([-2 * self._transposed(rest, batch), -choices.to(rest.dtype)], 1)
        yield Targets(slice(None), queries, torch.cat([table, *columns], 1), self.entity_bias)

    def _squared_lengths(self, table: Tensor, role: Tensor) -> Tensor:
        moved = ops.linear(table, role[:, None] * self.theta.shift_weight)
        return moved.norm(dim=1, keepdim=True).square()


def _fix(module: nn.Module, name: str, value: Tensor) -> None:
    """Replaces a parameter with a constant, which no checkpoint or warm start can change."""
    delattr(module, name)
    module.register_buffer(name, value, persistent=False)


ABLATIONS: dict[str, type[RHKH]] = {
    kind.ablation: kind
    for kind in (WithoutMulti, WithoutShift, WithoutRelations, NTransE, NDistMult)
}
