"""From names to queries, and from a ranker's ids back to names."""

from rhkh_ext.prediction.answers import Answerer, Prediction, Predictions
from rhkh_ext.prediction.queries import (
    candidate_ids,
    check_count,
    open_prefixes,
    query_with_values,
)

__all__ = [
    "Answerer",
    "Prediction",
    "Predictions",
    "candidate_ids",
    "check_count",
    "open_prefixes",
    "query_with_values",
]
