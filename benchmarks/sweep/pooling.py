"""A lookup with each pooling: its training step under SGD, and its prediction."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks.sweep import data, nets
from benchmarks.sweep.contest import cycling
from benchmarks.sweep.torch_sparse import segment_max, segment_sum, torch_bags
from layermodel import LayerModelHelper, instantiator, optimizers, schema, workspace
from layermodel.model import Tags

ROWS, LONGEST, RATE = 50_000, 10, 0.01
TRAINED, PREDICTED = [(32, 10), (500, 300), (16_384, 24)], [(500, 77)]  # batch, width
SCORED = ("WeightedSum", "WeightedMean")
# RecencyWeighted is the same operator as PositionWeighted.
REDUCERS = ("Sum", "Mean", "Sqrt", *SCORED, "PositionWeighted", "Max", "LogSumExp", "LogMeanExp", "None")
WITH_BAG_KERNEL = ("Sum", "Mean", "Sqrt", *SCORED, "PositionWeighted")


def cases():
    for reducer in REDUCERS:
        for job, sizes in ((train, TRAINED), (predict, PREDICTED)):
            for batch, width in sizes:
                yield f"{job.__name__}/{reducer}/b{batch}-w{width}", partial(job, reducer, batch, width)


class Bags:
    """A batch as PyTorch takes it best."""

    def __init__(self, lengths, ids, scores=None):
        self.ids, self.offsets, self.bags = torch_bags(lengths, ids)
        self.size, self.counts = len(lengths), torch.tensor(lengths).clamp(min=1).float()[:, None]
        self.places = torch.arange(len(ids)) - self.offsets[self.bags]
        self.scores = None if scores is None else torch.from_numpy(scores)


def _finished(reducer, total, batch):
    if reducer == "WeightedMean":
        return total / segment_sum(batch.scores, batch.bags, batch.size).clamp_(min=1e-30)[:, None]
    return (
        total / batch.counts
        if reducer == "Mean"
        else total * batch.counts.rsqrt()
        if reducer == "Sqrt"
        else total
    )


def _scores(batch, place_weights):
    return batch.scores if place_weights is None else place_weights.index_select(0, batch.places)


def by_bag_kernel(reducer, table, batch, place_weights):
    mode, scores = "max" if reducer == "Max" else "sum", _scores(batch, place_weights)
    total = functional.embedding_bag(
        batch.ids, table, batch.offsets, mode=mode, sparse=mode == "sum", per_sample_weights=scores
    )
    return _finished(reducer, total, batch)


def by_rows(reducer, rows, batch, place_weights):
    if reducer == "None":
        return rows
    if reducer == "Max":
        return segment_max(rows, batch.bags, batch.size)
    if reducer.startswith("Log"):
        peak = segment_max(rows.detach(), batch.bags, batch.size)
        total = segment_sum((rows - peak.index_select(0, batch.bags)).exp(), batch.bags, batch.size).clamp(
            min=1
        )
        return peak + (total / batch.counts if reducer == "LogMeanExp" else total).log()
    scores = _scores(batch, place_weights)
    return _finished(
        reducer,
        segment_sum(rows if scores is None else rows * scores[:, None], batch.bags, batch.size),
        batch,
    )


def _model(reducer, batch, width):
    field, batches = data.id_list(ROWS, LONGEST), data.bags(batch, ROWS, LONGEST)
    if reducer in SCORED:
        field, random = schema.Map(field.items, schema.Scalar(np.float32)), np.random.default_rng(0)
        batches = [[lengths, ids, random.random(len(ids), np.float32) + 0.1] for lengths, ids in batches]
    model = LayerModelHelper("pooled", schema.Struct(("ids", field)), schema.Struct())
    model.default_optimizer = optimizers.SgdOptimizer(RATE)
    ids = model.input_feature_schema.ids
    if reducer == "PositionWeighted":
        ids = schema.Map(ids.items, model.PositionWeighted(ids).position_weights, lengths_blob=ids.lengths)
    pooled = model.SparseLookup(ids, width, reducer, weight_init=("GaussianFill", {"std": 0.5}))
    model.output_schema = schema.Struct(("pooled", pooled))
    with Tags(Tags.TRAIN_ONLY):
        model.loss = model.SumElements(model.Sigmoid(pooled, 1), 1)
    blobs = [str(blob) for blob in model.params if not str(blob).endswith("scale_bias")]
    return model, batches, blobs[::-1]


def _step(reducer, with_bag_kernel, table, place_weights=None):
    small = [] if place_weights is None else [place_weights.requires_grad_()]
    leaf = table.detach().requires_grad_()

    def step(batch):
        source = leaf if with_bag_kernel else table.index_select(0, batch.ids).requires_grad_()
        loss = (
            (by_bag_kernel if with_bag_kernel else by_rows)(reducer, source, batch, place_weights)
            .sigmoid()
            .sum()
        )
        grad, *others = torch.autograd.grad(loss, [source, *small])
        table.index_add_(0, batch.ids, (grad._values() if with_bag_kernel else grad).mul_(-RATE))
        for weight, grad in zip(small, others):
            weight.data.sub_(grad, alpha=RATE)
        return loss

    return step


def train(reducer, batch, width):
    model, batches, blobs = _model(reducer, batch, width)
    training, theirs, peers = nets.Training(nets.initialised(model), batches), [Bags(*b) for b in batches], {}
    for name in ["torch", *["torch bag"] * (reducer in WITH_BAG_KERNEL)]:
        weights = {blob: torch.tensor(training.start[blob]) for blob in blobs}
        peers[name] = training.check_peer(
            name, _step(reducer, name != "torch", *weights.values()), theirs, weights
        )
    return training.contest(peers)


def predict(reducer, batch, width):
    model, batches, blobs = _model(reducer, batch, width)
    nets.initialised(model)
    table, place_weights, *_ = *(torch.tensor(workspace.FetchBlob(blob)) for blob in blobs), None
    calls = {"torch": lambda b: by_rows(reducer, table.index_select(0, b.ids), b, place_weights)}
    if reducer in (*WITH_BAG_KERNEL, "Max"):
        calls["torch bag"] = lambda b: by_bag_kernel(reducer, table, b, place_weights)
    theirs = [Bags(*b) for b in batches]
    peers = {name: cycling(call, theirs) for name, call in calls.items()}
    return nets.prediction(instantiator.generate_predict_net(model), batches, peers)
