"""The report's sections. Every name and value passes through `_text`."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

from rhkh_ext.data import Dataset
from rhkh_ext.report.charts import line_chart
from rhkh_ext.report.examples import Example
from rhkh_ext.report.rows import beside_own, calibration_summary, few_facts_warnings

Results = Mapping[str, Any]  # as `evaluate` gives them
_SHARES = {"mrr": "MRR", "hits@1": "Hits@1", "hits@3": "Hits@3", "hits@10": "Hits@10"}


def render(
    title: str,
    data: Dataset,
    results: Mapping[str, Results],
    examples: Sequence[Example],
    history: Sequence[Mapping[str, Any]],
    best_epoch: int,
    details: Mapping[str, Any],
) -> str:
    """`results` is by split. The last one is broken down."""
    counts = ", ".join(f"{len(facts):,} {split}" for split, facts in data.splits.items())
    summary = (
        f"{data.num_entities:,} entities and {data.num_relations:,} relation(s); {counts} facts. "
        f"Kept epoch {best_epoch} of {len(history)}."
    )
    notes = "".join(f"<li>{_text(note)}</li>" for note in data.notes)
    body = [
        f"<h1>{_text(title)}</h1><p>{summary}</p>",
        *_overall(results),
        *_columns(results),
        *_examples(examples),
        *_calibration(results),
        *_curves(history, best_epoch),
        *_breakdowns(results),
        f"<h2>Settings</h2><dl>{_pairs(details)}</dl>",
        f"<h2>How the data was read</h2><ul>{notes}</ul>" if notes else "",
    ]
    style = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{_text(title)}</title><style>\n{style}</style></head><body>",
            *body,
            "</body></html>\n",
        ]
    )


def _overall(results: Mapping[str, Results]) -> Iterator[str]:
    if not results:
        yield "<p>No facts were held out, so there is nothing to rank.</p>"
        return
    split, last = list(results.items())[-1]
    yield "<h2>Results</h2>" + _table("Split", beside_own(results))
    yield from (f"<p><strong>{_text(line)}</strong></p>" for line in few_facts_warnings(results))
    yield (
        f'<p class="note">Filtered ranking of every position against all entities, with '
        f"{_text(last['scoring'])} scoring and {_text(last['ties'])} ties. "
        f"{last['facts_with_unseen_entities']:,} of {last['facts']:,} {_text(split)} facts have an "
        "entity that is absent from train.</p>"
    )


def _columns(results: Mapping[str, Results]) -> Iterator[str]:
    for split, result in list(results.items())[-1:]:
        yield f"<h2>{_text(split.title())} results by column</h2>"
        yield _table("Column", result["by_column"].items(), guesses=True)
        yield (
            '<p class="note">The bar shows Hits@1, which is the accuracy of the top answer. '
            "Its grey part is what guessing the column's most frequent value gets right.</p>"
        )


def _examples(examples: Sequence[Example]) -> Iterator[str]:
    if examples:
        cells = [
            (e.query, e.answer, e.predicted, f"{e.probability:.1%}", f"{e.rank:,}")
            for e in examples
        ]
        headings = "Query", "Right answer", "Top answer", "Probability", "True rank"
        yield "<h2>Some predictions</h2>" + _plain_table(headings, cells, "examples")
        yield '<p class="note">These held-out queries were drawn at random.</p>'


def _calibration(results: Mapping[str, Results]) -> Iterator[str]:
    for split, result in list(results.items())[-1:]:
        yield f"<h2>Calibration</h2><p>{_text(calibration_summary(result, 0.9))}</p>"
        cells = [
            (f"{part['probability']:.1%}", f"{part['right']:.1%}", f"{part['queries']:,}")
            for part in result["calibration"]
        ]
        yield _plain_table(("Mean probability", "Right", "Queries"), cells)
        cells = [
            (
                threshold,
                "" if at["precision"] is None else f"{at['precision']:.1%}",
                f"{at['coverage']:.1%}",
            )
            for threshold, at in result["by_threshold"].items()
        ]
        yield _plain_table(("At least", "Precision", "Coverage"), cells)
        yield f'<p class="note">These count the top answer of each {_text(split)} query.</p>'


def _plain_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "plain"
) -> str:
    head = "".join(f"<th>{_text(heading)}</th>" for heading in headings)
    lines = ("".join(f"<td>{_text(cell)}</td>" for cell in row) for row in rows)
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    table = f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="scroll">{table}</div>'


def _curves(history: Sequence[Mapping[str, Any]], best_epoch: int) -> Iterator[str]:
    yield '<h2>Learning curves</h2><div class="charts">'
    for key, title in ("loss", "Training loss"), ("valid_mrr", "Validation MRR"):
        if values := {int(r["epoch"]): float(r[key]) for r in history if key in r}:
            yield line_chart(title, values, len(history), best_epoch)
    yield '</div><p class="note">The dashed line marks the epoch that was kept.</p>'


def _breakdowns(results: Mapping[str, Results]) -> Iterator[str]:
    for split, result in list(results.items())[-1:]:
        relations = sorted(result["by_relation"].items(), key=lambda item: -item[1]["queries"])
        for kind, rows in ("arity", result["by_arity"].items()), ("relation", relations):
            yield f"<h2>{_text(split.title())} results by {kind}</h2>" + _table(kind.title(), rows)


def _table(label: str, rows: Iterable[tuple[str, Results]], guesses: bool = False) -> str:
    shares = {"hits@1": "Hits@1", "most_frequent": "Guessing"} if guesses else {}
    shares |= _SHARES
    headings = "".join(f"<th>{name}</th>" for name in [*shares.values(), "Mean rank", "Queries"])
    lines = [f"<thead><tr><th>{label}</th><th></th>{headings}</tr></thead><tbody>"]
    for name, result in rows:
        numbers = [f"{result[key]:.3f}" for key in shares]
        numbers += [f"{result['mean_rank']:,.1f}", f"{result['queries']:,}"]
        parts = f'<div style="width:{result[next(iter(shares))]:.1%}"></div>'
        if guesses:
            guessed = min(result["most_frequent"], result["hits@1"])
            parts += f'<div class="guess" style="width:{guessed:.1%}"></div>'
        bar = f'<td class="bar"><div>{parts}</div></td>'
        cells = "".join(f"<td>{number}</td>" for number in numbers)
        lines.append(f'<tr><th scope="row">{_text(name)}</th>{bar}{cells}</tr>')
    return '<div class="scroll"><table>' + "\n".join(lines) + "</tbody></table></div>"


def _pairs(values: Mapping[str, Any]) -> str:
    return "".join(f"<div><dt>{_text(k)}</dt><dd>{_text(v)}</dd></div>" for k, v in values.items())


def _text(value: object) -> str:
    return html.escape(str(value))
