"""Rank each query's documents from LibSVM files, and compare a pointwise loss with a listwise one.

    python examples/learning_to_rank.py [FOLDER]

FOLDER holds `train.txt`, `valid.txt` and `test.txt`, whose queries are given by `qid:` or by a `.query` file
beside each. Without it the files are made up.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from layermodel import Ranker


def generate(folder):
    """Relevance from 0 to 4 follows three of eight features."""
    random = np.random.default_rng(0)
    for name, queries in (("train", 150), ("valid", 40), ("test", 40)):
        lines = []
        for query in range(queries):
            for x in random.random((random.integers(5, 25), 8)):
                relevance = np.clip(round(3 * x[0] * x[1] + 2 * x[2] - 0.5 + random.normal(0, 0.3)), 0, 4)
                features = " ".join(f"{index}:{value:.3f}" for index, value in enumerate(x, 1))
                lines.append(f"{relevance} qid:{query} {features}\n")
        (folder / f"{name}.txt").write_text("".join(lines))
    return folder


def compare(folder):
    results = {}
    for loss in ("graded", "lambdarank"):
        ranker = Ranker(loss=loss).fit(folder / "train.txt", eval_set=folder / "valid.txt")
        results[loss] = ndcg = ranker.evaluate(folder / "test.txt")["ndcg@10"]
        print(f"{loss:10}  test NDCG@10 {ndcg:.3f}  ({ndcg.note})")
    return results


def main(folder=None):
    if folder:
        return compare(Path(folder))
    with tempfile.TemporaryDirectory() as made_up:
        return compare(generate(Path(made_up)))


if __name__ == "__main__":
    main(*sys.argv[1:])
