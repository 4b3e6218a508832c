"""One query by name, and its answers by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.data.names import column_key, normalise, show, to_name, unique_keys
from rhkh_ext.data.spelling import Shape, canonical, find_shape, shape_by_name, with_arity
from rhkh_ext.data.vocabulary import ValueTest
from rhkh_ext.errors import UserError

OPEN = "?"


def check_count(option: str, value: Any) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise UserError(f"`{option}` is {value!r}: it must be a whole number, at least 1")


def check_probability(value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise UserError(f"`min_probability` is {value!r}: it must be from 0 to 1")


def query_with_values(
    vocabulary: Vocabulary,
    relation: str,
    entities: Iterable[Any] | Mapping[str, Any],
    is_value: ValueTest | None = None,
    is_open: bool = True,
) -> tuple[Vocabulary, Facts]:
    """The query whose open position is a question mark or, failing that, its one empty cell.

    Other empty cells are left out. In a mapping from column to name, a list gives a qualifier
    several values, and if nothing else is open, the one column that is missing is. In a list, the
    last cells may name their columns, as in `P7=Q5`. Unless `is_open`, it is a whole fact.

    The vocabulary gains the unknown cells of ordered columns that `is_value` accepts.
    """
    if isinstance(entities, str) or not isinstance(entities, Iterable):
        raise UserError("give the entities as a list, with None where the answer goes")
    name = normalise(to_name(relation))
    if hasattr(entities, "keys"):
        pairs = [
            (normalise(str(column)), _text(item))
            for column, value in dict(entities).items()
            for item in (value if isinstance(value, list | tuple) else [value])
        ]
        shape, cells = _by_name(vocabulary, name, pairs)
    else:
        cells = list(map(_text, entities))
        if pairs := _labelled(vocabulary, name, cells):
            shape, cells = _by_name(vocabulary, name, pairs)
        else:
            shape = find_shape(vocabulary, name, len(cells))

    marks = [place for place, cell in enumerate(cells) if cell == OPEN]
    empties = [place for place, cell in enumerate(cells) if not cell]
    if not is_open:
        marks = []
    elif not marks or (len(empties) == 1 and OPEN in vocabulary.entity_ids):
        marks = empties
    if len(marks) != is_open:
        raise UserError(
            f"a query has one open position, not {len(marks)}: put '?' where the answer goes "
            "(in quotes, or a shell may take it for a file name)"
        )
    places = [place for place, cell in enumerate(cells) if cell or place in marks]
    roles = [shape.roles[place] for place in places]
    if len(places) < 2:
        raise UserError("a query needs at least one name beside its open position")
    if vocabulary.takes_qualifiers(shape.relation) and not {0, 1} <= set(roles):
        raise UserError(f"{show(name)} needs a subject and an object, one of which may be '?'")
    prefixes = [vocabulary.role_prefix(shape.relation, role) for role in roles]
    ids: list[int] = []
    new: list[str] = []
    for place, role, prefix in zip(places, roles, prefixes, strict=True):
        axis, name = vocabulary.role_axis(shape.relation, role), prefix + cells[place]
        is_new = axis >= 0 and name not in vocabulary.entity_ids
        if place in marks:
            ids.append(-1)
        elif is_new and is_value and is_value(axis, cells[place]):
            new += [name] * (name not in new)
            ids.append(len(vocabulary.entities) + new.index(name))
        else:
            ids.append(vocabulary.entity_id(cells[place], prefix))
    vocabulary = replace(vocabulary, entities=vocabulary.entities + new) if new else vocabulary
    arrays = [shape.relation], [0, len(ids)], ids, roles
    return vocabulary, canonical(Facts(*map(np.array, arrays)), vocabulary)


def asks_relation(vocabulary: Vocabulary, relation: Any) -> bool:
    name = _text(relation)
    return name in ("", OPEN) and name not in vocabulary.relation_ids


def joining_facts(
    vocabulary: Vocabulary, entities: Any, relations: Iterable[str] | None, is_value: ValueTest
) -> tuple[Vocabulary, Facts]:
    """The entities as a fact of each relation that takes them, or of each of `relations`.

    The vocabulary gains new values, as in `query_with_values`.
    """
    if isinstance(relations, str):
        raise UserError("give the candidates as a list of names")
    everything = range(len(vocabulary.relations))
    ids = everything if relations is None else sorted(set(map(vocabulary.relation_id, relations)))
    by_columns: dict[str, Facts | UserError] = {}  # relations with equal columns are read once
    found = []
    for relation in ids:
        key = repr((vocabulary.arities[relation], vocabulary.columns[relation]))
        if key not in by_columns:
            try:
                name = vocabulary.relations[relation]
                vocabulary, by_columns[key] = query_with_values(
                    vocabulary, name, entities, is_value, is_open=False
                )
            except UserError as error:
                by_columns[key] = error
        if isinstance(fact := by_columns[key], Facts):
            found.append(replace(fact, relations=np.array([relation])))
    if not found:
        problems = sorted(map(str, by_columns.values()), key=lambda p: "unknown entity" not in p)
        raise UserError(f"no relation takes these entities: {(problems or ['none is given'])[0]}")
    return vocabulary, Facts.concatenate(found)


def open_prefixes(vocabulary: Vocabulary, queries: Facts) -> list[str]:
    """What the names of answers to these queries start with; see `Vocabulary.prefix`."""
    if not vocabulary.separate:
        return [""]
    slots = zip(
        queries.relations.tolist(), queries.roles[queries.entities < 0].tolist(), strict=True
    )
    return sorted({vocabulary.role_prefix(*slot) for slot in set(slots)})


def candidate_ids(
    vocabulary: Vocabulary, candidates: Iterable[str] | None, queries: Facts
) -> Tensor | None:
    """The entities that may answer the queries, or None if all may.

    An entity of a separate column is a candidate only if a query leaves that column open.
    """
    prefixes = open_prefixes(vocabulary, queries)
    if candidates is None:
        if not vocabulary.separate:
            return None
        pairs = enumerate(zip(vocabulary.entities, vocabulary.cells, strict=True))
        return torch.tensor([i for i, (name, cell) in pairs if name.removesuffix(cell) in prefixes])
    return listed_ids(vocabulary, candidates, prefixes)


def listed_ids(
    vocabulary: Vocabulary, candidates: Iterable[str], prefixes: list[str] | None = None
) -> Tensor:
    """The entities with these names in the columns that have `prefixes`, or in any column."""
    if isinstance(candidates, str) or not isinstance(candidates, Iterable):
        raise UserError("give the candidates as a list of names")
    prefixes = prefixes or ["", *map(vocabulary.prefix, vocabulary.separate)]
    ids = []
    for name in map(_text, candidates):
        fitting = [p for p in prefixes if len(prefixes) > 1 and p + name in vocabulary.entity_ids]
        ids += [vocabulary.entity_id(name, prefix) for prefix in fitting or prefixes[:1]]
    return torch.tensor(ids, dtype=torch.int64)


def _text(value: Any) -> str:
    return normalise(to_name(value))


def _labelled(vocabulary: Vocabulary, name: str, cells: list[str]) -> list[tuple[str, str]]:
    """Pairs of column and cell if the last cells are like `P7=Q5`, and otherwise none."""
    relation = vocabulary.relation_ids.get(name)
    if relation is None or not (columns := vocabulary.columns[relation]):
        return []
    has_qualifiers = vocabulary.takes_qualifiers(relation)
    keys = set(map(column_key, columns))
    pairs: list[tuple[str, str]] = []
    for place in reversed(range(len(cells))):
        column, equals, value = map(normalise, cells[place].partition("="))
        is_column = column_key(column) in keys or (has_qualifiers and place >= 2)
        if not (equals and is_column):
            break
        if cells[place] in vocabulary.entity_ids and not vocabulary.prefix(column):
            break  # it is an entity's whole name
        pairs.insert(0, (column, value))
    leading = cells[: len(cells) - len(pairs)]
    if not pairs or len(leading) > (2 if has_qualifiers else len(columns)):
        return []
    return [*zip(columns, leading, strict=False), *pairs]


def _by_name(
    vocabulary: Vocabulary, name: str, pairs: list[tuple[str, str]]
) -> tuple[Shape, list[str]]:
    """The shape and the cells. The missing columns are added as empty if no cell is open."""
    for spelling in with_arity(name, len(pairs)), name.partition("+")[0]:
        if name not in vocabulary.relation_ids and spelling in vocabulary.relation_ids:
            name = spelling
    relation = vocabulary.relation_id(name)
    if not (columns := vocabulary.columns[relation]):
        raise UserError(f"{show(name)} has no column names: give its entities as a list")
    if vocabulary.takes_qualifiers(relation):
        columns = columns[:2]
    if all(cell not in ("", OPEN) for _, cell in pairs):
        given = set(unique_keys([column for column, _ in pairs]))
        keys = zip(columns, unique_keys(columns), strict=True)
        pairs = pairs + [(column, "") for column, key in keys if key not in given]
    shape = shape_by_name(vocabulary, relation, [column for column, _ in pairs])
    return shape, [cell for _, cell in pairs]
