"""m-CP: `⟨r, e_0, e_1, ...⟩`, with one entity table for each position."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.neighbours import GraphView
from rhkh_ext.models.base import Targets, groups_of
from rhkh_ext.models.product import ProductModel
from rhkh_ext.models.recipes import DEFAULT, PAPER
from rhkh_ext.settings import Settings


class MCP(ProductModel):
    """An entity's row holds its vectors for all positions, side by side."""

    presets = {
        "default": DEFAULT | {"dim": 64},
        "paper": PAPER | {"dim": 34, "learning_rate": 0.02},
    }
    static_shapes = False

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__(graph, settings, tables=graph.max_arity)

    def propagate(self, table: Tensor, graph: Hypergraph | GraphView) -> Tensor:
        if not self.layers:
            return table
        propagate = super().propagate
        return torch.cat([propagate(part, graph) for part in table.split(self.settings.dim, 1)], 1)

    def lookup(self, table: Tensor, batch: Batch) -> Tensor:
        rows = batch.entities * self.max_arity + batch.positions
        return ops.gather(table.view(-1, self.settings.dim), rows)

    def targets(self, table: Tensor, batch: Batch) -> Iterator[Targets]:
        queries, tables = self.queries(table, batch), table.split(self.settings.dim, 1)
        for position, rows in groups_of(batch.pick(batch.positions)):
            yield Targets(rows, ops.gather(queries, rows), tables[position], self.entity_bias)
