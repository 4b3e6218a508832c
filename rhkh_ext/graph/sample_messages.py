"""Neighbour sampling: the messages that some entities get from a sample of their facts."""

from __future__ import annotations

import torch
from torch import Tensor

from rhkh_ext.graph.fact_index import FactIndex
from rhkh_ext.graph.lists import expand_ranges
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.binding import launch
from rhkh_ext.ops.checks import as_ids, check_range
from rhkh_ext.ops.transpose_plan import Plan

SLOT_GROUPS = 128  # a receiver's messages are sorted by their slot modulo this


def sample_messages(
    index: FactIndex,
    receivers: Tensor,  # (count,): entities
    fanout: int,
    draws: Tensor,  # (count,): random numbers that are not negative
    hidden: Tensor | None = None,  # facts that send no messages
) -> Plan:
    """Gives a plan with a row for each receiver, and the indices (sender, slot).

    A receiver in more than `fanout` facts gets messages from `fanout` consecutive facts of its
    list, and its draw picks the first. The weights apply eq. 5's degrees and make the sum unbiased.
    Hidden facts do not count towards a receiver's degree, but still count towards a sender's.
    """
    op, device = "sample_messages", index.offsets.device
    receivers = as_ids(op, "receivers", receivers, device, None)
    draws = as_ids(op, "draws", draws, device, len(receivers))
    hidden = receivers[:0] if hidden is None else as_ids(op, "hidden", hidden, device, None)
    check_range(op, "receivers", receivers, 0, index.num_entities)
    check_range(op, "draws", draws, 0, 2**63)
    if fanout < 1:
        raise ValueError(f"{op}: fanout is {fanout}, below 1")
    fanout = min(fanout, 2**31)
    if not (receivers.is_cpu and has_kernels(device)):  # a GPU uses torch's own ops
        return reference(index, receivers, fanout, draws, hidden)
    offsets = receivers.new_empty(len(receivers) + 1)
    indices, weights = launch(op, *index, receivers, draws, fanout, hidden, offsets)
    return Plan(offsets, indices.view(torch.int32).view(-1, 2), weights.view(torch.float32))


def reference(
    index: FactIndex, receivers: Tensor, fanout: int, draws: Tensor, hidden: Tensor
) -> Plan:
    offsets, entities, slots, member_offsets, members = index
    degrees = index.degrees(receivers)
    taken = degrees.clamp(max=fanout)
    starts = torch.where(degrees > fanout, draws % degrees.clamp(min=1), 0)
    turns, rows = expand_ranges(starts, taken)
    facts = members[member_offsets[receivers][rows] + turns % degrees[rows]]
    is_kept = ~torch.isin(facts, hidden)
    facts, rows = facts[is_kept], rows[is_kept]
    factors = degrees.float() / (taken * torch.bincount(rows, minlength=len(receivers)))

    # Each position sends a message to every other position that holds the receiver.
    places, which = expand_ranges(offsets[facts], index.lengths(facts))
    is_own = (entities[places] == receivers[rows[which]]).long()
    repeats = torch.zeros_like(facts).index_add_(0, which, is_own)[which] - is_own
    sent = torch.nonzero(repeats)[:, 0]
    groups = rows[which] * SLOT_GROUPS + slots[places] % SLOT_GROUPS
    sent = sent[groups[sent].argsort(stable=True)]
    rows, places = rows[which[sent]], places[sent]
    weights = repeats[sent] * (factors[rows] / index.degrees(entities[places])).sqrt()
    return Plan.of(rows, entities[places], slots[places], weights, len(receivers))
