"""`layermodel convert`: another framework's model as a saved model."""

from pathlib import Path
from typing import Annotated

import typer

from layermodel.cli.export import read_sample, require_apart, size_of


def convert(
    model: Annotated[Path, typer.Argument(help="A model in any format that `inspect` reads.")],
    out: Annotated[Path, typer.Option(help="The folder for the saved model.")],
    data: Annotated[
        Path | None,
        typer.Option(
            help="An .npz file with one array per input. The model is then folded, and checked on it."
        ),
    ] = None,
) -> None:
    """Convert a model to a saved model."""
    from layermodel import interop

    loader = interop.loader_for(model)
    require_apart(model, out, "--out")
    predictor = loader.load(model)
    predictor.save(out, None if data is None else read_sample(predictor, data))
    typer.echo(f"Converted {model} ({loader.name}) to {out} ({size_of(*out.iterdir())}).")
