"""Bad and degenerate batches, through the layers, on each executor."""

import numpy as np
import pytest

from layermodel import optimizers, schema
from layermodel.errors import DataError, NonFiniteError
from tests.model.support import (
    Session,
    close,
    dense,
    fetch,
    id_list,
    lists,
    new_model,
    normal,
    number,
    scored_list,
    struct,
)

pytestmark = pytest.mark.usefixtures("executor")

TABLE = np.float32([[1, -2], [3, -4]])
GOOD_BATCH = {
    "user": ([1, 2], [0, 1, 2]),
    "item": ([1, 2], [7, 8, 9], [1, 1, 1]),
    "x": [[0.5, 1], [1, -1]],
    "label": [1, 0],
}


@pytest.fixture
def click_model():
    """Two tables, batch normalisation and optimizer state, after one good step."""
    model, inputs = new_model({"label": number()}, user=id_list(3), item=scored_list(10), x=dense(2))
    model.default_optimizer = optimizers.AdagradOptimizer(0.1)
    user = model.SparseLookup(inputs.user, 2, "Sum", name="users")
    item = model.SparseLookup(inputs.item, 2, "WeightedSum", name="items")
    logit = model.FC(model.BatchNormalization(model.Concat([user, item, inputs.x])), 1)
    model.loss = model.BatchLRLoss(struct(logit=logit, label=inputs.label))
    session = Session(model, keep=[], logit=logit)
    session.train(**GOOD_BATCH)
    return session


def refusal(session, error=DataError, **bad):
    """The message for a bad batch, which must change nothing and leave the net usable."""
    before = session.state()
    with pytest.raises(error) as caught:
        session.train(**GOOD_BATCH | bad)
    np.testing.assert_equal(session.state(), before)
    session.train(**GOOD_BATCH)
    return str(caught.value)


@pytest.mark.parametrize("bad", [3, -1, 1 << 32])
def test_an_id_outside_its_table_is_refused(click_model, bad):
    message = refusal(click_model, user=([1, 2], [0, 1, bad]))
    for part in "Layer 'users'", f"{__file__}:", "'user:values'", f"id {bad}", "3 rows":
        assert part in message


@pytest.mark.parametrize(
    ("bad", "parts"),
    [
        ({"item": ([1, 1], [7, 8, 9], [1, 1, 1])}, ["'item:lengths'", "adds up to 2", "3 values"]),
        ({"item": ([4, -1], [7, 8, 9], [1, 1, 1])}, ["'item:lengths'", "-1"]),
        ({"item": ([1, 2], [7, 8, 9], [1, 1])}, ["'item:values:values'", "is 2", "is 3"]),
        ({"user": ([1, 1, 1], [0, 1, 2])}, ["'user:lengths'", "is 3", "is 2"]),
        ({"label": [1]}, ["'label'", "is 1", "is 2"]),
        ({"user": ([1, 2], np.float32([0, 1, 2]))}, ["'user:values'", "float32"]),
        ({"x": [[1, 2, 3], [4, 5, 6]]}, ["'x'", "[2, 3]"]),
    ],
)
def test_malformed_input_is_refused(click_model, bad, parts):
    message = refusal(click_model, **bad)
    for part in parts:
        assert part in message


@pytest.mark.parametrize(
    ("bad", "parts"),
    [({"x": [[1, 1], [np.inf, 1]]}, ["'x'", "inf", "row 1"]), ({"label": [np.nan, 0]}, ["'label'", "nan"])],
)
def test_a_non_finite_loss_is_reported_before_anything_is_written(click_model, bad, parts):
    message = refusal(click_model, NonFiniteError, **bad)
    for part in parts:
        assert part in message


def test_empty_lists_pool_to_zeros_and_give_no_gradient():
    model, inputs = new_model(ids=id_list(2), scored=scored_list(2))
    pooled = {r: model.SparseLookup(inputs.ids, 2, r, TABLE, name=r) for r in ("Sum", "Mean", "Max")}
    pooled["WeightedMean"] = model.SparseLookup(inputs.scored, 2, "WeightedMean", TABLE, name="WeightedMean")
    model.loss = model.SumElements(model.Concat(list(pooled.values())))
    session = Session(model, keep=[], **pooled)

    outputs = session.train(ids=lists([[], [], []]), scored=([0, 2, 0], [0, 1], [1, -1]))
    for name in pooled:
        assert outputs[name].tolist() == [[0, 0]] * 3
        assert fetch(f"{name}/w").tolist() == TABLE.tolist()

    outputs = session.train(ids=lists([[], [0, 1], []]), scored=([0, 2, 0], [0, 1], [1, 3]))
    for name, middle in {
        "Sum": [4, -6],
        "Mean": [2, -3],
        "Max": [3, -2],
        "WeightedMean": [2.5, -3.5],
    }.items():
        assert outputs[name].tolist() == [[0, 0], middle, [0, 0]]


@pytest.mark.parametrize(
    ("logit", "label", "weight", "loss", "gradient"),
    [(100, 0, 1, 100, 1), (-100, 1, 1, 100, -1), (3, 0, 0, 0, 0)],
)
def test_extreme_logits_and_zero_weights_give_exact_losses(logit, label, weight, loss, gradient):
    model, inputs = new_model(x=dense(1), label=number(), weight=number())
    shifted = model.AddBias(inputs.x, np.zeros(1))
    model.loss = model.BatchLRLoss(struct(logit=shifted, label=inputs.label, weight=inputs.weight))
    close(
        Session(model, keep=[], loss=model.loss).train(x=[[logit]], label=[label], weight=[weight])["loss"],
        loss,
    )
    close(-fetch("add_bias/b"), [gradient])


def test_zero_total_weight_gives_softmax_loss_zero():
    model, inputs = new_model(x=dense(2), label=number(np.int32), weight=number())
    example = struct(
        prediction=model.AddBias(inputs.x, np.zeros(2)), label=inputs.label, weight=inputs.weight
    )
    model.loss = model.BatchSoftmaxLoss(example).loss
    assert Session(model, keep=[], loss=model.loss).train(x=[[1, 2]], label=[0], weight=[0])["loss"] == 0
    assert fetch("add_bias/b").tolist() == [0, 0]


def test_a_last_batch_of_one_row_trains_and_scores_like_any_other():
    model, inputs = new_model({"label": number()}, rate=0.1, x=dense(3))
    logit = model.FC(model.BatchNormalization(model.FC(inputs.x, 4)), 1)
    model.loss = model.BatchLRLoss(struct(logit=logit, label=inputs.label))
    session, x, label = Session(model, keep=[], logit=logit), normal(5, 3), [0, 1, 1, 0, 1]
    session.train(x=x[:4], label=label[:4])
    session.train(x=x[4:], label=label[4:])
    together = session.predict(x=x)["logit"]
    assert len(np.unique(together)) == 5
    close(np.concatenate([session.predict(x=x[i : i + 1])["logit"] for i in range(5)]), together)


def test_a_column_of_predictions_does_not_broadcast_against_labels():
    model, inputs = new_model(prediction=dense(1), label=number())
    session = Session(
        model, keep=[], both=schema.Tuple(model.BatchMSELoss(inputs), model.BatchHuberLoss(inputs))
    )
    assert list(session.evaluate(prediction=[[0], [1]], label=[0, 1]).values()) == [0, 0]
