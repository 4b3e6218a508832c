"""RHKH's two parts, as ordinary modules."""

from rhkh_ext.nn.nconve import NConvE
from rhkh_ext.nn.open_facts import OpenFacts
from rhkh_ext.nn.parameters import normal_table, role_table, xavier_table
from rhkh_ext.nn.rhnn import RHNNLayer

__all__ = ["NConvE", "OpenFacts", "RHNNLayer", "normal_table", "role_table", "xavier_table"]
