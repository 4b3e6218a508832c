"""What a source of evidence provides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from rhkh_ext.evidence.links import LinkList, Links
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import Queries


class Reason(NamedTuple):
    """Some training facts that bear on a candidate, and what they add to its source's score."""

    candidate: int
    term: float
    facts: list[int]
    given: int = -1  # the query's position that this is about, if it sums up many facts


class Source:
    """Finds links from queries to candidates, and holds a weight for each pattern of link.

    A link adds `(tables[0][keys[0]] + tables[1][keys[1]]) · features` to its candidate. The tables
    are hash tables, and they name no entity unless the source's keys do. So a fitted source also
    serves another graph with the same slots. Everything is on the CPU.
    """

    name: ClassVar[str]
    beta: ClassVar[float]  # the source's weight beside the model, where valid cannot choose one
    # A large initial accumulator keeps Adagrad's steps small for rare patterns.
    initial_accumulator: ClassVar[float] = 2.0
    max_bits: ClassVar[tuple[int, int]] = 22, 18  # the tables have at most 2^22 and 2^18 rows

    def __init__(self, tables: Sequence[Tensor], options: Mapping[str, int]) -> None:
        self.tables, self.options = list(tables), dict(options)

    @classmethod
    def options_for(cls, indexes: Indexes) -> dict[str, int] | None:
        """Chooses the options that are saved with the weights. None leaves the source out."""
        return {}

    @property
    def max_links(self) -> int:
        """About how many links one query can have. Rankers size their chunks by it."""
        return 2048

    def links(self, indexes: Indexes, queries: Queries) -> Links:
        raise NotImplementedError

    @property
    def num_inputs(self) -> int:
        """How many columns `inputs` gives. With 0, it is never called."""
        return 0

    def inputs(self, indexes: Indexes, queries: Queries, ids: Tensor) -> Tensor:
        """Tells the combiner more about each query's distinct candidates than the links do.

        The result is `(queries, K, num_inputs)`, in float32. An id of -1 is no candidate.
        """
        raise NotImplementedError

    def reasons(self, indexes: Indexes, query: Queries) -> Iterator[Reason]:
        """Yields the training facts behind the links of one query."""
        raise NotImplementedError

    def terms(self, links: LinkList) -> Tensor:
        """Gives what each link adds to its candidate, in float64."""
        pairs = zip(self.tables, links.keys.T, strict=True)
        exact, coarse = (table[keys & (len(table) - 1)] for table, keys in pairs)
        return ((exact + coarse).double() * links.features).sum(1)

    @classmethod
    def unfitted(cls, indexes: Indexes, effort: int = 1) -> Self | None:
        """`effort` multiplies the option `limit`, if the source has one."""
        if (options := cls.options_for(indexes)) is None:
            return None
        options = {k: v * effort if k == "limit" else v for k, v in options.items()}
        bits = (64 * len(indexes.graph.entities)).bit_length()
        return cls([empty_table(1 << min(bits, most)) for most in cls.max_bits], options)

    def state(self) -> dict[str, Tensor]:
        """Gives the tensors to save. They leave out the rows of zeros."""
        state = {f"options/{name}": torch.tensor(value) for name, value in self.options.items()}
        for number, table in enumerate(self.tables):
            rows = torch.nonzero(table.any(1))[:, 0]
            parts = {"size": torch.tensor(len(table)), "rows": rows.int(), "weights": table[rows]}
            state |= {f"{number}/{name}": part for name, part in parts.items()}
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Self:
        tables = [empty_table(int(state[f"{number}/size"])) for number in range(2)]
        for number, table in enumerate(tables):
            table[state[f"{number}/rows"]] = state[f"{number}/weights"]
        return cls(tables, {name: int(v) for name, v in with_prefix(state, "options/").items()})


def can_read_less(indexes: Indexes) -> bool:
    """Whether the graph is big enough for time to matter, and its queries are narrow.

    A narrow query gives several entities and has few answers. The facts that overlap with it say
    most of what there is to know, so half of the paths and traits do nearly as well as all.
    """
    positions, facts = len(indexes.graph.entities), len(indexes.graph.facts)
    return max(100_000, 2.4 * facts) <= positions <= 3 * len(indexes.answers.keys)


def empty_table(rows: int) -> Tensor:
    return torch.zeros(rows, 2, dtype=torch.float32)


def with_prefix(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Selects the tensors whose names start with `prefix`, and takes it off."""
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def for_kernel(
    sources: Sequence[Source], links: Sequence[Links], states: Sequence[Sequence[Tensor]] = ()
) -> list[object]:
    """Gives the fields of the C++ struct `Sources`. Only fitting has Adagrad's `states`."""
    fields: list[object] = [len(sources)]
    for number, (source, own) in enumerate(zip(sources, links, strict=True)):
        exact, coarse = states[number] if states else (None, None)
        fields += [*own, source.tables[0], exact, source.tables[1], coarse]
    return fields
