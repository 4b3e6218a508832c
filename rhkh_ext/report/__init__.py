"""A run's results as one HTML page, which needs no script and no other file."""

from rhkh_ext.report.examples import draw_examples
from rhkh_ext.report.page import render

__all__ = ["draw_examples", "render"]
