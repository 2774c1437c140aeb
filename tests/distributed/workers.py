"""What the tests run, on one process or on each of several. Results go to a file per process."""

import os
import pickle
import sys
import time
import traceback
from contextlib import chdir
from datetime import timedelta
from pathlib import Path
from unittest import mock

import numpy as np

from layermodel import Predictor, Ranker, Trainer
from layermodel.data import prepare
from layermodel.data.readers import text
from layermodel.errors import DataError, LayerModelError
from layermodel.training import Callback
from layermodel.training.checkpoint import Checkpoint
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.distributed.exchange import exchange, refuse
from layermodel.training.distributed.launch import position
from layermodel.training.distributed.posts import open_posts
from layermodel.training.job import current_job
from tests.distributed import models

# Five batches an epoch, which do not divide evenly. The last has one row, so some processes get none.
TRAIN, VALID, BATCH = models.make_rows(4 * 13 + 1), models.make_rows(31, seed=1), 13
ZOO = ("default", "dlrm", "din", "two_tower", "listwise")


def stored(folder):
    return {name: np.array(array) for name, array in Checkpoint.read(folder).state.items()}


def ten_steps(name, folder):
    trainer = Trainer(models.MODELS[name]())
    progress = trainer.fit(TRAIN, epochs=2, batch_size=BATCH, checkpoint=folder / name)
    return {
        "steps": progress.step,
        "losses": [check.train_loss for check in progress.checks],
        "state": stored(folder / name),
        "held": {name: array.shape for name, array in trainer.parameters.items()},
        "metrics": {name: float(value) for name, value in trainer.evaluate(VALID, 10).items()},
    }


def on_device(device):
    """Ten steps with a split table and whole ones, a refused step, and the parameters after that."""
    trainer, bad = Trainer(models.mixed(), device=device), models.make_rows(12)
    trainer.fit(TRAIN, epochs=2, batch_size=BATCH)
    bad["one"][-1] = 41
    try:
        trainer.fit(bad, epochs=1, batch_size=12)
    except DataError:
        return {name: np.array(array) for name, array in trainer.saved_model().parameters.items()}


def simulated_gpu():
    with mock.patch.dict(os.environ, LAYERMODEL_EXECUTOR="torch"):
        return on_device("cuda")


def refusal(name, field, value):
    """One step in which only one process's share is bad, and then a good one."""
    trainer, rows = Trainer(models.MODELS[name]()), models.make_rows(12)
    rows[field][-1] = value
    before = {name: array.tobytes() for name, array in trainer.parameters.items()}
    try:
        trainer.fit(rows, epochs=1, batch_size=12)
    except LayerModelError as error:
        changed = [name for name, array in trainer.parameters.items() if array.tobytes() != before[name]]
        steps = trainer.fit(models.make_rows(12), epochs=1, batch_size=12).step
        return type(error).__name__, str(error), changed, steps


def saved(folder):
    trainer = Trainer(models.adagrad(None))
    trainer.fit(TRAIN, VALID, epochs=2, batch_size=BATCH, averaging=0.5)
    trainer.save(folder / "model")
    predictor = Predictor.load(folder / "model")
    second = Trainer(models.adagrad(), seed=5, freeze=["one"])
    second.warm_start(predictor.model.parameters)
    second.fit(TRAIN, epochs=1, batch_size=BATCH)
    return [
        {name: np.array(x) for name, x in m.parameters.items()}
        for m in (predictor.model, second.saved_model())
    ]


def stopped_by_one():
    class Stop(Callback):
        def on_check(self, progress, check):
            progress.stopped |= position()[0] == position()[1] - 1

    return Trainer(models.dense_only()).fit(TRAIN, batch_size=BATCH, check_every=3, callbacks=[Stop()]).step


def other_rows():
    try:
        Trainer(models.dense_only()).fit(models.make_rows(9, seed=position()[0]))
    except LayerModelError as error:
        return str(error)


def ranked(name):
    random, count = np.random.default_rng(0), 150
    rows = {"user": [f"u{i}" for i in random.integers(0, 9, count)], "x": random.random(count)}
    rows |= {"item": [f"i{i}" for i in random.integers(0, 12, count)], "y": random.integers(0, 2, count)}
    rows["seen"] = [[f"i{i}" for i in random.integers(0, 12, n)] for n in random.integers(0, 4, count)]
    settings = {
        "din": {"features": {"seen": {"kind": "sequence", "table": "item"}}},
        "two_tower": {"options": {"item": ["item"]}},
        "listwise": {"group": "user"},
    }
    ranker = Ranker(name, label="y", epochs=1, batch_size=32, valid_share=0.3, **settings.get(name, {}))
    return ranker.fit(rows).predict(rows)


def prepared(folder, line=None, label="y", shares_memory=True):
    """What comes of a file of many chunks, and how many pieces of work this process did for it."""
    lines = [f"u{i * i % 37},{i * 7 % 31 / 4},a|b{i % 5},{i % 2},{i % 3 // 2}" for i in range(600)]
    lines[400] = line or lines[400]
    own, done, job = folder / f"machine-{position()[0]}", [], current_job()
    own.mkdir(exist_ok=True)
    (own / "rows.csv").write_text("\n".join(["user,x,tags,y,z", *lines]))

    def spread(work, items):
        return job.spread(lambda item: done.append(item) or work(item), items)

    try:
        with (
            chdir(own),
            mock.patch.dict(os.environ, LAYERMODEL_SHARED_MEMORY=str(int(shares_memory))),
            mock.patch.object(text, "BLOCK", 500),
            prepare("rows.csv", label=label, spread=spread) as data,
        ):
            return data.fingerprint, data.valid_sample(20).to_pylist(), len(done)
    except DataError as error:
        return str(error)


def exchanged():
    """Checks exchanges of growing and shrinking sizes, and some refusals. Gives the kind of post."""
    cluster, random = Cluster("cpu"), np.random.default_rng(0)
    post, likes = open_posts(cluster)(), [np.zeros((0, 3), np.float32), np.zeros(0, np.uint8)]
    for turn in range(40):
        most = random.choice([1, 5, 300 * turn + 1])

        def bundle(like, most=most):
            return [
                random.integers(0, 99, (n, *like.shape[1:])).astype(like.dtype)
                for n in random.integers(0, most, 2)
            ]

        sent = [[list(map(bundle, likes)) for _ in range(cluster.size)] for _ in range(cluster.size)]
        if (refused := turn % 7 == 3) and cluster.rank == turn % cluster.size:
            refuse(post, cluster.size)
            continue
        received = exchange(post, cluster.rank, likes, sent[cluster.rank])
        expected = None if refused else [each[cluster.rank] for each in sent]
        np.testing.assert_equal(received, expected)
    return type(post).__name__


def long_run(folder, callbacks=()):
    trainer = Trainer(models.adagrad(None))
    settings = {"checkpoint": folder, "checkpoint_seconds": 0, "resume": True, "callbacks": callbacks}
    trainer.fit(TRAIN, VALID, epochs=2, batch_size=BATCH, check_every=2, averaging=0.5, **settings)
    return {name: np.array(array) for name, array in trainer.saved_model().parameters.items()}


def cases(folder):
    found = {name: lambda name=name: ten_steps(name, folder) for name in models.MODELS}
    for name in ("split", "whole"):
        found[f"bad id, {name}"] = lambda name=name: refusal(name, "bag:values", 23)
    for name in ("split", "dense only", "normalised"):
        found[f"nan, {name}"] = lambda name=name: refusal(name, "dense", np.nan)
    found |= {f"zoo {name}": lambda name=name: ranked(name) for name in ZOO}
    found |= {"saved": lambda: saved(folder), "stopped": stopped_by_one, "other rows": other_rows}
    is_second = position()[0] == 1
    found |= {
        "simulated gpu": simulated_gpu,
        "exchanges": exchanged,
        "file": lambda: prepared(folder),
        "file, second apart": lambda: prepared(folder, shares_memory=not is_second),
        "bad file": lambda: prepared(folder, "u1,2"),
        "other file": lambda: prepared(folder, "u1,2,a,0,0" if is_second else None),
        "other label": lambda: prepared(folder, label="z" if is_second else "y"),
    }
    return found | {"resumed": lambda: long_run(folder / "killed")}


def run_cases(folder):
    results, chosen = {}, os.environ.get("CASES")
    for name, case in cases(folder).items():
        if not chosen or name in chosen.split(";"):
            try:
                results[name] = case()
            except Exception:
                results[name] = RuntimeError(traceback.format_exc())
    (folder / f"results-{position()[0]}").write_bytes(pickle.dumps(results))


def use_gpu(folder):
    with mock.patch("layermodel.training.job.is_shared", return_value=True):  # even in a group of one
        np.savez(folder / f"parameters-{position()[0]}-of-{position()[1]}", **on_device("cuda"))


def stall(folder):
    class Hang(Callback):
        def on_check(self, progress, check):
            if position()[0] == 1:
                time.sleep(int(os.environ["LAYERMODEL_TIMEOUT"]) + 10)

    long_run(folder / "stalled", [Hang()])


def get_killed(folder):
    class Die(Callback):
        def on_check(self, progress, check):
            if position()[0] == 1 and progress.step == 4:
                os._exit(9)

    long_run(folder / "killed", [Die()])


if __name__ == "__main__":
    import torch.distributed

    task, rank, processes, store, folder = sys.argv[1:]
    torch.distributed.init_process_group(
        os.environ.get("BACKEND", "gloo"),
        Path(store).as_uri(),
        timedelta(seconds=int(os.environ.get("LAYERMODEL_TIMEOUT", 120))),
        int(processes),
        int(rank),
    )
    {"cases": run_cases, "killed": get_killed, "stalled": stall, "gpu": use_gpu}[task](Path(folder))
    torch.distributed.destroy_process_group()
