"""The entities that share a training fact with a query's own, and in what pattern."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext.data.facts import ranges
from rhkh_ext.hypergraph import Hypergraph
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.binding import launch
from rhkh_ext.ops.checks import as_ids, check_range
from rhkh_ext.ops.scramble import scramble

if TYPE_CHECKING:
    from rhkh_ext.batch import Batch

LIMIT = 2048  # positions of training facts that one query may read
_CPU = torch.device("cpu")


class FactIndex(NamedTuple):
    """A graph's facts, and for each entity the ones that hold it. It lives on the CPU."""

    offsets: Tensor  # (facts + 1,)
    entities: Tensor  # (positions,)
    slots: Tensor  # (positions,)
    member_offsets: Tensor  # (entities + 1,)
    members: Tensor  # each entity's facts, in a fixed order that looks random

    @classmethod
    def of(cls, graph: Hypergraph) -> FactIndex:
        entities, count = graph.entities.cpu(), max(len(graph.facts), 1)
        # Shuffled, so that the first facts of a hub are a fair sample even of a sorted file.
        shuffle = scramble(torch.arange(count)).argsort()
        pairs = torch.unique(entities * count + shuffle.argsort()[graph.owners.cpu()])
        return cls(
            torch.tensor(graph.facts.offsets),
            entities,
            graph.slots.cpu(),
            functional.pad(graph.degrees.cpu().cumsum(0), (1, 0)),
            shuffle[pairs % count],
        )


class Questions(NamedTuple):
    """Query `q` is `given[begins[q]:ends[q]]` without the position `opens[q]`."""

    given: Tensor  # (positions,): entities
    begins: Tensor  # (queries,), like the rest
    ends: Tensor
    opens: Tensor
    slots: Tensor
    hidden: Tensor  # a fact of the graph that the query does not see, or -1

    @classmethod
    def of(cls, batch: Batch, *, hide_own: bool = False) -> Questions:
        """A batch's open positions, or all if none is. `hide_own` is for the graph's own facts."""
        is_open = batch.answers < 0
        asked = torch.nonzero(is_open == is_open.any())[:, 0]
        owners = batch.owners[asked]
        hidden = owners if hide_own else torch.full_like(owners, -1)
        columns = batch.offsets[owners], batch.offsets[owners + 1], asked, batch.slots[asked]
        return cls(*(tensor.cpu() for tensor in (batch.entities, *columns, hidden)))

    def pick(self, rows: Tensor | slice) -> Questions:
        return Questions(self.given, *(column[rows] for column in self[1:]))


class Overlaps(NamedTuple):
    """Three lists, query after query. A link joins a candidate to a pattern of the same query."""

    candidate_offsets: Tensor  # (queries + 1,)
    pattern_offsets: Tensor
    link_offsets: Tensor
    candidates: Tensor  # entities, distinct within a query
    keys: Tensor  # of each pattern: a hash of both slots and of where the query's entities sit
    slots: Tensor  # of each pattern: the candidate's in the fact, or -1 if it is in the query
    shared: Tensor  # of each pattern: the fact's positions that hold one of the query's entities
    known: Tensor  # of each pattern: 1 if the fact is the query, with the candidate as its answer
    link_candidates: Tensor  # int32: places in `candidates`
    link_patterns: Tensor  # int32: places in `keys`
    link_counts: Tensor  # int32: how often the two met


class Sightings(NamedTuple):
    """Each time that one query meets a candidate."""

    candidates: Tensor
    keys: Tensor
    slots: Tensor
    shared: Tensor
    known: Tensor
    facts: Tensor  # -1 where the candidate is in the query itself


def overlap_evidence(index: FactIndex, queries: Questions, limit: int = LIMIT) -> Overlaps:
    """Reads the facts of each query's entities, rarest entity first, up to `limit` positions.

    Their other entities and the query's own are its candidates. All tensors are on the CPU, and
    memory is of the order of `queries × limit`.
    """
    op, count = "overlap_evidence", len(queries.slots)
    given = as_ids(op, "given", queries.given, _CPU, None)
    names = Questions._fields[1:]
    columns = [as_ids(op, name, getattr(queries, name), _CPU, count) for name in names]
    queries = Questions(given, *columns)
    check_range(op, "given", given, 0, len(index.member_offsets) - 1)
    check_range(op, "begins", queries.begins, 0, len(given))
    check_range(op, "ends", queries.ends, 1, len(given) + 1)
    if ((queries.opens < queries.begins) | (queries.opens >= queries.ends)).any():
        raise ValueError(f"{op}: an open position lies outside its fact")
    if limit < 0:
        raise ValueError(f"{op}: limit is {limit}, below 0")
    if not has_kernels(_CPU):
        return twin(index, queries, limit)

    room = limit + (int((queries.ends - queries.begins).max()) if count else 1)
    offsets = torch.empty(3, count + 1, dtype=torch.int64)
    candidates = torch.empty(count, room, dtype=torch.int64)
    patterns = torch.empty(count * room, 4, dtype=torch.int64)
    links = torch.empty(3, count * room, dtype=torch.int32)
    launch(op, *index, given, torch.stack(columns, 1), limit, offsets, candidates, patterns, links)
    sizes = offsets[:, -1].tolist()
    return Overlaps(
        *offsets, candidates.view(-1)[: sizes[0]], *patterns[: sizes[1]].T, *links[:, : sizes[2]]
    )


def twin(index: FactIndex, queries: Questions, limit: int) -> Overlaps:
    rows: list[list[Tensor]] = [[torch.zeros(0, dtype=torch.int64)] * 8]
    candidate_count = pattern_count = 0
    for query in range(len(queries.slots)):
        seen = sightings(index, queries, query, limit)
        candidate, first_candidates = _number(seen.candidates)
        pattern, first_patterns = _number(seen.keys)
        link, first_links = _number(pattern * len(first_candidates) + candidate)
        rows.append(
            [
                seen.candidates[first_candidates],
                *(column[first_patterns] for column in seen[1:5]),
                candidate[first_links] + candidate_count,
                pattern[first_links] + pattern_count,
                torch.bincount(link),
            ]
        )
        candidate_count += len(first_candidates)
        pattern_count += len(first_patterns)
    offsets = (torch.tensor([len(row[i]) for row in rows]).cumsum(0) for i in (0, 1, 5))
    lists = [torch.cat(column) for column in zip(*rows, strict=True)]
    return Overlaps(*offsets, *lists[:5], *(links.int() for links in lists[5:]))


def sightings(index: FactIndex, queries: Questions, query: int, limit: int = LIMIT) -> Sightings:
    """What `overlap_evidence` counts for one of the queries."""
    begin, end, gap, slot, hidden = (int(column[query]) for column in queries[1:])
    at = torch.cat([torch.arange(begin, gap), torch.arange(gap + 1, end)])
    which, firsts = _number(queries.given[at])
    own = queries.given[at][firsts]
    places = torch.zeros_like(own).index_add(0, which, scramble(at - begin + 1))
    degrees = index.member_offsets[own + 1] - index.member_offsets[own]
    order = degrees.argsort(stable=True)
    own, places, degrees = own[order], places[order], degrees[order]

    facts = index.members[_ranges(index.member_offsets[own], degrees.clamp(max=limit + 1))]
    facts = facts[facts != hidden]
    facts = facts[(index.offsets[facts + 1] - index.offsets[facts]).cumsum(0) <= limit]
    facts = facts[_number(facts)[1]]

    arities = index.offsets[facts + 1] - index.offsets[facts]
    at, owners = _ranges(index.offsets[facts], arities), torch.repeat_interleave(arities)
    entities, slots = index.entities[at], index.slots[at]
    is_own = entities[:, None] == own
    terms = (is_own * places).sum(1) * scramble(~slots)
    placements = torch.zeros_like(facts).index_add(0, owners, terms)
    shared = torch.zeros_like(facts).index_add(0, owners, is_own.sum(1))
    counterparts = gap + slots - slot  # in the query, if the fact has its relation
    is_inside = (counterparts - begin == at - index.offsets[facts][owners]) & (counterparts < end)
    is_same = entities == queries.given[counterparts.clamp(begin, end - 1)]
    agreeing = is_inside & (is_same | (slots == slot))
    known = (torch.zeros_like(facts).index_add(0, owners, agreeing.long()) == end - begin)[owners]
    new, none = torch.where(known, slots == slot, ~is_own.any(1)), torch.full_like(own, -1)
    return Sightings(
        torch.cat([own, entities[new]]),
        torch.cat([places, (placements[owners] + slots)[new]]) + (slot << 32),
        torch.cat([none, slots[new]]),
        torch.cat([torch.zeros_like(own), shared[owners][new]]),
        torch.cat([torch.zeros_like(own), known[new]]),
        torch.cat([none, facts[owners][new]]),
    )


def _number(values: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers distinct values in order of first appearance. Also says where each first stands."""
    distinct, inverse = torch.unique(values, return_inverse=True)
    places = torch.arange(len(values))
    firsts = torch.full_like(distinct, len(values)).scatter_reduce(0, inverse, places, "amin")
    firsts, order = firsts.sort()
    return order.argsort()[inverse], firsts


def _ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    return torch.from_numpy(ranges(starts.numpy(), lengths.numpy()))
