"""RHNN's message passing, eq. 2-5. One kernel gathers the messages, correlates and sums them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from rhkh_ext.ops.backend import use_kernel, widen
from rhkh_ext.ops.binding import gradient_of, keep_inputs, launch, operator
from rhkh_ext.ops.checks import check_shape
from rhkh_ext.ops.circular_correlation import reference as correlation_reference
from rhkh_ext.ops.fourier import fourier, spectrum_scale
from rhkh_ext.ops.messages import Graph


def rhnn_aggregate(
    entities: Tensor,  # (N, d)
    roles: Tensor,  # (num_slots, d)
    graph: Graph,
    *,
    spectral: bool = False,
) -> Tensor:  # (N, d)
    """`agg(e) = deg(e)^-½ Σ deg(e_p)^-½ (e_p ⋆ r_p)` over the other positions of `e`'s facts.

    With `spectral`, `entities` and the result are spectra (see `ops.fourier`), which saves
    transforming the whole table twice.
    """
    entities, roles = widen(entities), widen(roles)
    check_shape("rhnn_aggregate", "entities", entities, graph.num_entities, None)
    check_shape("rhnn_aggregate", "roles", roles, graph.num_slots, entities.shape[1])
    if graph.device != entities.device:
        raise ValueError(
            f"rhnn_aggregate: the graph is on {graph.device}, the entities on {entities.device}"
        )
    if not use_kernel("rhnn_aggregate", entities, roles):
        if spectral:
            return fourier(reference(fourier(entities, inverse=True), roles, graph))
        return reference(entities, roles, graph)

    spectra = entities if spectral else fourier(entities)
    role_spectra = fourier(roles) * spectrum_scale(roles)
    plans = [each.tensors() for each in graph.plans]
    out = sum_products(spectra, role_spectra, plans[0], True)
    if len(plans) > 1:
        d = entities.shape[1]
        one = (torch.arange(d, device=entities.device) <= d // 2).to(entities.dtype)
        fact_sums = sum_products(spectra, role_spectra, plans[1], True)
        out = out + sum_products(one[None], fact_sums, plans[2], True)
    return out if spectral else fourier(out, inverse=True)


def reference(entities: Tensor, roles: Tensor, graph: Graph) -> Tensor:
    scale = graph.degree_scale(entities.dtype)[:, None]
    senders = (entities * scale).index_select(0, graph.entities)
    messages = correlation_reference(senders, roles.index_select(0, graph.slots))
    totals = messages.new_zeros(len(graph.facts), entities.shape[1])
    totals = totals.index_add(0, graph.owners, messages)
    from_others = totals.index_select(0, graph.owners) - messages
    return torch.zeros_like(entities).index_add(0, graph.entities, from_others) * scale


def _run(left: Tensor, right: Tensor, plans: list[Tensor], conjugate: bool, out: Tensor) -> None:
    launch("rhnn_aggregate", left, right, *plans[:3], conjugate, out)


@operator(
    "rhnn_aggregate(Tensor left, Tensor right, Tensor[] plans, bool conjugate) -> Tensor", _run
)
def sum_products(left: Tensor, right: Tensor, plans: list[Tensor], conjugate: bool) -> Tensor:
    """Sums a `Plan` over spectra. `plans` holds its tensors or, for gradients, those of `Plans`."""
    return left.new_empty(plans[0].shape[0] - 1, left.shape[1])


@gradient_of(sum_products, keep_inputs)
def _(
    needed: tuple[bool, ...],
    grad: Tensor,
    left: Tensor,
    right: Tensor,
    plans: list[Tensor],
    _: bool,
) -> Any:
    grad = grad.contiguous()
    return (
        sum_products(grad, right, plans[3:6], True) if needed[0] else None,
        sum_products(left, grad, plans[6:], False) if needed[1] else None,
    )
