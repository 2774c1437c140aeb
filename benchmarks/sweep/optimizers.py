"""A training step under each optimizer, on one matrix and on one table."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import optim
from torch.nn import functional

from benchmarks.sweep import data, nets
from benchmarks.sweep import torch_rules as rules
from benchmarks.sweep.torch_rules import EPSILON, RATE
from benchmarks.sweep.torch_sparse import Distinct, torch_bags
from layermodel import LayerModelHelper, modifiers, optimizers, regularizers, schema

DENSE_BATCH, LONGEST = 32, 8
MATRICES = [(24, 77), (300, 2000)]
TABLES = [(32, 5000, 10), (16_384, 100_000, 24)]  # batch, rows, width


class Setup(NamedTuple):
    """`state` has a letter for each of the rule's arrays: e for one number an element, r for one a row."""

    ours: optimizers.Optimizer
    rule: Callable | None = None
    state: str = ""
    dense: Callable | None = None  # of torch.optim
    sparse: Callable | None = None
    regularizer: object = None
    modifier: object = None


_adagrad, _adam = (
    partial(x, RATE, epsilon=EPSILON) for x in (optimizers.AdagradOptimizer, optimizers.AdamOptimizer)
)
_sgd, _row_wise = partial(optimizers.SgdOptimizer, RATE), _adagrad(rowWise=True)
_torch_sgd = partial(optim.SGD, lr=RATE)
_torch_nesterov = partial(_torch_sgd, momentum=0.9, nesterov=True, fused=True)
_torch_adagrad, _torch_adam, _torch_adamw, _torch_sparse_adam = (
    partial(x, lr=RATE, eps=EPSILON) for x in (optim.Adagrad, optim.Adam, optim.AdamW, optim.SparseAdam)
)

FOR_BOTH = {
    "sgd": Setup(_sgd(), dense=partial(_torch_sgd, fused=True), sparse=_torch_sgd),
    "momentum": Setup(_sgd(momentum=0.9), rules.momentum, "e", _torch_nesterov),
    "adagrad": Setup(_adagrad(), rules.adagrad, "e", partial(_torch_adagrad, fused=True), _torch_adagrad),
    "adam": Setup(_adam(), rules.adam, "ee", partial(_torch_adam, fused=True), _torch_sparse_adam),
    "adamw": Setup(
        _adam(weight_decay=0.05), rules.adamw, "ee", partial(_torch_adamw, weight_decay=0.05, fused=True)
    ),
    "radam": Setup(_adam(enableRAdam=True), rules.radam, "ee"),
    "adadelta": Setup(optimizers.AdadeltaOptimizer(RATE), rules.adadelta, "ee"),
    "rms_prop": Setup(optimizers.RmsPropOptimizer(RATE, 0.9, 0.5, EPSILON**2), rules.rms_prop, "ee"),
    "ftrl": Setup(optimizers.FtrlOptimizer(RATE, lambda1=1e-3), rules.ftrl, "ee"),
    "storm": Setup(optimizers.StormOptimizer(1.0), rules.Storm, "e"),
    "wngrad": Setup(optimizers.WngradOptimizer(), rules.Wngrad),
}
DENSE = FOR_BOTH | {
    "lars": Setup(_sgd(lars=0.5), rules.lars),
    "decay_adagrad": Setup(
        optimizers.DecayAdagradOptimizer(RATE, 0.9, epsilon=EPSILON), rules.decay_adagrad, "ee"
    ),
    "group_ftrl": Setup(optimizers.GFtrlOptimizer(RATE, lambda1=1e-3), rules.group_ftrl, "ee"),
    "yellowfin": Setup(optimizers.YellowFinOptimizer(RATE), rules.YellowFin, "ee"),
    "multi_precision_sgd": Setup(
        optimizers.MultiPrecisionSgdOptimizer(RATE, 0.9), rules.momentum, "e", _torch_nesterov
    ),
    "fp16_sgd": Setup(
        optimizers.FP16SgdOptimizer(RATE, 0.9), dense=partial(_torch_nesterov, weight_decay=1e-4)
    ),
}
SPARSE = FOR_BOTH | {
    "row_wise_adagrad": Setup(_row_wise, rules.row_wise_adagrad, "r"),
    "row_wise_adam": Setup(_adam(rowWise=True), rules.row_wise_adam, "er"),
    "smart_decay_adam": Setup(_adam(use_smart_decay=True), rules.smart_decay_adam, "eer"),
    "max_norm": Setup(_row_wise, rules.with_max_norm, "r", regularizer=regularizers.MaxNorm()),
    "norm_clipping": Setup(
        _row_wise, rules.with_norm_clipping, "r", modifier=modifiers.GradientClipping("by_norm")
    ),
    "value_clipping": Setup(
        _row_wise, rules.with_value_clipping, "r", modifier=modifiers.GradientClipping("by_value")
    ),
}


def cases():
    for (name, setup), shape in itertools.product(DENSE.items(), MATRICES):
        yield f"dense/{name}/{shape[0]}x{shape[1]}", partial(dense, setup, shape)
    for (name, setup), (batch, rows, width) in itertools.product(SPARSE.items(), TABLES):
        yield f"sparse/{name}/b{batch}-w{width}", partial(sparse, setup, batch, rows, width)


def _training(setup, field, layer, batches):
    """A model of one layer. Returns it in training, and the blob of its one parameter."""
    model = LayerModelHelper("optimized", schema.Struct(("x", field)), schema.Struct())
    model.default_optimizer = setup.ours
    model.loss = model.SumElements(model.Sigmoid(layer(model, model.input_feature_schema.x), 1), 1)
    model.output_schema = schema.Struct(("loss", model.loss))
    if setup.modifier:
        model.add_post_grad_net_modifiers(setup.modifier)
    return nets.Training(nets.initialised(model), batches), str(model.layers[0].w)


def _own_rule(setup, w):
    """The rule, its state and its step counter."""
    state = [torch.zeros(len(w), w.shape[1] if kind == "e" else 1) for kind in setup.state]
    return setup.rule() if isinstance(setup.rule, type) else setup.rule, state, itertools.count(1)


def _with_torch_optim(make_optimizer, forward, w):
    optimizer = make_optimizer([w.requires_grad_()])

    def step(batch):
        loss = forward(batch, w).sigmoid().sum()
        loss.backward()
        optimizer.step()
        w.grad = None
        return loss

    return step


def _contest(training, blob, batches, makers):
    peers = {}
    for name, make_step in makers.items():
        w = torch.tensor(training.start[blob])
        peers[name] = training.check_peer(name, make_step(w), batches, {blob: w})
    return training.contest(peers)


def dense(setup, shape):
    def by_rule(w):
        (rule, state, steps), leaf = _own_rule(setup, w), w.detach().requires_grad_()

        def step(x):
            loss = functional.linear(x, leaf).sigmoid().sum()
            rule(w, *torch.autograd.grad(loss, leaf), next(steps), *state)
            return loss

        return step

    inputs = np.random.default_rng(0).standard_normal((8, DENSE_BATCH, shape[1]), np.float32) / 10
    field = schema.Scalar((np.float32, shape[1:]))
    training, blob = _training(
        setup, field, lambda model, x: model.FCWithoutBias(x, shape[0]), inputs[:, None]
    )
    makers = {"torch": by_rule} if setup.rule else {}
    if setup.dense:
        makers["torch.optim"] = partial(_with_torch_optim, setup.dense, functional.linear)
    return _contest(training, blob, list(torch.from_numpy(inputs)), makers)


def sparse(setup, batch, rows, width):
    torch.sparse.check_sparse_tensor_invariants.disable()  # the default, which warns unless it is asked for

    def look_up(batch, w):
        return functional.embedding_bag(batch[0], w, batch[1], mode="sum", sparse=True)

    def by_rule(w):
        rule, state, steps = _own_rule(setup, w)

        def step(batch):
            ids, _, bags = batch
            pooled = look_up(batch, w).requires_grad_()
            loss = pooled.sigmoid().sum()
            grad = torch.autograd.grad(loss, pooled)[0]
            if rule is None:
                w.index_add_(0, ids, grad.mul(-RATE).index_select(0, bags))
                return loss
            distinct = Distinct(ids)
            touched = [x.index_select(0, distinct.ids) for x in (w, *state)]
            rule(touched[0], distinct.sums(grad, bags), next(steps), *touched[1:])
            for whole, part in zip((w, *state), touched):
                whole.index_copy_(0, distinct.ids, part)
            return loss

        return step

    def layer(model, ids):
        return model.SparseLookup(ids, width, "Sum", regularizer=setup.regularizer)

    batches = data.bags(batch, rows, LONGEST)
    training, blob = _training(setup, data.id_list(rows, LONGEST), layer, batches)
    makers = {"torch": by_rule}
    if setup.sparse:
        makers["torch.optim"] = partial(_with_torch_optim, setup.sparse, look_up)
    return _contest(training, blob, [torch_bags(*batch) for batch in batches], makers)
