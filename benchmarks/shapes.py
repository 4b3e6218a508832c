"""Each op beside its twin at shapes that no kernel was tuned for.

Cells are the twin's time over ours. Differentiable ops include their backward.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from benchmarks.ops import literal, with_backward
from benchmarks.timing import command_line, medians, report
from rhkh_ext import ops
from rhkh_ext.data import load_dataset
from rhkh_ext.hypergraph import Hypergraph
from rhkh_ext.nn.nconve import grid_for
from rhkh_ext.training.memory import keep_freed_memory

ENTITIES = 8000


def speed_ups(d: int, rows: int, graph: Hypergraph) -> dict[str, Any]:
    device, (height, width) = graph.device, grid_for(d, 3)
    answers = torch.randint(ENTITIES, (rows,), device=device)
    scoring = [(rows, d), (ENTITIES, d)]
    cases: dict[str, tuple[Any, list[Any]]] = {
        "correlation": (ops.circular_correlation, [(rows, d), (rows, d)]),
        "fourier": (ops.fourier, [(rows, d)]),
        "linear": (ops.linear, [(rows, d), (d, d), (d,)]),
        "norm": (functools.partial(ops.norm_activate, dropout=0.2), [(rows, d), (d,), (d,)]),
        "conv": (ops.conv_features, [(rows, 2 * height, width), (4, 3, 3), (4,)]),
        "softmax": (functools.partial(ops.softmax_loss, answers=answers), scoring),
        "rank": (functools.partial(ops.rank, answers=answers), scoring),
        "topk": (functools.partial(ops.topk, k=10), scoring),
    }
    if rows == 1:
        aggregate = functools.partial(ops.rhnn_aggregate, graph=graph)
        cases["aggregate"] = (aggregate, [(graph.num_entities, d), (graph.num_slots, d)])
    row: dict[str, Any] = {"d": d, "rows": rows}
    for name, (function, shapes) in cases.items():
        inputs = [torch.randn(shape, device=device) for shape in shapes]
        jobs = {
            kind: functools.partial(f, *inputs)
            if name in ("rank", "topk")
            else with_backward(f, inputs)
            for kind, f in (("native", function), ("twin", literal(function)))
        }
        times = medians(jobs, device, budget=0.03)
        row[name] = round(times["twin"] / times["native"], 1)
    return row


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--isa", choices=ops.available_isas(), default=ops.active_isa())
    arguments = parser.parse_args()
    keep_freed_memory()
    data = load_dataset("WD50K_100")  # arities up to 67
    graph = Hypergraph(data.train, data.num_entities, data.arities).to(arguments.device)
    with ops.use_isa(arguments.isa):
        rows = [speed_ups(d, rows, graph) for d in (64, 251, 400) for rows in (1, 64, 1024)]
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
