"""The N-ConvE scorer, eq. 8-10."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.nn.parameters import xavier_table


def grid_for(dim: int, kernel_size: int) -> tuple[int, int]:
    """Gives the squarest grid that holds `dim` values. Two such grids, stacked, fit a filter."""
    root = math.isqrt(dim)
    height = next(rows for rows in range(root, 0, -1) if dim % rows == 0)
    if dim // height > 4 * height:  # no factor is near the root, so pad the grid with zeros
        height = root
    return max(height, -(-kernel_size // 2)), max(-(-dim // height), kernel_size)


class Shift(nn.Module):
    """The position-specific shift, which N-ConvE and its ablations share."""

    def __init__(self, dim: int, max_arity: int) -> None:
        super().__init__()
        self.shift_weight = xavier_table(dim, dim)  # Z
        self.position_shift = xavier_table(max_arity, dim)
        self.shift_bias = nn.Parameter(torch.zeros(dim))  # b

    def shift(self, entities: Tensor, roles: Tensor, positions: Tensor) -> Tensor:
        """Eq. 8: `θ_p = (e_p ∘ r_p) Z + position[p] + b`."""
        bias = ops.gather(self.position_shift + self.shift_bias, positions)
        return ops.linear(entities * roles, self.shift_weight, bias)


class NConvE(Shift):
    """Scores facts from the vectors of their entities, roles and relation.

    Each of those arguments has one row for each position of the `Batch`, `(positions, dim)`.
    """

    def __init__(
        self,
        dim: int,
        max_arity: int,
        *,
        filters: int = 8,
        kernel_size: int = 3,
        activation: str = "tanh",
        feature_dropout: float = 0.0,
        hidden_dropout: float = 0.0,
    ) -> None:
        super().__init__(dim, max_arity)
        self.max_arity, self.activation = max_arity, activation
        self.feature_dropout, self.hidden_dropout = feature_dropout, hidden_dropout
        self.grid = height, width = grid_for(dim, kernel_size)
        features = filters * (2 * height - kernel_size + 1) * (width - kernel_size + 1)

        def uniform(*shape: int, inputs: int) -> nn.Parameter:  # torch's default initialisation
            return nn.Parameter(torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5))

        self.filters = uniform(filters, kernel_size, kernel_size, inputs=kernel_size**2)
        self.filter_bias = uniform(filters, inputs=kernel_size**2)
        self.projection = uniform(features, dim, inputs=features)  # Y
        self.projection_bias = uniform(dim, inputs=features)  # y
        self.gain = nn.Parameter(torch.ones(dim))
        self.offset = nn.Parameter(torch.zeros(dim))

    @torch.no_grad()
    def start_as_identity(self) -> None:
        """Initialises `Y` to undo the convolution, and `Z` to be orthogonal.

        `h_p` then starts out equal to its context, so eq. 9 starts out as DistMult: the product of
        two entities and their roles.
        """
        nn.init.orthogonal_(self.shift_weight)
        eye = torch.eye(len(self.gain)).to(self.gain)
        images = self.stack(eye, torch.zeros_like(eye))
        features = functional.conv2d(images[:, None], self.filters[:, None]).flatten(1)
        gram = features @ features.T
        inverse = torch.linalg.solve(gram + 0.01 * gram.diagonal().mean() * eye, features).T
        self.projection.copy_(inverse * (self.projection.norm() / inverse.norm()))

    def stack(self, contexts: Tensor, relations: Tensor) -> Tensor:
        """Stacks each context on top of its relation to make one image."""
        height, width = self.grid
        images = torch.stack([contexts, relations], dim=1)
        if images.shape[2] < height * width:
            images = functional.pad(images, (0, height * width - images.shape[2]))
        return images.view(-1, 2 * height, width)

    def channel_mask(self, count: int) -> Tensor | None:
        """Draws the mask of feature dropout, which removes whole channels."""
        if not self.training or self.feature_dropout == 0:
            return None
        keep = 1 - self.feature_dropout
        return self.filters.new_empty(count, len(self.filters)).bernoulli_(keep) / keep

    def hidden(self, contexts: Tensor, relations: Tensor) -> Tensor:
        """Gives `h_p` of eq. 9, from the sum of the other positions' `θ`."""
        images, mask = self.stack(contexts, relations), self.channel_mask(len(contexts))
        features = ops.conv_features(images, self.filters, self.filter_bias, mask, self.activation)
        projected = ops.linear(features, self.projection, self.projection_bias)
        dropout = self.hidden_dropout * self.training
        return ops.norm_activate(projected, self.gain, self.offset, self.activation, dropout)

    def queries(self, entities: Tensor, roles: Tensor, relations: Tensor, batch: Batch) -> Tensor:
        """Gives each query a vector whose product with a candidate is eq. 9, less a constant."""
        contexts = ops.leave_one_out(self.shift(entities, roles, batch.positions), batch.offsets)
        hidden = self.hidden(batch.pick(contexts), batch.pick(relations))
        return ops.linear(hidden, self.shift_weight.T) * batch.pick(roles)

    def forward(self, entities: Tensor, roles: Tensor, relations: Tensor, batch: Batch) -> Tensor:
        """Scores each fact by eq. 10, the mean of `h_p · θ_p` over its positions."""
        shifted = self.shift(entities, roles, batch.positions)
        hidden = self.hidden(ops.leave_one_out(shifted, batch.offsets), relations)
        return batch.mean_by_fact((hidden * shifted).sum(1))
