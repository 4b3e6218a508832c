"""The positional spelling of a triple with qualifiers, as in `P1+P7+P7(Q3, Q4, Q5, Q6)`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

MAIN_COLUMNS = ["subject", "object"]


class Signature(NamedTuple):
    relation: str
    columns: list[str]
    order: list[int]  # for each position, which of the values as written goes there


@lru_cache(maxsize=1 << 14)
def qualified(predicate: str, qualifiers: tuple[str, ...]) -> Signature:
    """`P1` with `P7` and `P2` is spelt `P1+P2+P7`. Equal qualifiers keep their order.

    `r` with `r_0`, `r_1`, ... is just `r`: that is how GRAN writes a plain fact.
    """
    numbered = numbered_qualifiers(predicate, len(qualifiers))
    if sorted(qualifiers) == sorted(numbered):
        relation, order = predicate, [qualifiers.index(name) for name in numbered]
    else:
        order = sorted(range(len(qualifiers)), key=qualifiers.__getitem__)
        relation = "+".join([predicate, *(qualifiers[i] for i in order)])
    columns = [*MAIN_COLUMNS, *(qualifiers[i] for i in order)]
    return Signature(relation, columns, [0, 1, *(2 + i for i in order)])


def unqualified(
    relation: str, width: int, columns: Sequence[str] | None = None
) -> tuple[str, list[str]]:
    """Splits a spelling into its predicate and qualifiers. A plain relation has no qualifiers.

    Where the source names the columns, they tell a `+` inside a name from one between names.
    """
    if columns and list(columns[:2]) == MAIN_COLUMNS:
        suffix = "".join(f"+{name}" for name in columns[2:])
        if relation.endswith(suffix):
            return relation.removesuffix(suffix), list(columns[2:])
    predicate, *qualifiers = names = relation.split("+")
    is_unnamed = not columns or list(columns) == numbered_columns(width)
    if is_unnamed and all(names) and len(qualifiers) == width - 2:
        return predicate, qualifiers
    return relation, []


def numbered_qualifiers(predicate: str, count: int) -> list[str]:
    return [f"{predicate}_{i}" for i in range(count)]


def numbered_columns(count: int) -> list[str]:
    """The headings of columns that have no names of their own."""
    return [f"entity_{position + 1}" for position in range(count)]
