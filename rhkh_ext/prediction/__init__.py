"""From names to queries, and from a ranker's ids back to names."""

from rhkh_ext.prediction.queries import (
    Prediction,
    candidate_ids,
    check_count,
    named_query,
    open_prefixes,
)

__all__ = ["Prediction", "candidate_ids", "check_count", "named_query", "open_prefixes"]
