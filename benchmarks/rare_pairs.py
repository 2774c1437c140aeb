"""Log loss on generated data whose signal lies in pairs of rare ids: `python benchmarks/rare_pairs.py`.

Regularisation that suits common ids can wash out rare ones. LightGBM runs beside layermodel if installed.
"""

import argparse
import json
from importlib.util import find_spec

import numpy as np
import pandas as pd

from layermodel import Ranker
from layermodel.training import metrics


def latent(random, rows, uses):
    """The logit is a dot product of two ids' hidden vectors; neither id says anything alone."""
    ids = rows // uses
    a, b = random.integers(ids, size=(2, rows))
    left, right = random.normal(size=(2, ids, 2))
    return a, b, 1.5 * (left[a] * right[b]).sum(1)


def recurring(random, rows, uses):
    """Each id meets four partners again and again, and each such pair has a logit of its own."""
    ids = rows // uses
    pairs = np.stack(
        [np.tile(np.arange(ids), 4), np.concatenate([random.permutation(ids) for _ in range(4)])]
    )
    chosen = random.integers(4 * ids, size=rows)
    return *pairs[:, chosen], random.normal(0, 2, 4 * ids)[chosen]


def lightgbm_scores(train, valid, test):
    import lightgbm

    sets = [
        lightgbm.Dataset(rows[["a", "b"]], rows.y, categorical_feature=["a", "b"]) for rows in (train, valid)
    ]
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
    stopping = [lightgbm.early_stopping(50, verbose=False)]
    return lightgbm.train(settings, sets[0], 1000, sets[1:], callbacks=stopping).predict(test[["a", "b"]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--uses", type=int, nargs="+", default=[10, 40], help="rows per id")
    parser.add_argument("--settings", type=json.loads, default={}, help="Ranker's settings, as JSON")
    arguments = parser.parse_args()
    print("| Signal | Rows per id | Constant | LightGBM | layermodel | Truth |\n|---|---|---|---|---|---|")
    for signal in (recurring, latent):
        for uses in arguments.uses:
            random, rows = np.random.default_rng(0), arguments.rows
            a, b, logit = signal(random, rows, uses)
            truth = 1 / (1 + np.exp(-logit))
            table = pd.DataFrame({"a": a, "b": b, "y": (random.random(rows) < truth).astype(int)})
            train, valid, test = (
                table[: rows * 8 // 10],
                table[rows * 8 // 10 : rows * 9 // 10],
                table[rows * 9 // 10 :],
            )
            ranker = Ranker(label="y", categorical=["a", "b"], **arguments.settings).fit(
                train, eval_set=valid
            )
            trees = lightgbm_scores(train, valid, test) if find_spec("lightgbm") else None
            scores = np.full(len(test), train.y.mean()), trees, ranker.predict(test), truth[-len(test) :]
            cells = ["" if x is None else f"{metrics.log_loss(test.y, x):.4f}" for x in scores]
            print(f"| {signal.__name__} | {uses} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
