"""The training step of a linear scorer under each ranking loss. PyTorch gets its groups already padded."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks.sweep import data, nets
from benchmarks.sweep.torch_losses import Padded, in_batch_softmax, lambda_rank, listwise_softmax, pairwise
from layermodel import LayerModelHelper, optimizers, schema

WIDTH, RATE = 24, 0.01
GROUP_SIZES = (5, 16)
GROUP_LOSSES = {
    "PairwiseLoss": pairwise,
    "LambdaRankLoss": lambda_rank,
    "ListwiseSoftmaxLoss": listwise_softmax,
}


def cases():
    for layer, loss in GROUP_LOSSES.items():
        for batch in (32, 500, 16_384):
            yield f"{layer}/b{batch}", partial(grouped, layer, loss, batch)
    for batch in (32, 500, 2000):
        yield f"InBatchSoftmaxLoss/b{batch}", partial(in_batch, batch)


def _model(*extras):
    inputs = schema.Struct(("x", schema.Scalar((np.float32, (WIDTH,)))))
    model = LayerModelHelper("scorer", inputs, schema.Struct(*extras))
    model.default_optimizer = optimizers.SgdOptimizer(RATE)
    return model, model.input_feature_schema.x


def _contest(model, batches, their_batches, loss_of):
    model.output_schema = schema.Struct(("loss", model.loss))
    training = nets.Training(nets.initialised(model), batches)
    weights = {
        str(blob): torch.tensor(training.start[str(blob)], requires_grad=True) for blob in model.params
    }
    leaves = list(weights.values())

    def step(batch):
        loss = loss_of(*batch, *leaves)
        for leaf, grad in zip(leaves, torch.autograd.grad(loss, leaves)):
            leaf.data.sub_(grad, alpha=RATE)
        return loss

    return training.contest({"torch": training.check_peer("torch", step, their_batches, weights)})


def grouped(layer, loss, batch):
    model, x = _model(("label", np.float32), ("group", np.int64))
    model.loss = getattr(model, layer)(
        schema.Struct(("score", model.FCWithoutBias(x, 1))) + model.trainer_extra_schema
    )
    random = np.random.default_rng(0)
    batches = [
        [
            random.standard_normal((batch, WIDTH), np.float32),
            random.integers(4, size=batch).astype(np.float32),
            np.repeat(random.permutation(batch), random.integers(*GROUP_SIZES, batch))[:batch],
        ]
        for _ in range(data.batch_count(batch))
    ]
    theirs = [(torch.from_numpy(x), Padded(labels, groups)) for x, labels, groups in batches]
    return _contest(
        model, batches, theirs, lambda x, lists, w: loss(lists.of(functional.linear(x, w)), lists)
    )


def in_batch(batch):
    model, x = _model(("item_id", np.int64), ("sampling_prob", np.float32))
    towers = schema.Struct(("query", model.FCWithoutBias(x, WIDTH)), ("item", model.FCWithoutBias(x, WIDTH)))
    model.loss = model.InBatchSoftmaxLoss(towers + model.trainer_extra_schema)
    random = np.random.default_rng(0)
    batches = [
        [
            random.standard_normal((batch, WIDTH), np.float32),
            data.draw_ids(random, 30_000, batch),
            random.uniform(1e-4, 0.1, batch).astype(np.float32),
        ]
        for _ in range(data.batch_count(batch))
    ]

    def loss_of(x, ids, probabilities, query, item):
        return in_batch_softmax(x @ query.T, x @ item.T, ids, probabilities).mean()

    return _contest(model, batches, [list(map(torch.from_numpy, b)) for b in batches], loss_of)
