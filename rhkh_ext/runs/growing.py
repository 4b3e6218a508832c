"""Runs that answer from more facts, or from other facts, than their model was trained on."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rhkh_ext.data import Dataset, Facts, ReadOptions, Vocabulary
from rhkh_ext.data.facts import Ids
from rhkh_ext.data.hashing import absent_from, distinct, repeats_in
from rhkh_ext.data.merging import restate_dataset
from rhkh_ext.data.options import Notes
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.hardware import on_backend
from rhkh_ext.models import Model, build_model
from rhkh_ext.runs.recipe import Recipe
from rhkh_ext.training.seeding import seeded, with_autograd

if TYPE_CHECKING:
    from rhkh_ext.runs.run import Run


def blank_model(recipe: Recipe, graph: Hypergraph, backend: str | None) -> Model:
    """Uses the cheapest initialisation, since the caller replaces the weights."""
    with on_backend(backend), seeded(0):
        model = build_model(recipe.model, graph, recipe.settings.replace({"start": "random"}))
    model.settings = recipe.settings
    return model


def graph_facts(data: Dataset, *held_out: Facts) -> Facts:
    """Gives train, and the facts of aux that are not `held_out`."""
    aux = absent_from(Facts.concatenate([Facts.empty(), *held_out]), data.aux)
    return Facts.concatenate([data.train, aux])


def entities_in(facts: Facts, data: Dataset) -> torch.Tensor:
    return torch.tensor(facts.entities).bincount(minlength=data.num_entities) > 0


def over(run: Run, facts: Facts) -> Run:
    """Gives the same run, answering from `facts`."""
    graph = Hypergraph.of(replace(run.data, train=facts))
    return replace(run, graph=graph.to(run.graph.device))


def with_aux(run: Run) -> Run:
    """Adds aux to the graph, which must never hold a valid or test fact."""
    data = run.data
    return over(run, graph_facts(data, data.valid, data.test)) if len(data.aux) else run


def with_all_facts(run: Run) -> Run:
    """Adds the rest of aux to the graph, and the splits that the user did not supply."""
    data = run.data
    more = Facts.concatenate([data.aux, *(data.splits[split] for split in data.drawn)])
    facts = Facts.concatenate([data.train, distinct(more)])
    return over(run, facts) if len(facts) > len(run.graph.facts) else run


@with_autograd()
def with_entities(run: Run, vocabulary: Vocabulary, facts: Facts) -> Run:
    """Makes room for the entities that `vocabulary` adds. The caller gives the run a new graph.

    They get no vector of their own, and nor do those of `facts` that train lacks. An encoder knows
    them by their neighbours alone, and a model without one treats them as an average entity.
    """
    data, count = replace(run.data, vocabulary=vocabulary), run.data.num_entities
    is_new = np.arange(data.num_entities) >= count
    is_new[facts.entities] = True
    is_new[data.train.entities] = False
    if not is_new.any():
        return run
    model = blank_model(run.recipe, Hypergraph.of(data), run.backend)
    weights, new_rows = run.model.state_dict(), torch.from_numpy(is_new)
    for name in (name for name in weights if model.rows.get(name) == "entity"):
        old = weights[name].cpu()
        weights[name] = torch.cat([old, old.new_empty(len(is_new) - count, *old.shape[1:])])
        is_encoded = name == "entities" and len(model.layers)
        weights[name][new_rows] = 0 if is_encoded else old[~new_rows[:count]].mean(0)
    model.load_state_dict(weights)
    return replace(run, model=model.to(run.graph.device).eval(), data=data)


def with_names(run: Run, vocabulary: Vocabulary) -> Run:
    """Lets queries name the entities that `vocabulary` adds, which are in no fact."""
    if vocabulary is run.data.vocabulary:
        return run
    grown = with_entities(run, vocabulary, Facts.empty())
    return run if grown is run else over(grown, run.graph.facts)


def read_facts(
    run: Run, source: Any, skip_unknown: bool, options: ReadOptions
) -> tuple[Run, Facts, Ids]:
    """Gives the run with room for any new dates and numbers, the facts, and each fact's row."""
    from rhkh_ext.data.lookup import read_numbered_facts  # imports pyarrow

    vocabulary, like = run.data.vocabulary, run.data.read_options
    vocabulary, facts, rows = read_numbered_facts(
        source, vocabulary, like, skip_unknown, options, run.graph.values.accepts
    )
    return with_names(run, vocabulary), facts, rows


def with_facts(run: Run, source: Any, options: ReadOptions) -> Run:
    """Adds the facts to aux. Only entities may be new, so every id and slot stays as it is."""
    from rhkh_ext.data.lookup import read_with_new_entities  # imports pyarrow

    old, advice = run.data, "To learn a new relation, column or qualifier, give `epochs`"
    vocabulary, read = read_with_new_entities(
        source, old.vocabulary, old.read_options, options, advice=advice
    )
    facts, notes = absent_from(graph_facts(old), distinct(read)), Notes(list(old.notes))
    notes.tell(
        f"added {len(facts):,} new fact(s) and {len(vocabulary.entities) - old.num_entities:,} "
        "new entities, with no training"
    )
    grown = with_entities(run, vocabulary, facts)
    data = replace(grown.data, aux=Facts.concatenate([old.aux, facts]), notes=notes.lines)
    return with_aux(replace(grown, data=data.with_repeats(repeats_in(read)), path=None))


def with_learnt_facts(run: Run, source: Any, options: ReadOptions, epochs: int) -> Run:
    """Trains on aux and the new facts too. Valid and test stay as they are, and stay held out."""
    from rhkh_ext.runs.training import train
    from rhkh_ext.runs.warm_start import read_beside

    given = read_beside(run.data, source, options)
    old = restate_dataset(run.data, given.vocabulary)
    more = distinct(Facts.concatenate([old.aux, *given.splits.values(), given.aux]))
    splits = old.split_of(more)
    learnt = Facts.concatenate([old.train, more[splits == len(old.splits)]])
    data = replace(old, train=learnt, aux=more[splits > 0]).with_repeats(given.repeats)
    return train(data, warm_start=run, epochs=epochs, device=run.graph.device, backend=run.backend)
