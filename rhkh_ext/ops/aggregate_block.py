"""RHNN's aggregation for a few rows of a table, at a cost that does not depend on its size."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from rhkh_ext.ops.backend import needs_grad, use_kernel, widen
from rhkh_ext.ops.checks import check_shape
from rhkh_ext.ops.circular_correlation import reference as correlation_reference
from rhkh_ext.ops.distinct_ids import distinct_ids
from rhkh_ext.ops.fourier import fourier, spectrum_scale
from rhkh_ext.ops.gather import gather
from rhkh_ext.ops.rhnn_aggregate import sum_products
from rhkh_ext.ops.transpose_plan import Plan, transpose_plan


class Block(NamedTuple):
    """The messages that some rows of a table receive. Their indices are (sender's row, slot)."""

    receivers: Tensor  # distinct rows
    messages: Plan
    # The gradient is that of this sum. It may be a smaller sample, since the backward pass and the
    # optimiser spend several times as long on a message as the forward pass.
    gradient_messages: Plan
    num_entities: int  # the rows of the table
    num_slots: int


def aggregate_block(spectra: Tensor, roles: Tensor, block: Block) -> tuple[Tensor, Tensor]:
    """Gives the receivers' own rows, and their rows of `rhnn_aggregate(..., spectral=True)`.

    If `spectra` is a leaf, such as a parameter, its gradient is a sparse tensor.
    """
    spectra, roles = widen(spectra), widen(roles)
    check_shape("aggregate_block", "spectra", spectra, block.num_entities, None)
    check_shape("aggregate_block", "roles", roles, block.num_slots, spectra.shape[1])
    if not use_kernel("aggregate_block", spectra, roles):
        return reference(spectra, roles, block)
    return _AggregateBlock.apply(spectra, fourier(roles) * spectrum_scale(roles), block)


def reference(spectra: Tensor, roles: Tensor, block: Block) -> tuple[Tensor, Tensor]:
    def rows_at(ids: Tensor) -> Tensor:
        if spectra.is_leaf:
            return functional.embedding(ids, spectra, sparse=True)
        return gather(spectra, ids)

    def total(plan: Plan) -> Tensor:
        senders, slots = plan.indices.long().unbind(1)
        sent = fourier(rows_at(senders), inverse=True) * plan.weights[:, None]
        messages = correlation_reference(sent, gather(roles, slots))
        zeros = messages.new_zeros(len(block.receivers), spectra.shape[1])
        return fourier(zeros.index_add(0, plan.rows, messages))

    own = rows_at(block.receivers)
    if block.gradient_messages is block.messages or not needs_grad(spectra, roles):
        return own, total(block.messages)
    with torch.no_grad():
        value = total(block.messages)
    estimate = total(block.gradient_messages)
    return own, value + (estimate - estimate.detach())


class _AggregateBlock(torch.autograd.Function):
    """One function gives both results, so that autograd need not add two sparse gradients."""

    @staticmethod
    def forward(ctx: Any, spectra: Tensor, roles: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(spectra, roles)
        ctx.block, ctx.is_sparse = block, spectra.is_leaf
        own = spectra.index_select(0, block.receivers)
        return own, sum_products(spectra, roles, [*block.messages], True)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_own: Tensor, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        (spectra, roles), block, count = ctx.saved_tensors, ctx.block, len(grad)
        by_slot = transpose_plan(block.gradient_messages, 1, len(roles))
        grad_roles = sum_products(spectra, grad, [*by_slot], False)

        ids, places = distinct_ids(
            torch.cat([block.receivers, by_slot.indices[:, 0]]), len(spectra)
        )
        by_sender = transpose_plan(by_slot, 0, len(ids), keys=places[count:])
        rows = sum_products(grad, roles, [*by_sender], True).index_add_(0, places[:count], grad_own)
        # In torch 2.11, `torch.sparse_coo_tensor` warns about invariants whatever it is passed.
        like = {"dtype": rows.dtype, "device": rows.device, "layout": torch.sparse_coo}
        sparse = torch.ops.aten.sparse_coo_tensor.indices_size(
            ids[None], rows, spectra.shape, is_coalesced=True, **like
        )
        return sparse if ctx.is_sparse else sparse.to_dense(), grad_roles, None
