"""RHKH: the N-ConvE scorer over the RHNN encoder."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models.base import Model
from rhkh_ext.models.rhkh_presets import PRESETS
from rhkh_ext.nn import NConvE, OpenFacts, xavier_table
from rhkh_ext.nn.bilinear import Bilinear
from rhkh_ext.settings import Settings


class RHKH(Model):
    presets = PRESETS
    rows = {**Model.rows, "bilinear": "slot", "bilinear_qualifiers": "qualifier"}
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
        self.bilinear, self.bilinear_qualifiers = (
            nn.Parameter(torch.zeros(rows, 2 * settings.dim))
            if settings.bilinear and rows
            else None
            for rows in (graph.num_slots, graph.num_qualifiers)
        )

    def scores(self, table: Tensor, batch: Batch) -> Tensor:
        entities, roles, relations = self._vectors(table, batch)
        scores = self.scorer(entities, roles, relations, batch)
        if bilinear := self._bilinear(entities, batch._replace(asked=None)):
            scores = scores + batch.mean_by_fact((bilinear.queries() * entities).sum(1))
        if self.entity_bias is None:
            return scores
        return scores + batch.mean_by_fact(ops.gather(self.entity_bias, batch.entities))

    def queries(self, table: Tensor, batch: Batch) -> Tensor:
        entities, roles, relations = self._vectors(table, batch)
        queries = self.scorer.queries(entities, roles, relations, batch)
        bilinear = self._bilinear(entities, batch)
        return queries + bilinear.queries() if bilinear else queries

    def open_facts(self, table: Tensor, batch: Batch) -> OpenFacts | None:
        # Roles multiply entities, so dropping values of a role drops them for every candidate.
        entities, roles, relations = self._vectors(table, batch)
        roles = functional.dropout(roles, self.settings.input_dropout, self.training)
        bilinear = self._bilinear(entities, batch)
        linear = bilinear.of_facts() if bilinear else None
        return OpenFacts(self.scorer, table, roles, relations, batch, self.entity_bias, linear)

    def _bilinear(self, entities: Tensor, batch: Batch) -> Bilinear | None:
        if self.bilinear is None:
            return None
        weights = self.with_qualifiers(self.bilinear, self.bilinear_qualifiers)
        return Bilinear(entities, weights, batch)

    def _vectors(self, table: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        entities = ops.gather(table, batch.entities)
        return (
            functional.dropout(entities, self.settings.input_dropout, self.training),
            ops.gather(self.role_vectors(), batch.slots),
            ops.gather(self.relations, batch.relations),
        )
