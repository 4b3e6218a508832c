"""Filtered ranking."""

from rhkh_ext.evaluation.metrics import TIES, evaluate, mean_reciprocal_rank, summarise
from rhkh_ext.evaluation.ranker import Ranker
from rhkh_ext.graph.answers import KnownAnswers

__all__ = ["TIES", "KnownAnswers", "Ranker", "evaluate", "mean_reciprocal_rank", "summarise"]
