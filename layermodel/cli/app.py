"""The list of commands, and how their mistakes and warnings are shown."""

import sys
import warnings
from collections.abc import Callable, Sequence

import typer

from layermodel import __version__
from layermodel.cli.convert import convert
from layermodel.cli.demo import demo
from layermodel.cli.export import export
from layermodel.cli.inspect import inspect
from layermodel.cli.score import evaluate, predict
from layermodel.cli.train import train
from layermodel.errors import LayerModelError

# Each imports what it needs when it runs, so that `--help` is quick.
COMMANDS: list[Callable[..., None]] = [demo, train, evaluate, predict, export, inspect, convert]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"layermodel {__version__}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Train ranking models from raw files, score with them, and export them."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: with status 2 and one message if the mistake is the user's."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        context_settings={"help_option_names": ["-h", "--help"]},
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for command in COMMANDS:
        app.command()(command)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        try:
            app(arguments, prog_name="layermodel")
        except (LayerModelError, OSError, MemoryError) as error:
            print("Error:", _explained(error), *getattr(error, "__notes__", ()), file=sys.stderr)
            sys.exit(2)


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)
