"""Penalties and constraints."""

import tracemalloc

import numpy as np
import pytest

from layermodel import LayerModelHelper, core, instantiator, schema, workspace
from layermodel import regularizers as r
from layermodel.errors import LayerModelError, ModelError
from layermodel.optimizers import AdamOptimizer, SgdOptimizer
from tests.optimizers.samples import PENALTIES, Training, assert_close

SGD = SgdOptimizer(0.1)


@pytest.mark.parametrize(("regularizer", "row"), [(r.SparseL1Norm(0.1), 1.9), (r.SparseL2Norm(0.1), 1.8)])
def test_f2_a_repeated_row_shrinks_once(regularizer, row):
    assert_close(Training([[2], [2]], SGD, regularizer, sparse=True).step([[0], [0]], [0, 0]), [[row], [2]])


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
def test_f14_zero_columns_stay_finite(penalty):
    assert np.all(np.isfinite(Training(np.zeros((2, 3)), SGD, penalty).step(np.zeros((2, 3)))))
    assert np.all(np.isfinite(Training([[0, 1, 2], [0, 3, 4]], SGD, penalty).step(np.zeros((2, 3)))))


def test_f14_lp_norm_is_exact_beside_a_zero_column():
    assert_close(Training([[0, 3], [0, 4]], SGD, r.LpNorm(1)).step(np.zeros((2, 2))), [[0, 2.94], [0, 3.92]])


def test_f25_a_penalty_on_a_table_adds_to_its_sparse_gradient():
    training = Training([[1], [1]], SGD, r.L2Norm(0.5), sparse=True)
    assert_close(training.step([[1], [2]], [0, 0]), [[0.6], [0.9]])


def test_f25_two_group_penalties_share_a_model():
    features = schema.Struct(("x", schema.Scalar((np.float32, (2,)))))
    model = LayerModelHelper("model", features, schema.Struct())
    model.default_optimizer, ones = SGD, ("ConstantFill", {"value": 1.0})
    for name, groups in (("a", [2]), ("b", [1, 1])):
        out = model.FC(
            features := model.input_feature_schema.x, 1, ones, weight_reg=r.GroupL1Norm(1, groups), name=name
        )
    model.output_schema = schema.Struct(("out", out))
    init, train = instantiator.generate_training_nets(model)
    workspace.RunNetOnce(init)
    workspace.FeedBlob(features(), np.ones((1, 2), np.float32))
    workspace.RunNetOnce(train)
    assert_close([workspace.FetchBlob("a/w"), workspace.FetchBlob("b/w")], 0.9)


@pytest.mark.parametrize(
    ("optimizer", "regularizer", "expected"),
    [
        (SGD, r.SparseL2Norm(0.1), [0.81, 1]),
        (SgdOptimizer(0.1, weight_decay=1), None, [0.81, 1]),
        (SGD, r.L2Norm(0.5), [0.729, 0.729]),
    ],
)
def test_pitfall_9_touched_rows_or_whole_table(optimizer, regularizer, expected):
    training = Training([[1], [1]], optimizer, regularizer, sparse=True)
    for ids in ([0, 0], [], [0]):
        weight = training.step(np.zeros((len(ids), 1)), ids)
    assert_close(weight.ravel(), expected)


def test_pitfall_9_a_step_on_ten_million_rows_allocates_nothing_of_that_size(executor):
    init, net = core.Net("init"), core.Net("train")
    init.ConstantFill([], "w", shape=[10_000_000, 2], value=0.0)
    init.Const(np.int64([5, 9_999_999, 5]), "ids")
    grad = net.AddGradientOperators([net.Gather(["w", "ids"], "rows")])["w"]
    AdamOptimizer(1, rowWise=True)(net, init, "w", grad)
    r.SparseL2Norm(0.1)(net, init, "w", grad, by="after_optimizer")
    workspace.RunNetOnce(init)
    workspace.CreateNet(net)
    workspace.RunNet(net)
    tracemalloc.start()
    workspace.RunNet(net)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert_close(workspace.FetchBlob("rows"), -0.9, 1e-5)


def test_norm_constraints_serve_dense_parameters_and_leave_zero_rows():
    weight, zeros = [[3, 4], [0.3, 0.4], [0, 0]], np.zeros((3, 2))
    assert_close(Training(weight, SGD, r.MaxNorm()).step(zeros), [[0.6, 0.8], [0.3, 0.4], [0, 0]])
    assert_close(Training(weight, SGD, r.ConstantNorm()).step(zeros), [[0.6, 0.8], [0.6, 0.8], [0, 0]])


def test_an_open_bound_is_never_reached():
    projection = r.BoundedGradientProjection(1, 2, left_open=True, right_open=True)
    low, high = Training([0, 3], SGD, projection).step([0, 0])
    assert 1 < low < 1.000001 and 1.999999 < high < 2


def test_groups_must_cover_the_columns():
    with pytest.raises(ModelError, match="cover 2 columns, but the parameter has 3"):
        Training(np.ones((2, 3)), SGD, r.GroupL1Norm(1, [1, 1])).step(np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: r.L2Norm(-1), "reg_lambda is -1"),
        (lambda: r.L1NormTrimmed(1, 0.5), "k is 0.5"),
        (lambda: r.GroupL1Norm(1, 3), "groups is 3"),
        (lambda: r.SparseLpNorm(3, 0.1), "p is 3"),
        (lambda: r.MaxNorm(0), "norm is 0"),
        (lambda: r.BoundedGradientProjection(1, 1, left_open=True), "leaves no value"),
        (lambda: r.LogBarrier(1, "exp"), "needs gamma"),
        (lambda: r.L2Norm(1)(core.Net("net"), core.Net("init"), "w", by="before"), "by is 'before'"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(LayerModelError, match=message):
        make()
