"""Saving a model until it is on the disk, and loading it until the first scores.

The peers write and read the tensors alone: no graph, no checksum and no check that the scores survive.
"""

import os
from functools import partial

import safetensors.torch
import torch
from torch.nn import functional

from benchmarks.sweep import data, nets
from benchmarks.sweep.contest import Contest, require_close
from benchmarks.sweep.torch_sparse import torch_bags
from layermodel import LayerModelHelper, Predictor, instantiator, optimizers, schema

TABLES = [(5000, 10), (1_000_000, 24)]
FORMATS = {
    "torch": (torch.save, partial(torch.load, mmap=True)),
    "safetensors": (safetensors.torch.save_file, safetensors.torch.load_file),
}


def cases():
    for job in (save, load):
        for rows, width in TABLES:
            yield f"{job.__name__}/{rows}x{width}", partial(job, rows, width)


def _predictor(rows, width):
    model = LayerModelHelper("stored", schema.Struct(("ids", data.id_list(rows, 10))), schema.Struct())
    model.default_optimizer = optimizers.SgdOptimizer()
    logit = model.MLP(model.SparseLookup(model.input_feature_schema.ids, width), [77], 1)
    model.output_schema = schema.Struct(("logit", logit))
    model.loss = model.SumElements(logit, 1)
    nets.initialised(model)
    predictor = Predictor.from_net(instantiator.generate_predict_net(model))
    return predictor, {name: torch.tensor(array) for name, array in predictor.model.parameters.items()}


def _write_durably(write, tensors, path):
    write(tensors, draft := path.with_suffix(".draft"))
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    draft.replace(path)


def save(rows, width):
    (predictor, tensors), folder = _predictor(rows, width), data.scratch_folder()
    peers = {
        name: partial(_write_durably, write, tensors, folder / name) for name, (write, _) in FORMATS.items()
    }
    return Contest(partial(predictor.save, folder / "model"), peers)


def load(rows, width):
    (predictor, tensors), folder, batch = (
        _predictor(rows, width),
        data.scratch_folder(),
        data.bags(32, rows, 10)[0],
    )
    ids, offsets, _ = torch_bags(*batch)

    def theirs(read, path):
        w = read(path)
        x = functional.embedding_bag(ids, w["sparse_lookup/w"], offsets, mode="sum")
        return functional.linear(
            functional.linear(x, w["mlp/w_0"], w["mlp/b_0"]).relu_(), w["mlp/w_1"], w["mlp/b_1"]
        )

    predictor.save(folder / "model")
    left, peers = nets.check_predictor(Predictor.load(folder / "model"), batch), {}
    for name, (write, read) in FORMATS.items():
        write(tensors, folder / name)
        peers[name] = partial(theirs, read, folder / name)
        require_close(name, peers[name](), predictor.run(batch)[0])
    return Contest(lambda: Predictor.load(folder / "model").run(batch), peers, uncompiled=left)
