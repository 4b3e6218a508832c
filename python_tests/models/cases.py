"""Every model and ablation, on a few facts of mixed arity."""

import numpy as np
import pytest
import torch

from rhkh_ext import Batch, Facts, Hypergraph, Settings
from rhkh_ext.models import MODELS, build_model
from rhkh_ext.models.ablations import ABLATIONS

BASELINES = [name for name in MODELS if name != "rhkh"]
NAMES = [*BASELINES, *ABLATIONS]
every_model = pytest.mark.parametrize("name", NAMES)

ENTITIES, ARITIES = 11, [2, 3, 5, 2]


def random_facts(count=12, entities=ENTITIES, arities=ARITIES):
    random, rows = np.random.default_rng(0), np.full((count, 1 + max(arities)), -1)
    for index, row in enumerate(rows):
        row[0] = index % len(arities)
        row[1 : 1 + arities[row[0]]] = random.integers(entities, size=arities[row[0]])
    return Facts.from_padded(rows)


def recipe(name):
    """The model's name and the settings that select `name`."""
    return ("rhkh", {"ablation": name}) if name in ABLATIONS else (name, {})


def build(name, facts=None, entities=ENTITIES, **changes):
    """A model in evaluation mode, and its training facts as a batch."""
    model, selection = recipe(name)
    settings = Settings().replace(MODELS[model].presets.get("default", {}))
    settings = settings.replace({"dim": 12, "filters": 2, **selection, **changes})
    graph = Hypergraph(random_facts() if facts is None else facts, entities)
    torch.manual_seed(0)
    built = build_model(MODELS[model], graph, settings).eval()
    built.graph = graph  # only the tests keep it there
    return built, Batch.of(graph.facts, graph)._replace(ids=torch.arange(len(graph.facts)))


def shaken(model):
    """Moves every weight off its start, where a missing term could hide as 0 or 1."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return model


def target_scores(model, batch):
    """`(queries, entities)`, as ranking sees them."""
    table = model.encode(model.graph)
    scores = table.new_full((len(batch.pick(batch.answers)), len(table)), torch.nan)
    for rows, queries, candidates, bias in model.targets(table, batch):
        scores[rows] = queries @ candidates.T + (0 if bias is None else bias)
    return scores
