"""Gathers the commands, and turns every failure that a user can cause into a short message."""

from __future__ import annotations

import functools
import logging
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

import rhkh_ext
from rhkh_ext.cli import data, doctor, growing, predicting, sharing, training, tuning
from rhkh_ext.cli.flags import with_flags
from rhkh_ext.cli.process import configure_process
from rhkh_ext.cli.terminal import messages, printable
from rhkh_ext.errors import UserError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

COMMANDS = (
    training.train,
    training.evaluate,
    growing.add,
    tuning.tune,
    predicting.predict,
    predicting.fill,
    predicting.score,
    predicting.discover,
    sharing.export,
    sharing.report,
    data.inspect,
    data.split,
    data.convert,
    doctor.doctor,
)
for command in COMMANDS:
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rhkh_ext {rhkh_ext.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Predict the missing entity in n-ary facts.

    \b
    Try it:  rhkh train demo --out run
             rhkh predict run skilled_in '?' piano
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. Without `arguments` they are the process's own."""
    if arguments is None:
        configure_process()
        if int(os.environ.get("RANK", 0)) > 0 and "WORLD_SIZE" in os.environ:
            logging.disable(logging.INFO)  # under torchrun only rank 0 prints
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        with messages(_reworded):
            try:
                app(arguments, prog_name="rhkh")
            finally:
                sys.stdout.flush()
    except UserError as error:
        _fail(_reworded(str(error)))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        # Python flushes once more as it exits, and would complain again.
        if error.filename is None and sys.stdout is sys.__stdout__:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):  # as after `| head`
            sys.exit(1)
        _fail(f"{error.filename or 'cannot write the output'}: {error.strerror or error}")
    except ImportError as error:
        if error.name != "_rhkh_native":
            raise
        _fail(f"cannot load the kernels ({error}): run `pip install .` in the checkout")
    except (MemoryError, RuntimeError) as error:
        signs = ("out of memory", "can't allocate memory")  # torch's, on a GPU and on the CPU
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in signs):
            raise
        _fail("out of memory: lower dim or batch_size, or use a larger machine")


def _reworded(message: str) -> str:
    return with_flags(message, all_flags()) if "`" in message else message


@functools.cache
def all_flags() -> set[str]:
    group: Any = typer.main.get_command(app)
    options = (option for command in group.commands.values() for option in command.params)
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def _fail(message: str) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(1)
