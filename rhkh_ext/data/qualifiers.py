"""The positional spelling of a triple with qualifiers, as in `P1+P7+P7(Q3, Q4, Q5, Q6)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

MAIN_COLUMNS = ["subject", "object"]


class Signature(NamedTuple):
    relation: str
    columns: list[str]
    order: list[int]  # for each position, which of the values as written goes there


def qualified(keys: Sequence[str]) -> Signature:
    """Spells a predicate and its qualifiers: `P1` with `P7` and `P2` is `P1+P2+P7`.

    `r` with `r_0`, `r_1`, ... is just `r`, since that is how GRAN writes a plain fact.
    """
    predicate, *qualifiers = keys
    numbered = numbered_qualifiers(predicate, len(qualifiers))
    if sorted(qualifiers) == sorted(numbered):
        relation, order = predicate, [qualifiers.index(name) for name in numbered]
    else:
        order = sorted(range(len(qualifiers)), key=qualifiers.__getitem__)
        relation = "+".join([predicate, *(qualifiers[i] for i in order)])
    columns = [*MAIN_COLUMNS, *(qualifiers[i] for i in order)]
    return Signature(relation, columns, [0, 1, *(2 + i for i in order)])


def from_roles(roles: Sequence[str]) -> Signature | None:
    """Spells the keys of a role-value object. Gives None if a `_h` or `_t` key has no partner."""
    if heads := sorted(r[:-2] for r in roles if r.endswith("_h") and r[:-2] + "_t" in roles):
        main = [roles.index(heads[0] + "_h"), roles.index(heads[0] + "_t")]
        written = main + [i for i in range(len(roles)) if i not in main]
        relation, columns, order = qualified([heads[0], *(roles[i] for i in written[2:])])
        return Signature(relation, columns, [written[i] for i in order])
    if any(role.endswith(("_h", "_t")) for role in roles):
        return None

    # NaLP numbers the roles of a plain relation: studied0, studied1, ...
    order = sorted(range(len(roles)), key=lambda i: (len(roles[i]), roles[i]))
    stem = roles[order[0]][:-1]
    for start in 0, 1:
        if stem and all(roles[i] == f"{stem}{n}" for n, i in enumerate(order, start)):
            return Signature(stem.removesuffix("_") or stem, [roles[i] for i in order], order)
    order = sorted(range(len(roles)), key=roles.__getitem__)
    return Signature("+".join(sorted(roles)), sorted(roles), order)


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
