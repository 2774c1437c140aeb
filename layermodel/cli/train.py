"""`layermodel train`."""

import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from layermodel.cli import options
from layermodel.errors import ArgumentError, ModelError


def train(
    files: options.Files,
    out: Annotated[
        Path, Option(metavar="DIR", help="Where the model goes. Its checkpoint is DIR.checkpoint.")
    ],
    label: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="What to predict; A,B for several tasks.")
    ] = None,
    valid: Annotated[
        list[str] | None, Option(metavar="FILE", help="Validation rows. Else 10% are set aside.")
    ] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="default, wide_deep, fm, deepfm, dlrm, dcn, final_mlp, din, sasrec, mmoe, two_tower or "
            "listwise.",
        ),
    ] = None,
    loss: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="binary, multiclass, regression, graded, pairwise, lambdarank, softmax or in_batch.",
        ),
    ] = None,
    positive: Annotated[
        list[str] | None,
        Option(metavar="VALUE", help="The label's value that means yes. Repeat it for several."),
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="The query or user that rows are ranked for.")
    ] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="Each row's weight.")] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Validate on the latest rows by this column.")
    ] = None,
    drop: Annotated[list[str] | None, Option(metavar="A,B", help="Columns to leave out.")] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns to read as categories.")
    ] = None,
    join: options.Joins = None,
    epochs: Annotated[int | None, Option(metavar="N", help="The most passes over the rows.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Rows per step.")] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Equal seeds give equal models. 0 if not given.")
    ] = None,
    device: Annotated[str | None, Option(metavar="cpu|cuda", help="Where to train.")] = None,
    precision: options.Precision = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue from DIR.checkpoint, if there is one.")
    ] = False,
    init_from: Annotated[
        Path | None, Option(metavar="DIR", help="Start from an earlier model's weights.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Further settings. Flags override it.")
    ] = None,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    profile: options.Profile = False,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Train a model, save it with a report, and print its validation metrics."""
    from layermodel.serving import check_destination
    from layermodel.serving.storage import as_path
    from layermodel.training import Ranker, checkpoint
    from layermodel.training.distributed import is_first_process
    from layermodel.training.fitting import checkpoint_beside

    flags: dict[str, Any] = {
        "model": model,
        "label": options.names(label) or None,
        "loss": loss,
        "positive": positive or None,
        "group": group,
        "weight": weight,
        "time": time,
        "drop": options.names(drop) or None,
        "categorical": options.names(categorical) or None,
        "joins": options.joins(join) or None,
        "epochs": epochs,
        "batch_size": batch_size,
        "seed": seed,
        "device": device,
        "precision": precision,
        "resume": resume or None,
        "init_from": init_from,
        "header": header,
        "separator": separator,
        "decimal": decimal,
        "verbose": False if quiet else None,
    }
    check_destination(out)
    settings: dict[str, Any] = {"verbose": True, "checkpoint": checkpoint_beside(out)} | _read_config(config)
    ranker = Ranker(**settings | {name: value for name, value in flags.items() if value is not None})
    ranker.check()
    for name in ("checkpoint", "tensorboard"):
        if (path := getattr(ranker, name)) and as_path(path).resolve().is_relative_to(as_path(out).resolve()):
            raise ModelError(f"{name} is {path}, but {out} is replaced as a whole. Name a folder outside it.")
    again = "Run the same command with --resume"
    try:
        with options.profiled(profile):
            ranker.fit(files, eval_set=valid or None)
        try:
            ranker.save(out)
        except OSError as error:
            error.add_note(f"The model was not saved, and {out} is as it was. {again} to try again.")
            raise
    except KeyboardInterrupt:
        kept = ranker.checkpoint is not None and checkpoint.FORMAT.exists(ranker.checkpoint)
        print(f"Interrupted. {again} to continue." if kept else "Interrupted.", file=sys.stderr)
        raise typer.Exit(130) from None
    if not is_first_process():
        return
    options.print_metrics(ranker.metrics_)
    if ranker.verbose:
        best = ranker.progress_.best or ranker.progress_.checks[-1]
        print(
            f"Saved the model of epoch {best.epoch:.1f} to {out}. See {out / 'report.html'}", file=sys.stderr
        )


def _read_config(path: Path | None) -> dict[str, Any]:
    from layermodel.serving.storage import as_path

    try:
        return {} if path is None else tomllib.loads(as_path(path).read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ArgumentError(f"{path} is no TOML file in UTF-8: {error}.") from None
