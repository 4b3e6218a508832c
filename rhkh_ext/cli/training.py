"""`train` and `evaluate`."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument, Option

import rhkh_ext
from rhkh_ext.cli import options
from rhkh_ext.cli.terminal import print_json, print_table, progress_bar
from rhkh_ext.data.options import check_choice
from rhkh_ext.report.rows import beside_own, calibration_summary, few_facts_warnings

_BREAKDOWNS = ("arity", "column", "position", "relation")


@options.reads_facts
def train(
    data: Annotated[str | None, Argument(metavar="DATA", help=options.DATA_HELP)] = None,
    *,
    out: Annotated[str, Option(metavar="RUN", help="The folder to keep the run in.")],
    model: options.ModelName = None,
    preset: options.Preset = None,
    config: options.Config = None,
    changes: options.Changes = None,
    epochs: options.Epochs = None,
    seed: options.RunSeed = None,
    precision: Annotated[
        str | None, Option(metavar="auto|float32|bf16", help="Of training's matrix products.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue RUN; DATA may be left out.")] = False,
    overwrite: options.Overwrite = False,
    warm_start: Annotated[
        str | None, Option(metavar="RUN", help="Start from an older run's weights and facts.")
    ] = None,
    forget: Annotated[
        bool, Option("--forget", help="Drop the older run's facts that DATA lacks.")
    ] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log to RUN/tensorboard.")] = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Train a model, keep its best epoch on valid, and rank test."""
    settings = options.settings_of(
        rhkh_ext.train, changes, epochs=epochs, seed=seed, precision=precision
    )
    with progress_bar() as on_step:
        run = rhkh_ext.train(
            data,
            model,
            out=out,
            preset=preset,
            config=config,
            device=device,
            backend=backend,
            resume=resume,
            overwrite=overwrite,
            warm_start=warm_start,
            forget=forget,
            on_step=on_step,
            tensorboard=tensorboard,
            **settings,
            **reading,
        )
    metrics = run.metrics
    if as_json:
        return print_json(metrics)
    _print_metrics({split: metrics[split] for split in ("valid", "test") if metrics.get(split)})
    print(f"Kept epoch {metrics['best_epoch']} of {metrics['epochs']} in {run.path}")


@options.reads_facts
def evaluate(
    run: options.RunPath,
    facts: Annotated[str | None, Option(metavar="FILE", help="Rank these facts.")] = None,
    graph: Annotated[
        str | None, Option(metavar="FILE", help="Answer from these facts, not from the run's own.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="train|valid|test", help="By default test.")
    ] = None,
    scoring: options.Scoring = None,
    rerank: options.Rerank = None,
    no_evidence: options.NoEvidence = False,
    ties: Annotated[
        str, Option(metavar="realistic|optimistic|pessimistic", help="The rank among ties.")
    ] = "realistic",
    limit: Annotated[int | None, Option(metavar="N", help="Take the first N facts.")] = None,
    positions: Annotated[
        str | None, Option(metavar="A,B", help="Rank only these columns, by name or number from 0.")
    ] = None,
    candidates: options.Candidates = None,
    min_probability: Annotated[
        float, Option(metavar="P", help="Show precision and coverage at this threshold.")
    ] = 0.9,
    by: Annotated[
        str | None,
        Option(metavar="|".join(_BREAKDOWNS), help="The rows: a table's columns, or else arities."),
    ] = None,
    skip_unknown: options.SkipUnknown = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Rank every position of held-out facts: filtered MRR and hits."""
    check_choice("--by", by or "arity", _BREAKDOWNS)
    from rhkh_ext.distributed import process_group  # imports torch, which --help must not

    loaded = rhkh_ext.load_run(run, device=device, backend=backend)
    names = loaded.data.vocabulary
    by = by or (
        "column" if len(set(map(repr, names.columns))) == 1 and names.columns[0] else "arity"
    )
    with process_group(loaded.graph.device) as group:
        result = loaded.evaluate(
            facts,
            graph=graph,
            split=split,
            scoring=scoring,
            rerank=rerank,
            evidence=not no_evidence,
            ties=ties,
            limit=limit,
            positions=positions,
            candidates=options.listed_names(candidates, names, reading),
            min_probability=min_probability,
            group=group,
            skip_unknown=skip_unknown,
            **reading,
        )
    if as_json:
        return print_json(result)
    parts = result["by_column" if by == "position" else f"by_{by}"]
    is_named = by == "relation" or (by != "arity" and not all(map(str.isdecimal, parts)))
    _print_metrics({"all": result}, {k if is_named else f"{by} {k}": v for k, v in parts.items()})
    print(calibration_summary(result, min_probability))
    print(
        f"{result['facts']:,} facts, {result['facts_with_unseen_entities']:,} with an entity "
        f"absent from {'the graph' if graph or len(loaded.data.aux) else 'train'}; "
        f"{ties} ties; scoring: {result['scoring']}; "
        f"{'with' if result['evidence'] else 'without'} evidence; {result['seconds']:.2f} s"
    )


def _print_metrics(results: Mapping[str, Mapping[str, Any]], parts: Mapping[str, Any] = {}) -> None:
    rows = [["", "MRR", "Hits@1", "Hits@3", "Hits@10", "Mean rank", "Queries"]]
    for label, result in [*beside_own(results), *parts.items()]:
        shares = [f"{result[key]:.4f}" for key in ("mrr", "hits@1", "hits@3", "hits@10")]
        rows.append([label, *shares, f"{result['mean_rank']:,.1f}", f"{result['queries']:,}"])
        guess = result.get("most_frequent")
        rows[-1].insert(3, "" if guess is None else f"{guess:.4f}")
    rows[0].insert(3, "Most frequent")
    if not any("most_frequent" in part for part in parts.values()):
        rows = [row[:3] + row[4:] for row in rows]
    print_table(rows, "<" + ">" * (len(rows[0]) - 1))
    for warning in few_facts_warnings(results):
        print(warning)
