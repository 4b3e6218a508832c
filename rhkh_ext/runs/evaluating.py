"""Settles which facts `Run.evaluate` ranks, the graph that answers them, and what is filtered."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from rhkh_ext.data import SPLITS, Facts, ReadOptions
from rhkh_ext.data.hashing import absent_from, distinct
from rhkh_ext.data.options import Options, check_choice
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation import KnownAnswers
from rhkh_ext.graph.neighbours import is_large
from rhkh_ext.prediction import check_count
from rhkh_ext.runs import growing

if TYPE_CHECKING:
    from rhkh_ext.runs.run import Run

log = logging.getLogger("rhkh_ext")


def known_answers(run: Run) -> KnownAnswers:
    """Indexes the run's three splits and its aux facts."""
    facts = Facts.concatenate([*run.data.splits.values(), run.data.aux])
    return KnownAnswers(facts, run.graph)


def prepare(
    run: Run,
    facts: Any,
    graph: Any,
    split: str | None,
    limit: int | None,
    skip_unknown: bool,
    options: ReadOptions,
) -> tuple[Run, Facts, KnownAnswers]:
    """Gives the run to rank with, the facts to rank, and the answers to filter out."""
    if facts is not None and split is not None:
        raise UserError("give `facts` or `split`, not both")
    if limit is not None:
        check_count("limit", limit)
    ranking, given, read = run, None, None
    if graph is not None:
        ranking, given, read = _read_graph(run, graph, facts, skip_unknown, options)
    elif facts is not None:
        ranking, read, _ = growing.read_facts(run, facts, skip_unknown, options)
    if read is None:
        Options.of(options)  # a misspelt keyword must not pass unnoticed
        check_choice("split", split or "test", SPLITS)
        chosen = run.data.splits[split or "test"]
        ranking = _without(ranking, given, chosen, run.data.test)
    else:
        chosen = distinct(read)
        if repeats := len(read) - len(chosen):
            log.warning("%s duplicate fact(s), counted once", f"{repeats:,}")
        if seen := int((run.data.split_of(chosen[:limit]) == 0).sum()):
            log.warning("%s fact(s) are also in train, which flatters results", f"{seen:,}")
        ranking = _without(ranking, given, chosen)
    more = [part for part in (given, read) if part is not None]
    if not more and not is_large(run.graph.num_entities, len(run.graph.entities)):
        return ranking, chosen[:limit], run.known  # which later calls can use again
    parts = [*ranking.data.splits.values(), ranking.data.aux, *more]
    return ranking, chosen[:limit], KnownAnswers.for_ranking(chosen[:limit], parts, ranking.graph)


def _read_graph(
    run: Run, graph: Any, facts: Any, skip_unknown: bool, options: ReadOptions
) -> tuple[Run, Facts, Facts | None]:
    """Reads another graph and any facts to rank, and makes room for their new entities."""
    from rhkh_ext.data.lookup import read_with_new_entities  # imports pyarrow

    reading = run.data.read_options, options, skip_unknown
    vocabulary, given = read_with_new_entities(graph, run.data.vocabulary, *reading)
    if facts is not None:
        vocabulary, facts = read_with_new_entities(facts, vocabulary, *reading)
    return growing.with_entities(run, vocabulary, given), distinct(given), facts


def _without(run: Run, graph: Facts | None, *held_out: Facts) -> Run:
    """Gives the run over `graph`, or else over train and aux, without the `held_out` facts."""
    data = run.data
    if graph is None and not len(data.aux):
        return run
    offered = data.aux if graph is None else graph
    kept = absent_from(Facts.concatenate(held_out), offered)
    if count := len(offered) - len(kept):
        log.warning("left %s fact(s) out of the graph, since they are held out", f"{count:,}")
    if graph is None:
        log.info("the graph has train and %s aux or added fact(s)", f"{len(kept):,}")
        return growing.over(run, Facts.concatenate([data.train, kept]))
    run = growing.over(run, kept)
    run.trained = growing.entities_in(kept[data.split_of(kept) == 0], data)
    return run
