"""`nconve_scores` with bf16 products, and a proof of how far each score is from float32's.

Rounding the features φ and the projection Y moves `φ Y` by at most `‖φ‖ (u ‖Ỹ‖₂ + ‖Ỹ - Y‖₂)`.
The layer norm projects onto a sphere, which stretches that by little more than its own `1 / σ`.
The activations stretch nothing, and the product with a reader does so by `‖gain ∘ reader‖`.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from rhkh_ext.ops.nconve_scores import Contexts, NConvEWeights, fused, prepare

BF16_ROUNDING = 2.0**-8
FLOAT32_ROUNDING = 2.0**-23  # twice the unit roundoff: both precisions sum in float32


class RoughScorer:
    """Needs the native kernels. It takes no gradients."""

    @torch.no_grad()
    def __init__(self, weights: NConvEWeights) -> None:
        self.weights = weights
        exact, rounded = weights.projection.double(), weights.projection.bfloat16().double()
        features, d = exact.shape
        self._summing = (features + d + 16) * FLOAT32_ROUNDING  # the product's and the mean's
        self._per_feature_norm = (
            BF16_ROUNDING * _spectral_norm(rounded)
            + _spectral_norm(rounded - exact)
            + self._summing * float(exact.norm())
        )
        longest_hidden = float(weights.gain.abs().max() * math.sqrt(d) + weights.offset.norm())
        self._per_reader_norm = (d + 16) * FLOAT32_ROUNDING * longest_hidden  # the last steps'

    @torch.no_grad()
    def __call__(self, contexts: Contexts, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """The scores, and for each the most that the float32 kernel's can differ."""
        contexts, shifts, weights, _ = prepare(contexts, shifts, self.weights)
        scores, magnitudes = fused(contexts, shifts, weights, True, True)
        feature_norms, scales = magnitudes.unbind(2)
        base_norms, readers = contexts.base.norm(dim=1, keepdim=True), contexts.readers
        moved = (feature_norms * self._per_feature_norm + base_norms * self._summing) * scales
        # Dunkl and Williams: ‖a/‖a‖ - b/‖b‖‖ ≤ 2 ‖a - b‖ / (‖a‖ + ‖b‖). The 1% covers the rounding
        # of the norms here.
        radius = math.sqrt(readers.shape[1])
        moved = 1.01 * moved / (1 - moved / (2 * radius)).clamp(min=0.5)
        if contexts.reader_offsets is not None:
            counts = contexts.reader_offsets.diff()
            moved = moved.repeat_interleave(counts, 0, output_size=len(readers))
        last_steps = readers.norm(dim=1, keepdim=True) * self._per_reader_norm
        return scores, moved * (readers * weights.gain).norm(dim=1, keepdim=True) + last_steps


def _spectral_norm(matrix: Tensor) -> float:
    if not matrix.isfinite().all():
        return math.inf
    return float(torch.linalg.eigvalsh(matrix.T @ matrix)[-1].abs().sqrt())
