"""Whole jobs through `Trainer`, `Ranker`, `Predictor` and the command line, against Polars and PyTorch.

Both sides train the same model from their own random weights, so their AUC is compared, not their scores.
"""

import json
import subprocess
import sys
from functools import cache, partial

import numpy as np
import polars as pl
import torch

from benchmarks.sweep import data, nets, torch_ranker
from benchmarks.sweep.contest import Contest, cycling, require_close
from benchmarks.sweep.polars_encoding import LABEL, Encoding
from benchmarks.sweep.torch_net import Net
from benchmarks.sweep.torch_ranker import EPOCHS, MODEL, OPTIONS, TorchRanker
from layermodel import Ranker, Trainer, zoo
from layermodel.data import prepare
from layermodel.training import metrics

SIZES = [(2000, 32), (100_000, 500)]  # rows, batch
SETTINGS = {"label": LABEL, "options": OPTIONS, "epochs": EPOCHS, "valid_share": 0}
AUC_TOLERANCE = 0.05


def cases():
    jobs = {"Trainer.fit": trainer_fit, "Ranker.fit": ranker_fit, "Ranker.predict": ranker_predict}
    for name, job in jobs.items():
        for rows, batch in SIZES:
            yield f"{name}/n{rows}", partial(job, rows, batch)
    for rows in (1, 32, 500):
        yield f"Predictor.predict/n{rows}", partial(predict_dicts, rows)
    for job in ("train", "predict"):
        yield f"command/{job}/n{SIZES[-1][0]}", partial(command, job, *SIZES[-1])


def _frame(rows):
    return pl.from_arrow(data.flat_log(rows))


def _require_same_auc(frame, ours, theirs):
    require_close(
        "the peer's AUC", *(metrics.auc(frame[LABEL].to_numpy(), x) for x in (theirs, ours)), AUC_TOLERANCE
    )


@cache
def _fitted(rows, batch):
    """Both sides' models, and the primitives of our predict net that are not compiled."""
    frame = _frame(rows)
    ours, theirs = Ranker(MODEL, batch_size=batch, **SETTINGS).fit(frame), TorchRanker.fit(frame, batch)
    _require_same_auc(frame, ours.predict(frame), theirs.predict(frame))
    return ours, theirs, nets.check_predictor(ours.predictor_, ours.predictor_.convert(frame.head(500)))


def trainer_fit(rows, batch):
    _fitted(rows, batch)
    frame = _frame(rows)
    prepared, encoding = prepare(frame, label=LABEL, valid_share=0), Encoding.fit(frame)
    model, encoded = zoo.build(
        MODEL, prepared.features, prepared.train.counts, rows, [zoo.Task(LABEL)], OPTIONS
    )
    arrays = *encoding.encoder()(frame), frame[LABEL].to_numpy().astype(np.float32)[:, None]
    layout = torch_ranker.layout_for(encoding, *arrays[:2])

    def ours():
        Trainer(model, encoded=encoded, features=prepared.spec).fit(
            prepared.train, epochs=EPOCHS, batch_size=batch
        )

    def theirs():
        torch_ranker.fit(Net(MODEL, OPTIONS, layout), *map(torch.from_numpy, arrays), batch)

    return Contest(ours, {"torch": theirs})


def ranker_fit(rows, batch):
    _fitted(rows, batch)
    frame, ranker = _frame(rows), Ranker(MODEL, batch_size=batch, **SETTINGS)
    return Contest(partial(ranker.fit, frame), {"torch": partial(TorchRanker.fit, frame, batch)})


def ranker_predict(rows, batch):
    (ours, theirs, left), frame = _fitted(rows, batch), _frame(rows)
    return Contest(partial(ours.predict, frame), {"torch": partial(theirs.predict, frame)}, uncompiled=left)


def predict_dicts(count):
    (ours, theirs, left), frame = _fitted(*SIZES[0]), _frame(SIZES[0][0]).drop(LABEL)
    requests = [part.to_dicts() for part in frame.iter_slices(count)]
    require_close("the peer's two ways", theirs.predict_dicts(requests[0]), theirs.predict(frame.head(count)))
    return Contest(
        cycling(ours.predictor_.predict, requests),
        {"torch": cycling(theirs.predict_dicts, requests)},
        uncompiled=left,
    )


@cache
def _commands(rows, batch):
    """Our call and the peer's, by job. Each has run once."""

    def process(module, *arguments):
        return partial(
            subprocess.run,
            [sys.executable, "-m", module, *map(str, arguments)],
            check=True,
            capture_output=True,
        )

    folder, frame = data.scratch_folder(), _frame(rows)
    file, config, model, pickled, scores, their_scores = (
        folder / name
        for name in ("clicks.csv", "config.toml", "model", "model.pkl", "ours.csv", "theirs.csv")
    )
    frame.write_csv(file)
    settings = {k: v for k, v in SETTINGS.items() if k != "options"} | {"model": MODEL, "batch_size": batch}
    settings |= {f"options.{name}": value for name, value in OPTIONS.items()}
    config.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))
    ours, theirs = partial(process, "layermodel"), partial(process, torch_ranker.__name__)
    commands = {
        "train": (
            ours("train", file, "--config", config, "--out", model),
            theirs("train", file, pickled, batch),
        ),
        "predict": (
            ours("predict", model, file, "--out", scores),
            theirs("predict", file, pickled, their_scores),
        ),
    }
    for call in (*commands["train"], *commands["predict"]):
        call()
    _require_same_auc(frame, *(pl.read_csv(path)["score"].to_numpy() for path in (scores, their_scores)))
    return commands


def command(job, rows, batch):
    ours, theirs = _commands(rows, batch)[job]
    return Contest(ours, {"torch": theirs})
