"""Each ablation removes its part of RHKH. N-TransE and N-DistMult are in test_scores.py."""

import copy

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from python_tests.models.cases import build, shaken, target_scores
from rhkh_ext import Settings, UserError
from rhkh_ext.models import MODELS
from rhkh_ext.models.ablations import ABLATIONS


def test_multi_gives_a_relations_slots_one_role():
    model, _ = build("multi")
    by_relation = shaken(model).roles.split(model.graph.arities)
    assert all(torch.equal(roles, roles[:1].expand_as(roles)) for roles in by_relation)
    assert len(model.roles.unique(dim=0)) == model.graph.num_relations


def test_shift_leaves_the_product_of_entity_and_role():
    model, batch = build("shift")
    entities, roles = torch.randn(2, len(batch.entities), model.settings.dim)
    assert_close(shaken(model).scorer.shift(entities, roles, batch.positions), entities * roles)


def test_r_adds_plain_entity_vectors():
    model, _ = build("r", layers=1)
    graph, (layer,) = shaken(model).graph, model.layers
    layer.spectral = False
    entities, scale = model.entities, graph.degree_scale()
    aggregated = torch.zeros_like(entities)
    for _, *row in graph.facts.padded().tolist():
        row = [entity for entity in row if entity >= 0]
        for position, receiver in enumerate(row):
            for sender in row[:position] + row[position + 1 :]:
                aggregated[receiver] += scale[receiver] * scale[sender] * entities[sender]

    order = -torch.arange(model.settings.dim)
    mixed = aggregated @ layer.neighbour_weight[:, order].T
    mixed = mixed + entities @ layer.self_weight[:, order].T
    expected = functional.layer_norm(mixed, mixed.shape[1:], layer.gain, layer.shift).tanh()
    assert_close(model.encode(model.graph), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ABLATIONS)
def test_a_copy_keeps_its_ablation(name):
    model, batch = build(name)
    assert_close(target_scores(copy.deepcopy(model), batch), target_scores(model, batch))


def test_only_rhkh_has_ablations():
    graph = build("multi")[0].graph
    with pytest.raises(UserError, match="HypE has no ablation 'shift'"):
        MODELS["hype"](graph, Settings(ablation="shift"))
