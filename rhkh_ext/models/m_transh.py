"""m-TransH: `-‖r + Σ_p a_p (e_p - (e_p · n) n)‖`, with `r` and the unit normal `n` per relation."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models.base import Model, Targets, groups_of
from rhkh_ext.models.dropout import dropout
from rhkh_ext.models.recipes import DEFAULT, PAPER
from rhkh_ext.nn import normal_table
from rhkh_ext.settings import Settings


class MTransH(Model):
    presets = {
        "default": DEFAULT | {"learning_rate": 0.02},
        "paper": PAPER | {"learning_rate": 0.06},
    }
    rows = {**Model.rows, "normals": "relation", "weights": "slot"}

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__(graph, settings)
        self.relations = normal_table(graph.num_relations, settings.dim, 0.0, 0.05)
        self.normals = normal_table(graph.num_relations, settings.dim, 0.0, 0.05)
        self.weights = nn.Parameter(torch.randn(graph.num_slots) * 0.5)  # a

    def candidate_scores(self, table: Tensor, batch: Batch, candidates: Tensor) -> Tensor:
        contexts, normals, weights = self._contexts(table, batch)
        terms = _projected(ops.gather(table, candidates), normals[:, None]) * weights[:, None]
        return -(contexts[:, None] + terms).norm(dim=2)

    def targets(self, table: Tensor, batch: Batch) -> Iterator[Targets]:
        """`-‖c + a P e‖² = -2a Pc · e - a² ‖Pe‖² - ‖c‖²`, which ranks as the distance does.

        `‖Pe‖²` depends on the relation. The table gets a column of it for each relation, so that
        one matrix product serves hundreds of relations.
        """
        contexts, normals, weights = self._contexts(table, batch)
        queries = -2 * weights * _projected(contexts, normals)
        relations, width = batch.pick(batch.relations), 2 * self.settings.dim
        lengths = table.square().sum(1, keepdim=True)
        for group, rows in groups_of(relations // width):
            units = functional.normalize(self.normals[group * width :][:width])
            candidates = torch.cat([table, lengths - ops.linear(table, units.T).square()], 1)
            choices = functional.one_hot(relations[rows] % width, len(units))
            parts = [ops.gather(queries, rows), -ops.gather(weights, rows).square() * choices]
            yield Targets(rows, torch.cat(parts, 1), candidates, self.entity_bias)

    def _contexts(self, table: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Gives each query's sum without the open position's term, its normal, and its weight."""
        normals = ops.gather(functional.normalize(self.normals), batch.relations)
        weights = ops.gather(self.weights, batch.slots)[:, None]
        entities = ops.gather(table, batch.entities)
        entities = dropout(entities, self.settings.input_dropout, self.training)
        others = ops.leave_one_out(_projected(entities, normals) * weights, batch.offsets)
        contexts = others + ops.gather(self.relations, batch.relations)
        contexts = dropout(contexts, self.settings.hidden_dropout, self.training)
        return batch.pick(contexts), batch.pick(normals), batch.pick(weights)


def _projected(vectors: Tensor, normals: Tensor) -> Tensor:
    return vectors - (vectors * normals).sum(-1, keepdim=True) * normals
