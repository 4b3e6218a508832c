"""Judges whole facts with one ranker. A fact of the graph never supports itself.

A model's raw scores do not compare across queries, because each query's are free to shift by a
constant. So every position is opened in turn, and a fact is judged by its entities' probabilities.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.data.hashing import Hashes, fact_hashes
from rhkh_ext.evaluation import KnownAnswers, Ranker
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import sums_by
from rhkh_ext.graph.queries import Queries
from rhkh_ext.prediction.answers import ONE_ANSWER_SHARE

UNANSWERED = 0.5  # how many answers a query is expected to have, if none is known


class Positions(NamedTuple):
    """How each position's entity stands, when the rest of its fact is given."""

    asked: Queries
    logs: Tensor  # its log-probability
    ranks: Tensor  # its worst rank among ties
    others: Tensor  # how many other answers are known


@dataclass(frozen=True)
class Judge:
    ranker: Ranker
    indexes: Indexes
    known: KnownAnswers

    def positions(self, facts: Facts, *, rival_answers: bool = False) -> Positions:
        """The graph's other answers do not compete, and are left out of each softmax.

        With `rival_answers`, all other known answers are left out, but where a role takes one
        answer they do compete.
        """
        hidden, answers = graph_ids(self.indexes, facts), self.indexes.answers
        asked = Queries.of(facts, self.ranker.graph, hidden)
        others = answers.counts(answers.find(asked.keys)) - (asked.hidden >= 0).long()
        afresh = (self.single_shares(asked.slots) >= ONE_ANSWER_SHARE) & rival_answers
        known = self.known if rival_answers else answers
        found = self.ranker.survey(facts, known, hidden=hidden, afresh=afresh).shifted
        return Positions(asked, found.log_probability, found.worst, others)

    def single_shares(self, slots: Tensor) -> Tensor:
        """The share of each slot's queries that have just one answer. It is always below 1."""
        total, single = (counts[slots].double() for counts in self.indexes.queries_by_slot)
        return single / (total + 1)

    def missing(self, slots: Tensor, counts: Tensor) -> Tensor:
        """Estimates, up to a factor, how many answers a query lacks if `counts` are known.

        This is absolute discounting. A query with many answers tends to gain more, and one whose
        role takes one answer gains none.
        """
        return (counts - self.single_shares(slots)).where(counts > 0, UNANSWERED)

    def shares(self, asked: Queries) -> Tensor:
        """How often each query's answer fills its role, as a smoothed share."""
        roles, own = self.indexes.roles, (asked.hidden >= 0).double()
        return (roles.count(asked.answers, asked.slots) - own + 0.5) / (
            roles.sizes[asked.slots] + 1
        )


def graph_ids(indexes: Indexes, facts: Facts) -> Ids:
    """Gives each fact's id in the graph, or -1."""
    (hashes, order), wanted = indexes.derived(_sorted_hashes), fact_hashes(facts)
    places = np.searchsorted(hashes, wanted).clip(max=len(order) - 1)
    return np.where(hashes[places] == wanted, order[places], -1)


def _sorted_hashes(indexes: Indexes) -> tuple[Hashes, Ids]:
    hashes = fact_hashes(indexes.graph.facts)
    return hashes[order := hashes.argsort()], order


def mean_by_fact(facts: Facts, values: Tensor) -> Tensor:
    sums = sums_by(torch.from_numpy(facts.owners), values, len(facts))
    return sums / torch.from_numpy(facts.arities)


def log_sums_by(groups: Tensor, logs: Tensor, count: int) -> Tensor:
    """Gives the log-sum-exp of each group."""
    peaks = logs.new_full((count,), -torch.inf).scatter_reduce(0, groups, logs, "amax")
    return peaks + sums_by(groups, (logs - peaks[groups]).exp(), count).log()
