import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics as sklearn

from layermodel.errors import DataError, ModelError
from layermodel.training import metrics


def close(value):
    return approx(value, abs=1e-6)


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_auc_counts_ties_and_weights_in_any_order(order):
    labels, scores, weights = np.array([[1, 0, 1, 0], [0.8, 0.8, 0.3, 0.1], [1, 2, 3, 1]])[:, order]
    assert metrics.auc(labels, scores) == 0.625
    assert metrics.auc(labels, scores, weights) == close(0.416667)


def test_auc_is_exact():
    assert metrics.auc([1, 0, 1], [3, 3, 3]) == 0.5
    assert metrics.auc([0, 0, 1, 1], [0.0011, 0.0012, 0.0013, 0.0014]) == 1
    assert metrics.auc([0, 1], np.float32([20, 25])) == 1
    assert metrics.auc([1, 0, 1, 0], [0.9, 0.8, 0.2, 0.1]) == 0.75


@pytest.mark.parametrize("labels", [[], [1, 1], [0]])
def test_auc_of_one_class_is_nan_with_the_reason(labels):
    result = metrics.auc(labels, labels)
    assert math.isnan(result) and "one class" in result.note


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.auc([0, 1], [0.5, np.nan]), "scores hold nan in row 1"),
        (lambda: metrics.auc([0, 2], [1, 2]), "labels hold 2 in row 1"),
        (lambda: metrics.auc([0, 1], [1, 2], [1, -1]), "weights hold -1"),
        (lambda: metrics.rmse([0, 1], [[0, 1], [1, 0]]), r"shape \[2, 2\]"),
        (lambda: metrics.log_loss([0, 1], [0.5, 3]), "between 0 and 1"),
        (lambda: metrics.ndcg([2000, 0], [1, 2]), "hold 2000"),
        (lambda: metrics.ndcg([1, 0], [1, 2], [1]), "groups have the shape"),
        (lambda: metrics.accuracy([2], [[0, 1]]), "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(DataError, match=message):
        call()


def test_bad_conventions_are_refused():
    for options in ({"k": 0}, {"gain": "squared"}, {"empty": "half"}):
        with pytest.raises(ModelError):
            metrics.ndcg([1, 0], [1, 2], **options)


def test_a_column_does_not_broadcast_against_the_labels():
    assert metrics.rmse([0, 1], [[0], [1]]) == 0


def test_grouped_auc_skips_groups_of_one_class():
    users = list("BACBABCB")
    labels, scores = [1, 1, 0, 0, 0, 0, 0, 0], [0.4, 0.9, 0.3, 0.5, 0.1, 0.6, 0.2, 0.3]
    result = metrics.grouped_auc(labels, scores, users)
    assert result == close(0.555556) and "1 of 3 groups skipped" in result.note
    assert metrics.grouped_auc(labels, scores, users, by_size=False) == close(0.666667)


def test_ndcg_conventions():
    labels, scores = [1, 0, 2], [3, 2, 1]
    assert metrics.ndcg(labels, scores) == metrics.ndcg(labels, scores, k=99) == close(0.688529)
    assert metrics.ndcg(labels, scores, k=2) == close(0.275412)
    assert metrics.ndcg(labels, scores, gain="linear") == close(0.760188)
    for empty, expected in {"skip": 0.688529, "zero": 0.344264, "one": 0.844264}.items():
        result = metrics.ndcg([*labels, 0, 0], [*scores, 1, 2], [0, 0, 0, 1, 1], empty=empty)
        assert result == close(expected) and "1 of 2 groups" in result.note


@pytest.mark.parametrize("labels", np.eye(3))
def test_a_constant_model_gets_the_mean_over_orders(labels):
    assert metrics.ndcg(labels, [7, 7, 7]) == close(0.710310)
    assert metrics.ndcg(labels, [7, 7, 7], k=1) == metrics.recall(labels, [7, 7, 7], k=1) == close(1 / 3)
    assert metrics.mrr(labels, [7, 7, 7]) == close((1 + 1 / 2 + 1 / 3) / 3)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=5))
def test_ties_equal_the_mean_over_every_tie_break(rows):
    labels, scores = np.array([(1, 1), *rows]).T
    breaks = np.array(list(itertools.permutations(range(len(labels))))) / 10
    groups = np.repeat(np.arange(len(breaks)), len(labels))
    for metric, options in [
        (metrics.mrr, {}),
        (metrics.mean_average_precision, {}),
        (metrics.recall, {"k": 2}),
        (metrics.ndcg, {"k": 3}),
    ]:
        untied = metric(np.tile(labels, len(breaks)), (scores + breaks).ravel(), groups, **options)
        assert metric(labels, scores, **options) == approx(untied)


def test_normalized_entropy_and_calibration():
    labels, predictions = [1, 0, 0, 0], [0.5, 0.25, 0.25, 0.25]
    functions = metrics.log_loss, metrics.normalized_entropy, metrics.calibration
    assert [f(labels, predictions) for f in functions] == close([0.389048, 0.691844, 1.25])
    assert [f(labels, predictions, [2, 1, 1, 1]) for f in functions] == close([0.449868, 0.668440, 0.875])
    assert [f(labels, [0.25] * 4) for f in functions[1:]] == close([1, 1])
    assert math.isnan(metrics.normalized_entropy([1, 1], [0.5, 0.5]))
    assert math.isnan(metrics.calibration([0, 0], [0.5, 0.5]))
    assert metrics.log_loss([0, 1], [100, -100], logits=True) == 100


@pytest.mark.parametrize("seed", range(3))
def test_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels, grades, weights = rng.integers(0, 2, 200), rng.integers(0, 4, 200), rng.random(200)
    smooth, logits = rng.random(200), rng.normal(size=(200, 4))
    tied, groups = smooth.round(1), np.repeat(np.arange(10), 20)
    softmax = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    weighted = {"sample_weight": weights}
    pairs = [
        (metrics.auc(labels, tied, weights), sklearn.roc_auc_score(labels, tied, **weighted)),
        (metrics.log_loss(labels, tied, weights), sklearn.log_loss(labels, tied, **weighted)),
        (metrics.rmse(grades, tied, weights), sklearn.root_mean_squared_error(grades, tied, **weighted)),
        (metrics.mean_average_precision(labels, smooth), sklearn.average_precision_score(labels, smooth)),
        (metrics.multiclass_log_loss(grades, logits, weights), sklearn.log_loss(grades, softmax, **weighted)),
        (metrics.accuracy(grades, logits), sklearn.accuracy_score(grades, logits.argmax(1))),
        (
            metrics.ndcg(grades, tied, groups, 5),
            sklearn.ndcg_score(2 ** grades.reshape(10, 20) - 1, tied.reshape(10, 20), k=5),
        ),
    ]
    assert [ours for ours, _ in pairs] == approx([theirs for _, theirs in pairs])


def test_each_metric_knows_its_direction():
    for name in ("auc", "click/ndcg@10", "map", "hit_rate@10"):
        assert metrics.shortfall(name, 0.9) < metrics.shortfall(name, 0.8)
    for name in ("loss", "log_loss", "a/rmse"):
        assert metrics.shortfall(name, 0.9) > metrics.shortfall(name, 0.8)
    assert metrics.shortfall("calibration", 1.01) < metrics.shortfall("calibration", 0.9)


@pytest.mark.parametrize("name", ["grouped_auc", "ndcg", "mrr", "mean_average_precision", "recall"])
def test_the_types_of_scores_and_groups_make_no_difference(name):
    random, metric = np.random.default_rng(0), getattr(metrics, name)
    labels, groups = random.integers(2, size=400), random.integers(-9, 9, 400)
    scores = random.choice([-np.inf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 1, 3, np.inf], 400).astype(np.float32)
    wanted = metric(labels, scores.astype(np.float64), groups.astype(str))
    for numbers in (groups, groups << 40, groups.astype(np.int8), groups.astype(np.uint64)):
        assert metric(labels, scores, numbers) == pytest.approx(wanted, rel=1e-12)


def test_float32_rows_are_summed_in_float64():
    errors = np.full(20_001, 3e30, np.float32)
    assert metrics.rmse(-errors, errors) == pytest.approx(2 * float(errors[0]), rel=1e-12)
    with pytest.raises(DataError, match="finite"):
        metrics.log_loss([1], np.float32([np.inf]), logits=True)
