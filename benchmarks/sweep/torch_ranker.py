"""From raw rows to a trained model and its scores in Polars and PyTorch, also as a script.

python -m benchmarks.sweep.torch_ranker train FILE MODEL BATCH_SIZE
python -m benchmarks.sweep.torch_ranker predict FILE MODEL SCORES
"""

import pickle
import sys
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import torch

from benchmarks.sweep.polars_encoding import LABEL, Encoding
from benchmarks.sweep.torch_net import Batch, Layout, Net

MODEL, OPTIONS, EPOCHS = "wide_deep", {"dim": 10, "hidden": (77, 24)}, 2
_PIECES, _ROWS_AT_ONCE = 16, 4096


def fit(net, numbers, ids, labels, batch_size):
    """Shuffled epochs. Returns the mean loss of the last."""
    for _ in range(EPOCHS):
        order = torch.randperm(len(ids))
        parts = zip(*(x.index_select(0, order).split(batch_size) for x in (numbers, ids, labels)))
        losses = [net.step(Batch(*part)) for part in parts]
    return np.mean(losses)


def layout_for(encoding, numbers, ids):
    bounds = encoding.bounds
    unknown, counts = np.repeat(bounds[:-1], np.diff(bounds)), np.bincount(ids.ravel(), minlength=bounds[-1])
    chances = np.minimum(0.05 + 4 / (4 + counts), 1)
    uses = counts * (1 - chances) + np.bincount(unknown, counts * chances, len(counts))
    edges = np.quantile(sample := numbers[:4096], np.linspace(0, 1, _PIECES + 1), axis=0).T
    starts, slopes = edges[:, :-1], 1 / np.where(np.diff(edges) > 0, np.diff(edges), np.inf)
    centres = np.clip((sample[:, :, None] - starts) * slopes, 0, 1).mean(0)
    floats = chances, 5 / np.maximum(uses, 1), counts / len(ids), starts, slopes, centres
    return Layout(torch.from_numpy(unknown), *(torch.tensor(x, dtype=torch.float32) for x in floats))


class TorchRanker:
    def __init__(self, encoding, layout, weights=None):
        self.encoding, self.net = encoding, Net(MODEL, OPTIONS, layout, weights)

    @classmethod
    def fit(cls, frame, batch_size):
        encoding = Encoding.fit(frame)
        arrays = *encoding.encoder()(frame), frame[LABEL].to_numpy().astype(np.float32)[:, None]
        ranker = cls(encoding, layout_for(encoding, *arrays[:2]))
        fit(ranker.net, *map(torch.from_numpy, arrays), batch_size)
        return ranker

    @torch.no_grad()
    def predict(self, frame):
        parts = zip(*(torch.from_numpy(x).split(_ROWS_AT_ONCE) for x in self._encoder(frame)))
        return torch.cat([self.net.scores(Batch(*part)) for part in parts]).numpy()

    @torch.no_grad()
    def predict_dicts(self, rows):
        """For a few rows, plain dictionaries are faster than a frame."""
        ids = [[known.get(row[name], start) for name, known, start in self._dictionaries] for row in rows]
        numbers = np.float32([[row[name] for name in self.encoding.scaling] for row in rows])
        means, deviations = self._scaling
        numbers = (np.sign(numbers) * np.log1p(np.abs(numbers)) - means) / deviations
        return self.net.scores(Batch(torch.from_numpy(numbers), torch.from_numpy(np.array(ids)))).numpy()

    @cached_property
    def _encoder(self):
        return self.encoding.encoder()

    @cached_property
    def _dictionaries(self):
        columns = zip(self.encoding.vocabularies.items(), self.encoding.bounds.tolist())
        return [
            (name, {x: start + 1 + i for i, x in enumerate(values)}, start)
            for (name, values), start in columns
        ]

    @cached_property
    def _scaling(self):
        return np.float32(list(self.encoding.scaling.values())).T


def main(job, file, model, argument):
    if job == "train":
        ranker = TorchRanker.fit(pl.read_csv(file), int(argument))
        weights = {name: weight.detach().numpy() for name, weight in ranker.net.weights.items()}
        Path(model).write_bytes(pickle.dumps((ranker.encoding, ranker.net.layout, weights)))
    else:
        scores = TorchRanker(*pickle.loads(Path(model).read_bytes())).predict(pl.read_csv(file))
        pl.DataFrame({"score": scores}).write_csv(argument)


if __name__ == "__main__":
    main(*sys.argv[1:])
