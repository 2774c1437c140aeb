"""`layermodel export`: a model as ONNX, as Caffe2's nets, or with smaller tables."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zipfile import BadZipFile

import typer

from layermodel.cli import options
from layermodel.errors import DataError, ModelError

if TYPE_CHECKING:
    from layermodel.data import Source
    from layermodel.serving import Predictor
    from layermodel.serving.leaves import Batch

_SAMPLE_ROWS = 256


def export(
    model: Annotated[Path, typer.Argument(help="A saved model, or any other that `inspect` reads.")],
    onnx: Annotated[Path | None, typer.Option(help="The ONNX file to write.")] = None,
    caffe2: Annotated[Path | None, typer.Option(help="A folder for init_net.pb and predict_net.pb.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for a saved model, to go with --quantize.")
    ] = None,
    quantize: Annotated[str | None, typer.Option(help="Store tables as int8, int4 or float16.")] = None,
    data: Annotated[
        Path | None,
        typer.Option(
            help="Rows to check the export on; with labels, --quantize reports the metrics' change."
        ),
    ] = None,
    join: options.Joins = None,
) -> None:
    """Export a model. Nothing is written unless it scores sample rows as the model does."""
    from layermodel import interop
    from layermodel.interop.onnx import export as export_onnx
    from layermodel.serving import check_destination

    if not (onnx or caffe2 or out):
        raise ModelError("Say what to write: --onnx FILE, --caffe2 DIR or --out DIR.")
    predictor = interop.load(model)
    for option, target in {"--onnx": onnx, "--caffe2": caffe2, "--out": out}.items():
        if target:
            require_apart(model, target, option)
    if out:
        check_destination(out)
    sample = None if data is None else read_sample(predictor, data, join)
    if quantize:
        rows = _open(predictor, data, join) if data and data.suffix != ".npz" else None
        predictor = _quantized(predictor, quantize, sample, rows)
    if out:
        predictor.save(out, sample)
        typer.echo(f"Wrote {out} ({size_of(*out.iterdir())}).")
    if onnx:
        done = export_onnx(predictor, onnx, sample)
        typer.echo(f"Wrote {' and '.join(map(str, done.files))} ({size_of(*done.files)}).")
        typer.echo(f"In onnxruntime, sample rows differ by at most {done.largest_difference:.1e}.")
    if caffe2:
        interop.caffe2.save(predictor, caffe2, sample)
        typer.echo(f"Wrote init_net.pb and predict_net.pb in {caffe2}.")


def require_apart(model: Path, target: Path, option: str) -> None:
    """Refuse a target that is the model, or one of the files that it is made of."""
    from layermodel.serving.saved_model import FILES

    source, path = model.resolve(), target.resolve()
    if path == source or (path.parent == source and path.name in FILES):
        raise ModelError(f"{option} {target} would replace the model itself. Name another place.")


def read_sample(predictor: Predictor, path: Path, join: list[str] | None = None) -> Batch:
    """The first rows of a data file as input arrays, or the arrays of an .npz file by their names."""
    import numpy as np

    if path.suffix == ".npz":
        try:
            with np.load(path) as arrays:
                return dict(arrays)
        except (BadZipFile, EOFError, TypeError, ValueError) as error:
            raise DataError(f"{path} is no .npz file of plain arrays: {error}") from None
    chunk = next(iter(_open(predictor, path, join).chunks()), None)
    if chunk is None or not len(chunk):
        raise DataError(f"{path} has no rows.")
    return predictor.convert(chunk.table.slice(0, _SAMPLE_ROWS))


def _open(predictor: Predictor, path: Path, join: list[str] | None) -> Source:
    from layermodel.data import open_source
    from layermodel.training.scoring import require_joined

    source = open_source(path, joins=options.joins(join), trained=predictor.model.features)
    require_joined(predictor.model, source)
    return source


def size_of(*files: Path) -> str:
    return in_bytes(sum(file.stat().st_size for file in files))


def in_bytes(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def _quantized(predictor: Predictor, kind: str, sample: Batch | None, rows: Source | None) -> Predictor:
    from layermodel.serving import Predictor, quantize
    from layermodel.training.scoring import evaluate

    result = quantize(predictor.model, kind, sample)
    if not result.tables:
        typer.echo(f"No table would be smaller as {kind}, so the model stays as it is.")
        return predictor
    before, after = result.bytes_before, result.bytes_after
    typer.echo(
        f"Tables as {kind}: {in_bytes(before)} -> {in_bytes(after)}, {before / after:.2f} times smaller "
        f"({in_bytes(before - after)} saved)."
    )
    if result.largest_change is not None:
        typer.echo(f"That changes the outputs for sample rows by at most {result.largest_change:.1e}.")
    smaller = Predictor.from_model(result.model)
    if rows is not None:
        try:
            old, new = evaluate(predictor, rows), evaluate(smaller, rows)
        except (DataError, ModelError) as error:
            typer.echo(f"The metrics were not compared. {error}", err=True)
        else:
            for name in old:
                typer.echo(f"{name}: {old[name]:.6f} -> {new[name]:.6f} ({new[name] - old[name]:+.6f})")
    return smaller
