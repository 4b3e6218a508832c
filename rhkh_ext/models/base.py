"""What a model provides, to be trained, evaluated and asked for predictions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from rhkh_ext import ops
from rhkh_ext.errors import UserError
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.neighbours import GraphView, exact_blocks, suits_blocks
from rhkh_ext.nn import OpenFacts, RHNNLayer, role_table, xavier_table
from rhkh_ext.settings import Settings


class Targets(NamedTuple):
    """Queries that share their candidates. They score `queries @ candidates.T + bias`."""

    rows: Tensor | slice  # which of the batch's queries these are
    queries: Tensor
    candidates: Tensor
    bias: Tensor | None

    def scores_of(self, ids: Tensor) -> Tensor:
        """Scores a list of candidates for each query. `ids` and the result are `(queries, K)`."""
        scores = (ops.gather(self.candidates, ids) * self.queries[:, None]).sum(2)
        return scores if self.bias is None else scores + ops.gather(self.bias, ids)


def groups_of(keys: Tensor) -> list[tuple[int, Tensor]]:
    """Lists each distinct key with its rows. Without any keys, there is one empty group."""
    values, counts = keys.unique(return_counts=True)
    rows = keys.argsort(stable=True).split(counts.tolist() or [0])
    return list(zip(values.tolist() or [0], rows, strict=True))


class Model(nn.Module):
    """An entity table, `settings.layers` RHNN layers over it, and a subclass's scorer.

    A subclass defines `queries`, which takes `table`, the result of `encode`. The other methods
    have defaults that follow from it. The constructor reads sizes from `graph`, and names from
    `graph.vocabulary`. It does not keep the graph, which is an argument of `encode`.
    """

    # Changes to the default settings, by preset. "paper/JF17K" refines "paper" on that benchmark,
    # and "default/binary" refines "default" where every relation is binary.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # What a row of a parameter stands for: "entity", "relation", "slot" or "qualifier". A warm
    # start matches these rows by name.
    rows: ClassVar[Mapping[str, str]] = {
        "entities": "entity",
        "entity_bias": "entity",
        "roles": "slot",
        "relations": "relation",
        "qualifiers": "qualifier",
    }

    # True lets a step run as a CUDA graph. Set it only if no shape depends on a tensor's values,
    # and the model never reads a value on the host.
    static_shapes: ClassVar[bool] = False
    # The value of `Settings.ablation` that this class implements.
    ablation: ClassVar[str] = "none"

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__()
        if settings.ablation != self.ablation:
            raise UserError(
                f"{type(self).__name__} has no ablation {settings.ablation!r}: use rhkh"
            )
        self.settings = settings
        dim = settings.dim
        self.entities = xavier_table(graph.num_entities, dim)  # spectra, if there are layers
        self.entity_bias = (
            nn.Parameter(torch.zeros(graph.num_entities)) if settings.entity_bias else None
        )
        self.qualifiers: nn.Parameter | None = None
        if settings.layers:
            self.add_roles(graph)
        dropouts = {k: getattr(settings, k) for k in ("dropout", "inner_dropout", "self_dropout")}
        self.layers = nn.ModuleList(
            RHNNLayer(dim, dim, spectral=depth == 0, **dropouts) for depth in range(settings.layers)
        )

    def new_roles(self, count: int) -> nn.Parameter:
        return role_table(count, self.settings.dim, 0.9 * (self.settings.start == "distmult"))

    def add_roles(self, graph: Hypergraph) -> None:
        """Makes the parameters of `role_vectors`."""
        roles = self.new_roles(graph.num_slots + graph.num_qualifiers).data
        self.roles = nn.Parameter(roles[: graph.num_slots].clone())
        if graph.num_qualifiers:
            self.qualifiers = nn.Parameter(roles[graph.num_slots :].clone())
            self.slot_qualifiers = nn.Buffer(graph.slot_qualifiers.cpu(), persistent=False)
            self.roles.data[self.slot_qualifiers >= 0] = 0

    def role_vectors(self) -> Tensor:
        """Gives a vector for each slot, `(num_slots, dim)`.

        A qualifier's vector is the sum of one for its name and one for its (relation, name) pair.
        The pair's vector starts at 0, so a rare pair falls back on the name's vector.
        """
        return self.with_qualifiers(self.roles, self.qualifiers)

    def with_qualifiers(self, by_slot: Tensor, by_qualifier: Tensor | None) -> Tensor:
        """Adds each qualifier's row to the rows of its slots."""
        if by_qualifier is None:
            return by_slot
        shared = nn.functional.pad(by_qualifier, (0, 0, 1, 0))
        return by_slot + ops.gather(shared, self.slot_qualifiers + 1)

    def encode(self, graph: Hypergraph | GraphView) -> Tensor:
        """Gives every entity's vector, `(N, dim)`, or those of the entities that a view selects."""
        return self.propagate(self.entities, graph)

    def propagate(self, table: Tensor, graph: Hypergraph | GraphView) -> Tensor:
        for depth, layer in enumerate(self.layers):
            roles = self.role_vectors()
            if isinstance(graph, GraphView):
                table = layer(table, roles, graph.layers[depth], graph.removed)
            elif self.settings.fanout and not torch.is_grad_enabled() and suits_blocks(graph):
                table = layer.in_blocks(table, roles, exact_blocks(graph))  # type: ignore[operator]
            else:
                table = layer(table, roles, graph)
        return table

    def scores(self, table: Tensor, batch: Batch) -> Tensor:
        """Scores each fact, `(facts,)`. The default is the mean of its entities' own scores."""
        batch = batch._replace(asked=None)
        own = self.candidate_scores(table, batch, batch.entities[:, None])
        return batch.mean_by_fact(own[:, 0])

    def queries(self, table: Tensor, batch: Batch) -> Tensor:
        """Gives a vector for each query. Its product with a candidate is the candidate's score.

        It must not depend on the entity at the query's own position. `batch.pick` narrows a tensor
        with a row for each position to the queries.
        """
        raise NotImplementedError

    def targets(self, table: Tensor, batch: Batch) -> Iterator[Targets]:
        """Yields the batch's queries in one group, unless the candidates depend on the slot."""
        yield Targets(slice(None), self.queries(table, batch), table, self.entity_bias)

    def open_facts(self, table: Tensor, batch: Batch) -> OpenFacts | None:
        """Prepares full scoring, or gives None if it ranks the same as target scoring."""
        return None

    def candidate_scores(self, table: Tensor, batch: Batch, candidates: Tensor) -> Tensor:
        """Scores the whole fact with each of the query's `candidates` in its open position.

        The candidates and the result are `(queries, K)`.
        A model whose `scores` are not its target scores overrides this.
        """
        if open_facts := self.open_facts(table, batch):
            return open_facts.scores_of(candidates)
        scores = table.new_zeros(candidates.shape)
        for targets in self.targets(table, batch):
            scores[targets.rows] = targets.scores_of(candidates[targets.rows])
        return scores
