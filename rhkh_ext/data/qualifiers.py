"""How a triple with qualifiers becomes one fact, and back. Three formats share this."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

_RESERVED = {"", "N", "relation", "subject", "object"}  # keys of the JSON formats


class Signature(NamedTuple):
    relation: str
    columns: list[str]
    order: list[int]  # for each position, which of the values as written goes there


@lru_cache(maxsize=1 << 14)
def qualified(predicate: str, qualifiers: tuple[str, ...]) -> Signature:
    """`P1` with `P7` and `P2` is the relation `P1+P2+P7`. Equal qualifiers keep their order.

    `r` with `r_0`, `r_1`, ... is just `r`: that is how GRAN writes a plain fact.
    """
    numbered = _numbered(predicate, len(qualifiers))
    if sorted(qualifiers) == sorted(numbered):
        relation, order = predicate, [qualifiers.index(name) for name in numbered]
    else:
        order = sorted(range(len(qualifiers)), key=qualifiers.__getitem__)
        relation = "+".join([predicate, *(qualifiers[i] for i in order)])
    columns = ["subject", "object", *(qualifiers[i] for i in order)]
    return Signature(relation, columns, [0, 1, *(2 + i for i in order)])


def unqualified(relation: str, arity: int) -> tuple[str, Sequence[str]]:
    """The predicate and qualifiers that `qualified` turns into this relation."""
    predicate, *qualifiers = relation.split("+")
    if (
        predicate
        and len(qualifiers) == arity - 2
        and not any(name in _RESERVED or name.endswith(("_h", "_t")) for name in qualifiers)
        and qualified(predicate, tuple(qualifiers)).relation == relation
    ):
        return predicate, qualifiers
    return relation, _numbered(relation, arity - 2)


def _numbered(predicate: str, count: int) -> list[str]:
    return [f"{predicate}_{i}" for i in range(count)]
