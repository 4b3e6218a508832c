"""The base class of the models that score a fact by `⟨r, g(e_0, 0), g(e_1, 1), ...⟩`."""

from __future__ import annotations

from typing import ClassVar

from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.neighbours import GraphView
from rhkh_ext.models.base import Model
from rhkh_ext.models.dropout import dropout
from rhkh_ext.nn import normal_table
from rhkh_ext.settings import Settings


class ProductModel(Model):
    """A subclass gives `g` as `factors`, and its linear part's transpose as `transposed`.

    Factors start near 1. With the usual start near 0, a long fact's product would underflow and
    give no gradient.
    """

    static_shapes = True
    # The entity vectors start near this value, and dropout resets a value to it.
    centre: ClassVar[float] = 1.0

    def __init__(self, graph: Hypergraph, settings: Settings, tables: int = 1) -> None:
        super().__init__(graph, settings)
        self.max_arity = graph.max_arity
        mean = 0.0 if self.layers else self.centre
        self.entities = normal_table(graph.num_entities, tables * settings.dim, mean, 0.05)
        self.relations = normal_table(graph.num_relations, settings.dim, 0.0, 0.5)

    def factors(self, entities: Tensor, positions: Tensor) -> Tensor:
        return entities

    def transposed(self, contexts: Tensor, positions: Tensor) -> Tensor:
        return contexts

    def encode(self, graph: Hypergraph | GraphView) -> Tensor:
        table = super().encode(graph)
        # RHNN's values lie in -1..1. Narrowing them keeps their products near 1 at any arity.
        return self.centre + table * self.max_arity**-0.5 if self.layers else table

    def lookup(self, table: Tensor, batch: Batch) -> Tensor:
        return ops.gather(table, batch.entities)

    def queries(self, table: Tensor, batch: Batch) -> Tensor:
        return self.transposed(self.contexts(table, batch), batch.pick(batch.positions))

    def contexts(self, table: Tensor, batch: Batch) -> Tensor:
        """Gives each query's product of the relation and the other positions' factors."""
        entities = self.lookup(table, batch)
        if self.training and self.settings.input_dropout:
            kept = dropout(entities - self.centre, self.settings.input_dropout, training=True)
            entities = kept + self.centre
        factors = self.factors(entities, batch.positions)
        others = ops.leave_one_out(factors, batch.offsets, product=True)
        contexts = batch.pick(others * ops.gather(self.relations, batch.relations))
        return dropout(contexts, self.settings.hidden_dropout, self.training)
