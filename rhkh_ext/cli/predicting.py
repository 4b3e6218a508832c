"""`predict`, `fill`, `score` and `discover`."""

import logging
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import rhkh_ext
from rhkh_ext.cli import options
from rhkh_ext.cli.terminal import print_json, print_table, printable, rows_stream
from rhkh_ext.data import spell
from rhkh_ext.data.spelling import NamedFact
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
        Argument(metavar="RELATION A ? C", help="A fact, with '?' for an entity or the relation."),
    ] = None,
    top: Annotated[int, Option(metavar="K", help="How many to give for each query.")] = 10,
    candidate: Annotated[
        list[str] | None, Option(metavar="NAME", help="Consider only this entity; may repeat.")
    ] = None,
    candidates: options.Candidates = None,
    include_known: Annotated[
        bool | None,
        Option(
            "--include-known/--exclude-known",
            help="List all known answers, or none. By default only a role's one answer is listed.",
        ),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Show what speaks for and against each one.")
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
    loaded = rhkh_ext.load_run(run, device=device, backend=backend)
    vocabulary = loaded.data.vocabulary
    candidate = candidate or options.listed_names(candidates, vocabulary, reading)
    choices: dict[str, Any] = {"candidates": candidate, "include_known": include_known}
    scorer: dict[str, Any] = {"scoring": scoring, "rerank": rerank, "evidence": not no_evidence}
    choices, uses_evidence = choices | scorer, _uses_evidence(loaded, scorer)
    if not query:
        choices |= {"top": top, "explain": explain, "overwrite": overwrite, **reading}
        return _deliver(loaded.predict_many, queries, out, to, as_json, choices)

    from rhkh_ext.prediction.queries import asks_relation, query_with_values

    if (is_relation := asks_relation(vocabulary, query[0])) and explain:
        raise UserError(
            "--explain goes with an open entity: name the relation, and open a position"
        )
    best = loaded.predict(query[0], query[1:], top, **choices)
    if is_relation:
        asked, heading = NamedFact("?", [*query[1:]], None), "relation"
    else:
        names, read = query_with_values(
            vocabulary, query[0], query[1:], loaded.graph.values.accepts
        )
        (asked,) = spell(read, names)
        heading = asked.columns[asked.cells.index(None)] if asked.columns else "entity"
    reasons = loaded.explain(query[0], query[1:], [p[0] for p in best], **scorer) if explain else []
    if as_json:
        records = [prediction._asdict() for prediction in best]
        for record, reason in zip(records, reasons, strict=False):
            record |= reason.to_json()
        about: dict[str, Any] = {
            "relation": asked.relation,
            "entities": asked.cells,
            "columns": asked.columns,
        }
        about |= {"evidence": uses_evidence, "known": best.known, "unseen": best.unseen}
        return print_json(about | {"predictions": records})
    print(printable(asked.text(labelled=True)))
    _print_predictions(best, reasons, heading)


def _print_predictions(best: "Predictions", reasons: "list[Explanation]", heading: str) -> None:
    if best.guessed:
        print(printable(f"Unseen in training, so these are guesses: {', '.join(best.guessed)}"))
    for value, nearest in best.nearest.items():
        print(printable(f"{value} is unseen in training, where the nearest value is {nearest}"))
    rows = [["rank", "probability", "score", heading]]
    for rank, p in enumerate(best, 1):
        rows.append(
            [str(rank), f"{p.probability:.3f}", f"{p.score:.3f}", p[0] + " (known)" * p.known]
        )
        rows += [["", "", "", f"  {line}"] for r in reasons[rank - 1 : rank] for line in r.lines()]
    if best:
        print_table(rows, ">>><")
    else:
        print("There is no new answer.")
    listed = {p[0] for p in best if p.known}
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


@options.reads_facts
def fill(
    run: options.RunPath,
    table: Annotated[str, Argument(metavar="TABLE", help="Rows under a header, with gaps.")],
    min_probability: Annotated[
        float, Option(metavar="P", help="Leave a cell empty if its best value has less.")
    ] = 0,
    out: Out = None,
    to: To = None,
    overwrite: options.Overwrite = False,
    no_evidence: options.NoEvidence = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Fill a table's empty cells, and give each one's probability."""
    loaded = rhkh_ext.load_run(run, device=device, backend=backend)
    choices = {"min_probability": min_probability, "evidence": not no_evidence}
    _deliver(loaded.fill, table, out, to, as_json, choices | {"overwrite": overwrite} | reading)


def discover(
    run: options.RunPath,
    relation: Annotated[str, Argument(metavar="RELATION", help="The relation to find facts of.")],
    top: Annotated[int, Option(metavar="N", help="How many facts to give.")] = 20,
    out: Out = None,
    to: To = None,
    overwrite: options.Overwrite = False,
    no_evidence: options.NoEvidence = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
) -> None:
    """List a relation's likeliest facts that are not known."""
    loaded = rhkh_ext.load_run(run, device=device, backend=backend)
    choices = {"top": top, "evidence": not no_evidence, "overwrite": overwrite}
    _deliver(loaded.discover, relation, out, to, as_json, choices)


def _uses_evidence(run: "rhkh_ext.Run", scorer: dict[str, Any]) -> bool:
    """Also tells the user, since rows of scores do not show it."""
    used = run.whole.ranker(**scorer).uses_evidence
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
