"""`tune`."""

import shlex
from typing import Annotated, Any

from typer import Option

import rhkh_ext
from rhkh_ext.cli import options
from rhkh_ext.cli.terminal import print_json, print_table, printable


@options.reads_facts
def tune(
    data: options.Data,
    *,
    out: Annotated[str, Option(metavar="FOLDER", help="For the study and best.toml.")],
    search: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B|LOW:HIGH[:log]", help="Search only this; may repeat."),
    ] = None,
    trials: Annotated[int | None, Option(metavar="N", help="In all; by default 30.")] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="Stop after this long.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the study in FOLDER.")] = False,
    model: options.ModelName = None,
    preset: options.Preset = None,
    config: options.Config = None,
    changes: options.Changes = None,
    epochs: options.Epochs = None,
    seed: options.RunSeed = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Search for the settings that do best on valid."""
    result = rhkh_ext.tune(
        data,
        model,
        out=out,
        search=options.pairs("--search", search, "dim=100,200"),
        trials=trials,
        minutes=minutes,
        resume=resume,
        preset=preset,
        config=config,
        device=device,
        backend=backend,
        **options.settings_of(rhkh_ext.tune, changes, epochs=epochs, seed=seed),
        **reading,
    )
    if as_json:
        return print_json(result._asdict() | {"path": str(result.path)})
    print_table([(name, result.config[name]) for name in result.trials[0]["settings"]], "<<")
    pruned = sum(trial["pruned"] for trial in result.trials)
    print(f"Valid MRR {result.valid_mrr:.4f} after {len(result.trials)} trials, {pruned} pruned")
    command = shlex.join(["rhkh", "train", data, "--out", "RUN", "--config", str(result.path)])
    print(printable(f"Next: {command}"))
