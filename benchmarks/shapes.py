"""Each op at shapes that no kernel was tuned for: the time of the best PyTorch over ours.

The rivals are the op's reference and any tuned form, called without our checks of the arguments.
Differentiable ops include their backward.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from benchmarks import tuned
from benchmarks.ops import Function, with_backward
from benchmarks.timing import command_line, medians, report
from rhkh_ext import ops
from rhkh_ext.cli.process import keep_freed_memory
from rhkh_ext.data import load_dataset
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.nn.nconve import grid_for

ENTITIES = 8000
WITHOUT_GRADIENT = ("rank", "topk")

Case = tuple[Sequence[tuple[int, ...]], list[Function]]  # the inputs' shapes; ours, then the rivals


def with_reference(op: str, **options: Any) -> list[Function]:
    reference = importlib.import_module(f"rhkh_ext.ops.{op}").reference
    return [partial(function, **options) for function in (getattr(ops, op), reference)]


def cases(d: int, rows: int, device: torch.device) -> dict[str, Case]:
    table, vector, scoring = (rows, d), (d,), [(rows, d), (ENTITIES, d)]
    height, width = grid_for(d, 3)
    answers = torch.randint(ENTITIES, (rows,), device=device)
    exclude = torch.arange(rows + 1, device=device), answers
    segments = torch.tensor([*range(0, rows, 3), rows], device=device)
    losses: list[Function] = [
        partial(f, answers=answers) for f in (ops.softmax_loss, tuned.softmax_loss)
    ]
    losses.append(lambda q, t: torch.nn.functional.cross_entropy(q @ t.T, answers))
    return {
        "correlation": ([table, table], with_reference("circular_correlation")),
        "fourier": ([table], with_reference("fourier")),
        "linear": ([table, (d, d), vector], [*with_reference("linear"), tuned.Linear.apply]),
        "norm": ([table, vector, vector], with_reference("norm_activate", dropout=0.2)),
        "conv": ([(rows, 2 * height, width), (4, 3, 3), (4,)], with_reference("conv_features")),
        "others": ([table], with_reference("leave_one_out", offsets=segments)),
        "softmax": (scoring, losses),
        "rank": (
            scoring,
            [partial(f, answers=answers, exclude=exclude) for f in (ops.rank, tuned.rank)],
        ),
        "topk": (scoring, [partial(f, k=10) for f in (ops.topk, tuned.topk)]),
    }


def speed_up(name: str, case: Case, device: torch.device) -> float:
    shapes, functions = case
    inputs = [torch.randn(shape, device=device) * 0.3 for shape in shapes]
    jobs = {
        str(i): partial(f, *inputs) if name in WITHOUT_GRADIENT else with_backward(f, inputs)
        for i, f in enumerate(functions)
    }
    ours, *rivals = medians(jobs, device, budget=0.03).values()
    return round(min(rivals) / ours, 1)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--isa", choices=ops.available_isas(), default=ops.active_isa())
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 250, 400])
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16, 256, 4096])
    arguments = parser.parse_args()
    keep_freed_memory()
    device, data = arguments.device, load_dataset("WD50K_100")  # arities up to 67
    graph = Hypergraph(data.train, data.num_entities, data.arities).to(device)
    aggregates: list[Function] = [partial(ops.rhnn_aggregate, graph=graph), tuned.Aggregate(graph)]
    table: list[dict[str, Any]] = []
    with ops.use_isa(arguments.isa):
        for d in arguments.widths:
            for rows in arguments.rows:
                timed = cases(d, rows, device)
                if rows == arguments.rows[-1]:
                    timed["aggregate"] = [(graph.num_entities, d), (graph.num_slots, d)], aggregates
                ratios = {name: speed_up(name, case, device) for name, case in timed.items()}
                table.append({"d": d, "rows": rows, **ratios})
    report(table, arguments.json)


if __name__ == "__main__":
    main()
