"""What a model provides, to be trained, evaluated and asked for predictions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from rhkh_ext import ops
from rhkh_ext.errors import UserError
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.neighbours import Neighbourhood, Neighbours, Withheld
from rhkh_ext.nn import OpenFacts, RHNNLayer, role_table, xavier_table
from rhkh_ext.settings import Settings


class Targets(NamedTuple):
    """Queries that share their candidates. They score `queries @ candidates.T + bias`."""

    rows: Tensor | slice  # which of the batch's queries these are
    queries: Tensor
    candidates: Tensor
    bias: Tensor | None

    def scores_of(self, ids: Tensor) -> Tensor:
        """The scores of a list of candidates for each query, `(queries, K)` like `ids`."""
        scores = (ops.gather(self.candidates, ids) * self.queries[:, None]).sum(2)
        return scores if self.bias is None else scores + ops.gather(self.bias, ids)


def groups_of(keys: Tensor) -> list[tuple[int, Tensor]]:
    """Each distinct key with the rows that hold it. No keys give one empty group."""
    values, counts = keys.unique(return_counts=True)
    rows = keys.argsort(stable=True).split(counts.tolist() or [0])
    return list(zip(values.tolist() or [0], rows, strict=True))


class Model(nn.Module):
    """An entity table, `settings.layers` RHNN layers over it, and a subclass's scorer.

    A subclass defines `queries`, which takes `table`, the result of `encode`. The rest follows.
    """

    # Changes to the default settings, by preset. "paper/JF17K" refines "paper" on that benchmark,
    # and "default/binary" refines "default" where every relation is binary.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # What a row of a parameter stands for: "entity", "relation" or "slot". A warm start matches
    # these rows by name.
    rows: ClassVar[Mapping[str, str]] = {
        "entities": "entity",
        "entity_bias": "entity",
        "roles": "slot",
        "relations": "relation",
    }

    # True lets a step be a CUDA graph: no shape depends on a value, and the host reads none.
    static_shapes: ClassVar[bool] = False
    # The value of `Settings.ablation` that this class implements.
    ablation: ClassVar[str] = "none"

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__()
        if settings.ablation != self.ablation:
            raise UserError(
                f"{type(self).__name__} has no ablation {settings.ablation!r}: use rhkh"
            )
        self._graph, self.settings = graph, settings
        self._neighbours: Neighbours | None = None
        self.focus: Sequence[Neighbourhood] | None = None  # for each layer, in a sampled step
        self.withheld: Withheld | None = None  # in a step that withholds its facts
        dim = settings.dim
        self.entities = xavier_table(graph.num_entities, dim)  # spectra, if there are layers
        self.entity_bias = (
            nn.Parameter(torch.zeros(graph.num_entities)) if settings.entity_bias else None
        )
        if settings.layers:
            self.roles = self.new_roles(graph.num_slots)
        dropouts = {k: getattr(settings, k) for k in ("dropout", "inner_dropout", "self_dropout")}
        self.layers = nn.ModuleList(
            RHNNLayer(dim, dim, spectral=depth == 0, **dropouts) for depth in range(settings.layers)
        )

    def new_roles(self, count: int) -> nn.Parameter:
        return role_table(count, self.settings.dim, 0.9 * (self.settings.start == "distmult"))

    @property
    def graph(self) -> Hypergraph:
        """The training facts, on the model's device."""
        self._graph = self._graph.to(self.entities.device)
        return self._graph

    @property
    def neighbours(self) -> Neighbours:
        if self._neighbours is None or self._neighbours.graph is not self.graph:
            self._neighbours = Neighbours(self.graph)
        return self._neighbours

    def encode(self) -> Tensor:
        """Every entity's vector, `(N, dim)`."""
        return self.propagate(self.entities)

    def propagate(self, table: Tensor) -> Tensor:
        for depth, layer in enumerate(self.layers):
            if self.focus is not None:
                table = layer(table, self.roles, self.focus[depth], self.withheld)
            elif self.settings.fanout and not torch.is_grad_enabled():
                table = layer.in_blocks(table, self.roles, self.neighbours.exact_blocks())  # type: ignore[operator]
            else:
                table = layer(table, self.roles, self.graph, self.withheld)
        return table

    def scores(self, table: Tensor, batch: Batch) -> Tensor:
        """Each fact's score, `(facts,)`: by default the mean of its own entities' as candidates."""
        batch = batch._replace(asked=None)
        own = self.candidate_scores(table, batch, batch.entities[:, None])
        return batch.mean_by_fact(own[:, 0])

    def queries(self, table: Tensor, batch: Batch) -> Tensor:
        """For each query, a vector that scores a candidate by its product with it.

        It must not depend on the entity at the query's own position. `batch.pick` narrows a tensor
        with a row for each position to the queries.
        """
        raise NotImplementedError

    def targets(self, table: Tensor, batch: Batch) -> Iterator[Targets]:
        """The batch's queries, in one group unless the candidates depend on the slot."""
        yield Targets(slice(None), self.queries(table, batch), table, self.entity_bias)

    def open_facts(self, table: Tensor, batch: Batch) -> OpenFacts | None:
        """What full scoring needs; None where it ranks the same as target scoring."""
        return None

    def candidate_scores(self, table: Tensor, batch: Batch, candidates: Tensor) -> Tensor:
        """The whole fact's score with each query's position given to each of its `candidates`.

        Both are `(queries, K)`. A model whose `scores` are not its target scores overrides this.
        """
        if open_facts := self.open_facts(table, batch):
            return open_facts.scores_of(candidates)
        scores = table.new_zeros(candidates.shape)
        for targets in self.targets(table, batch):
            scores[targets.rows] = targets.scores_of(candidates[targets.rows])
        return scores
