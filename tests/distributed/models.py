"""Small models that between them use every way of sharing a step, and rows for them."""

import numpy as np

from layermodel import LayerModelHelper, ParameterSharing, modifiers, optimizers, regularizers, schema
from layermodel.layers import Tags

SPLIT, WHOLE = Tags.SPARSE_SHARDED, Tags.SPARSE_DONT_SHARD
ROWS = {"one": 41, "bag": 23, "other": 23, "scored": 17}


def make_rows(count, seed=0):
    random = np.random.default_rng(seed)
    rows = {"dense": random.standard_normal((count, 5), np.float32), "one": random.integers(0, 41, count)}
    for name in ("bag", "other", "scored"):
        rows[f"{name}:lengths"] = lengths = random.integers(0, 4, count).astype(np.int32)
        ids = random.integers(0, ROWS[name], lengths.sum())
        rows[f"{name}:values:keys" if name == "scored" else f"{name}:values"] = ids
    rows["scored:values:values"] = random.random(len(ids), np.float32)
    rows["label"] = (rows["dense"][:, 0] + random.standard_normal(count) > 0).astype(np.float32)
    return rows | {"group": random.integers(0, 4, count)}


def new_model(optimizer):
    def ids(name):
        return schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=ROWS[name]))

    inputs = schema.Struct(
        ("dense", schema.Scalar((np.float32, (5,)))),
        ("one", ids("one")),
        ("bag", schema.List(ids("bag"))),
        ("other", schema.List(ids("other"))),
        ("scored", schema.Map(ids("scored"), schema.Scalar(np.float32))),
    )
    extras = schema.Struct(("label", schema.Scalar(np.float32)), ("group", schema.Scalar(np.int64)))
    model = LayerModelHelper("shared", inputs, extras)
    model.default_optimizer = optimizer
    return model, model.input_feature_schema


def lookups(model, x, tag, **settings):
    with Tags([tag] if tag else []):
        with ParameterSharing({"other": "bag"}):
            bags = [
                model.SparseLookup(x[name], [4], "Mean", name=name, **settings) for name in ("bag", "other")
            ]
        one = model.SparseLookup(x.one, [4], name="one", **settings)
        return [*bags, one, model.SparseLookup(x.scored, [4], "WeightedSum", name="scored", **settings)]


def finish(model, parts, between=lambda x: x, loss="BatchLRLoss"):
    hidden = between(model.FC(model.Concat(schema.Tuple(*parts)), 6))
    logit = model.FC(model.Tanh(hidden, 1), 1)
    extras = model.trainer_extra_schema
    fields = [("logit", logit)] if loss == "BatchLRLoss" else [("score", logit), ("group", extras.group)]
    model.loss = getattr(model, loss)(schema.Struct(("label", extras.label), *fields))
    model.output_schema = schema.Struct(("logit", logit))
    return model


def plain(tag=None, optimizer=None, **settings):
    model, x = new_model(optimizer or optimizers.SgdOptimizer(base_learning_rate=0.3))
    return finish(model, [x.dense, *lookups(model, x, tag, **settings)])


def adagrad(tag=SPLIT):
    return plain(tag, optimizers.AdagradOptimizer(alpha=0.1, epsilon=0.01, rowWise=True))


def mixed():
    model, x = new_model(optimizers.SgdOptimizer(base_learning_rate=0.3))
    with Tags([SPLIT]):
        one = model.SparseLookup(x.one, [4])
    with Tags([WHOLE]):
        bag = model.SparseLookup(x.bag, [4])
    return finish(model, [x.dense, one, bag])


def normalised():
    model, x = new_model(optimizers.SgdOptimizer(base_learning_rate=0.05))
    parts = [model.BatchNormalization(x.dense), *lookups(model, x, None)]
    return finish(model, parts, lambda hidden: model.Dropout(hidden, ratio=0.3))


def clipped(tag, **clipping):
    model = plain(tag)
    model.add_post_grad_net_modifiers(modifiers.GradientClipping(**clipping))
    return model


def dense_only():
    model, x = new_model(optimizers.SgdOptimizer(base_learning_rate=0.3))
    return finish(model, [x.dense])


def wide():
    """Its gradients are large enough to be summed a slice on each process."""
    model, x = new_model(optimizers.SgdOptimizer(base_learning_rate=0.01))
    return finish(model, [model.FC(model.FC(x.dense, 301), 250)])


def pairwise():
    model, x = new_model(optimizers.SgdOptimizer(base_learning_rate=0.3))
    return finish(model, [x.dense, *lookups(model, x, None)], loss="PairwiseLoss")


def in_batch():
    model, x = new_model(optimizers.SgdOptimizer(base_learning_rate=0.3))
    query, item = model.FC(x.dense, 4), model.SparseLookup(x.one, [4])
    model.loss = model.InBatchSoftmaxLoss(schema.Struct(("query", query), ("item", item), ("item_id", x.one)))
    model.output_schema = schema.Struct(("logit", query))
    return model


def merged_lists():
    model, x = new_model(optimizers.SgdOptimizer(base_learning_rate=0.3))
    merged = model.MergeIdLists(schema.Tuple(x.bag, x.other))
    return finish(model, [x.dense, model.SparseLookup(merged, [4], "Max")])


def collecting():
    model, x = new_model(optimizers.SgdOptimizer(base_learning_rate=0.3))
    model.LastNWindowCollector(x.dense, 20)
    return finish(model, [x.dense])


def resetting(tag):
    """Rows are written at ids of a field, and at ids that every process works out, after the update."""

    class Reset(modifiers.NetModifier):
        def modify_net(self, net, init_net=None, **others):
            row = init_net.ConstantFill([], "fresh_row", shape=[4], value=0.25)
            net.CopyRowsToTensor(["one/w", model.trainer_extra_schema.group(), row], "one/w")
            step = init_net.ConstantFill([], "turn", shape=[1], value=0)
            net.WeightScale(["scored/w", step], "scored/w", stepsize=1, scale=0.9, sparse=True)

    model = plain(tag)
    model.add_final_net_modifiers(Reset())
    return model


MODELS = {
    "split": lambda: plain(SPLIT),
    "whole": lambda: plain(WHOLE),
    "adagrad": adagrad,
    "adam": lambda: plain(None, optimizers.AdamOptimizer(alpha=0.01, epsilon=0.01)),
    "normalised": normalised,
    "clipped by norm": lambda: clipped(SPLIT, grad_clip_method="by_norm", clip_threshold=0.02),
    "clipped by value": lambda: clipped(WHOLE, grad_clip_method="by_value", clip_max=0.004, clip_min=-0.004),
    "max norm": lambda: plain(SPLIT, regularizer=regularizers.MaxNorm(0.3)),
    "dense penalty": lambda: plain(regularizer=regularizers.L2Norm(0.01)),
    "reset, split": lambda: resetting(SPLIT),
    "reset, whole": lambda: resetting(WHOLE),
    "dense only": dense_only,
    "wide": wide,
    "pairwise": pairwise,
    "in batch": in_batch,
    "merged lists": merged_lists,
    "collecting": collecting,
}
