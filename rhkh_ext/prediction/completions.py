"""The best entities for many queries, worked out a block at a time."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.data.facts import offsets_of
from rhkh_ext.evidence.explanations import Explanation
from rhkh_ext.prediction.answers import Answers
from rhkh_ext.prediction.columns import FactColumns, Spelling, fact_records

log = logging.getLogger("rhkh_ext")

MAX_KNOWN = 100  # how many known answers are named beside each query of a file
_ROWS_CHUNK = 1 << 17


@dataclass(frozen=True)
class Completions:
    vocabulary: Vocabulary
    queries: Facts
    top: int
    answer: Callable[[Facts], Answers]
    explain: Callable[[Facts, list[int]], list[Explanation]] | None = None

    key: ClassVar[str] = "queries"

    def tables(self, spell: Spelling) -> Iterator[pa.Table]:
        """Yields a row for each prediction. `query` and `rank` count from 1."""
        taken = ["query", "rank", "entity", "score", "probability", "known", "known_count"]
        taken += ["unseen", "explanation"]
        columns = FactColumns(self.vocabulary, self.queries, taken, spell)
        for start, queries, found in self._blocks():
            rows, places = np.nonzero(found.ids >= 0)
            unseen: list[str | None] = [None] * len(queries)
            for query, names in found.unseen.items():
                unseen[query] = spell("; ".join(names))
            texts = ["; ".join(reason.lines()) for reason in self._explained(queries, found)]
            reasons = {"explanation": pa.array(map(spell, texts), pa.large_string())}
            yield pa.table(
                {
                    "query": start + rows + 1,
                    **columns.of(queries, rows),
                    "rank": places + 1,
                    "entity": columns.entities(found.ids[rows, places]),
                    "score": found.scores[rows, places],
                    "probability": found.probabilities[rows, places],
                    "known": found.is_known[rows, places],
                    "known_count": found.known_counts[rows],
                    "unseen": pa.array(unseen, pa.large_string()).take(rows),
                }
                | (reasons if self.explain else {})
            )

    def json_lines(self) -> Iterator[str]:
        """Yields an object for each query. Arrow writes the predictions much faster than `json`."""
        names = pa.array(map(json.dumps, self.vocabulary.cells), pa.large_string())
        for _, queries, found in self._blocks():
            is_listed = found.ids >= 0
            fields = {
                '{"entity": ': names.take(found.ids[is_listed]),
                ', "score": ': pa.array(found.scores[is_listed], pa.float64()),
                ', "probability": ': pa.array(found.probabilities[is_listed], pa.float64()),
                ', "known": ': pa.array(found.is_known[is_listed]),
            }
            if self.explain:
                reasons = (json.dumps(r.to_json())[1:-1] for r in self._explained(queries, found))
                fields[", "] = pa.array(reasons, pa.string())
            parts = (x for key, values in fields.items() for x in (key, values.cast(pa.string())))
            objects = pc.binary_join_element_wise(*parts, "}", "")
            lists = pa.ListArray.from_arrays(offsets_of(is_listed.sum(1)), objects)
            texts = pc.binary_join(lists, ", ").to_pylist()
            for query, record in enumerate(fact_records(self.vocabulary, queries)):
                count = int(found.known_counts[query])
                record["known"] = found.known_names(query, self.vocabulary) if count else []
                record |= {"known_count": count, "unseen": found.unseen.get(query, [])}
                yield f'{json.dumps(record)[:-1]}, "predictions": [{texts[query]}]}}'

    def _explained(self, queries: Facts, found: Answers) -> Iterator[Explanation]:
        for query, ids in enumerate(found.ids):
            if self.explain:
                yield from self.explain(queries[query : query + 1], ids[ids >= 0].tolist())

    def _blocks(self) -> Iterator[tuple[int, Facts, Answers]]:
        step, unseen = max(_ROWS_CHUNK // min(self.top, len(self.vocabulary.entities)), 1), 0
        for start in range(0, len(self.queries), step):
            queries = self.queries[start : start + step]
            found = self.answer(queries)
            unseen += len(found.unseen)
            yield start, queries, found
        if unseen:
            log.warning(
                "%s queries have a name that is in no training fact: see their unseen",
                f"{unseen:,}",
            )
