"""Times imported ONNX models against onnxruntime on the same file. Above 1x, layermodel is faster.

    python -m benchmarks.imported                   # dlrm, deepfm, dcn and cnn
    python -m benchmarks.imported dcn --bags        # an EmbeddingBag per table, which exports as a Loop

PyTorch writes the files. By default all tables are joined into one Gather, which suits onnxruntime best.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

from benchmarks.peers import torch_head
from benchmarks.workloads import WORKLOADS, make_batches, seconds_per_call
from layermodel.interop import onnx
from layermodel.runtime.cpu.threads import thread_count


class Joined(nn.Module):
    def __init__(self, workload):
        super().__init__()
        self.table, self.head = nn.Embedding(sum(workload.rows), workload.dim), torch_head(workload)
        self.starts = np.cumsum((0, *workload.rows))[:-1]

    def forward(self, dense, ids):
        return self.head(dense, self.table(ids).flatten(1) * 0.1).sigmoid()

    def feed(self, batch):
        return {"dense": batch.dense, "ids": np.stack(batch.ids, 1) + self.starts}


class Bags(nn.Module):
    def __init__(self, workload):
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(n, workload.dim, mode="sum") for n in workload.rows)
        self.head = torch_head(workload)

    def forward(self, dense, *lists):
        pooled = [table(*lists[2 * i : 2 * i + 2]) for i, table in enumerate(self.tables)]
        return self.head(dense, torch.cat(pooled, 1) * 0.1).sigmoid()

    def feed(self, batch):
        arrays = {"dense": batch.dense}
        for i, (ids, lengths) in enumerate(zip(batch.ids, batch.lengths)):
            arrays |= {f"ids_{i}": ids, f"offsets_{i}": np.cumsum(lengths, dtype=np.int64) - lengths}
        return arrays


def ranking_model(name, rows, bags):
    model = (Bags if bags else Joined)(WORKLOADS[name])
    return model, [model.feed(batch) for batch in make_batches(WORKLOADS[name], 64, rows)]


def image_model():
    """Four 3x3 convolutions on 8 images of 64x64."""
    layers = []
    for before, after in ((3, 32), (32, 64), (64, 128), (128, 128)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    images = np.random.default_rng(0).standard_normal((4, 8, 3, 64, 64), np.float32)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 10)), [{"image": x} for x in images]


def export(model, feed, path):
    axes = {name: {0: name if name.startswith("ids_") else "batch"} for name in feed}
    with warnings.catch_warnings(action="ignore"):
        arguments = tuple(map(torch.from_numpy, feed.values()))
        torch.onnx.export(
            model.eval(), arguments, path, input_names=list(feed), dynamic_axes=axes, dynamo=False
        )


def compare(name, rows, bags):
    model, feeds = image_model() if name == "cnn" else ranking_model(name, rows, bags)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.onnx"))
        export(model, feeds[0], path)
        del model
        predictor = onnx.load(path)
        feeds = [{key: feed[key] for key in predictor.input_names} for feed in feeds]
        ours = seconds_per_call(predictor.run, feeds)  # first, since the other's threads spin while idle
        session = onnxruntime.InferenceSession(path, options)
        theirs = seconds_per_call(partial(session.run, None), feeds)
        np.testing.assert_allclose(predictor.run(feeds[0])[0], session.run(None, feeds[0])[0], atol=1e-4)
        del session  # it may hold the files open
    print(
        f"{name:8} layermodel {ours * 1e6:8.0f} us  onnxruntime {theirs * 1e6:8.0f} us  {theirs / ours:.2f}x"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=["dlrm", "deepfm", "dcn", "cnn"])
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--bags", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.models:
        compare(name, arguments.rows, arguments.bags)
