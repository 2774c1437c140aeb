"""The arguments that several commands take, and the table that they print."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from layermodel.errors import ArgumentError

ModelFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A saved model.")]
Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...", help="CSV, TSV, Parquet, JSON Lines, LibSVM or libFM; gzip and globs work."
    ),
]
Joins = Annotated[
    list[str] | None,
    typer.Option("--join", metavar="FILE:KEY", help="Add the columns of an item or user table by this key."),
]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether the first row holds names. Found if not given."),
]
Separator = Annotated[str | None, typer.Option(metavar="CHAR", help="Between cells. Found if not given.")]
Decimal = Annotated[str | None, typer.Option(metavar="CHAR", help="The decimal mark. Found if not given.")]
Precision = Annotated[str | None, typer.Option(metavar="float32|bfloat16", help="Of the matrix products.")]
Profile = Annotated[bool, typer.Option("--profile", help="Print where the compiled nets spent their time.")]


@contextmanager
def profiled(wanted: bool) -> Iterator[None]:
    from layermodel.runtime.profile import profiling

    with profiling() if wanted else nullcontext() as profile:
        yield
    if wanted:
        print(profile, file=sys.stderr)


def names(given: Iterable[str] | None) -> list[str]:
    """`--drop a,b --drop c` names three columns. A comma after a backslash is part of a name."""
    parts = [part.strip() for text in given or () for part in re.split(r"(?<!\\),", text)]
    return [part.replace("\\,", ",") for part in parts if part]


def joins(given: Iterable[str] | None) -> list[Any]:
    from layermodel.data import Join

    found = []
    for text in given or ():
        table, _, key = text.rpartition(":")
        if not table or not key:
            raise ArgumentError(f"--join is {text!r}. Give the file and its key, as in items.csv:item_id.")
        found.append(Join(table, key))
    return found


def print_metrics(metrics: Mapping[str, Any]) -> None:
    width = max(map(len, metrics), default=0)
    for name, value in metrics.items():
        print(f"{name:{width}}  {value:8.4f}  {value.note}".rstrip())
