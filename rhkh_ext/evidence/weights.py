"""Learns the weights of the sources' patterns, from the training facts alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from threading import Event

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.evidence.links import Links
from rhkh_ext.evidence.source import Source, for_kernel
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import sums_by
from rhkh_ext.graph.queries import Queries
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.binding import launch

MAX_QUERIES, MAX_POSITIONS = 100_000, 2_000_000  # a query's work grows with its arity
MAX_PREVIEWED = 6000
MAX_KNOWN = 1024  # how many of a query's other answers are left out of its softmax
LEARNING_RATE = 1.0
NEWCOMERS = 0.1, 30  # the least and greatest odds that an answer is new to its slot
NEGLIGIBLE = 1e-4  # most candidates have a smaller error than this, and are skipped

States = Sequence[Sequence[Tensor]]  # Adagrad's state for each table of each source
Preview = Callable[[Sequence[Source], Queries], None]


def fit_weights(
    indexes: Indexes,
    sources: Sequence[Source],
    seed: int = 0,
    stop: Event | None = None,
    effort: int = 1,
    preview: Preview | None = None,
) -> None:
    """Makes one pass over a sample of the graph's own queries, each with its own fact hidden.

    The softmax starts from how often each entity fills the slot. Every model learns that prior, so
    the weights learn only what a pattern adds, and nothing counts twice beside a model's score.
    `preview` is shown the last third of the queries, before the weights learn from them.
    """
    random, facts = np.random.default_rng(seed), indexes.graph.facts
    owners = random.permutation(len(facts))
    owners = owners[: 1 + np.searchsorted(facts.arities[owners].cumsum(), effort * MAX_QUERIES)]
    queries = Queries.of(facts[owners], indexes.graph, hidden=owners)
    order = torch.from_numpy(random.permutation(queries.size))
    order = order[(queries.ends - queries.begins)[order].cumsum(0) <= effort * MAX_POSITIONS]
    states = initial_states(sources)
    chunks = order.split(size := min(max(len(order) // 32, 64), 512))
    for number, chosen in enumerate(chunks):
        if stop and stop.is_set():
            return
        if preview and len(chunks) - number == min(len(chunks) // 3, MAX_PREVIEWED // size):
            preview(sources, queries.pick(order[number * size :]))
        some = queries.pick(chosen)
        fit_links(indexes, some, sources, [s.links(indexes, some) for s in sources], states)


def initial_states(sources: Sequence[Source]) -> States:
    rows = [torch.tensor([s.initial_accumulator] * 2 + [0.0] * 2).float() for s in sources]
    pairs = zip(rows, sources, strict=True)
    return [[row.repeat(len(table), 1) for table in source.tables] for row, source in pairs]


def spread_masses(indexes: Indexes) -> Tensor:
    """Gives the mass that each slot's prior spreads over all entities, beside their counts.

    By Good and Turing, the share of a slot's answers that are new to it is that of its singletons.
    """
    sizes, singletons = indexes.roles.sizes.double(), indexes.roles.singletons
    return sizes * (singletons / (sizes - singletons + 1)).clamp(*NEWCOMERS) + 1


def fit_links(
    indexes: Indexes,
    queries: Queries,
    sources: Sequence[Source],
    links: Sequence[Links],
    states: States,
) -> None:
    """Takes one step, as csrc/ops/links.h defines it. The links are overwritten."""
    roles, checked = indexes.roles, queries.for_kernel(indexes.graph)
    spread = spread_masses(indexes)[queries.slots]
    prior = spread / indexes.graph.num_entities, spread + roles.sizes[queries.slots]
    known = indexes.answers.answers(queries.keys, MAX_KNOWN)
    if not has_kernels(CPU):
        return reference(indexes, queries, sources, links, states, *prior, *known)
    counts = roles.offsets, roles.slots, roles.counts
    weights = for_kernel(sources, links, states)
    launch("fit_links", *checked, *weights, *counts, *prior, *known, LEARNING_RATE, NEGLIGIBLE)


def reference(
    indexes: Indexes,
    queries: Queries,
    sources: Sequence[Source],
    links: Sequence[Links],
    states: States,
    floors: Tensor,
    totals: Tensor,
    known_offsets: Tensor,
    known: Tensor,
) -> None:
    lists, count = [own.unpacked() for own in links], queries.size
    parts = [torch.repeat_interleave(known_offsets.diff()) << 32 | known]
    parts += [own.queries << 32 | own.candidates for own in lists]
    pairs, places = torch.cat(parts).unique(return_inverse=True)
    known_places, *link_places = places.split([len(part) for part in parts])
    owners, entities = pairs >> 32, pairs % 2**32
    is_answer = (entities == queries.answers[owners]).double()
    masses = indexes.roles.count(entities, queries.slots[owners]) - is_answer + floors[owners]
    unlisted = (totals - 1 - sums_by(owners, masses, count)).clamp(min=1e-6)
    masses[known_places] *= is_answer[known_places]

    logits = torch.zeros_like(masses)
    for source, own, at, state in zip(sources, lists, link_places, states, strict=True):
        logits.index_add_(0, at, source.terms(own))
        grown = masses * logits.clamp(max=600).exp()
        errors = (grown / (unlisted + sums_by(owners, grown, count))[owners] - is_answer)[at]
        grads = (own.features * (errors * (errors.abs() > NEGLIGIBLE))[:, None]).float()
        for table, squares, keys in zip(source.tables, state, own.keys.T, strict=True):
            rows, which = (keys & (len(table) - 1)).unique(return_inverse=True)
            grad = grads.new_zeros(len(rows), 2).index_add_(0, which, grads)
            squares[rows, :2] += grad.square()
            table[rows] -= LEARNING_RATE * grad * squares[rows, :2].rsqrt()
