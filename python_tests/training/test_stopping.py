"""Default training stops once valid MRR levels off, and otherwise runs the epochs asked for."""

import dataclasses

import pytest

from python_tests.training.trainers import small_data, trainer
from rhkh_ext import train
from rhkh_ext.data import synthetic
from rhkh_ext.models import MODELS, RHKH
from rhkh_ext.presets import choose_settings
from rhkh_ext.training import trainer as trainer_module

LEVELS_OFF = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.904, 0.908, 0.95, 0.96]


def epochs_run(curve, **changes):
    run = trainer(**{"epochs": len(curve), "batch_size": 8} | changes)
    for epoch, mrr in enumerate(curve, 1):
        assert not run.finished
        run.history.append({"epoch": epoch, "valid_mrr": mrr})
        if run.finished:
            return epoch


def test_training_stops_when_the_recent_gain_is_small():
    assert epochs_run(LEVELS_OFF, min_gain=0.01) == 11
    assert epochs_run(LEVELS_OFF, min_gain=0) == 13


def test_a_flat_start_short_epochs_or_a_small_valid_do_not_stop_it():
    assert epochs_run([0.5] * 12, min_gain=0.01) == 8
    assert epochs_run(LEVELS_OFF, min_gain=0.01, batch_size=200) == 13
    few = dataclasses.replace(small_data(), valid=small_data().valid[:3])
    assert epochs_run(LEVELS_OFF, min_gain=0.01, data=few) == 13


@pytest.fixture(scope="module")
def medium():
    return synthetic(2400, 21_000)


def test_only_default_epochs_stop_early(medium):
    assert choose_settings(RHKH, medium).min_gain == 0.01
    assert choose_settings(RHKH, medium, changes={"epochs": 9, "min_gain": 0.5}).min_gain == 0.5
    for model, data, preset, changes in [
        (RHKH, medium, "default", {"epochs": 9}),
        (RHKH, medium, "default", {"schedule": "one-cycle"}),
        (RHKH, medium, "paper", {}),
        (MODELS["hype"], medium, "default", {}),
        (RHKH, small_data(), "default", {}),
    ]:
        assert choose_settings(model, data, preset, changes).min_gain == 0


def test_a_run_that_levelled_off_goes_on_when_given_epochs(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer_module, "RECENT_STEPS", 1)
    quick = {"dim": 4, "batch_size": 2000, "evidence": "off"}
    run = train(small_data(), out=tmp_path, min_gain=1, epochs=10, **quick)
    assert len(run.history) == len(train(out=tmp_path, resume=True).history) == 8
    assert len(train(out=tmp_path, resume=True, epochs=10).history) == 10


def test_another_loss_drops_the_sampling_that_the_data_would_get(medium):
    default, other = (choose_settings(RHKH, medium, changes=c) for c in ({}, {"loss": "bce"}))
    assert (default.loss, default.negatives, default.fanout) == ("sampled", 512, 128)
    assert (other.negatives, other.fanout) == (0, 0)
