"""Evidence: what the training facts say about a query, combined with any model's scores.

docs/evidence.md describes the parts. To add a source, write a `Source` in a file of its own, with
its kernel, and list it in `evidence.SOURCES`.
"""

from rhkh_ext.evidence.evidence import Evidence
from rhkh_ext.evidence.fitting import fit_evidence
from rhkh_ext.evidence.ranker import EvidenceRanker

__all__ = ["Evidence", "EvidenceRanker", "fit_evidence"]
