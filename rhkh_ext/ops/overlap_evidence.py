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
    """Each time that a query meets a candidate."""

    queries: Tensor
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
    lists = [candidates.view(-1)[: sizes[0]], *patterns[: sizes[1]].T, *links[:, : sizes[2]]]
    return Overlaps._make([*offsets, *lists])


def twin(index: FactIndex, queries: Questions, limit: int) -> Overlaps:
    seen = sightings(index, queries, limit)
    candidate, candidates = _number(seen.queries << 32 | seen.candidates)
    pattern, patterns = _number(seen.queries << 32 | seen.keys.unique(return_inverse=True)[1])
    link, links = _number(pattern << 32 | candidate)
    bounds = torch.arange(len(queries.slots) + 1)
    return Overlaps._make(
        [
            *(torch.searchsorted(seen.queries[i], bounds) for i in (candidates, patterns, links)),
            seen.candidates[candidates],
            *(column[patterns] for column in (seen.keys, seen.slots, seen.shared, seen.known)),
            *(column.int() for column in (candidate[links], pattern[links], link.bincount())),
        ]
    )


def sightings(index: FactIndex, queries: Questions, limit: int = LIMIT) -> Sightings:
    """What `overlap_evidence` counts, query after query."""
    # Each query's distinct entities, with a hash of their places in it.
    at, asker = _ranges(queries.begins, queries.ends - queries.begins)
    is_given = at != queries.opens[asker]
    at, asker = at[is_given], asker[is_given]
    which, firsts = _number(asker << 32 | queries.given[at])
    places = sums_by(which, scramble(at - queries.begins[asker] + 1), len(firsts))
    own, holder = queries.given[at][firsts], asker[firsts]
    degrees = index.member_offsets[own + 1] - index.member_offsets[own]
    order = (holder << 32 | degrees).argsort(stable=True)
    own, holder, places, degrees = own[order], holder[order], places[order], degrees[order]

    # Their facts, as far as the limit allows. Lists that start beyond it are not even opened.
    lengths = degrees.clamp(max=limit)
    lengths *= _running(holder, (lengths - 1).clamp(min=0)) - lengths <= limit
    at, source = _ranges(index.member_offsets[own], lengths)
    facts, reader = index.members[at], holder[source]
    is_seen = facts != queries.hidden[reader]
    arities = index.offsets[facts + 1] - index.offsets[facts]
    kept = torch.nonzero(is_seen & (_running(reader, arities * is_seen) <= limit))[:, 0]
    kept = kept[_number(reader[kept] << 32 | facts[kept])[1]]
    facts, reader = facts[kept], reader[kept]

    # Each position of those facts, and which of the query's entities it holds.
    at, owners = _ranges(index.offsets[facts], arities[kept])
    entities, slots, asker = index.entities[at], index.slots[at], reader[owners]
    stored, order = (holder << 32 | own).sort()
    match = torch.searchsorted(stored, asker << 32 | entities).clamp(max=len(stored) - 1)
    is_own = stored[match] == asker << 32 | entities
    placements = sums_by(owners, is_own * places[order[match]] * scramble(~slots), len(facts))
    shared = sums_by(owners, is_own.long(), len(facts))

    # A known fact has the query's relation, and its entities everywhere but in its slot.
    begin, end, is_open = queries.begins[asker], queries.ends[asker], slots == queries.slots[asker]
    facing = queries.opens[asker] + slots - queries.slots[asker]
    is_aligned = (facing - begin == at - index.offsets[facts][owners]) & (facing < end)
    agrees = is_aligned & (is_open | (entities == queries.given[facing.clamp(begin, end - 1)]))
    known = sums_by(owners, agrees.long(), len(facts))[owners] == end - begin

    none, zero = torch.full_like(own, -1), torch.zeros_like(own)
    in_query = Sightings(holder, own, places, none, zero, zero, none)
    keys, counted = placements[owners] + slots, torch.where(known, is_open, ~is_own)
    in_facts = Sightings(asker, entities, keys, slots, shared[owners], known, facts[owners])
    both = [torch.cat([a, b[counted]]) for a, b in zip(in_query, in_facts, strict=True)]
    order = both[0].argsort(stable=True)
    seen = Sightings._make(column[order] for column in both)
    return seen._replace(keys=seen.keys + (queries.slots[seen.queries] << 32))


def _number(values: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers distinct values in order of first appearance. Also says where each first stands."""
    distinct, inverse = torch.unique(values, return_inverse=True)
    places = torch.arange(len(values))
    firsts = torch.full_like(distinct, len(values)).scatter_reduce(0, inverse, places, "amin")
    firsts, order = firsts.sort()
    return order.argsort()[inverse], firsts


def _ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """`ranges`, and the range that each item is from."""
    items = torch.from_numpy(ranges(starts.numpy(), lengths.numpy()))
    return items, torch.repeat_interleave(lengths)


def _running(groups: Tensor, values: Tensor) -> Tensor:
    """The running total within each of the rising `groups`."""
    totals = values.cumsum(0)
    return totals - (totals - values)[torch.searchsorted(groups, groups)]


def sums_by(groups: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add_(0, groups, values)
