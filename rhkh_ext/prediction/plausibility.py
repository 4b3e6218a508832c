"""How plausible whole facts are, on a scale that compares across relations and arities.

A fact is weighed against the chance that one of its cells was replaced at random. The odds of that
are the mean over cells of `q / p`, where `p` is the cell's probability given the others and `q` is
its chance as a random value of its column. So a cell that is always hard to guess, such as a date,
counts for little. If other relations exclude its own, its probability among those is also a
factor.
"""

from __future__ import annotations

import numpy as np
import torch

from rhkh_ext.data import Dataset, Facts
from rhkh_ext.data.facts import Ids
from rhkh_ext.prediction.judge import graph_ids, log_sums_by
from rhkh_ext.prediction.listing import Listing
from rhkh_ext.prediction.relations import Relations, best_of

UNIFORM = 0.75  # this share of wrong values ignores how frequent each value is


def plausibility(relations: Relations, facts: Facts, rows: Ids, data: Dataset) -> Listing:
    judge, starts = relations.judge, facts.offsets[:-1]
    indexes, owners = judge.indexes, torch.from_numpy(facts.owners)
    near = indexes.graph.with_stand_ins(facts)
    asked, logs, ranks, _ = judge.positions(near, rival_answers=True)
    distinct = indexes.roles.distinct[asked.slots].double().clamp(min=2)
    odds = (UNIFORM / distinct + (1 - UNIFORM) * judge.shares(asked)).log() - logs
    relation_logs, likeliest = relations.among_rivals(near)
    total = log_sums_by(owners, odds, len(facts)) - torch.from_numpy(np.log(facts.arities))
    score = torch.nn.functional.logsigmoid(-total) + relation_logs

    worst = best_of(facts.owners, odds.numpy())
    ids = judge.likeliest(near, worst, graph_ids(indexes, near))[0].numpy()
    is_unseen = indexes.degrees.numpy()[facts.entities] == 0
    is_unseen |= ~np.isin(facts.relations, indexes.graph.facts.relations)[facts.owners]
    values = {
        "score": score.float().numpy(),
        "worst_rank": np.maximum.reduceat(ranks.numpy(), starts),
        "worst_position": worst - starts,
        "worst_entity": facts.entities[worst],
        "suggestion": np.where(ids[:, 0] == facts.entities[worst], ids[:, 1], ids[:, 0]),
        "likelier_relation": np.where(likeliest == facts.relations, -1, likeliest),
        "known_in": data.split_of(facts),
        "row": rows,
        "unseen": np.logical_or.reduceat(is_unseen, starts),
    }
    return Listing(data.vocabulary, facts, values, np.arange(len(facts)))
