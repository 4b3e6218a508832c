"""Each op beside literal and tuned PyTorch, at the benchmarks' sizes.

Times are medians in milliseconds. `error` is the kernel's distance from the float64 reference, over
float32 PyTorch's own. `ceiling` is the share of the measured matrix rate or bandwidth.
"""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from benchmarks import tuned
from benchmarks.ceilings import bandwidth, matrix_rate
from benchmarks.timing import Job, command_line, medians, peak_megabytes, report
from rhkh_ext import ops
from rhkh_ext.cli.process import keep_freed_memory
from rhkh_ext.data import Dataset, Facts, load_dataset, synthetic
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.neighbours import sample_blocks
from rhkh_ext.graph.queries import query_keys
from rhkh_ext.models import RHKH
from rhkh_ext.ops.aggregate_block import aggregate_block
from rhkh_ext.ops.backend import has_fast_bf16
from rhkh_ext.ops.target_scores import Shifts
from rhkh_ext.presets import choose_settings
from rhkh_ext.training.memory import capacity

Row = dict[str, Any]
Function = Callable[..., Any]
DIM = 200


def literal(function: Function) -> Function:
    def on_references(*arguments: Any) -> Any:
        with ops.use_backend("torch"):
            return function(*arguments)

    return on_references


def with_backward(function: Function, inputs: Sequence[Tensor], bf16: bool = False) -> Job:
    """A job that gives the function's result and gradients."""
    leaves, grad = [x.detach().requires_grad_() for x in inputs], None

    def job() -> list[Tensor]:
        nonlocal grad
        with torch.autocast(leaves[0].device.type, torch.bfloat16, bf16):
            out = function(*leaves)
        if grad is None:
            seeded = torch.Generator().manual_seed(0)
            grad = torch.randn(out.shape, generator=seeded).to(out)
        return [out.detach(), *torch.autograd.grad(out, leaves, grad)]

    return job


def error_ratio(function: Function, inputs: Sequence[Tensor], bf16: bool = False) -> float:
    exact: Any = with_backward(literal(function), [x.double() for x in inputs])()
    ours, theirs = (with_backward(f, inputs, bf16)() for f in (function, literal(function)))
    triples = zip(exact, ours, theirs, strict=True)  # type: ignore[call-overload]
    return max(float((a - e).norm() / (b - e).norm()) for e, a, b in triples if e.dim())


def compare(name: str, jobs: Mapping[str, Job], device: torch.device) -> Row:
    """Times `jobs`, which must agree with one another, and gives the ratios to "native"."""
    expected: Any = jobs["native"]()
    for job in jobs.values():
        for got, want in zip(job(), expected, strict=True):  # type: ignore[call-overload]
            got, want = got.to_dense(), want.to_dense()
            assert (got - want).double().norm() <= 0.05 * want.double().norm(), name
    times = medians(jobs, device)
    rivals = [seconds for kind, seconds in times.items() if kind != "native"]
    return {
        "op": name,
        **{kind: 1e3 * seconds for kind, seconds in times.items()},
        "x literal": times["literal"] / times["native"] if "literal" in times else "",
        "x best": min(rivals) / times["native"],
        "MB": peak_megabytes(jobs["native"], device),
        "literal MB": peak_megabytes(jobs["literal"], device) if "literal" in jobs else "",
    }


def aggregate(name: str, data: Dataset, device: torch.device, compiled: bool) -> Row:
    graph = Hypergraph(data.train, data.num_entities, data.arities, lazy=True).to(device)
    inputs = [torch.randn(n, DIM, device=device) for n in (graph.num_entities, graph.num_slots)]
    native = functools.partial(ops.rhnn_aggregate, graph=graph, spectral=True)
    functions: dict[str, Function] = {
        "native": native,
        "literal": literal(native),
        "tuned": functools.partial(tuned.Aggregate(graph), spectral=True),
    }
    if compiled:
        fused = tuned.Aggregate(graph, functools.partial(torch.compile, dynamic=False))
        functions["compiled"] = functools.partial(fused, spectral=True)
    literal_bytes = 32 * DIM * len(graph.entities)
    if literal_bytes > capacity(device) / 4:
        del functions["literal"]
    jobs = {kind: with_backward(function, inputs) for kind, function in functions.items()}
    row = compare(f"rhnn_aggregate {name}", jobs, device)
    # Three sparse passes read four tables and write two, unless a table is too large to stay in
    # cache: then every entry reads a row.
    rows_moved = 6 * graph.num_entities
    if inputs[0].nbytes > 1e8:
        rows_moved += 3 * (len(graph.plans[0].forward[2]) - graph.num_entities)
    row["ceiling"] = rows_moved * DIM * 4 / bandwidth(device) / (row["native"] / 1e3)
    if len(graph.entities) < 200_000:  # beyond, the float64 reference takes too much memory
        row["error"] = error_ratio(native, inputs)
    return row


def sampled_aggregate(name: str, data: Dataset, device: torch.device, compiled: bool) -> Row:
    """What a default step runs: neighbour sampling and aggregation for one batch's candidates."""
    graph, settings = Hypergraph.of(data).to(device), choose_settings(RHKH, data)
    facts = data.train[torch.randperm(len(data.train))[: settings.batch_size].numpy()]
    negatives = torch.randint(data.num_entities, (settings.negatives,))
    receivers = torch.cat([torch.tensor(facts.entities), negatives]).unique().to(device)
    inputs = [torch.randn(n, DIM, device=device) for n in (graph.num_entities, graph.num_slots)]

    def sampling(function: Function) -> Function:
        def run(spectra: Tensor, roles: Tensor) -> Tensor:
            torch.manual_seed(0)  # so that all rivals draw the same sample
            (block,) = sample_blocks(graph, receivers, 1, settings.fanout, settings.gradient_fanout)
            return torch.add(*function(spectra, roles, block))

        return run

    native = sampling(aggregate_block)
    functions = {"native": native, "literal": literal(native)}
    functions["tuned"] = literal(sampling(tuned.AggregateBlock()))
    if compiled:
        compiler = functools.partial(torch.compile, dynamic=True)
        functions["compiled"] = literal(sampling(tuned.AggregateBlock(compiler)))
    jobs = {kind: with_backward(function, inputs) for kind, function in functions.items()}
    return compare(f"sampled aggregation {name}", jobs, device)


def softmax_loss(entities: int, device: torch.device, compiled: bool) -> Iterator[Row]:
    count = 1300  # a batch of 512 JF17K facts
    inputs = [torch.randn(n, DIM, device=device) * 0.3 for n in (count, entities)]
    answers = torch.randint(entities, (count,), device=device)

    def plain(queries: Tensor, table: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(queries @ table.T, answers, label_smoothing=0.1)

    native, tiled = (
        functools.partial(loss, answers=answers, label_smoothing=0.1)
        for loss in (ops.softmax_loss, tuned.softmax_loss)
    )
    functions: dict[str, Function] = {"native": native, "literal": plain, "tuned": tiled}
    if compiled:
        functions["compiled"] = torch.compile(plain, dynamic=False)
    for precision in ("float32", "bf16"):
        bf16 = precision == "bf16"
        jobs = {kind: with_backward(f, inputs, bf16) for kind, f in functions.items()}
        row = compare(f"softmax_loss {precision}", jobs, device)
        row["ceiling"] = ceiling_share(
            jobs["native"], 6 * count * entities * DIM, precision, device
        )
        yield row | {"error": error_ratio(native, inputs, bf16)}


def rank(data: Dataset, device: torch.device, compiled: bool) -> Row:
    """The test set's queries with their real filter; a CPU takes the first eighth."""
    graph = Hypergraph(data.train, data.num_entities, data.arities, lazy=True).to(device)
    facts = data.test if device.type == "cuda" else data.test[: len(data.test) // 8]
    batch = Batch.of(facts, graph)
    known = KnownAnswers(Facts.concatenate([data.train, data.valid, data.test]), graph)
    offsets, ids = (x.to(device) for x in known.answers(query_keys(facts, graph)))
    answers, count = batch.answers, len(batch.answers)
    queries, table = (torch.randn(n, DIM, device=device) for n in (count, data.num_entities))

    def plain() -> list[Tensor]:
        parts, block = [], 8192 if device.type == "cuda" else 512
        for first in range(0, count, block):
            own, bounds = answers[first : first + block, None], offsets[first : first + block + 1]
            scores = queries[first : first + block] @ table.T
            target = scores.gather(1, own)
            scores[torch.repeat_interleave(bounds.diff()), ids[bounds[0] : bounds[-1]]] = -torch.inf
            parts.append([1 + (scores > target).sum(1), 1 + (scores >= target).sum(1)])
        return [torch.cat(column) for column in zip(*parts, strict=True)]

    tiled = functools.partial(tuned.rank, queries, table, answers, (offsets, ids))
    jobs: dict[str, Job] = {
        "native": lambda: ops.rank(queries, table, answers, exclude=(offsets, ids)),
        "literal": plain,
        "tuned": tiled,
    }
    if compiled:
        jobs["compiled"] = functools.partial(tiled, torch.compile(tuned.count_rivals, dynamic=True))
    row = compare(f"rank, {count:,} queries", jobs, device)
    flops = 2 * count * data.num_entities * DIM
    # The CPU multiplies 16-bit integers, for which the bf16 product is the nearest measured rate.
    precision = "bf16" if device.type == "cpu" and has_fast_bf16(device) else "float32"
    return row | {"ceiling": ceiling_share(jobs["native"], flops, precision, device)}


def correlation(device: torch.device) -> Row:
    inputs = list(torch.randn(2, 20_000, DIM, device=device))
    functions = {"native": ops.circular_correlation, "literal": literal(ops.circular_correlation)}
    row = compare(
        "circular_correlation", {k: with_backward(f, inputs) for k, f in functions.items()}, device
    )
    return row | {"error": error_ratio(ops.circular_correlation, inputs)}


def survey(entities: int, device: torch.device) -> Row:
    """A chunk of queries as ranking with evidence asks for it: 500 shifts each, and the best 48."""
    count, listed = 4096, 500
    queries, table = (torch.randn(n, DIM, device=device) for n in (count, entities))
    answers = torch.randint(entities, (count,), device=device)
    ids = torch.arange(count * listed, device=device) % entities
    offsets = torch.arange(count + 1, device=device) * listed
    shifts = Shifts(offsets, ids, torch.rand(len(ids), device=device))
    native = functools.partial(ops.survey, queries, table, answers, 48, shifts=shifts)
    return compare(
        f"survey, {count:,} queries", {"native": native, "literal": literal(native)}, device
    )


def gather(device: torch.device) -> Row:
    """A step's look-up in the position table, where each id occurs hundreds of times."""
    ids, inputs = torch.randint(6, (1536,), device=device), [torch.randn(6, DIM, device=device)]
    functions: dict[str, Function] = {
        "native": lambda table: ops.gather(table, ids),
        "literal": lambda table: table[ids],
        "tuned": lambda table: torch.nn.functional.embedding(ids, table),
    }
    return compare("gather", {k: with_backward(f, inputs) for k, f in functions.items()}, device)


def ceiling_share(job: Job, flops: int, precision: str, device: torch.device) -> float:
    """Measures the ceiling afresh, right beside the job, since a shared machine's speed drifts."""
    split_tf32 = device.type == "cuda" and precision == "float32"  # three TF32 products for each
    rate = matrix_rate.__wrapped__(device, "tf32" if split_tf32 else precision) / (
        1 + 2 * split_tf32
    )
    return flops / medians({"job": job}, device)["job"] / rate


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--only", choices=["aggregate", "softmax", "rank", "correlation"])
    arguments = parser.parse_args()
    device, compiled = arguments.device, not arguments.no_compile
    keep_freed_memory()  # for the baselines as much as for the kernels
    torch.manual_seed(0)
    jf17k, rows = load_dataset("JF17K"), []
    if arguments.only in (None, "aggregate"):
        graphs = {name: load_dataset(name) for name in ("FB-AUTO", "JF17K", "M-FB15K")}
        for op, measure in (
            ("sampled aggregation", sampled_aggregate),
            ("rhnn_aggregate", aggregate),
        ):
            some = [measure(name, data, device, compiled) for name, data in graphs.items()]
            mean = statistics.geometric_mean(row["x best"] for row in some)
            rows += [*some, {"op": f"{op}, geometric mean", "x best": mean}]
        if device.type == "cuda":
            rows.append(aggregate("5M facts", synthetic(500_000, 5_000_000), device, compiled))
    if arguments.only in (None, "softmax"):
        rows.extend(softmax_loss(jf17k.num_entities, device, compiled))
    if arguments.only in (None, "rank"):
        rows.append(rank(jf17k, device, compiled))
    if arguments.only in (None, "correlation"):
        rows.append(correlation(device))
    if arguments.only is None and device.type == "cuda":
        rows += [survey(jf17k.num_entities, device), gather(device)]
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
