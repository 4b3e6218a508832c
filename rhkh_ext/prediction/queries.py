"""One query by name, and its answers by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.data.names import column_key, normalise, show, to_name, unknown
from rhkh_ext.errors import UserError

OPEN = "?"


class Prediction(NamedTuple):
    entity: str
    score: float  # higher is better; it orders the candidates of one query


def check_count(option: str, value: Any) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise UserError(f"{option} is {value!r}: it must be a whole number, at least 1")


def named_query(
    vocabulary: Vocabulary, relation: str, entities: Iterable[Any] | Mapping[str, Any]
) -> Facts:
    """The query whose open position is None or, failing that, a question mark."""
    if isinstance(entities, str) or not isinstance(entities, Iterable):
        raise UserError("give the entities as a list, with None where the answer goes")
    is_mapping = hasattr(entities, "keys")
    given: Any = dict(entities) if is_mapping else list(entities)
    relation_id = _relation_id(vocabulary, normalise(to_name(relation)), len(given))
    name, columns = vocabulary.relations[relation_id], vocabulary.columns[relation_id]
    cells = _in_order(given, name, columns) if is_mapping else given

    arity = vocabulary.arities[relation_id]
    if len(cells) != arity:
        which = f" ({', '.join(columns)})" if columns else ""
        raise UserError(
            f"{show(name)} takes {arity} entities{which}, not {len(cells)}: "
            "give each one, with '?' where the answer goes"
        )
    gaps = [place for place, cell in enumerate(cells) if not to_name(cell)]
    gaps = gaps or [place for place, cell in enumerate(cells) if normalise(str(cell)) == OPEN]
    if len(gaps) != 1:
        raise UserError(
            f"a query has one open position, not {len(gaps)}: put '?' where the answer goes "
            "(in quotes, or a shell may take it for a file name)"
        )
    ids = [-1 if place in gaps else vocabulary.entity_id(cell) for place, cell in enumerate(cells)]
    return Facts(np.array([relation_id]), np.array([0, arity]), np.array(ids))


def candidate_ids(vocabulary: Vocabulary, candidates: Iterable[str]) -> Tensor:
    if isinstance(candidates, str) or not isinstance(candidates, Iterable):
        raise UserError("give the candidates as a list of names")
    return torch.tensor([vocabulary.entity_id(name) for name in candidates], dtype=torch.int64)


def _relation_id(vocabulary: Vocabulary, name: str, arity: int) -> int:
    if name not in vocabulary.relation_ids:
        from rhkh_ext.data.indexing import with_arity  # imports pyarrow

        if with_arity(name, arity) in vocabulary.relation_ids:  # --mixed-arity split renamed it
            name = with_arity(name, arity)
    return vocabulary.relation_id(name)


def _in_order(given: dict[str, Any], relation: str, columns: list[str] | None) -> list[Any]:
    """The values by column; one that is not given is open."""
    if not columns:
        raise UserError(f"{show(relation)} has no column names: give its entities as a list")
    places = {column_key(column): place for place, column in enumerate(columns)}
    cells: list[Any] = [None] * len(columns)
    for column, value in given.items():
        if (key := column_key(normalise(str(column)))) not in places:
            raise UserError(unknown("column", str(column), columns))
        cells[places[key]] = value
    return cells
