import math

import numpy as np
import pytest
from pytest import approx

from layermodel import LayerModelHelper, Trainer, instantiator, optimizers
from layermodel.errors import DataError
from layermodel.schema import Scalar, Struct
from layermodel.training.rows import ArrayRows
from tests.training.models import FLOAT

ID = Scalar(np.int64)
LOSSES = ["PairwiseLoss", "LambdaRankLoss", "ListwiseSoftmaxLoss"]


def scored_by_table(loss, scores):
    """A trainer whose row i has the score `scores[i]`, so that one SGD step of rate 1 shows the gradient."""
    extras = Struct(("label", FLOAT), ("group", ID), ("weight", FLOAT))
    model = LayerModelHelper("lists", Struct(("row", ID)), extras)
    model.default_optimizer = optimizers.SgdOptimizer(1)
    model.output_schema = score = model.EmbeddingLookup(model.input_feature_schema.row, len(scores), 1)
    model.loss = getattr(model, loss)(Struct(("score", score)) + model.trainer_extra_schema)
    trainer = Trainer(model)
    trainer.parameters["embedding/w"][:, 0] = scores
    return trainer


def rows(labels, groups=None, weights=None):
    size = len(labels)
    return {
        "row": range(size),
        "label": labels,
        "group": groups or [5] * size,
        "weight": weights or [1] * size,
    }


@pytest.mark.parametrize(
    ("loss", "expected"), list(zip(LOSSES, [0.313262, 0.313262 * (1 - 1 / math.log2(3)), 0.313262]))
)
@pytest.mark.parametrize("pad", [0, 7])
def test_padding_changes_nothing(loss, expected, pad):
    trainer = scored_by_table(loss, [1, 0, pad])
    assert trainer.evaluate(rows([1, 0]))["loss"] == approx(expected, abs=1e-6)
    padded = rows([1, 0, 0], weights=[1, 1, 0])
    assert trainer.evaluate(padded) == approx(trainer.evaluate(rows([1, 0])))
    trainer.fit(padded, epochs=1)
    assert trainer.parameters["embedding/w"][2] == pad and trainer.parameters["embedding/w"][0] > 1


@pytest.mark.parametrize(
    ("loss", "data"),
    [
        *((loss, rows([1, 1, 1])) for loss in LOSSES[:2]),
        *((loss, rows([0, 0, 0])) for loss in LOSSES),
        *((loss, rows([1, 0, 2], [1, 2, 3])) for loss in LOSSES),
        *((loss, rows([1, 0, 2], weights=[0, 0, 0])) for loss in LOSSES),
    ],
)
def test_lists_with_nothing_to_order_have_no_loss_and_warn(loss, data):
    trainer = scored_by_table(loss, [3, 1, 2])
    with pytest.warns(UserWarning, match="some group holds two different labels"):
        progress = trainer.fit(data, epochs=1)
    assert progress.checks[-1].train_loss == 0
    assert trainer.parameters["embedding/w"].ravel().tolist() == [3, 1, 2]


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_learns_an_order_from_interleaved_groups(loss):
    random = np.random.default_rng(0)
    data = rows(random.integers(3, size=40).tolist(), random.integers(6, size=40).tolist())
    trainer = scored_by_table(loss, np.zeros(40))
    trainer.fit(data, epochs=30, batch_size=8)
    assert trainer.evaluate(data)["ndcg@10"] > 0.99


@pytest.mark.parametrize("loss", LOSSES[1:])
def test_a_label_whose_gain_overflows_is_refused(loss):
    with pytest.raises(DataError, match="2000"):
        scored_by_table(loss, [0, 0]).fit(rows([2000, 0]))


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_batches_never_split_a_group(seed):
    groups = np.random.default_rng(0).geometric(0.1, 200)
    record = LayerModelHelper("m", Struct(("group", ID)), Struct()).input_feature_schema
    source = ArrayRows(record, [groups], "group")
    batches = [arrays[0] for _, arrays in source.batches(8, seed)]
    assert sum(len(set(batch)) for batch in batches) == len(set(groups))
    assert sorted(np.concatenate(batches)) == sorted(groups)
    assert np.array_equal(next(source.batches(8, seed, start=3))[1][0], batches[3])


def in_batch_loss(ids, chances=None):
    vector = Scalar((np.float32, (2,)))
    extras = Struct(("item_id", ID), ("weight", FLOAT), *[("sampling_prob", FLOAT)] * bool(chances))
    model = LayerModelHelper("towers", Struct(("query", vector), ("item", vector)), extras)
    model.output_schema = model.DotProduct(model.input_feature_schema)
    model.loss = model.InBatchSoftmaxLoss(model.input_feature_schema + model.trainer_extra_schema)
    assert [op.type for op in instantiator.generate_predict_net(model).Proto().op] == ["DotProduct"]
    data = {"query": np.zeros((2, 2)), "item": np.ones((2, 2)), "item_id": ids, "sampling_prob": chances}
    return Trainer(model).evaluate(data | {"weight": [2, 0]})["loss"]


def test_in_batch_negatives():
    assert in_batch_loss([1, 2], [0.5, 0.1]) == approx(1.791759, abs=1e-6)
    assert in_batch_loss([1, 2]) == approx(0.693147, abs=1e-6)
    assert in_batch_loss([1, 1], [0.5, 0.1]) == 0
