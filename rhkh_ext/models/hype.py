"""HypE: `⟨r, g(e_0, 0), g(e_1, 1), ...⟩`, where `g` convolves with a position's own filters."""

from __future__ import annotations

import dataclasses

import torch
from torch import Tensor, nn

from rhkh_ext import ops
from rhkh_ext.errors import UserError
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models.base import Targets
from rhkh_ext.models.product import ProductModel
from rhkh_ext.models.recipes import DEFAULT, PAPER
from rhkh_ext.nn import normal_table
from rhkh_ext.settings import Settings as SharedSettings
from rhkh_ext.settings import setting

# FB15k rewards remembering inverse facts, so the model is wide and has no dropout. Its entities and
# relations learn fast, while the filters and the projection stay near their start as SimplE.
FB15K = {
    "start": "simple",
    "dim": 400,
    "input_dropout": 0.0,
    "hidden_dropout": 0.0,
    "negatives": 512,
    "chunk_size": 256,
    "label_smoothing": 0.0,
    "norm_penalty": 0.01,
    "optimizer": "adagrad",
    "schedule": "constant",
    "learning_rate": 0.0001,
    "entity_rate": 3000.0,
    "role_rate": 3000.0,
    "entity_momentum": 0.0,
    "averaging": 0.2,
    "batch_size": 1024,
    "epochs": 10,
    "validate_every": 2,
    "valid_facts": 1000,
}


class HypE(ProductModel):
    """`g` is affine, so it is applied to each query in place of every candidate."""

    @dataclasses.dataclass(frozen=True)
    class Settings(SharedSettings):
        start: str = setting(
            "random", choices=("distmult", "random", "simple"), off="random", since=2
        )

    presets = {
        "default": DEFAULT | {"filters": 2, "kernel_size": 2, "stride": 2, "learning_rate": 0.02},
        "paper": PAPER
        | {"filters": 6, "kernel_size": 1, "stride": 2, "learning_rate": 0.1, "input_dropout": 0.2},
        "best/FB15k": FB15K,
    }
    centre = 0.0  # the projection's bias centres the factors

    def __init__(self, graph: Hypergraph, settings: SharedSettings) -> None:
        super().__init__(graph, settings)
        dim, count, length = settings.dim, settings.filters, settings.kernel_size
        if length > dim:
            raise UserError(f"kernel_size is {length}: it must be at most dim, which is {dim}")
        self.map_size = (dim - length) // settings.stride + 1
        self.filters = nn.Parameter(torch.randn(self.max_arity, count, length) * length**-0.5)
        features = count * self.map_size
        self.projection = normal_table(features, dim, 0.0, features**-0.5)
        self.projection_bias = nn.Parameter(torch.ones(dim))
        if settings.start == "simple":
            self._start_as_simple()

    @torch.no_grad()
    def _start_as_simple(self) -> None:
        """Starts `g` as in SimplE: the head keeps each pair of values, and the tail swaps it.

        Inverse relations then have a solution from the first step, which random filters must find.
        """
        settings = self.settings
        if self.filters.shape != (2, 2, 2) or settings.stride != 2 or settings.dim % 2:
            raise UserError(
                '`start="simple"` needs binary facts and an even dim, and filters, kernel_size '
                "and stride must all be 2"
            )
        self.filters.copy_(torch.stack([torch.eye(2), torch.eye(2).flip(0)]))
        nn.init.eye_(self.projection)
        self.relations.mul_(0.1)  # large random relations would first have to be unlearnt
        self.projection_bias.zero_()  # a product of three values does not underflow

    def factors(self, entities: Tensor, positions: Tensor) -> Tensor:
        windows = entities.unfold(1, self.settings.kernel_size, self.settings.stride)
        maps = _small_products(ops.gather(self.filters, positions), windows.mT)
        return ops.linear(maps.flatten(1), self.projection, self.projection_bias)

    def transposed(self, contexts: Tensor, positions: Tensor) -> Tensor:
        maps = ops.linear(contexts, self.projection.T).unflatten(
            1, (self.settings.filters, self.map_size)
        )
        windows = _small_products(ops.gather(self.filters, positions).mT, maps)
        queries, stride = torch.zeros_like(contexts), self.settings.stride
        for tap, values in enumerate(windows.unbind(1)):  # overlapping windows add up
            queries[:, tap : tap + stride * self.map_size : stride] += values
        return queries

    def candidate_scores(self, table: Tensor, batch: Batch, candidates: Tensor) -> Tensor:
        contexts = self.contexts(table, batch)
        queries = self.transposed(contexts, batch.pick(batch.positions))
        scores = Targets(slice(None), queries, table, self.entity_bias).scores_of(candidates)
        return scores + (contexts * self.projection_bias).sum(1, keepdim=True)


def _small_products(left: Tensor, right: Tensor) -> Tensor:
    """Multiplies contiguous float32 copies. bf16 gains nothing here, and strides cost 5 times."""
    with torch.autocast(left.device.type, enabled=False):
        return left.contiguous() @ right.contiguous()
