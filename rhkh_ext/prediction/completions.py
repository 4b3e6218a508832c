"""The best entities for many queries, worked out a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from torch import Tensor

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.prediction.columns import FactColumns, Spelling, fact_records

_ROWS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Completions:
    vocabulary: Vocabulary
    queries: Facts
    top: int
    topk: Callable[[Facts], tuple[Tensor, ...]]  # some queries' scores and ids

    key: ClassVar[str] = "queries"

    def tables(self, spell: Spelling) -> Iterator[pa.Table]:
        """A row for each prediction. `query` and `rank` count from 1."""
        taken = ("query", "rank", "entity", "score")
        columns = FactColumns(self.vocabulary, self.queries, taken, spell)
        for start, queries, scores, ids in self._blocks():
            rows, places = np.nonzero(ids >= 0)
            yield pa.table(
                {
                    "query": start + rows + 1,
                    **columns.of(queries, rows),
                    "rank": places + 1,
                    "entity": columns.entities(ids[rows, places]),
                    "score": scores[rows, places],
                }
            )

    def records(self) -> Iterator[dict[str, Any]]:
        """One for each query."""
        names = self.vocabulary.entities
        for _, queries, scores, ids in self._blocks():
            asked = fact_records(self.vocabulary, queries)
            for record, *row in zip(asked, ids.tolist(), scores.tolist(), strict=True):
                best = zip(*row, strict=True)
                record["predictions"] = [
                    {"entity": names[i], "score": s} for i, s in best if i >= 0
                ]
                yield record

    def _blocks(self) -> Iterator[tuple[int, Facts, np.ndarray, np.ndarray]]:
        step = max(_ROWS_AT_ONCE // min(self.top, len(self.vocabulary.entities)), 1)
        for start in range(0, len(self.queries), step):
            queries = self.queries[start : start + step]
            scores, ids = self.topk(queries)[:2]
            yield start, queries, scores.numpy(), ids.numpy()
