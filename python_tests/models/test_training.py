"""Every model through the same training, checkpoints and prediction."""

import pytest
import torch
from torch.testing import assert_close

import rhkh_ext
from examples import own_model
from python_tests.models.cases import BASELINES, build, every_model, random_facts, recipe, shaken
from python_tests.training.test_trainer import HostReads
from rhkh_ext import Settings
from rhkh_ext.data import synthetic
from rhkh_ext.graph.batch import FactTable
from rhkh_ext.ops import checks
from rhkh_ext.training.losses import LOSSES

DATA = synthetic(128, 600, relations=4)
SMALL = {"dim": 16, "filters": 2, "batch_size": 128}
NO_DROPOUT = {name: 0 for name in Settings().to_json() if name.endswith("dropout")}


@every_model
def test_learns_and_comes_back_from_its_folder(name, hardware, tmp_path):
    model, selection = recipe(name)
    quick = {"epochs": 6, "validate_every": 6, "learning_rate": 0.05, "device": hardware}
    run = rhkh_ext.train(DATA, model, out=tmp_path, **SMALL, **NO_DROPOUT, **quick, **selection)
    mrr = run.evaluate(split="train")["mrr"]
    assert mrr > 0.15  # chance is 0.04

    loaded = rhkh_ext.load_run(tmp_path, device=hardware)
    assert loaded.evaluate(split="train")["mrr"] == mrr
    names, arity = DATA.vocabulary.entities, DATA.arities[1]
    query = DATA.vocabulary.relations[1], [None, *names[: arity - 1]]
    assert loaded.predict(*query, top=3) == run.predict(*query, top=3)


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("choice", [{"preset": "paper"}, {"layers": 1}], ids=["paper", "rhnn"])
def test_the_paper_preset_and_the_encoder_lower_the_loss(name, choice):
    run = rhkh_ext.train(DATA, name, epochs=3, **SMALL, **choice)
    assert run.history[-1]["loss"] < run.history[0]["loss"]


@every_model
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_reaches_every_weight(name, loss):
    model, batch = build(name, layers=1, loss=loss, negatives=3)
    LOSSES[loss](model.train(), model.encode(model.graph), batch).backward()
    for key, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), key


@every_model
def test_padding_changes_no_gradient(name):
    model, batch = build(name, **NO_DROPOUT)
    shaken(model)
    table = FactTable(model.graph.facts, model.graph)
    ids = torch.tensor([*range(table.padding + 1), table.padding])
    # An epoch's last batch may be mostly padding: enough to overflow a product over all of it.
    padded = table.batch(ids, len(batch.entities) + 2000, padded=True)
    losses = (
        LOSSES["softmax"](model.train(), model.encode(model.graph), each)
        for each in (batch, padded)
    )
    plain, actual = (torch.autograd.grad(loss, list(model.parameters())) for loss in losses)
    assert_close(actual, plain, rtol=1e-3, atol=1e-5)


@every_model
def test_static_shapes_means_that_the_host_reads_nothing(name, monkeypatch):
    model, batch = build(name)
    model.encode(model.graph)  # builds the graph's plans
    monkeypatch.setattr(checks, "can_read", lambda _: False)  # as while a graph is recorded
    with HostReads() as reads:
        LOSSES["softmax"](model.train(), model.encode(model.graph), batch).backward()
    assert model.static_shapes == (reads.found == []), reads.found


@every_model
@pytest.mark.parametrize("layers", [0, 1])
def test_facts_of_67_entities_start_with_usable_gradients(name, layers):
    facts = random_facts(4, entities=300, arities=[67])
    model, batch = build(name, facts, entities=300, dim=32, layers=layers)
    LOSSES["softmax"](model.train(), model.encode(model.graph), batch).backward()
    # Adam's epsilon is 1e-8, and it squares the gradient.
    assert 1e-5 < model.entities.grad.abs().max() < 1e3


def test_the_example_model_learns():
    assert own_model.main("demo", epochs=5) > 0.2
