"""The built-in optimizers' numbers, and what they refuse."""

from types import SimpleNamespace

import numpy as np
import pytest

from layermodel import optimizers as o
from layermodel import workspace
from layermodel.errors import LayerModelError, ModelError
from layermodel.regularizers import MaxNorm
from tests.optimizers.samples import DENSE_ONLY, OPTIMIZERS, Training, assert_close

WEIGHT, *GRADS = np.random.default_rng(0).normal(size=(9, 4, 3)).astype(np.float32)
fetch = workspace.FetchBlob

IN_TORCH = [
    (o.SgdOptimizer(0.1, weight_decay=0.1), "SGD", {"lr": 0.1, "weight_decay": 0.1}),
    (o.SgdOptimizer(0.1, momentum=0.9), "SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    (o.SgdOptimizer(0.1, momentum=0.9, nesterov=False), "SGD", {"lr": 0.1, "momentum": 0.9}),
    (
        o.AdagradOptimizer(0.1, 0.01, weight_decay=0.2, initial_accumulator=0.3),
        "Adagrad",
        {"lr": 0.1, "eps": 0.01, "weight_decay": 0.2, "initial_accumulator_value": 0.3},
    ),
    # PyTorch adds epsilon after the bias correction (Adam) or after the root (RMSProp), so it is tiny here.
    (o.AdamOptimizer(0.1, epsilon=1e-12), "Adam", {"lr": 0.1, "eps": 1e-12}),
    (o.AdamOptimizer(0.1, epsilon=0, weight_decay=0.3), "AdamW", {"lr": 0.1, "eps": 0, "weight_decay": 0.3}),
    (o.AdamOptimizer(0.1, 0.8, 0.9, enableRAdam=True), "RAdam", {"lr": 0.1, "betas": (0.8, 0.9)}),
    (o.AdadeltaOptimizer(0.5, 1e-3, 0.9), "Adadelta", {"lr": 0.5, "eps": 1e-3, "rho": 0.9}),
    (o.RmsPropOptimizer(0.1, 0.9, 0.5, 0), "RMSprop", {"lr": 0.1, "alpha": 0.9, "momentum": 0.5, "eps": 0}),
]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("ours", "name", "settings"), IN_TORCH, ids=[row[1] for row in IN_TORCH])
def test_agrees_with_pytorch(ours, name, settings, sparse):
    import torch

    weight = torch.tensor(WEIGHT, dtype=torch.float64, requires_grad=True)
    theirs, training = getattr(torch.optim, name)([weight], **settings), Training(WEIGHT, ours, sparse=sparse)
    for grad in GRADS:
        weight.grad = torch.tensor(grad, dtype=torch.float64)
        theirs.step()
        assert_close(training.step(grad, range(4)), weight.detach().numpy(), 2e-6)


def test_the_samples_cover_every_optimizer():
    exported = {name for name in o.__all__ if name.endswith("Optimizer")} - {"Optimizer", "UseOptimizer"}
    assert {type(optimizer).__name__ for optimizer in (*OPTIMIZERS, *DENSE_ONLY)} == exported


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_a_sparse_step_is_the_dense_step_on_the_summed_rows_alone(optimizer):
    dense = Training(WEIGHT[[3, 1]], optimizer)
    expected = [dense.step([grad[0] + grad[2], grad[1]]) for grad in GRADS[:3]]
    sparse = Training(WEIGHT, optimizer, sparse=True)
    for grad, rows in zip(GRADS, expected):
        weight = sparse.step(grad[:3], [3, 1, 3])
        assert_close(weight[[3, 1]], rows, 1e-5)
        np.testing.assert_array_equal(weight[[0, 2]], WEIGHT[[0, 2]])


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_a_batch_without_ids_changes_only_the_step(optimizer):
    training = Training(WEIGHT, optimizer, sparse=True)
    training.step(GRADS[0][:2], [0, 2])
    before = {name: fetch(name) for op in training.init.Proto().op for name in op.output}
    training.step(np.zeros((0, 3)))
    assert fetch("optimizer_iteration") == before.pop("optimizer_iteration") + 1
    for name, array in before.items():
        np.testing.assert_array_equal(fetch(name), array, name)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3, 2)])
@pytest.mark.parametrize("optimizer", [*OPTIMIZERS, *DENSE_ONLY], ids=repr)
def test_any_rank_trains_and_a_zero_gradient_stays_finite(optimizer, shape):
    training = Training(np.ones(shape), optimizer)
    training.step(np.zeros(shape))
    weight = training.step(np.ones(shape))
    assert weight.shape == shape and np.all(np.isfinite(weight)) and np.all(weight < 1)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_compiled_steps_on_a_table_agree_with_the_array_executor(optimizer, monkeypatch):
    weights = {}
    for executor in ("array", "compiled"):
        monkeypatch.setenv("LAYERMODEL_EXECUTOR", executor)
        training = Training(WEIGHT, optimizer, sparse=True)
        weights[executor] = [training.step(grad, [3, 1, 3, i]) for i, grad in enumerate(GRADS[:4])]
    assert_close(weights["compiled"], weights["array"], 1e-5)


def test_f1_a_repeated_id_is_summed_without_an_aggregator():
    assert_close(Training([[0]], o.AdagradOptimizer(0.1, 0), sparse=True).step([[1], [1]], [0, 0]), -0.1)
    assert fetch("w_squared_sum") == 4


def test_pitfall_8_repeated_ids_update_once(executor):
    assert_close(Training([[1]], o.AdagradOptimizer(0.1, 0), sparse=True).step([[1], [2]], [0, 0]), 0.9)
    assert fetch("w_squared_sum") == 9
    row_wise = Training([[1, 1]], o.AdagradOptimizer(0.1, 0, rowWise=True), sparse=True)
    assert_close(row_wise.step([[1, 3], [2, 1]], [0, 0]), [[0.915147, 0.886863]])
    assert fetch("w_avg_squared_sum") == 12.5


def test_pitfall_14_state_is_found_by_name_in_a_net_that_is_built_anew():
    Training([1], o.AdagradOptimizer(0.1, 0)).step([1])
    saved = {name: fetch(name) for name in ("w", "w_squared_sum", "optimizer_iteration")}
    resumed = Training([5], o.AdagradOptimizer(0.1, 0))
    for name, array in saved.items():
        workspace.FeedBlob(name, array)
    assert_close(resumed.step([1]), 0.829289)


def test_f9_rmsprop_momentum_is_not_scaled_by_the_rate():
    training = Training([0], o.RmsPropOptimizer(0.1, decay=0, momentum=0.5, epsilon=0))
    assert_close([training.step([1])[0] for _ in range(3)], [-0.1, -0.25, -0.425])


def test_f13_dense_adam_honours_its_options():
    rectified = Training([0], o.AdamOptimizer(0.1, enableRAdam=True))
    assert_close(rectified.step([3]), -0.3)  # too early to divide by the second moment
    Training([0], o.AdamOptimizer(use_smart_decay=True)).step([3])
    assert fetch("w_last_seen").dtype == np.int64 and fetch("w_last_seen") == 1
    with pytest.raises(ModelError, match="use_lr_adaption"):
        o.AdamOptimizer(use_lr_adaption=True)


def test_f22_integers_serve_as_floats():
    assert_close(Training([[9, 0]], o.SgdOptimizer(1), MaxNorm(2), sparse=True).step([[1, 0]], [0]), [[2, 0]])
    assert_close(Training([0], o.FtrlOptimizer()).step([1]), -0.01 / 1.0001)


@pytest.mark.parametrize("option", ["ema_options", "swa_options", "pruning_options"])
def test_f28_options_without_a_working_form_are_refused_by_name(option):
    with pytest.raises(ModelError, match=option):
        o.AdagradOptimizer(**{option: {"start": 1}})


@pytest.mark.parametrize("optimizer", DENSE_ONLY, ids=repr)
def test_f28_rules_over_whole_parameters_refuse_a_table(optimizer):
    with pytest.raises(ModelError, match="'w' is a table"):
        Training(WEIGHT, optimizer, sparse=True)


def test_f28_fp16_sgd_runs_with_float32_momentum():
    weight = Training(
        [1], o.FP16SgdOptimizer(0.25, 0.5, nesterov=False, weight_decay=1), dtype=np.float16
    ).step([1])
    assert weight.dtype == np.float16 and weight == 0.5
    assert fetch("w_momentum").dtype == np.float32


@pytest.mark.parametrize("sparse", [False, True])
def test_f34_the_first_step_of_adam_is_the_rate(sparse):
    assert_close(Training([[0]], o.AdamOptimizer(0.1), sparse=sparse).step([[7]], [0]), -0.1)


def test_with_epsilon_zero_an_element_without_gradient_stays():
    for optimizer in (
        o.AdagradOptimizer(epsilon=0),
        o.AdamOptimizer(epsilon=0),
        o.RmsPropOptimizer(epsilon=0),
    ):
        assert Training([1, 1], optimizer).step([0, 1])[0] == 1


def test_effective_rate_and_update_are_kept():
    Training([1, 1], o.AdagradOptimizer(0.1, 0, output_effective_lr_and_update=True)).step([2, -4])
    assert_close(fetch("w_effective_lr"), [-0.05, -0.025])
    assert_close(fetch("w_update"), [-0.1, 0.1])


@pytest.mark.parametrize("sparse", [False, True])
def test_weight_scale_shrinks_every_row_when_it_is_due(sparse):
    scale = SimpleNamespace(stepsize=3, upper_bound_iter=6, scale=0.5, to_aux=True)
    optimizer = o.AdagradOptimizer(weight_scale=scale, initial_accumulator=4)
    training = Training([[8], [8]], optimizer, sparse=sparse)
    assert [training.step([[0], [0]], [0, 0])[1, 0] for _ in range(6)] == [8, 4, 4, 4, 4, 4]
    assert_close(fetch("w_squared_sum"), 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: o.SgdOptimizer(-1), "base_learning_rate is -1. It must be at least 0"),
        (lambda: o.SgdOptimizer("0.1"), "Give a number"),
        (lambda: o.AdamOptimizer(float("nan")), "alpha is nan"),
        (lambda: o.AdamOptimizer(beta1=1), "beta1 is 1. It must be at least 0 and below 1"),
        (lambda: o.AdamOptimizer(beta2=1 - 1e-8), "beta2 is 0.99999999, which float32 rounds to 1"),
        (lambda: o.AdamOptimizer(policy="exp", gamma=1 - 1e-8), "gamma .* float32 rounds to 1"),
        (lambda: o.AdamOptimizer(use_smart_decay=True, rowWise=True), "use_smart_decay"),
        (lambda: o.AdagradOptimizer(rowwise=True), "Did you mean 'rowWise'"),
        (lambda: o.AdagradOptimizer(counter_halflife=5), "Set rowWise=True"),
        (lambda: o.AdagradOptimizer(weight_scale=0.5), "upper_bound_iter"),
        (lambda: o.AdagradOptimizer(sparse_dedup_aggregator="max"), "'sum' or 'mean'"),
        (lambda: o.AdagradOptimizer(iter_val=-1), "iter_val is -1"),
        (lambda: o.FtrlOptimizer(policy="exp", gamma=0.9), "chooses its own rate"),
    ],
)
def test_bad_settings_are_refused_at_once(make, message):
    with pytest.raises(LayerModelError, match=message):
        make()
