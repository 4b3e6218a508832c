"""The relational hypergraph network, eq. 1-6."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rhkh_ext import ops
from rhkh_ext.graph.neighbours import Neighbourhood, RemovedFacts, Selection
from rhkh_ext.nn.parameters import xavier_table
from rhkh_ext.ops.aggregate_block import Block, aggregate_block
from rhkh_ext.ops.gather import add_rows


class RHNNLayer(nn.Module):
    """`E' = dropout(tanh(norm(inner_dropout(agg(E) W1) + (E ⋆ r_v) W2)))`. Layers stack.

    With `spectral` the input holds spectra (see `ops.fourier`): a table that is learned in that
    basis never needs transforming. The output is always spatial. `self_dropout` removes whole rows
    of `E ⋆ r_v`, so that an entity must also be known by its neighbours.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int | None = None,
        *,
        dropout: float = 0.0,
        inner_dropout: float = 0.0,
        self_dropout: float = 0.0,
        spectral: bool = False,
    ) -> None:
        super().__init__()
        out_dim = in_dim if out_dim is None else out_dim
        self.dropout, self.inner_dropout, self.spectral = dropout, inner_dropout, spectral
        self.self_dropout = self_dropout
        self.neighbour_weight = xavier_table(out_dim, in_dim)  # W1, transposed
        self.self_weight = xavier_table(out_dim, in_dim)  # W2, transposed
        self.self_loop = xavier_table(1, in_dim)  # r_v
        self.gain = nn.Parameter(torch.ones(out_dim))
        self.shift = nn.Parameter(torch.zeros(out_dim))

    def forward(
        self,
        entities: Tensor,  # (N, in_dim)
        roles: Tensor,  # (graph.num_slots, in_dim)
        graph: Neighbourhood,
        removed: RemovedFacts | None = None,  # None for a block, whose sample omits those facts
    ) -> Tensor:  # (N, out_dim), or the rows that a selection or block names
        spectra = entities if self.spectral else ops.fourier(entities)
        own, aggregated = _receive(spectra, roles, graph)
        if removed is not None:
            rows = removed.rows if isinstance(graph, Selection) else removed.batch.entities
            aggregated = _without(removed, rows, own, aggregated, roles)
        return self.combine(own, aggregated)

    @torch.no_grad()
    def in_blocks(self, entities: Tensor, roles: Tensor, blocks: Iterable[Block]) -> Tensor:
        """Runs `forward` a block at a time, so that no temporary is as large as the result."""
        spectra = entities if self.spectral else ops.fourier(entities)
        out = spectra.new_empty(len(spectra), len(self.gain))
        for block in blocks:
            out.index_copy_(0, block.receivers, self.combine(*_receive(spectra, roles, block)))
        return out

    def combine(self, own: Tensor, aggregated: Tensor) -> Tensor:
        """Applies eq. 5 to the spectra of some entities and of their aggregated neighbours."""
        # The transform is orthonormal, so x · w is spectrum(x) · spectrum(w); and (e ⋆ r_v) · w is
        # e · (w ⋆ r_v). Both move work from the entity table to the small weights.
        neighbour_weight = ops.fourier(self.neighbour_weight)
        self_weight = ops.fourier(ops.circular_correlation(self.self_weight, self.self_loop))
        neighbours = ops.linear(aggregated, neighbour_weight.T)
        neighbours = nn.functional.dropout(neighbours, self.inner_dropout, self.training)
        if self.self_dropout and self.training:
            keep = 1 - self.self_dropout
            own = own * (own.new_empty(len(own), 1).bernoulli_(keep) / keep)
        mixed = ops.linear(own, self_weight.T, neighbours)
        return ops.norm_activate(mixed, self.gain, self.shift, "tanh", self.dropout * self.training)


def _receive(spectra: Tensor, roles: Tensor, graph: Neighbourhood) -> tuple[Tensor, Tensor]:
    """Gives the receivers' own spectra, and those of their aggregated neighbours."""
    if isinstance(graph, Selection):
        aggregated = ops.rhnn_aggregate(spectra, roles, graph.graph, spectral=True)
        return ops.gather(spectra, graph.ids), ops.gather(aggregated, graph.ids)
    if isinstance(graph, Block):
        return aggregate_block(spectra, roles, graph)
    return spectra, ops.rhnn_aggregate(spectra, roles, graph, spectral=True)


def _without(
    removed: RemovedFacts, rows: Tensor, own: Tensor, aggregated: Tensor, roles: Tensor
) -> Tensor:
    """Subtracts the removed facts' messages, and rescales the rest by the remaining degree."""
    batch, degrees = removed.batch, removed.degrees[:, None].to(own.dtype)
    scale = degrees.rsqrt()
    senders = ops.fourier(ops.gather(own, rows) * scale, inverse=True)
    messages = ops.fourier(ops.circular_correlation(senders, ops.gather(roles, batch.slots)))
    aggregated = add_rows(aggregated, rows, ops.leave_one_out(messages, batch.offsets) * -scale)
    lost = add_rows(own.new_zeros(len(own), 1), rows, removed.shares[:, None] / degrees)
    # If an entity has no fact left, its sum is only rounding error, so set it to 0.
    return aggregated * torch.where(lost < 1 - 1e-4, (1 - lost).rsqrt(), 0)
