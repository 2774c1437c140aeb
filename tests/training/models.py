"""Small hand-built models and their data."""

import numpy as np

from layermodel import LayerModelHelper, optimizers, schema
from layermodel.schema import Scalar, Struct
from layermodel.training import Callback

FLOAT = Scalar(np.float32)


def id_list(rows):
    return schema.List(Scalar(np.int64, metadata=schema.Metadata(categorical_limit=rows)))


def click_model(ids=20, optimizer=None, batch_norm=False, dropout=0.2):
    features = Struct(("dense", Scalar((np.float32, (3,)))), ("ids", id_list(ids)))
    model = LayerModelHelper("clicks", features, Struct(("label", FLOAT)))
    model.default_optimizer = optimizer or optimizers.AdamOptimizer(0.03, policy="exp", gamma=0.999)
    inputs = model.input_feature_schema
    x = model.Concat(schema.Tuple(inputs.dense, model.SparseLookup(inputs.ids, 4, "Sum")))
    x = model.BatchNormalization(x) if batch_norm else x
    logit = model.MLP(x, [8], 1, dropout)
    model.output_schema = Struct(("score", model.Sigmoid(logit)))
    model.loss = model.BatchLRLoss(Struct(("logit", logit), ("label", model.trainer_extra_schema.label)))
    return model


def clicks(rows, seed=0):
    random = np.random.default_rng(seed)
    dense = random.normal(size=(rows, 3))
    ids = [random.integers(20, size=random.integers(4)).tolist() for _ in range(rows)]
    logit = 2 * dense[:, 0] + np.array([sum(2 * (i % 2) - 1 for i in row) for row in ids])
    return {"dense": dense, "ids": ids, "label": random.random(rows) < 1 / (1 + np.exp(-logit))}


def table_model(rows, optimizer, dim=1):
    """The loss is the sum of the looked-up rows, so each use of a row has the gradient 1."""
    model = LayerModelHelper("table", Struct(("id", Scalar(np.int64))), Struct())
    model.default_optimizer = optimizer
    vectors = model.EmbeddingLookup(model.input_feature_schema.id, rows, dim, std=0)
    model.output_schema, model.loss = Struct(("vector", vectors)), model.SumElements(vectors)
    return model


class OnCheck(Callback):
    def __init__(self, action):
        self.action = action

    def on_check(self, progress, check):
        self.action(progress)


def assert_same_bits(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert ours[name].tobytes() == theirs[name].tobytes(), name
