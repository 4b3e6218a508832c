"""HSimplE, or m-SimplE: `⟨r, ..., roll(e_p, -⌊p·d/δ⌋), ...⟩`, where `δ` is the largest arity."""

from __future__ import annotations

from torch import Tensor

from rhkh_ext.models.recipes import DEFAULT, PAPER
from rhkh_ext.models.shift1left import Shift1Left


class HSimplE(Shift1Left):
    presets = {"default": DEFAULT, "paper": PAPER | {"learning_rate": 0.01}}

    def rotations(self, positions: Tensor) -> Tensor:
        return positions * self.settings.dim // self.max_arity
