"""Shift1Left: `⟨r, ..., roll(e_p, -p), ...⟩`."""

from __future__ import annotations

import torch
from torch import Tensor

from rhkh_ext.models.product import ProductModel
from rhkh_ext.models.recipes import DEFAULT, PAPER


class Shift1Left(ProductModel):
    presets = {"default": DEFAULT, "paper": PAPER | {"learning_rate": 0.01}}

    def rotations(self, positions: Tensor) -> Tensor:
        """Says how far to the left each position rolls its entity's vector."""
        return positions

    def factors(self, entities: Tensor, positions: Tensor) -> Tensor:
        return self._rolled(entities, positions, 1)

    def transposed(self, contexts: Tensor, positions: Tensor) -> Tensor:
        return self._rolled(contexts, positions, -1)

    def _rolled(self, rows: Tensor, positions: Tensor, direction: int) -> Tensor:
        dim, device = rows.shape[1], rows.device
        steps = direction * self.rotations(torch.arange(self.max_arity, device=device))
        columns = (steps[:, None] + torch.arange(dim, device=device)) % dim
        return rows.gather(1, columns.index_select(0, positions))
