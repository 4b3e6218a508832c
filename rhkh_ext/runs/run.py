"""A trained model with the names and facts that it needs to answer queries."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TextIO, Unpack

import torch

from rhkh_ext.data import SPLITS, Dataset, Facts, ReadOptions, Vocabulary
from rhkh_ext.data.names import show_all
from rhkh_ext.data.options import Options, check_choice
from rhkh_ext.distributed import ONE_PROCESS, ProcessGroup
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation import KnownAnswers, Ranker, evaluate
from rhkh_ext.evaluation.metrics import THRESHOLDS
from rhkh_ext.evidence import Evidence, EvidenceRanker
from rhkh_ext.evidence.explanations import Explainer, Explanation
from rhkh_ext.evidence.inductive import InductiveRanker
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.hardware import on_backend
from rhkh_ext.models import Model
from rhkh_ext.prediction import (
    Answerer,
    Prediction,
    Predictions,
    candidate_ids,
    check_count,
    open_prefixes,
    query_with_values,
)
from rhkh_ext.prediction.answers import Answers, unseen_names
from rhkh_ext.prediction.cells import Cells
from rhkh_ext.prediction.grouping import by_open_column
from rhkh_ext.prediction.judge import Judge, graph_ids
from rhkh_ext.prediction.queries import asks_relation, check_probability, joining_facts, listed_ids
from rhkh_ext.prediction.relations import Relations, fit_weights, rank_relations
from rhkh_ext.runs import evaluating, growing
from rhkh_ext.runs.embeddings import KINDS, Embeddings, export, parameter_rows
from rhkh_ext.runs.folder import RunFolder
from rhkh_ext.runs.recipe import Recipe, name_of
from rhkh_ext.runs.reporting import write_report
from rhkh_ext.settings import Settings
from rhkh_ext.training.trainer import Record

log = logging.getLogger("rhkh_ext")
PathLike = str | os.PathLike[str]
_TAKEN = "choose another folder, or pass `overwrite=True`"


@dataclass(eq=False, repr=False)
class Run:
    """What `train` and `load_run` return. `model` has the weights of the best epoch.

    `graph`, `indexes` and `ranker` see no valid or test fact. Predictions use those of `whole`.
    """

    model: Model
    graph: Hypergraph
    data: Dataset
    recipe: Recipe
    history: list[Record]
    metrics: dict[str, Any]  # as in metrics.json
    path: Path | None = None
    backend: str | None = None
    evidence: Evidence | None = None
    _rankers: dict[tuple[str | None, int | None], Ranker] = field(default_factory=dict, init=False)
    _known_by_relation: dict[int, KnownAnswers] = field(default_factory=dict, init=False)
    _relation_weights: dict[tuple[Any, ...], torch.Tensor] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"Run({name_of(self.recipe.model)}, {len(self.history)} epochs, {self.data})"

    @property
    def settings(self) -> Settings:
        return self.recipe.settings

    @cached_property
    def known(self) -> KnownAnswers:
        """The facts of all three splits, and of aux."""
        return evaluating.known_answers(self)

    @property
    def whole(self) -> Run:
        """This run over all the user's facts: also valid and test, unless the user split them."""
        if "_whole" not in vars(self):  # None stands for this run, which must not refer to itself
            whole = growing.with_all_facts(self)
            self._whole = None if whole is self else whole
        return self._whole or self

    @cached_property
    def indexes(self) -> Indexes:
        return Indexes(self.graph)

    @cached_property
    def trained(self) -> torch.Tensor:
        """Says which entities are in a training fact that the graph still has."""
        return growing.entities_in(self.data.train, self.data)

    def _known_of(self, relation: int) -> KnownAnswers:
        """Indexes one relation's facts. That serves one query, and is much quicker than `known`."""
        if relation not in self._known_by_relation:
            parts = [*self.data.splits.values(), self.data.aux]
            parts = [facts[facts.relations == relation] for facts in parts]
            known = KnownAnswers(Facts.concatenate(parts), self.graph)
            self._known_by_relation[relation] = known
        return self._known_by_relation[relation]

    def ranker(
        self, scoring: str | None = None, rerank: int | None = None, evidence: bool = True
    ) -> Ranker:
        """Gives a ranker, with the run's evidence unless `evidence=False`. It encodes only once."""
        if rerank is not None:
            check_count("rerank", rerank)
        if (scoring, rerank) not in self._rankers:
            self._check_weights()
            with on_backend(self.backend):
                self._rankers[scoring, rerank] = Ranker(
                    self.model, self.graph, scoring, rerank=rerank
                )
        plain = self._rankers[scoring, rerank]
        if evidence and self.evidence is not None and plain.scores_as_trained:
            parts = plain, self.evidence, self.indexes, self.data.valid
            if self.evidence.graph_combiner is None:
                return EvidenceRanker(*parts)
            return InductiveRanker(*parts, self.trained)
        return plain

    def add(
        self,
        facts: Any,
        *,
        epochs: int | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        **options: Unpack[ReadOptions],
    ) -> Run:
        """Gives a new run that also knows `facts` and their new entities. This one is unchanged.

        Nothing is trained unless `epochs` is given. With `out` the new run is saved there.
        """
        if out is not None:
            RunFolder(out).check_free(overwrite, _TAKEN)
        if epochs is None:
            run = growing.with_facts(self, facts, options)
        else:
            check_count("epochs", epochs)
            run = growing.with_learnt_facts(self, facts, options, epochs)
        if out is not None:
            run.path = run.save(out, overwrite=overwrite)
        return run

    def evaluate(
        self,
        facts: Any = None,
        *,
        graph: Any = None,
        split: str | None = None,
        scoring: str | None = None,
        rerank: int | None = None,
        evidence: bool = True,
        ties: str = "realistic",
        limit: int | None = None,
        positions: Sequence[int | str] | str | None = None,
        candidates: Iterable[str] | None = None,
        min_probability: float | None = None,
        group: ProcessGroup = ONE_PROCESS,
        skip_unknown: bool = False,
        **options: Unpack[ReadOptions],
    ) -> dict[str, Any]:
        """Filtered ranking of the test split, another `split`, or a file, frame or list of `facts`.

        The run's three splits are filtered out, and so are `facts`. `limit` takes the first facts.
        `positions` ranks only these columns, by name or by number from 0. `min_probability` is one
        more threshold to give precision and coverage at. `graph` has facts to answer from in place
        of the run's own. They are filtered out too, and they and `facts` may hold new entities.
        With `candidates`, only the positions that hold one of those are ranked, and among those.
        """
        run, chosen, known = evaluating.prepare(
            self, facts, graph, split, limit, skip_unknown, options
        )
        if isinstance(positions, str | int):
            positions = str(positions).split(",")
        check_probability(min_probability or 0)
        ids = None if candidates is None else listed_ids(run.data.vocabulary, candidates)
        thresholds = THRESHOLDS if min_probability is None else (*THRESHOLDS, min_probability)
        with on_backend(self.backend):
            ranker = run.ranker(scoring, rerank, evidence)
            return evaluate(
                ranker,
                chosen,
                known,
                ties=ties,
                positions=positions,
                candidates=ids,
                thresholds=thresholds,
                group=group,
            )

    def predict(
        self,
        relation: str,
        entities: Sequence[str | None] | Mapping[str, str | None],
        top: int = 10,
        *,
        candidates: Iterable[str] | None = None,
        include_known: bool | None = None,
        scoring: str | None = None,
        rerank: int | None = None,
        evidence: bool = True,
    ) -> Predictions:
        """The best entities for the one position that is None, best first.

        `entities` is a list, or a mapping from the table's column names. `candidates` names the
        only entities to consider. An entity that completes a fact of train, valid or test is known.
        If the role takes one answer, the known one comes first. Other known answers are listed only
        with `include_known=True`, and none is with False. If `relation` is "?", the relations that
        could join the entities are ranked in the same way.
        """
        if asks_relation(self.data.vocabulary, relation):
            check_count("top", top)
            is_value = self.graph.values.accepts
            names, facts = joining_facts(self.data.vocabulary, entities, candidates, is_value)
            relations = self._relations(scoring, rerank, evidence, names)
            return self._predict_relation(relations, facts, top, include_known)
        run, query = self.whole._read_query(relation, entities)
        ranker, vocabulary = run.ranker(scoring, rerank, evidence), run.data.vocabulary
        known = self._known_of(int(query.relations[0]))
        found = run._answering(
            ranker, known, top, candidates, include_known, None, self.data.vocabulary
        )(query)
        rows = zip(*(column[0].tolist() for column in found[:4]), strict=True)
        best = (Prediction(vocabulary.cells[i], *rest) for i, *rest in rows if i >= 0)
        known_names, unseen = found.known_names(0, vocabulary), found.unseen.get(0, [])
        return _warned(Predictions(best, known_names, unseen, _nearest(run.graph, query)))

    def _predict_relation(
        self, relations: Relations, facts: Facts, top: int, include_known: bool | None
    ) -> Predictions:
        indexes = relations.judge.indexes
        names = indexes.graph.vocabulary
        assert names is not None
        is_known = (self.data.split_of(facts) < len(SPLITS)) | (graph_ids(indexes, facts) >= 0)
        with on_backend(self.backend):
            best = rank_relations(relations, facts, is_known, include_known)[:top]
        unseen = unseen_names(indexes, names, facts[:1]).get(0, [])
        unseen = [name for name in unseen if name not in names.relation_ids]
        known = [names.relations[r] for r in facts.relations[is_known]]
        return _warned(Predictions(best, known, unseen, _nearest(indexes.graph, facts[:1])))

    def _relations(
        self,
        scoring: str | None,
        rerank: int | None,
        evidence: bool,
        names: Vocabulary | None = None,
    ) -> Relations:
        """Judges facts by all the user's facts. They may hold the new values of `names`."""
        run = growing.with_names(self.whole, names or self.data.vocabulary)
        scorer = scoring, rerank, evidence

        def weights() -> torch.Tensor:
            if scorer not in self._relation_weights:
                judge = Judge(self.ranker(*scorer), self.indexes, self.indexes.answers)
                self._relation_weights[scorer] = fit_weights(judge, self.data.valid)
            return self._relation_weights[scorer]

        return Relations(Judge(run.ranker(*scorer), run.indexes, self.known), weights)

    def explain(
        self,
        relation: str,
        entities: Sequence[str | None] | Mapping[str, str | None],
        candidates: Sequence[str],
        *,
        most: int = 3,
        scoring: str | None = None,
        rerank: int | None = None,
        evidence: bool = True,
    ) -> list[Explanation]:
        """For each of `candidates`, what each part adds, and `most` reasons for and against it."""
        check_count("most", most)
        if isinstance(candidates, str):
            raise UserError("give the candidates as a list of names")
        run, query = self.whole._read_query(relation, entities)
        vocabulary = run.data.vocabulary
        ids = [vocabulary.entity_id(name, *open_prefixes(vocabulary, query)) for name in candidates]
        return run._explaining(run.ranker(scoring, rerank, evidence), most)(query, ids)

    def _explaining(
        self, ranker: Ranker, most: int = 3
    ) -> Callable[[Facts, list[int]], list[Explanation]]:
        def explain(query: Facts, ids: list[int]) -> list[Explanation]:
            with on_backend(self.backend):
                return Explainer(ranker, self.indexes, self.data.vocabulary, most)(query, ids)

        return explain

    def predict_many(
        self,
        queries: Any,
        top: int = 10,
        *,
        candidates: Iterable[str] | None = None,
        include_known: bool | None = None,
        scoring: str | None = None,
        rerank: int | None = None,
        evidence: bool = True,
        explain: bool = False,
        out: PathLike | TextIO | None = None,
        to: str | None = None,
        overwrite: bool = False,
        **options: Unpack[ReadOptions],
    ) -> Any:
        """`predict` for each row of a file, data frame or list, where `?` marks the open position.

        Gives a row for each prediction: as a pandas frame if `queries` is one, else as an Arrow
        table. With `out` they are streamed there instead, in the format `to` or that of its suffix.
        A row with an unknown entity is answered from its other cells, and names it in `unseen`.
        """
        # These import pyarrow, which a single prediction should not wait for.
        from rhkh_ext.data.lookup import read_all_queries
        from rhkh_ext.prediction.completions import MAX_KNOWN, Completions
        from rhkh_ext.prediction.delivery import Destination, as_frame

        destination = None if out is None else Destination.of(out, to, overwrite)
        vocabulary, asked = read_all_queries(
            queries, self.data.vocabulary, self.data.read_options, options, new_entities=True
        )
        run = growing.with_names(self.whole, vocabulary)
        ranker = run.ranker(scoring, rerank, evidence)
        answer = run._answering(
            ranker, self.known, top, candidates, include_known, MAX_KNOWN, self.data.vocabulary
        )
        reasons = run._explaining(ranker) if explain else None
        results = Completions(vocabulary, asked, top, answer, reasons)
        return destination.write(results) if destination else as_frame(results, queries)

    def _answering(
        self,
        ranker: Ranker,
        known: KnownAnswers,
        top: int,
        candidates: Iterable[str] | None,
        include_known: bool | None,
        max_known: int | None,
        offered: Vocabulary,
    ) -> Callable[[Facts], Answers]:
        """Only the entities of `offered` can be answers."""
        check_count("top", top)
        if isinstance(candidates, Iterator):
            candidates = list(candidates)
        vocabulary, include = (
            self.data.vocabulary,
            None if include_known is None else bool(include_known),
        )
        answerer = Answerer(ranker, self.indexes, known, vocabulary, int(top), include)

        def answer(queries: Facts) -> Answers:
            ids = candidate_ids(offered, candidates, queries)
            if ids is None and offered is not vocabulary:
                ids = torch.arange(len(offered.entities))
            with on_backend(self.backend):
                return answerer(queries, ids, max_known)

        return partial(by_open_column, answer, vocabulary)

    def score(
        self,
        facts: Any,
        *,
        sort: bool = False,
        scoring: str | None = None,
        evidence: bool = True,
        skip_unknown: bool = False,
        out: PathLike | TextIO | None = None,
        to: str | None = None,
        overwrite: bool = False,
        **options: Unpack[ReadOptions],
    ) -> Any:
        """How plausible each of `facts` is, in their order or, with `sort`, least plausible first.

        `score` is the log-probability that no cell was replaced at random, from even odds. The
        `worst_` columns point to the suspect cell. Delivered as by `predict_many`.
        """
        from rhkh_ext.prediction.delivery import Destination, as_frame
        from rhkh_ext.prediction.plausibility import plausibility

        destination = None if out is None else Destination.of(out, to, overwrite)
        run, read, rows = growing.read_facts(self, facts, skip_unknown, options)
        with on_backend(self.backend):
            relations = self._relations(scoring, None, evidence, run.data.vocabulary)
            results = plausibility(relations, read, rows, run.data)
        results = results.worst_first() if sort else results
        return destination.write(results) if destination else as_frame(results, facts)

    def fill(
        self,
        table: Any,
        *,
        min_probability: float = 0,
        evidence: bool = True,
        out: PathLike | TextIO | None = None,
        to: str | None = None,
        overwrite: bool = False,
        **options: Unpack[ReadOptions],
    ) -> Any:
        """The same table with its gaps filled, and a `NAME_probability` for each column with one.

        A gap whose best value has less than `min_probability` stays empty. Delivered as by
        `predict_many`.
        """
        from rhkh_ext.data.blocks import TableBlocks
        from rhkh_ext.prediction.delivery import Destination, as_frame
        from rhkh_ext.prediction.filling import Filling

        check_probability(min_probability)
        destination = None if out is None else Destination.of(out, to, overwrite)
        names, like = self.data.vocabulary, self.data.read_options
        source = TableBlocks(table, names, like, Options.of(options))
        relations = self._relations(None, None, evidence)
        results = Filling(relations, Cells(relations.judge, self.data), source, min_probability)
        with on_backend(self.backend):
            if destination:
                return destination.write(results)
            return results.into(table) if hasattr(table, "iloc") else as_frame(results, table)

    def discover(
        self,
        relation: str,
        top: int = 20,
        *,
        evidence: bool = True,
        out: PathLike | TextIO | None = None,
        to: str | None = None,
        overwrite: bool = False,
    ) -> Any:
        """The relation's likeliest facts that are not known, best first, as an Arrow table."""
        from rhkh_ext.prediction.delivery import Destination, as_frame
        from rhkh_ext.prediction.discovery import discover

        check_count("top", top)
        destination = None if out is None else Destination.of(out, to, overwrite)
        wanted = self.data.vocabulary.relation_id(relation)
        with on_backend(self.backend):
            results = discover(self._relations(None, None, evidence), wanted, int(top))
        return destination.write(results) if destination else as_frame(results, None)

    def embeddings(self, kind: str = "entities") -> Embeddings:
        """Names and vectors of the `entities` as encoded, the `relations`, or their `roles`."""
        check_choice("`kind`", kind, KINDS)
        if kind != "entities":
            self._check_weights()
            return parameter_rows(self.model, self.data.vocabulary, kind)
        table = self.ranker().table.flatten(1).numpy(force=True).copy()
        return Embeddings(list(self.data.vocabulary.entities), table)

    def export(
        self, out: PathLike, kind: str = "entities", *, overwrite: bool = False
    ) -> list[Path]:
        """Writes `embeddings(kind)` as .npz, .parquet, or the projector's pair of .tsv files."""
        return export(lambda: self.embeddings(kind), Path(out).expanduser(), overwrite)

    def report(self, out: PathLike | None = None, *, overwrite: bool = False) -> Path:
        """Writes one HTML page: by default `report.html` in the run's folder, which it renews."""
        return write_report(self, out, overwrite)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Writes a folder that `load_run` and the commands can use."""
        self._check_weights()
        folder = RunFolder(path)
        with folder.locked():
            folder.check_free(overwrite, _TAKEN)
            folder.begin(self.recipe, self.data).finish(
                self.model, self.history, self.metrics, self.evidence
            )
            folder.take_over()
        return folder.path

    def _check_weights(self) -> None:
        """Refuses NaN and infinite weights. Scores may hide them, since tanh maps infinity to 1."""
        for name, weight in self.model.named_parameters():
            if weight.numel() and not torch.stack(weight.detach().aminmax()).isfinite().all():
                raise UserError(f"the model's {name!r} has a NaN or infinite weight: retrain it")

    def _read_query(self, relation: str, entities: Any) -> tuple[Run, Facts]:
        """Also gives this run with room for any new dates and numbers."""
        vocabulary, query = query_with_values(
            self.data.vocabulary, relation, entities, self.graph.values.accepts
        )
        return growing.with_names(self, vocabulary), query


def _nearest(graph: Hypergraph, facts: Facts) -> dict[str, str]:
    """Names the graph's nearest value for each value of `facts` that it lacks."""
    cells = graph.values.cells
    pairs = zip(facts.entities, graph.with_stand_ins(facts).entities, strict=True)
    return {cells[own]: cells[near] for own, near in pairs if own != near}


def _warned(predictions: Predictions) -> Predictions:
    if guessed := predictions.guessed:
        log.warning("no training fact has %s, so these answers are guesses", show_all(guessed))
    return predictions
