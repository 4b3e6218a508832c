"""`predict` and `score`."""

import logging
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import rhkh_ext
from rhkh_ext.cli import options
from rhkh_ext.cli.terminal import print_json, print_table, printable, rows_stream
from rhkh_ext.data import spell
from rhkh_ext.errors import UserError

if TYPE_CHECKING:
    from rhkh_ext.evidence.explanations import Explanation
    from rhkh_ext.prediction import Predictions

log = logging.getLogger("rhkh_ext")

_MAX_KNOWN = 10  # how many known answers are printed under the table

Out = Annotated[str | None, Option(metavar="FILE", help="By default, standard output.")]
To = Annotated[
    str | None,
    Option(metavar="csv|tsv|jsonl|json|parquet", help="By default --out's suffix, or csv."),
]


@options.reads_facts
def predict(
    run: options.RunPath,
    query: Annotated[
        list[str] | None,
        Argument(metavar="RELATION A ? C", help="A fact, with '?' where the answer goes."),
    ] = None,
    top: Annotated[int, Option(metavar="K", help="How many to give for each query.")] = 10,
    candidate: Annotated[
        list[str] | None, Option(metavar="NAME", help="Consider only this entity; may repeat.")
    ] = None,
    candidates: Annotated[
        str | None, Option(metavar="FILE", help="Consider only these, one on each line.")
    ] = None,
    include_known: Annotated[
        bool | None,
        Option(
            "--include-known/--exclude-known",
            help="List all known answers, or none. By default only a role's one answer is listed.",
        ),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="List the training facts that support each one.")
    ] = False,
    queries: Annotated[str | None, Option(metavar="FILE", help="A query in each row.")] = None,
    out: Out = None,
    to: To = None,
    overwrite: options.Overwrite = False,
    scoring: options.Scoring = None,
    rerank: options.Rerank = None,
    no_evidence: options.NoEvidence = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Name the best completions of a fact, or of a file of them."""
    if bool(query) == (queries is not None):
        raise UserError("give one query, as RELATION A '?' C, or else a file, as --queries FILE")
    if candidate and candidates is not None:
        raise UserError("give --candidate NAME or --candidates FILE, not both")
    used = {"encoding"} if candidates else set()
    given = {"out": out, "to": to, **reading}
    if query and (unused := [name for name in given if given[name] and name not in used]):
        raise UserError(f"--{unused[0].replace('_', '-')} goes with --queries FILE")
    if explain and not query:
        raise UserError("--explain goes with one query, not with --queries FILE")
    loaded = rhkh_ext.load_run(run, device=device, backend=backend)
    vocabulary = loaded.data.vocabulary
    if candidates is not None:
        from rhkh_ext.data.lookup import read_names

        candidate = read_names(candidates, vocabulary, reading.get("encoding"))
    choices: dict[str, Any] = {"candidates": candidate, "include_known": include_known}
    scorer: dict[str, Any] = {"scoring": scoring, "rerank": rerank, "evidence": not no_evidence}
    choices, uses_evidence = choices | scorer, _uses_evidence(loaded, scorer)
    if not query:
        choices |= {"top": top, "overwrite": overwrite, **reading}
        return _deliver(loaded.predict_many, queries, out, to, as_json, choices)

    from rhkh_ext.prediction import query_with_values

    best = loaded.predict(query[0], query[1:], top, **choices)
    vocabulary, read = query_with_values(
        vocabulary, query[0], query[1:], loaded.graph.values.accepts
    )
    (asked,) = spell(read, vocabulary)
    relation, names, columns, _ = asked
    found = [prediction.entity for prediction in best]
    reasons = loaded.explain(query[0], query[1:], found, **scorer) if explain else []
    if as_json:
        about = {"relation": relation, "entities": names, "columns": columns}
        records = [prediction._asdict() for prediction in best]
        for record, reason in zip(records, reasons, strict=False):
            record |= {"model_score": record["score"] - reason.evidence, **reason._asdict()}
        return print_json(
            about
            | {
                "evidence": uses_evidence,
                "known": best.known,
                "unseen": best.unseen,
                "predictions": records,
            }
        )
    print(printable(asked.text(labelled=True)))
    _print_predictions(best, reasons, columns[names.index(None)] if columns else "entity")


def _print_predictions(best: "Predictions", reasons: "list[Explanation]", heading: str) -> None:
    if best.guessed:
        print(printable(f"Unseen in training, so these are guesses: {', '.join(best.guessed)}"))
    for value, nearest in best.nearest.items():
        print(printable(f"{value} is unseen in training, where the nearest value is {nearest}"))
    header = ["rank", "probability", "score", heading]
    rows = [
        [rank, f"{p.probability:.3f}", f"{p.score:.3f}", p.entity + " (known)" * p.known]
        for rank, p in enumerate(best, 1)
    ]
    if not reasons:
        print_table([header, *rows], ">>><")
    else:
        table: list[list[object]] = [[*header[:3], "evidence", heading, "training facts"]]
        for (*numbers, entity), reason in zip(rows, reasons, strict=True):
            facts = [f"{name}({', '.join(map(str, cells))})" for name, *cells in reason.facts] or [
                "none"
            ]
            if more := reason.fact_count - len(reason.facts):
                facts.append(f"and {more:,} more")
            table.append([*numbers, f"{reason.evidence:+.3f}", entity, facts[0]])
            table += [[*[""] * 5, fact] for fact in facts[1:]]
        print_table(table, ">>>><<")
    listed = {p.entity for p in best if p.known}
    if others := [name for name in best.known if name not in listed]:
        rest = f" and {len(others) - _MAX_KNOWN:,} more" * (len(others) > _MAX_KNOWN)
        print(printable(f"Already known: {', '.join(others[:_MAX_KNOWN])}{rest}"))


@options.reads_facts
def score(
    run: options.RunPath,
    file: Annotated[str, Argument(metavar="FILE", help="A fact in each row.")],
    sort: Annotated[bool, Option("--sort", help="Put the least plausible first.")] = False,
    skip_unknown: options.SkipUnknown = False,
    out: Out = None,
    to: To = None,
    overwrite: options.Overwrite = False,
    scoring: options.Scoring = None,
    no_evidence: options.NoEvidence = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Score whole facts, to find the suspect ones."""
    loaded = rhkh_ext.load_run(run, device=device, backend=backend)
    scorer = {"scoring": scoring, "evidence": not no_evidence}
    _uses_evidence(loaded, scorer)
    choices = {"sort": sort, "skip_unknown": skip_unknown, "overwrite": overwrite, **scorer}
    _deliver(loaded.score, file, out, to, as_json, choices | reading)


def _uses_evidence(run: "rhkh_ext.Run", scorer: dict[str, Any]) -> bool:
    """Also tells the user, since rows of scores do not show it."""
    used = run.ranker(**scorer).uses_evidence
    if used:
        log.info(
            "scores include evidence from the training facts; --no-evidence gives the model's own"
        )
    return used


def _deliver(
    method: Any, source: Any, out: str | None, to: str | None, as_json: bool, choices: dict
) -> None:
    if out is None and as_json and to not in (None, "json"):
        raise UserError(f"give --json or --to {to}, not both")
    if out is None:
        with rows_stream() as stream:
            method(source, out=stream, to="json" if as_json else to, **choices)
        return
    method(source, out=out, to=to, **choices)
    log.info("wrote %s", out)
    if as_json:
        print_json({"files": [out]})
