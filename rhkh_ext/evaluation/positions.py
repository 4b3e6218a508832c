"""Numbers and names the positions of facts, for choosing some and for tables of results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.data.names import column_key, normalise, unknown
from rhkh_ext.errors import UserError
from rhkh_ext.graph.hypergraph import Hypergraph


def position_numbers(facts: Facts, graph: Hypergraph) -> Ids:
    """Gives each position's column, from 0. A qualifier gets its place within its fact."""
    is_qualifier = graph.slot_qualifiers.cpu().numpy()[graph.slots_of(facts)] >= 0
    return np.where(is_qualifier, facts.positions, facts.roles)


def column_names(facts: Facts, graph: Hypergraph) -> tuple[list[str], Ids]:
    """Gives the distinct names of the positions' columns, and each position's index among them."""
    _, firsts, which = np.unique(graph.slots_of(facts), return_index=True, return_inverse=True)
    pairs = zip(
        facts.relations[facts.owners[firsts]].tolist(), facts.roles[firsts].tolist(), strict=True
    )
    names = [
        graph.vocabulary.role_name(*pair) if graph.vocabulary else str(pair[1]) for pair in pairs
    ]
    ids = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return list(ids), np.array([ids[name] for name in names])[which]


def places_at(positions: Sequence[int | str] | None, facts: Facts, graph: Hypergraph) -> Ids:
    """Finds the positions that have one of these column names or numbers. None finds them all."""
    if positions is None:
        return np.arange(len(facts.entities))
    names, slots, numbers = graph.vocabulary, graph.slots_of(facts), position_numbers(facts, graph)
    columns = list(_named_columns(graph))
    is_wanted = np.zeros(len(slots), dtype=bool)
    for position in map(str, positions):
        key = column_key(normalise(position))
        found = np.isin(slots, [slot for name, _, slot in columns if column_key(name) == key])
        if not found.any() and position.strip().isdecimal():
            shared = (
                s
                for name, n, s in columns
                if n == int(position) and names and name in names.symmetric
            )
            found = (numbers == int(position)) | np.isin(slots, list(shared))
        if not found.any():
            choices = [*dict.fromkeys(name for name, *_ in columns), *map(str, np.unique(numbers))]
            raise UserError(f"`positions`: {unknown('position', position, choices)}")
        is_wanted |= found
    if not is_wanted.any():
        raise UserError("`positions` is empty: name a column, or give a number from 0")
    return np.flatnonzero(is_wanted)


def _named_columns(graph: Hypergraph) -> Iterator[tuple[str, int, int]]:
    """Yields the name, the number and the slot of each named column of each relation."""
    if (names := graph.vocabulary) is not None:
        for relation, columns in enumerate(names.columns):
            for number, role in enumerate(names.column_roles(relation)):
                if columns:
                    yield columns[number], number, graph.slot_starts[relation] + role
