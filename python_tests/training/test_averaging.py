import pytest
import torch

from python_tests.product.small import DATA, TINY
from python_tests.training.trainers import PLAIN
from rhkh_ext import Settings
from rhkh_ext.evaluation import Ranker, evaluate
from rhkh_ext.models import RHKH
from rhkh_ext.training import Trainer
from rhkh_ext.training.averaging import Average


def averaged(values, share, steps_per_epoch):
    model = torch.nn.Linear(1, 1, bias=False)
    average = Average(model, share, steps_per_epoch)
    for step, value in enumerate(values, 1):
        model.weight.data.fill_(value)
        average.after_step(step)
    with average.in_place():
        mean = model.weight.item()
    assert model.weight.item() == values[-1]
    return mean


@pytest.mark.parametrize("steps_per_epoch", [1, 7, 200, 1400])
def test_early_steps_weigh_by_a_power_of_their_share(steps_per_epoch):
    values = [1.0] * 1120 + [0.0] * 280
    assert averaged(values, 0.2, steps_per_epoch) == pytest.approx(0.8**5, abs=0.03)


def test_a_share_of_1_is_the_plain_mean_and_holds_nothing_of_the_initial_weights():
    assert averaged([1.0, 2.0, 6.0], 1, 1) == pytest.approx(3.0)


@pytest.mark.parametrize("share", [0, 1e-9])
def test_with_no_share_it_is_the_last_weights(share):
    assert averaged([1.0, 2.0, 6.0], share, 3) == 6.0


def test_the_average_is_validated_and_kept_and_does_not_steer_training(hardware):
    plain, trainer = (
        Trainer(RHKH, DATA, Settings(**PLAIN | TINY | {"averaging": a}), hardware) for a in (0, 1)
    )
    assert [r["loss"] for r in trainer.fit()] == [r["loss"] for r in plain.fit()]
    assert not torch.equal(trainer.average.weights["entities"], plain.model.entities)
    assert [r["valid_mrr"] for r in trainer.history] != [r["valid_mrr"] for r in plain.history]
    trainer.restore_best()
    kept = evaluate(Ranker(trainer.model, trainer.graph), trainer.valid_facts, trainer.known)
    assert kept["mrr"] == max(record["valid_mrr"] for record in trainer.history)
