"""N-ConvE's eq. 9 for candidates that sit inside the convolution, with no feature map in memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from rhkh_ext.ops import checks
from rhkh_ext.ops.backend import (
    active_backend,
    needs_grad,
    use_backend,
    use_kernel,
    wants_bf16,
    widen,
)
from rhkh_ext.ops.binding import gradient_of, keep_inputs, launch, operator
from rhkh_ext.ops.checks import as_ids, check_offsets, check_shape
from rhkh_ext.ops.conv_features import reference as conv_features_reference
from rhkh_ext.ops.gather import gather
from rhkh_ext.ops.norm_activate import norm_activate

# Candidates are scored in chunks, so that no intermediate tensor holds more values than this.
MAX_VALUES = 1 << 25


class NConvEWeights(NamedTuple):
    filters: Tensor  # (channels, size, size)
    filter_bias: Tensor  # (channels,)
    projection: Tensor  # (features, d)
    gain: Tensor  # (d,)
    offset: Tensor  # (d,)
    activation: str = "tanh"


class Contexts(NamedTuple):
    """The images that candidates are added to, and the vectors that score the results.

    Each reader is a vector whose dot product with its context's hidden vector is a score.
    """

    images: Tensor  # (C, height, width)
    base: Tensor  # (C, d): added after the projection
    readers: Tensor  # (R, d)
    # (lists + 1,): list i serves the contexts offsets[i]:offsets[i + 1]. Any contexts past the
    # last list are padding, and score 0.
    list_offsets: Tensor
    reader_offsets: Tensor | None = None  # (C + 1,): each context's readers; by default one each
    channel_scale: Tensor | None = None  # (C, channels): a dropout mask, without a gradient


def nconve_scores(
    contexts: Contexts,
    shifts: Tensor,  # (lists, K, d): the candidates, added to an image's first d pixels
    weights: NConvEWeights,
) -> Tensor:  # (R, K)
    """For each reader of each context, and each candidate of that context's list:

        features = conv_features(image + shift)
        score = activation(layer_norm(features @ projection + base)) · reader

    On the native kernels a score depends on nothing else in the call, bit for bit.
    """
    contexts, shifts, weights, is_native = prepare(contexts, shifts, weights)
    needs_gradient = needs_grad(*contexts[:3], shifts, *weights[:5])
    features, d = weights.projection.shape
    rows = max(len(contexts.images), len(contexts.readers))
    width = len(shifts) * features if shifts.is_cuda else 0  # CUDA stores the convolved shifts
    if not is_native:
        score, width = reference, rows * max(features, d)
    elif needs_gradient:
        score, width = _differentiable, max(width, rows * d)
    else:
        score = _without_gradient
    step = max(1, MAX_VALUES // max(width, 1))
    if shifts.shape[1] <= step:
        return score(contexts, shifts, weights)
    if needs_gradient and not torch.compiler.is_compiling():
        # Backward recomputes each piece, perhaps in another thread or outside the caller's block.
        score = use_backend(active_backend())(score)
    pieces = [
        checkpoint(score, contexts, piece, weights, use_reentrant=False, preserve_rng_state=False)
        if needs_gradient
        else score(contexts, piece, weights)
        for piece in shifts.split(step, 1)
    ]
    return torch.cat(pieces, 1)


def reference(contexts: Contexts, shifts: Tensor, weights: NConvEWeights) -> Tensor:
    _check_offsets(
        contexts.images, contexts.list_offsets, contexts.reader_offsets, contexts.readers
    )
    (count, height, width), (_, candidates, d) = contexts.images.shape, shifts.shape
    shifts = functional.pad(shifts, (0, height * width - d, 0, 0, 0, 1))  # padding gets a list too
    added = gather(shifts, _owners(contexts.list_offsets, count))
    images = (contexts.images.flatten(1)[:, None] + added).view(-1, height, width)
    scale = contexts.channel_scale
    scale = None if scale is None else scale.repeat_interleave(candidates, 0)
    features = conv_features_reference(
        images, weights.filters, weights.filter_bias, scale, weights.activation
    )
    projected = (features @ weights.projection).view(count, candidates, d) + contexts.base[:, None]
    return _read(projected, contexts, weights)


def _without_gradient(contexts: Contexts, shifts: Tensor, weights: NConvEWeights) -> Tensor:
    return fused(contexts, shifts, weights, wants_bf16(shifts), False)[0]


def _differentiable(contexts: Contexts, shifts: Tensor, weights: NConvEWeights) -> Tensor:
    """Saves the projected vectors, so that backward needs three matrix products, not four."""
    terms = _terms(contexts, shifts, weights, wants_bf16(shifts))
    return _read(_projected(*terms, contexts.base), contexts, weights)


def _read(projected: Tensor, contexts: Contexts, weights: NConvEWeights) -> Tensor:
    hidden = norm_activate(
        projected.flatten(0, 1), weights.gain, weights.offset, weights.activation
    ).view_as(projected)
    readers = contexts.readers
    owners = torch.arange(len(readers), device=readers.device)
    if contexts.reader_offsets is not None:
        owners = _owners(contexts.reader_offsets, len(readers))
        hidden = gather(hidden, owners)
    return (hidden * readers[:, None]).sum(2) * (owners < contexts.list_offsets[-1])[:, None]


def _owners(offsets: Tensor, count: int) -> Tensor:
    return torch.searchsorted(offsets, torch.arange(count, device=offsets.device), right=True) - 1


def fused(
    contexts: Contexts, shifts: Tensor, weights: NConvEWeights, bf16: bool, magnitudes: bool
) -> tuple[Tensor, Any]:
    """The kernel's scores for inputs from `prepare`, and optionally the norms for error bounds."""
    offsets = contexts.reader_offsets
    if offsets is None:
        offsets = torch.arange(len(contexts.images) + 1, device=shifts.device)
    rest = contexts.base, weights.gain, weights.offset, contexts.readers, offsets
    return _scores(*_terms(contexts, shifts, weights, bf16), *rest, magnitudes)


def prepare(
    contexts: Contexts, shifts: Tensor, weights: NConvEWeights
) -> tuple[Contexts, Tensor, NConvEWeights, bool]:
    """The checked inputs, and whether a kernel takes them."""
    op, shifts = "nconve_scores", widen(shifts)
    images, base, readers = (widen(x) for x in contexts[:3])
    filters, filter_bias, projection, gain, offset = (widen(x) for x in weights[:5])
    scale = None if contexts.channel_scale is None else widen(contexts.channel_scale.detach())
    for name, tensor in {"images": images, "shifts": shifts, "filters": filters}.items():
        check_shape(op, name, tensor, None, None, None)
    (count, height, width), (lists, _, d), (channels, size, _) = (
        x.shape for x in (images, shifts, filters)
    )
    if not (1 <= size == filters.shape[2] <= min(height, width) and 1 <= d <= height * width):
        raise ValueError(
            f"{op}: the filters must be square, and they and the shifts fit the images"
        )
    check_shape(
        op, "projection", projection, channels * (height - size + 1) * (width - size + 1), d
    )
    check_shape(op, "filter_bias", filter_bias, channels)
    check_shape(op, "base", base, count, d)
    check_shape(op, "channel_scale", scale, count, channels)
    list_offsets = as_ids(op, "list_offsets", contexts.list_offsets, images.device, lists + 1)
    reader_offsets = contexts.reader_offsets
    check_shape(op, "readers", readers, count if reader_offsets is None else None, d)
    if reader_offsets is not None:
        reader_offsets = as_ids(op, "reader_offsets", reader_offsets, images.device, count + 1)
    weights = NConvEWeights(filters, filter_bias, projection, gain, offset, weights.activation)
    is_native = use_kernel(
        op, images, base, readers, scale, shifts, *weights[:5], tensor_cores=True
    )
    contexts = Contexts(images, base, readers, list_offsets, reader_offsets, scale)
    return contexts, shifts, weights, is_native


def _check_offsets(
    images: Tensor, lists: Tensor, by_context: Tensor | None, readers: Tensor | None
) -> None:
    if checks.can_read(lists):
        check_offsets("nconve_scores", lists, min(int(lists[-1]), len(images)))
    if by_context is not None and readers is not None:
        check_offsets("nconve_scores", by_context, len(readers))


_TERMS = (
    "Tensor images, Tensor shifts, Tensor filters, Tensor filter_bias, Tensor projection, "
    "Tensor list_offsets, Tensor? channel_scale, str activation, bool bf16"
)


def _terms(contexts: Contexts, shifts: Tensor, weights: NConvEWeights, bf16: bool) -> Any:
    settings = contexts.list_offsets, contexts.channel_scale, weights.activation, bf16
    return contexts.images, shifts, *weights[:3], *settings


def _run_scores(*arguments: Any) -> None:
    *inputs, readers, reader_offsets, _, scores, magnitudes = arguments
    _check_offsets(inputs[0], inputs[5], reader_offsets, readers)
    launch("nconve_scores", *inputs, readers, reader_offsets, scores, magnitudes)


@operator(
    f"nconve_scores({_TERMS}, Tensor base, Tensor gain, Tensor offset, Tensor readers, "
    "Tensor reader_offsets, bool with_magnitudes) -> (Tensor, Tensor?)",
    _run_scores,
)
def _scores(images: Tensor, shifts: Tensor, *rest: Any) -> tuple[Tensor, Tensor | None]:
    *_, readers, _offsets, with_magnitudes = rest
    magnitudes = images.new_empty(images.shape[0], shifts.shape[1], 2) if with_magnitudes else None
    return images.new_empty(readers.shape[0], shifts.shape[1]), magnitudes


def _run_projected(*arguments: Any) -> None:
    _check_offsets(arguments[0], arguments[5], None, None)
    launch("nconve_projected", *arguments)


@operator(f"nconve_projected({_TERMS}, Tensor base) -> Tensor", _run_projected)
def _projected(images: Tensor, shifts: Tensor, *_: object) -> Tensor:
    return images.new_empty(images.shape[0], *shifts.shape[1:])


@operator(
    f"nconve_projected_backward({_TERMS}, Tensor grad) -> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
def _backward(*inputs: Any) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in inputs[:5])


@gradient_of(_projected, keep_inputs)
def _(needed: tuple[bool, ...], grad: Tensor, *inputs: Any) -> Any:
    is_used = torch.arange(len(grad), device=grad.device) < inputs[5][-1]
    return *_backward(*inputs[:-1], grad), None, None, None, None, grad.sum(1) * is_used[:, None]
