"""N-ConvE's convolution, activation and channel dropout in one pass."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn import functional

from rhkh_ext.ops.activation import activation_named
from rhkh_ext.ops.backend import use_kernel, widen
from rhkh_ext.ops.binding import gradient_of, operator
from rhkh_ext.ops.checks import check_shape


def conv_features(
    images: Tensor,  # (count, height, width)
    filters: Tensor,  # (channels, size, size)
    bias: Tensor,  # (channels,)
    channel_scale: Tensor | None = None,  # (count, channels): a dropout mask, without a gradient
    activation: str = "tanh",
) -> Tensor:  # (count, channels * (height - size + 1) * (width - size + 1))
    """`vec(channel_scale * activation(conv2d(image) + bias))` for each image."""
    images, filters, bias = widen(images), widen(filters), widen(bias)
    check_shape("conv_features", "images", images, None, None, None)
    check_shape("conv_features", "filters", filters, None, None, None)
    if not 1 <= filters.shape[1] == filters.shape[2] <= min(images.shape[1:]):
        raise ValueError("conv_features: the filters must be square and fit the images")
    check_shape("conv_features", "bias", bias, filters.shape[0])
    check_shape("conv_features", "channel_scale", channel_scale, images.shape[0], filters.shape[0])
    channel_scale = None if channel_scale is None else widen(channel_scale.detach())
    if not use_kernel("conv_features", images, filters, bias, channel_scale):
        return reference(images, filters, bias, channel_scale, activation)
    return _forward(images, filters, bias, channel_scale, activation)


def reference(
    images: Tensor,
    filters: Tensor,
    bias: Tensor,
    channel_scale: Tensor | None = None,
    activation: str = "tanh",
) -> Tensor:
    maps = activation_named(activation)(functional.conv2d(images[:, None], filters[:, None], bias))
    if channel_scale is not None:
        maps = maps * channel_scale[:, :, None, None]
    return maps.flatten(1).to(images.dtype)


@operator(
    "conv_features(Tensor images, Tensor filters, Tensor bias, Tensor? channel_scale, "
    "str activation) -> Tensor"
)
def _forward(images: Tensor, filters: Tensor, *_: object) -> Tensor:
    (count, height, width), (channels, size, _size) = images.shape, filters.shape
    return images.new_empty(count, channels * (height - size + 1) * (width - size + 1))


@operator(
    "conv_features_backward(Tensor grad, Tensor features, Tensor images, Tensor filters, "
    "Tensor? channel_scale, str activation) -> (Tensor, Tensor, Tensor)"
)
def _backward(
    grad: Tensor, features: Tensor, images: Tensor, filters: Tensor, *_: object
) -> tuple[Tensor, ...]:
    return tuple(grad.new_empty(s) for s in (images.shape, filters.shape, filters.shape[:1]))


@gradient_of(_forward, lambda inputs, features: (features, *inputs[:2], *inputs[3:]))
def _(needed: tuple[bool, ...], grad: Tensor, *kept: object) -> Any:
    return _backward(grad, *kept)
