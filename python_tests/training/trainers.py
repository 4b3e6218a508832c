"""Small data sets and trainers."""

import functools

import torch

from rhkh_ext.data import synthetic
from rhkh_ext.distributed import ONE_PROCESS
from rhkh_ext.models import RHKH
from rhkh_ext.settings import Settings
from rhkh_ext.training import Trainer

# Switches off RHKH's refinements, so that a test can switch on only the one that it is about.
PLAIN = {
    "start": "random",
    "self_dropout": 0,
    "dropout": 0.3,
    "filters": 8,
    "feature_dropout": 0.3,
    "label_smoothing": 0.1,
    "norm_penalty": 0,
    "schedule": "one-cycle",
    "entity_rate": 1,
    "entity_momentum": 0.9,
    "role_rate": 1,
    "averaging": 0,
}
NO_DROPOUT = {"dropout": 0, "inner_dropout": 0, "feature_dropout": 0, "input_dropout": 0}


@functools.cache
def small_data():
    return synthetic(256, 1500, relations=4)


def trainer(device="cpu", data=None, group=ONE_PROCESS, **changes):
    small = {"dim": 24, "filters": 2, "epochs": 2, "batch_size": 200, "precision": "float32"}
    settings = Settings().replace(PLAIN | small | changes)
    return Trainer(RHKH, data or small_data(), settings, torch.device(device), group)


def fitted(device="cpu", **changes):
    result = trainer(device, **changes)
    list(result.fit())
    return result


def dense(gradients, parameters):
    """Each gradient at its parameter's full shape."""
    return {
        name: values
        if ids is None
        else torch.zeros_like(parameters[name]).index_copy(0, ids, values)
        for name, (values, ids) in gradients.items()
    }
