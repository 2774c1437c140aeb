"""Graphs and a small ranking model on a device, and the comparison with the array executor."""

import os
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from layermodel import LayerModelHelper, core, instantiator, optimizers, schema, workspace
from layermodel.compiler.simplify import simplify
from layermodel.graph import Graph, Type, sizes
from layermodel.layers import Tags
from layermodel.runtime import cuda
from layermodel.runtime.array import ArrayExecutable

ROWS, WIDTH = 50, 8


def on_gpu(graph, precision="float32", device_of=lambda node: "cuda:0", compiles=True):
    for node in graph.nodes:
        node.origin = replace(node.origin, device=device_of(node))
    return cuda.build(graph, precision, compiles, simulated=os.environ.get("LAYERMODEL_EXECUTOR") == "torch")


def traced(function, *arrays, fixed=()):
    """The graph of a function that returns a list of values. First axes are symbolic unless `fixed`."""
    graph = Graph()
    with graph.building():
        inputs = [
            graph.add_input(
                f"x{i}", Type(x.dtype, x.shape if i in fixed else [sizes.unknown("n", len(x)), *x.shape[1:]])
            )
            for i, x in enumerate(arrays)
        ]
        graph.outputs = {f"y{i}": value for i, value in enumerate(function(*inputs))}
    return simplify(graph)


def assert_agrees(executable, graph, arrays, rtol=2e-4, atol=2e-5):
    """Outputs and state are those of the array executor. `atol` is a share of the largest finite value."""
    copies = tuple(array.copy() for array in arrays)
    got, wanted = executable(arrays), ArrayExecutable(graph)(copies)
    assert got.keys() == wanted.keys()
    for name, a, b in zip(
        [*wanted, *graph.inputs], [*map(got.get, wanted), *arrays], [*wanted.values(), *copies]
    ):
        if b.dtype.kind == "f":
            scale = np.abs(b[np.isfinite(b)]).max(initial=1)
            np.testing.assert_allclose(a, b, rtol, atol * scale, err_msg=str(name), strict=True)
        else:
            np.testing.assert_array_equal(a, b, err_msg=str(name), strict=True)


def ranking_model(tables=2, table_tags=None, dropout=0.0):
    fields = [(f"ids{t}", schema.List(schema.Scalar(np.int64))) for t in range(tables)]
    features = schema.Struct(*fields, ("dense", schema.Scalar((np.float32, (3,)))))
    model = LayerModelHelper("ranking", features, schema.Struct(("label", schema.Scalar(np.float32))))
    model.default_optimizer = optimizers.AdagradOptimizer(alpha=0.1, epsilon=0.01)
    row_wise = optimizers.AdagradOptimizer(alpha=0.1, epsilon=0.01, rowWise=True)
    features, parts = model.input_feature_schema, []
    with Tags(table_tags) if table_tags else nullcontext():
        for t in range(tables):
            features[f"ids{t}"].items.set_metadata(schema.Metadata(categorical_limit=ROWS))
            parts.append(model.SparseLookup(features[f"ids{t}"], [WIDTH], "Sum", weight_optim=row_wise))
    hidden = model.FC(model.Concat(schema.Tuple(features.dense, *parts)), 6)
    hidden = schema.Scalar((np.float32, (6,)), model.Tanh(hidden, 1)())
    logit = model.FC(model.Dropout(hidden, ratio=dropout) if dropout else hidden, 1)
    model.output_schema = schema.Struct(("score", model.Sigmoid(logit, 1)))
    model.loss = model.BatchLRLoss(
        schema.Struct(("label", model.trainer_extra_schema.label), ("logit", logit))
    )
    return model


def batch(seed, rows=16, tables=2, longest=4):
    rng, data = np.random.default_rng(seed), {}
    for t in range(tables):
        data[f"ids{t}:lengths"] = lengths = rng.integers(0, longest + 1, rows).astype(np.int32)
        data[f"ids{t}:values"] = (ROWS * rng.random(lengths.sum()) ** 2).astype(np.int64)
    data["dense"] = rng.standard_normal((rows, 3), np.float32)
    return data | {"label": (data["dense"][:, 0] > 0).astype(np.float32)}


class Run:
    """A model's train net in a workspace of its own."""

    def __init__(self, model, on_cuda, precision="float32"):
        self.store, self._precision, self.program = workspace.Workspace(), precision, None
        init_net, self.net = instantiator.generate_training_nets(model)
        init_net.Proto().device_option.random_seed = self.net.Proto().device_option.random_seed = 1
        if on_cuda:
            self.net.Proto().device_option.device_type = core.CUDA
        self.store.run_net_once(init_net)
        self.state = self.store.blob_names()
        record = model.input_feature_schema + model.trainer_extra_schema
        self.blobs = dict(zip(record.field_names(), record.field_blobs()))

    def feed(self, data):
        for name, array in data.items():
            self.store.feed_blob(self.blobs[name], array)

    def step(self, data):
        self.feed(data)
        self.program = self.program or self.store.create_net(self.net, keep=[], precision=self._precision)
        self.store.run_net(self.net)

    def values(self):
        return [self.store.fetch_blob(name) for name in self.state]

    def executable(self):
        return self.program.executable_for([self.store.fetch_blob(name) for name in self.program.inputs])


def trained_on_cpu(model, batches, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LAYERMODEL_EXECUTOR", "array")
        run = Run(model, on_cuda=False)
        for data in batches:
            run.step(data)
    return run


def assert_same_state(run, reference, tolerance=1e-5):
    for name, got, wanted in zip(run.state, run.values(), reference.values(), strict=True):
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=name, strict=True)
