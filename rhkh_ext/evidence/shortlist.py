"""Each query's best candidates by their first scores, described for the combiner."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.evidence.scoring import BY_SOURCE, OTHERS
from rhkh_ext.evidence.source import Source
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import sums_by
from rhkh_ext.graph.queries import Queries

QUERY_INPUTS = 13
RARE, PSEUDO_COUNT = 0.05, 0.01


def candidate_width(sources: Sequence[Source]) -> int:
    return sum(len(BY_SOURCE) + 1 + source.num_inputs for source in sources) + len(OTHERS) + 4


class Shortlist(NamedTuple):
    """This depends on the graph alone, and never on which valid or test facts exist."""

    scores: Tensor  # (queries, K): the first scores, best first; -inf where the list has run out
    candidates: Tensor  # (queries, K, inputs)
    queries: Tensor  # (queries, inputs)
    slots: Tensor  # (queries,)
    penalties: Tensor  # (queries, K)

    def pick(self, rows: Tensor | slice) -> Shortlist:
        return Shortlist._make(column[rows] for column in self)


class Labels(NamedTuple):
    """Says which of its query's listed candidates compete with each answer."""

    owners: Tensor  # (answers,): the query
    is_answer: Tensor  # (answers, K)
    is_rival: Tensor  # (answers, K): neither the answer nor a known answer
    is_sibling: Tensor  # (answers, K): another answer in this fold of valid; only fitting marks it
    log_rest: Tensor  # (answers,): the log-sum-exp of the first scores of all other rivals
    answer_scores: Tensor  # (answers,): the answer's first score

    def pick(self, rows: Tensor | slice) -> Labels:
        return Labels._make(column[rows] for column in self)


class Examples(NamedTuple):
    """What a combiner learns from."""

    shortlist: Shortlist
    labels: Labels
    folds: Tensor  # (answers,)

    @classmethod
    def joined(cls, parts: Sequence[Examples]) -> Examples:
        lists, labels, folds = zip(*parts, strict=True)
        starts = accumulate((len(own.slots) for own in lists), initial=0)
        moved = (
            own._replace(owners=own.owners + n) for own, n in zip(labels, starts, strict=False)
        )
        return cls(
            Shortlist._make(map(torch.cat, zip(*lists, strict=True))),
            Labels._make(map(torch.cat, zip(*moved, strict=True))),
            torch.cat(folds),
        )


def source_scores(candidates: Tensor, sources: int) -> Tensor:
    """Takes each source's score out of the candidates' inputs."""
    return candidates[..., :sources]


def role_count_input(sources: int) -> int:
    """Says which input is the logarithm of the candidate's count in the role."""
    return (len(BY_SOURCE) + 1) * sources + OTHERS.index("count in role")


def penalties_of(indexes: Indexes, queries: Queries, described: Tensor) -> Tensor:
    """Lowers three kinds of candidate, in the roles where train shows such answers to be rare.

    They are those new to the role, those that also share no role with its entities, and those in
    the query. Valid seldom shows the networks a query whose good answers are all known, and that is
    just when these candidates would come to the top.
    """
    count, degree, in_query, affinity, _ = described[..., -len(OTHERS) :].unbind(2)
    roles, sizes = indexes.roles, indexes.roles.sizes[queries.slots, None].double() + 1
    new, stranger, given = (
        ((counts[queries.slots, None] + PSEUDO_COUNT) / sizes / RARE).log().clamp(max=0).float()
        for counts in (roles.singletons, roles.strangers, roles.repeats)
    )
    is_stranger = (affinity == 0) & (degree > 0)
    return stranger.where(is_stranger, new) * (count == 0) + given * (in_query > 0)


def inputs_of(
    indexes: Indexes,
    queries: Queries,
    scores: Tensor,
    described: Tensor,
    betas: Tensor,
    more: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """Gives the inputs of the candidates and of the queries, from `describe_candidates`.

    `more` has each source's own `inputs`.
    """
    is_listed, width = scores > -torch.inf, scores.shape[1]
    sums = described[..., : len(BY_SOURCE) * len(betas) : len(BY_SOURCE)]
    alone = scores - (sums * betas.float()).sum(2)
    total, total_alone = (x.logsumexp(1, keepdim=True).clamp(min=-1e30) for x in (scores, alone))
    described[..., -2:] *= 100  # the affinities are shares, and small ones matter
    ranks = torch.arange(1, width + 1).float().log().expand_as(scores)
    relative = [(scores - total).clamp(min=-30), (alone - total_alone).clamp(min=-30)]
    own = torch.stack([*relative, _signed_log(alone), ranks], 2)
    candidates = torch.cat([sums, _signed_log(described), own, *more], 2)
    candidates.masked_fill_(~is_listed[..., None], 0)

    places, owners = queries.given_places()
    hides, slots, lengths = (
        (queries.hidden >= 0).long(),
        queries.slots,
        queries.ends - queries.begins,
    )
    degrees = (indexes.degrees[queries.entities[places]] - hides[owners]).float().log1p()
    least = degrees.new_zeros(queries.size).scatter_reduce(
        0, owners, degrees, "amin", include_self=False
    )
    answers = (indexes.answers.counts(indexes.answers.find(queries.keys)) - hides).clamp(min=0)
    asked, single = (counts[slots] for counts in indexes.queries_by_slot)
    counts = [lengths, answers, indexes.roles.sizes[slots], indexes.roles.distinct[slots], asked]
    columns = [
        *(count.float().log1p() for count in counts),
        *(least, sums_by(owners, degrees, queries.size) / (lengths - 1)),
        *(least == 0, answers == 0, single / asked.clamp(min=1)),
        *(relative[0][:, 0], relative[0][:, -1], _signed_log(total - total_alone)[:, 0]),
    ]
    return candidates, torch.stack([column.float() for column in columns], 1)


def _signed_log(x: Tensor) -> Tensor:
    return x.abs().log1p_().copysign_(x)
