"""How the cells of a written fact map to roles, and how facts are spelt as names again."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rhkh_ext.data.facts import Facts, Ids, offsets_of, per_position
from rhkh_ext.data.hashing import first_occurrences
from rhkh_ext.data.names import column_key, show, unique_keys, unknown
from rhkh_ext.data.qualifiers import MAIN_COLUMNS, numbered_columns, unqualified
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError

OPEN = -1  # the id in a query's open position
_FACTS_CHUNK = 1 << 16
_MAX_NAMED_COLUMNS = 100  # of a table, unless one relation needs more


class Shape(NamedTuple):
    """A fact without its entities."""

    relation: int
    roles: tuple[int, ...]


class NamedFact(NamedTuple):
    """A fact or query in the user's words. `cells` and `columns` follow the fact's positions."""

    relation: str  # with its qualifiers, as in `P1+P7`
    cells: list[str | None]  # None in a query's open position
    columns: list[str] | None  # None if the relation's columns have no names
    has_gaps: bool = False  # whether the fact lacks some of its relation's columns

    def text(self, labelled: bool = False) -> str:
        """As in `played(Al, ?, Alien)`. A fact with gaps always names its columns."""
        cells = ["?" if cell is None else cell for cell in self.cells]
        if self.columns and (labelled or self.has_gaps):
            cells = [f"{name}={cell}" for name, cell in zip(self.columns, cells, strict=True)]
        return f"{self.relation}({', '.join(cells)})"


def spell(facts: Facts, vocabulary: Vocabulary, plain: bool = True) -> Iterator[NamedFact]:
    """Each fact or query by name. Unless `plain`, user 1 of a separate column is `user=1`."""
    names = vocabulary.cells if plain else vocabulary.entities
    for start in range(0, len(facts), _FACTS_CHUNK):
        chunk = facts[start : start + _FACTS_CHUNK]
        shapes, which = shapes_of(chunk)
        blanks = [spell_shape(vocabulary, shape) for shape in shapes]
        cells = [None if entity == OPEN else names[entity] for entity in chunk.entities.tolist()]
        for shape, (a, b) in zip(which.tolist(), pairwise(chunk.offsets.tolist()), strict=True):
            relation, _, columns, has_gaps = blanks[shape]
            yield NamedFact(relation, cells[a:b], columns, has_gaps)


def spell_shape(vocabulary: Vocabulary, shape: Shape) -> NamedFact:
    relation, roles = shape
    name, columns = vocabulary.relations[relation], vocabulary.columns[relation]
    if vocabulary.takes_qualifiers(relation):
        known = [*(columns or ()), *vocabulary.qualifiers]
        qualifiers = [known[role] for role in roles[2:]]
        return NamedFact("+".join([name, *qualifiers]), [], [*MAIN_COLUMNS, *qualifiers])
    has_gaps = len(roles) < vocabulary.arities[relation]
    columns = vocabulary.headings(relation) if has_gaps else columns
    named = columns and [columns[place] for place in column_places(vocabulary, shape)]
    return NamedFact(name, [], named, has_gaps)


def column_places(vocabulary: Vocabulary, shape: Shape) -> list[int]:
    """The column of each position. Entities of one role fill that role's columns in turn."""
    free: dict[int, list[int]] = {}
    for place, role in enumerate(vocabulary.column_roles(shape.relation)):
        free.setdefault(role, []).append(place)
    return [free[role].pop(0) for role in shape.roles]


def shapes_of(facts: Facts) -> tuple[list[Shape], Ids]:
    """The distinct shapes of the facts, and each fact's index among them."""
    first = first_occurrences(replace(facts, entities=facts.positions))
    is_example = first == np.arange(len(facts))
    examples = facts[is_example]
    roles, bounds = examples.roles.tolist(), pairwise(examples.offsets.tolist())
    pairs = zip(examples.relations.tolist(), bounds, strict=True)
    shapes = [Shape(relation, tuple(roles[a:b])) for relation, (a, b) in pairs]
    return shapes, (np.cumsum(is_example) - 1)[first]


def column_ids(vocabulary: Vocabulary, facts: Facts) -> tuple[list[str], Ids]:
    """The distinct column names, and the index among them of each position's role."""
    ids: dict[str, int] = {}
    headings = map(vocabulary.headings, range(len(vocabulary.relations)))
    slots = [ids.setdefault(name, len(ids)) for names in headings for name in names]
    starts = np.repeat(offsets_of(vocabulary.arities)[facts.relations], facts.arities)
    return list(ids), np.array(slots)[starts + facts.roles]


def with_arity(name: str, arity: int) -> str:
    """The name that `mixed_arity="split"` gives a relation's facts of one arity."""
    return f"{name}/{arity}"


def find_shape(
    vocabulary: Vocabulary, name: str, width: int, columns: Sequence[str] | None = None
) -> Shape:
    """The relation of a written fact with `width` cells, and the role of each cell.

    A name that the vocabulary has whole is looked up whole, even if it holds a `+`.
    """
    ids = vocabulary.relation_ids
    relation = ids.get(name, ids.get(with_arity(name, width), -1))
    if relation < 0:
        predicate, qualifiers = unqualified(name, width, columns)
        relation = ids.get(predicate, -1)
        if relation >= 0 and vocabulary.takes_qualifiers(relation):
            roles = (_qualifier_role(vocabulary, relation, name) for name in qualifiers)
            return Shape(relation, (0, 1, *roles))
        predicate, *qualifiers = name.split("+")
        if vocabulary.qualifiers and predicate in ids and len(qualifiers) + 2 != width:
            raise UserError(f"{show(name)} takes {len(qualifiers) + 2} entities, not {width}")
        asked = predicate if vocabulary.qualifiers and predicate not in ids else name
        raise UserError(unknown("relation", asked, vocabulary.relations))

    arity, own = vocabulary.arities[relation], vocabulary.columns[relation]
    if vocabulary.takes_qualifiers(relation):
        if width == 2:
            return Shape(relation, (0, 1))
        if columns and list(map(column_key, columns[:2])) == MAIN_COLUMNS:
            return shape_by_name(vocabulary, relation, columns)
        if width != arity or arity > 3:
            raise UserError(
                f"{show(name)} takes a subject and an object, not {width} entities. Join the "
                f"name of each qualifier to it, as in {show(f'{name}+{vocabulary.qualifiers[0]}')}"
            )
    # A later file may have added columns after these.
    if width != arity and not (columns and own and list(columns) == own[:width] and width > 1):
        which = f" ({', '.join(own)})" if own else ""
        raise UserError(f"{show(name)} takes {arity} entities{which}, not {width}")
    return Shape(relation, tuple(vocabulary.column_roles(relation)[:width]))


def shape_by_name(vocabulary: Vocabulary, relation: int, columns: Sequence[str]) -> Shape:
    """Finds the roles of cells that come with their column's name. A qualifier may repeat."""
    own, is_predicate = vocabulary.headings(relation), vocabulary.takes_qualifiers(relation)
    keys = unique_keys(own[:2] if is_predicate else own)
    roles = dict(zip(keys, vocabulary.column_roles(relation), strict=False))
    found: list[int] = []
    for name, key in zip(columns, unique_keys(columns), strict=True):
        is_qualifier = is_predicate and name in vocabulary.qualifier_ids
        if key in roles and not (is_qualifier and len(found) >= 2):
            found.append(roles[key])
        elif (key[0], 0) in roles and not is_qualifier:
            raise UserError(f"the column {show(name)} is given too often")
        elif is_predicate:
            found.append(_qualifier_role(vocabulary, relation, name))
        else:
            raise UserError(unknown("column", name, own))
    return Shape(relation, tuple(found))


def _qualifier_role(vocabulary: Vocabulary, relation: int, name: str) -> int:
    own = vocabulary.headings(relation)
    if name not in vocabulary.qualifier_ids:
        raise UserError(unknown("qualifier", name, [*MAIN_COLUMNS, *vocabulary.qualifiers]))
    return own.index(name, 2) if name in own[2:] else len(own) + vocabulary.qualifier_ids[name]


def canonical(facts: Facts, vocabulary: Vocabulary) -> Facts:
    """Sorts each fact's pairs, and drops the explicit roles if every fact has all its columns."""
    if facts.explicit_roles is None:
        return facts
    facts = facts.sorted_pairs()
    is_whole = np.array_equal(facts.arities, np.take(vocabulary.arities, facts.relations))
    if is_whole and np.array_equal(facts.roles, facts.positions):
        return replace(facts, explicit_roles=None)
    return facts


class TableLayout:
    """A header under which each of some facts fits: their own columns, or else numbered ones."""

    def __init__(self, vocabulary: Vocabulary, facts: Facts) -> None:
        self._vocabulary = vocabulary
        used = np.flatnonzero(np.bincount(facts.relations)).tolist()
        plain = [relation for relation in used if not vocabulary.takes_qualifiers(relation)]
        width = max([facts.arities.max(initial=0), *(vocabulary.arities[r] for r in plain)])
        header = _common_header([vocabulary.columns[r] for r in used]) if plain == used else []
        self.is_named = 0 < len(header) <= max(width, _MAX_NAMED_COLUMNS)
        self.header = header if self.is_named else numbered_columns(width)

    def of(self, facts: Facts) -> tuple[list[str], Ids, Ids]:
        """The spellings of relations, each fact's index among them, and each position's column."""
        shapes, which = shapes_of(facts)
        spelt = [spell_shape(self._vocabulary, shape) for shape in shapes]
        index = {name: place for place, name in enumerate(self.header)}
        places: list[Sequence[int]] = []
        for shape, blank in zip(shapes, spelt, strict=True):
            if self.is_named:
                places.append([index[name] for name in blank.columns or ()])
            elif blank.has_gaps:
                places.append(column_places(self._vocabulary, shape))
            else:
                places.append(range(len(shape.roles)))
        return [blank.relation for blank in spelt], which, per_position(places, which)


def _common_header(columns: list[list[str] | None]) -> list[str]:
    """A header that has each relation's columns in their order; empty if there is none."""
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for names in columns:
        if not names:
            return []
        for before, after in pairwise(names):
            sorter.add(after, before)
    with suppress(graphlib.CycleError):
        header = list(sorter.static_order())
        if max(Counter(map(column_key, header)).values(), default=0) == 1:
            return header
    return []
