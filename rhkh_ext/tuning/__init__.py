"""A search over settings, on Optuna."""

from rhkh_ext.tuning.search import Tuning, tune

__all__ = ["Tuning", "tune"]
