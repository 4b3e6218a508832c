"""Fused operators with autograd. Each runs a native kernel where it has one, else its reference.

A module here holds one op: the public function, its PyTorch `reference`, and the registration of
the kernel of the same name in `csrc/`.
"""

from rhkh_ext.ops.adaptive_step import adaptive_step, adaptive_steps
from rhkh_ext.ops.backend import active_isa, available_isas, use_backend, use_isa
from rhkh_ext.ops.bilinear import bilinear
from rhkh_ext.ops.circular_correlation import circular_correlation
from rhkh_ext.ops.conv_features import conv_features
from rhkh_ext.ops.fourier import fourier
from rhkh_ext.ops.gather import gather
from rhkh_ext.ops.leave_one_out import leave_one_out
from rhkh_ext.ops.linear import linear
from rhkh_ext.ops.nconve_scores import Contexts, NConvEWeights, nconve_scores
from rhkh_ext.ops.norm_activate import norm_activate
from rhkh_ext.ops.rank import rank
from rhkh_ext.ops.rhnn_aggregate import rhnn_aggregate
from rhkh_ext.ops.softmax_loss import log_probabilities, softmax_loss
from rhkh_ext.ops.survey import survey
from rhkh_ext.ops.topk import topk
from rhkh_ext.ops.trace_bound import trace_bound

__all__ = [
    "Contexts",
    "NConvEWeights",
    "active_isa",
    "adaptive_step",
    "adaptive_steps",
    "available_isas",
    "bilinear",
    "circular_correlation",
    "conv_features",
    "fourier",
    "gather",
    "leave_one_out",
    "linear",
    "log_probabilities",
    "nconve_scores",
    "norm_activate",
    "rank",
    "rhnn_aggregate",
    "softmax_loss",
    "survey",
    "topk",
    "trace_bound",
    "use_backend",
    "use_isa",
]
