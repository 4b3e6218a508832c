"""Parts: how many training facts hold some of the pairs of the fact that a candidate would make.

A sum of overlaps cannot say that a candidate has met every one of the given entities, and it only
samples a hub's facts. These counts are exact. csrc/ops/part_counts.h defines them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import expand_ranges, offsets_from, sums_by
from rhkh_ext.graph.queries import Queries, key_terms
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels, native
from rhkh_ext.ops.binding import launch

COLUMNS, MAX_GIVEN = native.part_constants
MAX_PARTS = 1 << 23  # a larger graph goes without, since the index would cost too much


class PartIndex(NamedTuple):
    starts: Tensor
    parts: Tensor  # (parts, 2): the key and the number of facts


def suits(indexes: Indexes) -> bool:
    """A binary fact has no parts worth counting, and in a wide table the pairs count them."""
    arities = indexes.graph.facts.arities
    is_small = (arities * (arities + 3)).sum() // 2 <= MAX_PARTS
    return bool(is_small and arities.max(initial=0) > 2 and not indexes.graph.is_wide_table)


def part_index(indexes: Indexes) -> PartIndex:
    """Counts each pair of a fact, each two pairs, and each query that the fact answers."""
    index, answers = indexes.facts, indexes.answers
    terms, owners = key_terms(index.slots, index.entities), indexes.graph.owners.cpu()
    # A fact's pairs are sorted, so a repeated pair follows its twin. It counts once.
    is_first = torch.ones_like(terms, dtype=torch.bool)
    is_first[1:] = (terms.diff() != 0) | (owners.diff() != 0)
    terms, owners, queries = terms[is_first], owners[is_first], answers.asked[is_first]
    places = torch.arange(len(terms))
    seconds, firsts = expand_ranges(
        places + 1, torch.searchsorted(owners, owners, right=True) - places - 1
    )
    sums = torch.cat([terms, terms[firsts] + terms[seconds], answers.keys[queries]])
    keys, counts = map(torch.from_numpy, np.unique(_keys(sums).numpy(), return_counts=True))
    bits = len(keys).bit_length()
    starts = offsets_from(torch.bincount(keys >> 63 - bits, minlength=1 << bits))
    return PartIndex(starts, torch.stack([keys, counts], 1))


def _keys(sums: Tensor) -> Tensor:
    return sums >> 1 & 2**63 - 1


def part_counts(indexes: Indexes, queries: Queries, ids: Tensor) -> Tensor:
    checked = queries.for_kernel(indexes.graph)
    if not has_kernels(CPU):
        return reference(indexes, queries, ids)
    out = torch.empty(*ids.shape, COLUMNS, dtype=torch.float32)
    launch("part_counts", *indexes.derived(part_index), *checked, ids, out)
    return out


def reference(indexes: Indexes, queries: Queries, ids: Tensor) -> Tensor:
    spare = torch.tensor([[2**63 - 1, 0]])
    keys, facts = torch.cat([indexes.derived(part_index).parts, spare]).T.contiguous()

    def count(sums: Tensor, hidden: Tensor) -> Tensor:
        at = torch.searchsorted(keys, wanted := _keys(sums))
        return (facts[at] * (keys[at] == wanted) - hidden.long()).clamp(min=0).float()

    hides, lengths = queries.hidden[:, None] >= 0, queries.ends - queries.begins
    terms = key_terms(queries.slots[:, None], ids)
    pairs = key_terms(queries.pair_slots, queries.entities)
    places, owners = expand_ranges(queries.begins, lengths)
    matches = (terms[owners] == pairs[places, None]).long()
    in_hidden = hides & (torch.zeros_like(ids).index_add_(0, owners, matches) > 0)
    all_given = sums_by(owners, pairs[places], queries.size) - pairs[queries.opens]

    places, owners = queries.given_places(MAX_GIVEN)
    given = pairs[places, None]
    rest = (all_given[owners] + key_terms(queries.pair_slots[places], -1))[:, None] - given
    both = count(terms[owners] + given, in_hidden[owners])
    is_own = (ids == queries.answers[:, None])[owners] | (terms[owners] == given)
    others = count(terms[owners] + rest, hides[owners] & is_own)
    totals = count(given, hides[owners]), count(terms, in_hidden)[owners]
    numbers = torch.stack([both, others, *(30 * both / (1 + total) for total in totals)], 2)

    def reduced(values: Tensor, how: str) -> Tensor:
        out, rows = values.new_zeros(*ids.shape, values.shape[2]), owners[:, None, None]
        return out.scatter_reduce(0, rows.expand_as(values), values, how, include_self=False)

    columns = [reduced(numbers, how).log1p() for how in ("amin", "amax")]
    shares = reduced((numbers[..., :2] > 0).float(), "mean")
    return torch.cat([*columns, shares], 2) * (ids >= 0)[..., None]
