import math

import pytest
import torch

from python_tests.product.small import DATA, TINY
from rhkh_ext import Settings
from rhkh_ext.evaluation import Ranker, evaluate
from rhkh_ext.models import RHKH
from rhkh_ext.training import Trainer
from rhkh_ext.training.averaging import Average


def averaged(values, memory, steps_per_epoch):
    model = torch.nn.Linear(1, 1, bias=False)
    average = Average(model, memory, steps_per_epoch)
    for step, value in enumerate(values, 1):
        model.weight.data.fill_(value)
        average.after_step(step)
    with average.in_place():
        mean = model.weight.item()
    assert model.weight.item() == values[-1]
    return mean


@pytest.mark.parametrize("steps_per_epoch", [1, 10, 500])
def test_forgets_by_a_factor_of_e_in_its_memory(steps_per_epoch):
    values = [1.0] * 1000 + [0.0] * 500
    assert averaged(values, 500, steps_per_epoch) == pytest.approx(1 / math.e, abs=0.02)


def test_starts_as_the_plain_mean_and_holds_nothing_of_the_initial_weights():
    assert averaged([1.0, 2.0, 6.0], 1000, 1) == pytest.approx(3.0)


@pytest.mark.parametrize("memory", [0, 0.01])
def test_with_no_memory_it_is_the_last_weights(memory):
    assert averaged([1.0, 2.0, 6.0], memory, 3) == 6.0


def test_the_average_is_validated_and_kept_and_does_not_steer_training(hardware):
    plain, trainer = (Trainer(RHKH, DATA, Settings(**TINY, averaging=a), hardware) for a in (0, 1))
    assert [r["loss"] for r in trainer.fit()] == [r["loss"] for r in plain.fit()]
    assert not torch.equal(trainer.average.weights["entities"], plain.model.entities)
    assert [r["valid_mrr"] for r in trainer.history] != [r["valid_mrr"] for r in plain.history]
    trainer.restore_best()
    kept = evaluate(Ranker(trainer.model), trainer.valid_facts, trainer.known)
    assert kept["mrr"] == max(record["valid_mrr"] for record in trainer.history)
