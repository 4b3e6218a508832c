"""RHKH: the N-ConvE scorer over the RHNN encoder."""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models.base import Model
from rhkh_ext.models.rhkh_presets import PRESETS
from rhkh_ext.nn import NConvE, OpenFacts, xavier_table
from rhkh_ext.settings import Settings


class RHKH(Model):
    presets = PRESETS
    static_shapes = True

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__(graph, settings)
        if not self.layers:
            self.add_roles(graph)
        self.relations = xavier_table(graph.num_relations, settings.dim)
        self.scorer = NConvE(
            settings.dim,
            graph.max_arity,
            filters=settings.filters,
            kernel_size=settings.kernel_size,
            activation=settings.activation,
            feature_dropout=settings.feature_dropout,
            hidden_dropout=settings.hidden_dropout,
        )
        if settings.start == "distmult":
            self.scorer.start_as_identity()

    def scores(self, table: Tensor, batch: Batch) -> Tensor:
        scores = self.scorer(*self._vectors(table, batch), batch)
        if self.entity_bias is None:
            return scores
        return scores + batch.mean_by_fact(ops.gather(self.entity_bias, batch.entities))

    def queries(self, table: Tensor, batch: Batch) -> Tensor:
        return self.scorer.queries(*self._vectors(table, batch), batch)

    def open_facts(self, table: Tensor, batch: Batch) -> OpenFacts | None:
        # Roles multiply entities, so dropping values of a role drops them for every candidate.
        _, roles, relations = self._vectors(table, batch)
        roles = functional.dropout(roles, self.settings.input_dropout, self.training)
        return OpenFacts(self.scorer, table, roles, relations, batch, self.entity_bias)

    def _vectors(self, table: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        entities = ops.gather(table, batch.entities)
        return (
            functional.dropout(entities, self.settings.input_dropout, self.training),
            ops.gather(self.role_vectors(), batch.slots),
            ops.gather(self.relations, batch.relations),
        )
