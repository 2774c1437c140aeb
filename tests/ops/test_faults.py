"""Edges at which Caffe2's operators, or ranking frameworks in general, go wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from layermodel import core, workspace
from tests.ops.running import gradients, run
from tests.ops.samples import int32, int64

pytestmark = pytest.mark.usefixtures("executor")

f32 = np.float32
POOLS = ["Sum", "Mean", "Max", "LogSumExp", "LogMeanExp"]


def test_f10_tied_maxima_share_one_gradient():
    _, gradient = gradients("SparseLengthsMax", f32([[5], [1], [5]]), int64(0, 0, 1, 0, 2), int32(3, 2))
    assert_array_equal(gradient, [[1.5], [0], [0.5]])
    _, gradient = gradients("SortedSegmentRangeMax", f32([2, 2]), int32(0, 0))
    assert gradient.sum() == 1


def test_f14_softplus_is_exact_far_out():
    value, gradient = gradients("Softplus", f32([100, -100, 1e30]))
    assert_allclose(value, [100, 0, 1e30], atol=1e-30)
    assert_allclose(gradient, [1, 0, 1], atol=1e-30)


def test_f14_soft_label_loss_does_not_saturate():
    loss, gradient = gradients("SoftmaxWithLoss", f32([[200, 0]]), f32([[0, 1]]), outputs=2, label_prob=1)
    assert loss == 200
    assert_array_equal(gradient, [[1, -1]])


@pytest.mark.parametrize("p", [0.5, 1, 2, 3])
def test_f14_norm_of_zeros_has_no_gradient(p):
    assert_array_equal(np.concatenate(gradients("LpNorm", f32([0, 0]), p=p)), [0, 0, 0])


def test_f14_batch_norm_of_one_row_stays_finite():
    y, mean, var = run("SpatialBN", f32([[4]]), f32([2]), f32([3]), f32([0]), f32([7]), outputs=3)
    assert_allclose([y.item(), mean.item(), var.item()], [3, 0.4, 7])


def test_batch_norm_of_no_rows_keeps_its_statistics():
    _, mean, var = run("SpatialBN", np.zeros((0, 1), f32), f32([2]), f32([3]), f32([5]), f32([7]), outputs=3)
    assert (mean, var) == (5, 7)


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("lengths", [(0, 1, 0), (0, 0)])
def test_f21_empty_rows_pool_to_zeros(pool, lengths):
    table, ids = f32([[1, -2], [3, -4]]), np.ones(sum(lengths), np.int64)
    pooled, gradient = gradients(f"SparseLengths{pool}", table, ids, int32(*lengths))
    assert_array_equal(pooled, np.outer(lengths, table[1]))
    assert_array_equal(gradient, [[0, 0], [len(ids)] * 2])


def test_a_weighted_mean_whose_weights_cancel_is_zero():
    pooled, gradient = gradients(
        "SparseLengthsWeightedMean", f32([[1], [3]]), f32([2, -2]), int64(0, 1), int32(2)
    )
    assert not pooled.any() and not gradient.any()


def test_a_running_total_keeps_small_gradients_after_a_large_one():
    net = core.Net("net")
    totals = net.OnnxCumSum([net.Const(f32([1, 1, 1]), "x"), net.Const(np.int64(0))])
    gradient = net.AddGradientOperators({totals: net.Const(f32([2**30, 1, 1]))})["x"]
    workspace.RunNetOnce(net)
    assert_array_equal(workspace.FetchBlob(gradient), [2**30, 2, 1])


def test_log_sum_exp_does_not_overflow():
    pooled, gradient = gradients("LengthsLogSumExp", f32([1000, 1000, -1000]), int32(2, 1))
    assert_allclose(pooled, [1000 + np.log(2), -1000])
    assert_allclose(gradient, [0.5, 0.5, 1])


def test_confidently_wrong_logits_have_exact_losses():
    loss, gradient = gradients("SigmoidCrossEntropyWithLogits", f32([[100], [-100]]), f32([[0], [1]]))
    assert_array_equal(loss, [100, 100])
    assert_array_equal(gradient, [[1], [-1]])


def test_zero_total_weight_gives_no_loss_and_no_gradient():
    loss, gradient = gradients("SoftmaxWithLoss", f32([[1, 2]]), int32(0), f32([0]), outputs=2)
    assert loss == 0 and not gradient.any()


@pytest.mark.parametrize(("label", "soft"), [(int32(0), 0), (f32([[1, 0, 0]]), 1)])
def test_a_masked_class_leaves_the_softmax_loss(label, soft):
    loss, gradient = gradients("SoftmaxWithLoss", f32([[1, 0, -np.inf]]), label, outputs=2, label_prob=soft)
    assert_allclose(loss, 0.313262, atol=1e-6)
    assert_allclose(gradient, [[-0.268941, 0.268941, 0]], atol=1e-6)


def test_saturated_probabilities_stay_finite():
    assert np.isfinite(gradients("BernoulliJSD", f32([0, 1, 0, 1]), f32([0, 1, 1, 0]))).all()
    assert np.isfinite(gradients("Logit", f32([0, 1]), eps=1e-9)).all()
    assert np.isfinite(gradients("Elu", f32([200, -200]))).all()


@pytest.mark.parametrize(
    ("operator", "inputs"), [("Normalize", 1), ("NormalizeL1", 1), ("CosineSimilarity", 2)]
)
def test_a_vector_of_zeros_stays_zero(operator, inputs):
    for result in gradients(operator, np.zeros((1, 2), f32), *[f32([[3, 4]])] * (inputs - 1)):
        assert not result.any()


@pytest.mark.parametrize(
    ("operator", "arguments"), [("Relu", {}), ("Abs", {}), ("Clip", {"min": 0}), ("Clip", {"max": 0})]
)
def test_the_gradient_at_a_kink_is_zero(operator, arguments):
    assert gradients(operator, f32([0]), **arguments)[1] == 0


def test_a_column_and_a_vector_pair_up_row_by_row():
    assert_array_equal(run("SquaredL2Distance", f32([[0], [1]]), f32([0, 1])), [0, 0])


def test_log_loss_agrees_with_scikit_learn():
    from sklearn.metrics import log_loss

    rng = np.random.default_rng(0)
    logits, classes, weights = rng.normal(size=(50, 4)), rng.integers(4, size=50), rng.uniform(size=50)
    softmax, loss = run("SoftmaxWithLoss", logits, classes, weights, outputs=2)
    assert_allclose(loss, log_loss(classes, softmax, sample_weight=weights))
