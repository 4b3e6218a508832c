"""Filtered ranking."""

from rhkh_ext.evaluation.known import KnownAnswers
from rhkh_ext.evaluation.metrics import TIES, evaluate, summarise
from rhkh_ext.evaluation.ranker import Ranker

__all__ = ["TIES", "KnownAnswers", "Ranker", "evaluate", "summarise"]
