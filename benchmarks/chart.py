"""Draws the docs' charts: the speed-ups over each rival, and accuracy against training time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

BEST, LITERAL, PYKEEN = "our best PyTorch", "literal PyTorch", "PyKEEN"
COLOURS = {BEST: "#0b5cad", LITERAL: "#a9c6e4", PYKEEN: "#e08a1e"}


def speed_ups(sections: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, float]]]:
    for row in sections.get("ops", []):
        if "native" in row:
            ratios = {BEST: row["x best"], LITERAL: row["x literal"]}
            yield row["op"], {rival: ratio for rival, ratio in ratios.items() if ratio}
    for row in sections.get("training", []):
        ratios = {BEST: row["x tuned"], LITERAL: row["x torch backend"]}
        yield f"training epoch {row['data']}", ratios
    for row in sections.get("pykeen", []):
        yield f"{row['job']} {row['data']}", {PYKEEN: row["x PyKEEN"]}


def draw(results: Mapping[str, Any], path: Path) -> None:
    rows = list(speed_ups(results["sections"]))
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for rival, colour in COLOURS.items():
        bars = [
            (place + (list(ratios).index(rival) - (len(ratios) - 1) / 2) * 0.42, ratios[rival])
            for place, (_, ratios) in enumerate(rows)
            if rival in ratios
        ]
        if bars:
            places, lengths = zip(*bars, strict=True)
            widths = [length - 1 for length in lengths]
            drawn = axes.barh(places, widths, 0.42, left=1, color=colour, label=rival)
            labels = [f"{x:.1f}×" if x < 10 else f"{x:.0f}×" for x in lengths]
            axes.bar_label(drawn, labels, padding=3, fontsize=8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.margins(x=0.1, y=0.01)
    axes.set_yticks(range(len(rows)), [label for label, _ in rows], fontsize=9)
    axes.invert_yaxis()
    if rows:
        figure.legend(
            title="Times quicker than", loc="outside upper center", ncols=3, frameon=False
        )
    _save(figure, results["machine"], path)


def draw_curves(
    sides: Mapping[str, Sequence[Mapping[str, Any]]], machine: Mapping[str, Any], path: Path
) -> None:
    """Draws two lines for each side, from its rows of `accuracy.train` with their "epochs"."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for (side, rows), colour in zip(sides.items(), (COLOURS[BEST], COLOURS[PYKEEN]), strict=False):
        combined = [(row["steps s"] + row["evidence s"], row["test MRR"]) for row in rows]
        alone = [(row["steps s"], row["model alone"]) for row in rows]
        for label, points, style in ("with evidence", combined, "o-"), ("alone", alone, "s--"):
            name = f"{side}, {label}" if len(sides) > 1 else label
            axes.plot(*zip(*points, strict=True), style, color=colour, ms=4, label=name)
            for row, point in zip(rows, points, strict=True):
                offset = (-4, 5) if label != "alone" else (4, -10)
                text: dict[str, Any] = {"color": colour, "fontsize": 8, "ha": "center"}
                axes.annotate(row["epochs"], point, offset, textcoords="offset points", **text)
    axes.margins(y=0.08)
    axes.set_xlim(left=0)
    axes.set_xlabel("Seconds of training steps, and of fitting evidence. Labels are epochs.")
    axes.set_ylabel(f"Filtered test MRR on {rows[0]['data']}")
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="lower right", frameon=False)
    _save(figure, machine, path)


def _save(figure: Figure, machine: Mapping[str, Any], path: Path) -> None:
    figure.axes[0].spines[["top", "right"]].set_visible(False)
    figure.supxlabel(", ".join(f"{key}: {value}" for key, value in machine.items()), fontsize=8)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rhkh"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
