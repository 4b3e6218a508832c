"""r-SimplE: SimplE on reified facts, each an auxiliary entity with a link to every position."""

from __future__ import annotations

import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models.base import Model
from rhkh_ext.models.dropout import dropout
from rhkh_ext.models.recipes import DEFAULT, PAPER
from rhkh_ext.nn import normal_table
from rhkh_ext.settings import Settings

FITTING_STEPS = 5


class RSimplE(Model):
    """A triple scores `⟨h, r, flip(t)⟩`: a vector's halves are SimplE's head and tail vectors.

    A binary fact is a triple already. In a longer one the triples are `(auxiliary, slot, entity)`.
    Training facts have learned auxiliaries; any other query fits its own.
    """

    presets = {
        "default": DEFAULT | {"learning_rate": 0.02},
        "paper": PAPER | {"learning_rate": 0.1},
    }
    rows = {**Model.rows, "links": "slot"}
    static_shapes = True

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__(graph, settings)
        self.relations = normal_table(
            graph.num_relations, settings.dim, 0.0, 0.5
        )  # for binary facts
        self.links = normal_table(graph.num_slots, settings.dim, 0.0, 0.5)  # for longer ones
        # The last row is for padding.
        self.auxiliaries = normal_table(len(graph.facts) + 1, settings.dim, 0.0, 0.01)

    def queries(self, table: Tensor, batch: Batch) -> Tensor:
        entities, links = ops.gather(table, batch.entities), ops.gather(self.links, batch.slots)
        entities = dropout(entities, self.settings.input_dropout, self.training)
        if self.training and batch.ids is not None:
            auxiliaries = ops.gather(self.auxiliaries, batch.ids[batch.owners])
        else:
            auxiliaries = fit_auxiliaries(links * entities.flip(1), batch)

        relations = ops.gather(self.relations, batch.relations)
        relations = torch.where(batch.positions[:, None] == 0, relations.flip(1), relations)
        binary = ops.leave_one_out(entities, batch.offsets) * relations
        has_first_roles = batch.mean_by_fact(batch.positions.to(table.dtype)) < 1
        is_binary = ((batch.offsets.diff() == 2) & has_first_roles)[batch.owners, None]
        queries = batch.pick(torch.where(is_binary, binary, auxiliaries * links)).flip(1)
        return dropout(queries, self.settings.hidden_dropout, self.training)


def fit_auxiliaries(tails: Tensor, batch: Batch) -> Tensor:
    """Fits an auxiliary entity `a` for each position, from the fact's other positions.

    It runs gradient descent from 0 on `Σ softplus(-a · tail)`.
    """
    starts, arities = batch.offsets[batch.owners], batch.offsets.diff()[batch.owners]
    curvatures = ops.leave_one_out(tails.square().sum(1, keepdim=True), batch.offsets) / 4
    rates = 1 / curvatures.clamp(min=1e-12)  # the longest step that cannot raise the loss
    fitted, places = torch.zeros_like(tails), batch.places
    for _ in range(FITTING_STEPS):
        descent = torch.zeros_like(tails)
        for offset in range(1, int(places.max()) + 1 if len(tails) else 0):
            others = ops.gather(tails, starts + (places + offset) % arities)
            errors = torch.sigmoid(-(fitted * others).sum(1)) * (offset < arities)
            descent = descent + errors[:, None] * others
        fitted = fitted + rates * descent
    return fitted
