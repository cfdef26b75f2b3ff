"""The command line. A command imports what it needs when it runs, so that --help is instant."""

import atexit
import gc
import importlib
import inspect
import io
import os
import sys

import typer
import typer.core

from fedtutor.reporting.exiting import run_as_command

# A module's commands, and the group that they go under.
_COMMANDS = {
    "open": None,
    "train": None,
    "compare": None,
    "reproduce": "reproduce",
    "data": "data",
    "server": "server",
    "run": "run",
    "site": "site",
    "teach": None,
}


def build() -> typer.Typer:
    typer.core.HAS_RICH = False  # Or it escapes the brackets in plain help.
    app = typer.Typer(
        help="Schools train one student-performance model; no student record leaves a school.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    importlib.import_module("fedtutor.cli.backup")  # It adds commands to two of the groups.
    for module, group in _COMMANDS.items():
        commands = importlib.import_module(f"fedtutor.cli.{module}").app
        for command in commands.registered_commands:  # Or a list of commands cuts each one short.
            command.short_help = (inspect.getdoc(command.callback) or "").partition("\n\n")[0]
        app.add_typer(commands, name=group)
    return app


def main() -> None:
    gc.set_threshold(100_000)  # At the usual 700, a tenth of importing torch goes on collections.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal can show every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's other threads would only spin.
    atexit.register(gc.freeze)  # Or Python spends a fifth of a second on a last collection.
    run_as_command(lambda: build()(prog_name="fedtutor"))
