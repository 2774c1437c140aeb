"""`layermodel evaluate` and `layermodel predict`."""

from __future__ import annotations

import csv
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Option

from layermodel.cli import options
from layermodel.errors import ArgumentError

if TYPE_CHECKING:
    from layermodel.data import Source
    from layermodel.serving import Predictor

_NOT_CSV = (".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".tsv", ".xlsx", ".gz", ".bz2", ".xz", ".zip")


def evaluate(
    folder: options.ModelFolder,
    files: options.Files,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    join: options.Joins = None,
    precision: options.Precision = None,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
) -> None:
    """Print a model's metrics on labelled rows, and the share of categories that it does not know."""
    from layermodel.training import scoring
    from layermodel.training.progress import json_number

    found = scoring.assess(
        *_open(folder, files, join, precision, header=header, separator=separator, decimal=decimal)
    )
    if as_json:
        notes = {name: metric.note for name, metric in found.metrics.items()}
        values = {name: json_number(metric) for name, metric in found.metrics.items()}
        print(json.dumps(values | {"rows": found.rows, "unknown": found.unknown, "notes": notes}, indent=2))
        return
    print(f"{found.rows:,} rows")
    options.print_metrics(found.metrics)
    unknown = [
        f"{name} {share:.2%}" for name, share in sorted(found.unknown.items(), key=lambda x: -x[1]) if share
    ]
    print(f"Unknown categories: {', '.join(unknown) or 'none'}")


def predict(
    folder: options.ModelFolder,
    files: options.Files,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns to copy in front of the scores.")
    ] = None,
    join: options.Joins = None,
    precision: options.Precision = None,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    profile: options.Profile = False,
) -> None:
    """Write CSV with a score for each row, in order."""
    from layermodel.serving.storage import replacing_file

    if out is not None and out.suffix.lower() in _NOT_CSV:
        raise ArgumentError(f"--out is {out}, but the scores are written as plain CSV. End the name in .csv.")
    predictor, source = _open(
        folder, files, join, precision, header=header, separator=separator, decimal=decimal
    )
    kept = [source.find(name) for name in options.names(keep)]
    if out is None:
        with options.profiled(profile):
            return _write(sys.stdout, predictor, source, kept)
    inputs = [*files, *(table.table for table in options.joins(join))]
    if out.resolve().is_relative_to(folder.resolve()) or any(
        out.resolve().match(str(Path(f).resolve())) for f in inputs
    ):
        raise ArgumentError(f"--out is {out}, which is part of the model or of the input. Name another file.")
    with (
        options.profiled(profile),
        replacing_file(out) as draft,
        draft.open("w", encoding="utf-8", newline="") as file,
    ):
        _write(file, predictor, source, kept)


def _open(
    folder: Path, files: list[str], join: list[str] | None, precision: str | None, **dialect: Any
) -> tuple[Predictor, Source]:
    from layermodel.data import open_source
    from layermodel.serving import Predictor

    predictor = Predictor.load(folder, precision or "float32")
    return predictor, open_source(
        files, joins=options.joins(join), trained=predictor.model.features, **dialect
    )


def _write(file: TextIO, predictor: Predictor, source: Source, kept: list[str]) -> None:
    from layermodel.training import scoring

    writer, named = csv.writer(file, lineterminator="\n"), False
    own = "tasks" in predictor.model.metadata
    names = scoring.score_names(scoring.described(predictor.model)[1]) if own else []
    for chunk, outputs in scoring.scored(predictor, source, kept):
        columns = dict(_columns({"score": outputs["score"]} if own else outputs))
        if not named:
            writer.writerow([*kept, *(names or columns)])
            named = True
        writer.writerows(zip(*map(chunk.text, kept), *columns.values()))
    if not named:
        writer.writerow([*kept, *(names or predictor.output_names)])


def _columns(outputs: Mapping[str, Any]) -> Iterator[tuple[str, list[str]]]:
    for name, array in outputs.items():
        parts = array.reshape(len(array), -1).T
        for i, part in enumerate(parts):
            yield (name or "score") + (f"_{i}" if len(parts) > 1 else ""), part.astype(str).tolist()
