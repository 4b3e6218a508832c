"""Line charts as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping
from html import escape

WIDTH, HEIGHT = 440, 240
LEFT, RIGHT, TOP, BOTTOM = 48, 14, 14, 40  # margins
_MAX_DOTS = 60


def ticks(low: float, high: float, smallest_step: float) -> list[float]:
    """About five round values, from at most `low` to at least `high`."""
    rough = max((high - low) / 5, smallest_step, abs(high) * 1e-5)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
    first = math.floor(low / step)
    return [i * step for i in range(first, max(math.ceil(high / step), first + 1) + 1)]


def line_chart(title: str, values: Mapping[int, float], epochs: int, best_epoch: int) -> str:
    """`values` by epoch, with a rule at the epoch whose weights were kept."""
    levels = ticks(min(values.values()), max(values.values()), 0.001)

    def x(epoch: float) -> float:
        return round(LEFT + epoch / epochs * (WIDTH - LEFT - RIGHT), 1)

    def y(value: float) -> float:
        share = (value - levels[0]) / (levels[-1] - levels[0])
        return round(HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM), 1)

    floor, parts = HEIGHT - BOTTOM, []
    for level in levels:
        parts.append(f'<path class="grid" d="M{LEFT} {y(level)}H{x(epochs)}"/>')
        parts.append(_text(LEFT - 8, y(level) + 4, "end", f"{level:.6g}"))
    marks = [epoch for epoch in ticks(0, epochs, 1) if epoch <= epochs]
    parts += [_text(x(epoch), floor + 18, "middle", f"{epoch:g}") for epoch in marks]
    parts.append(_text(x(epochs / 2), HEIGHT - 4, "middle", "epoch"))
    parts.append(f'<path class="kept" d="M{x(best_epoch)} {TOP}V{floor}"/>')
    points = " ".join(f"{x(epoch)},{y(value)}" for epoch, value in values.items())
    parts.append(f'<polyline class="curve" points="{points}"/>')
    if len(values) <= _MAX_DOTS:
        parts += [
            f'<circle cx="{x(epoch)}" cy="{y(value)}" r="3">'
            f"<title>epoch {epoch}: {value:.4f}</title></circle>"
            for epoch, value in values.items()
        ]
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)} by epoch">'
        f"{''.join(parts)}</svg></figure>"
    )


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'
