import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rhkh_ext
from python_tests.ops.oracle import random_graph
from rhkh_ext.graph.thinning import thinned
from rhkh_ext.models import MODELS
from rhkh_ext.presets import choose_settings
from rhkh_ext.training import Trainer


def wide_table(rows=1500):
    """The size follows from the species, and the state from the airport."""
    bird, port, *noise = np.random.default_rng(0).integers(30, size=(5, rows))
    cells = {"bird": bird, "size": bird % 3, "port": port, "state": port % 7}
    cells |= dict(zip(["plane", "phase", "crew"], noise, strict=True))
    return pd.DataFrame({name: [f"{name}{i}" for i in ids] for name, ids in cells.items()})


@given(arities=st.lists(st.integers(2, 9), min_size=1, max_size=3), share=st.sampled_from([0, 1]))
def test_a_thinned_fact_is_a_part_of_the_whole_one(arities, share):
    graph = random_graph(arities, 40, 20)
    whole, thin = graph.facts, thinned(graph.facts, graph, share, np.random.default_rng(0))
    assert (thin.entities == whole.entities[whole.offsets[thin.owners] + thin.roles]).all()
    assert (thin.arities >= 2).all()
    assert ((thin.arities < whole.arities) == (whole.arities > 2) * share).all()


def test_it_is_on_for_wide_tables_and_gaps_only():
    def rate(table):
        data = rhkh_ext.load_dataset(table, relation="r")
        return choose_settings(MODELS["rhkh"], data).role_dropout

    narrow = wide_table(200)[["bird", "port", "plane"]]
    assert rate(wide_table(200)) > 0 == rate(narrow)
    assert rate(narrow.assign(port=narrow.port.where(narrow.index % 5 > 0))) > 0


@pytest.mark.parametrize("padded", [False, True])
def test_batches_lose_roles_and_padded_ones_keep_their_shape(padded):
    data = rhkh_ext.load_dataset(wide_table(200), relation="r")
    settings = choose_settings(MODELS["rhkh"], data, changes={"dim": 8})
    trainer = Trainer(MODELS["rhkh"], data, settings, torch.device("cpu"))
    trainer.step.padded = padded
    sizes = set()
    for seed in range(3):
        batches = list(map(trainer.step._batch, trainer.batches(np.random.default_rng(seed))))
        kept = sum(int((batch.answers >= 0).sum()) for batch in batches)
        assert 0.7 < kept / len(data.train.entities) < 0.95
        sizes |= {len(batch.answers) for batch in batches}
    assert (len(sizes) == 1) == padded


def test_a_sparse_query_gets_a_sure_and_right_answer():
    run = rhkh_ext.train(wide_table(), relation="r", dim=32, epochs=8)
    best = [run.predict("r", {"bird": f"bird{i}", "size": "?"})[0] for i in range(30)]
    assert [p.entity for p in best] == [f"size{i % 3}" for i in range(30)]
    assert np.mean([p.probability for p in best]) > 0.9
    guess = run.predict("r", {"bird": "bird0", "state": "?"})[0]
    assert guess.entity.startswith("state") and guess.probability < 0.5
