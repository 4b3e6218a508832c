"""A trained model with its data: training one, keeping it in a folder, and using it."""

from rhkh_ext.runs.loading import load_run
from rhkh_ext.runs.run import Run
from rhkh_ext.runs.training import train

__all__ = ["Run", "load_run", "train"]
