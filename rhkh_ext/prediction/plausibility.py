"""How plausible whole facts are, on a scale that compares across relations and arities.

A model's raw score does not: each query's scores are free to shift by a constant. So every
position is hidden in turn, and the fact is judged by how well the others predict it. Other known
answers are left out of the softmax, because they do not compete with this one.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from rhkh_ext.data import SPLITS, Dataset, Facts, Vocabulary
from rhkh_ext.data.facts import Ids
from rhkh_ext.evaluation import KnownAnswers, Ranker
from rhkh_ext.prediction.columns import FactColumns, Spelling, fact_records

_ROWS_CHUNK = 1 << 16


@dataclass(frozen=True)
class Plausibility:
    vocabulary: Vocabulary
    facts: Facts
    values: dict[str, np.ndarray]  # by column, a value for each fact
    order: Ids

    key: ClassVar[str] = "facts"

    @classmethod
    def of(
        cls, facts: Facts, rows: Ids, data: Dataset, ranker: Ranker, known: KnownAnswers
    ) -> Plausibility:
        standing = ranker.survey(ranker.graph.with_stand_ins(facts), known).shifted
        logs, ranks = (
            standing.log_probability.numpy(),
            standing.worst.numpy(),
        )  # so no tie hides one
        starts = facts.offsets[:-1]
        worst = np.lexsort((logs, -ranks, facts.owners))[starts]
        is_unseen = ranker.graph.degrees.numpy(force=True)[facts.entities] == 0
        is_unseen |= ~np.isin(facts.relations, ranker.graph.facts.relations)[facts.owners]
        values = {
            "score": (np.add.reduceat(logs, starts) / facts.arities).astype(np.float32),
            "worst_rank": ranks[worst],
            "worst_position": worst - starts,
            "worst_entity": facts.entities[worst],
            "known_in": data.split_of(facts),
            "row": rows,
            "unseen": np.logical_or.reduceat(is_unseen, starts),
        }
        return cls(data.vocabulary, facts, values, np.arange(len(facts)))

    def worst_first(self) -> Plausibility:
        return replace(self, order=np.argsort(self.values["score"], kind="stable"))

    def tables(self, spell: Spelling) -> Iterator[pa.Table]:
        columns = FactColumns(self.vocabulary, self.facts, self.values, spell)
        for facts, values in self._blocks():
            values["worst_position"] = columns.labels(facts, values["worst_position"])
            values["worst_entity"] = columns.entities(values["worst_entity"])
            values["known_in"] = pa.array([*SPLITS, None]).take(values["known_in"])
            yield pa.table(columns.of(facts) | values)

    def json_lines(self) -> Iterator[str]:
        """Here `worst_position` is an index into `entities`."""
        for facts, values in self._blocks():
            rows = zip(*(column.tolist() for column in values.values()), strict=True)
            for record, row in zip(fact_records(self.vocabulary, facts), rows, strict=True):
                record.update(zip(values, row, strict=True))
                record["worst_entity"] = self.vocabulary.cells[record["worst_entity"]]
                record["known_in"] = (*SPLITS, None)[record["known_in"]]
                yield json.dumps(record)

    def _blocks(self) -> Iterator[tuple[Facts, dict[str, Any]]]:
        for start in range(0, len(self.order), _ROWS_CHUNK):
            rows = self.order[start : start + _ROWS_CHUNK]
            yield self.facts[rows], {name: column[rows] for name, column in self.values.items()}
