"""The relational hypergraph network, eq. 1-6."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rhkh_ext import ops
from rhkh_ext.neighbours import Block, Neighbourhood, Selection
from rhkh_ext.nn.parameters import xavier_table


class RHNNLayer(nn.Module):
    """`E' = dropout(tanh(norm(inner_dropout(agg(E) W1) + (E ⋆ r_v) W2)))`. Layers stack.

    With `spectral` the input holds spectra (see `ops.fourier`): a table that is learned in that
    basis never needs transforming. The output is always spatial.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int | None = None,
        *,
        dropout: float = 0.0,
        inner_dropout: float = 0.0,
        spectral: bool = False,
    ) -> None:
        super().__init__()
        out_dim = in_dim if out_dim is None else out_dim
        self.dropout, self.inner_dropout, self.spectral = dropout, inner_dropout, spectral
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
    ) -> Tensor:  # (N, out_dim), or the rows that a selection or block names
        return self._receive(entities if self.spectral else ops.fourier(entities), roles, graph)

    @torch.no_grad()
    def in_blocks(self, entities: Tensor, roles: Tensor, blocks: Iterable[Block]) -> Tensor:
        """`forward` for blocks that cover the graph, with no temporary as large as the result."""
        spectra = entities if self.spectral else ops.fourier(entities)
        out = spectra.new_empty(len(spectra), len(self.gain))
        for block in blocks:
            out[block.receivers] = self._receive(spectra, roles, block)
        return out

    def _receive(self, spectra: Tensor, roles: Tensor, graph: Neighbourhood) -> Tensor:
        if isinstance(graph, Selection):
            aggregated = ops.rhnn_aggregate(spectra, roles, graph.graph, spectral=True)
            return self.combine(ops.gather(spectra, graph.ids), ops.gather(aggregated, graph.ids))
        own = spectra[graph.receivers] if isinstance(graph, Block) else spectra
        return self.combine(own, ops.rhnn_aggregate(spectra, roles, graph, spectral=True))

    def combine(self, own: Tensor, aggregated: Tensor) -> Tensor:
        """Eq. 5, from the spectra of some entities and of their aggregated neighbours."""
        # The transform is orthonormal, so x · w is spectrum(x) · spectrum(w); and (e ⋆ r_v) · w is
        # e · (w ⋆ r_v). Both move work from the entity table to the small weights.
        neighbour_weight = ops.fourier(self.neighbour_weight)
        self_weight = ops.fourier(ops.circular_correlation(self.self_weight, self.self_loop))
        neighbours = ops.linear(aggregated, neighbour_weight.T)
        neighbours = nn.functional.dropout(neighbours, self.inner_dropout, self.training)
        mixed = ops.linear(own, self_weight.T, neighbours)
        return ops.norm_activate(mixed, self.gain, self.shift, "tanh", self.dropout * self.training)
