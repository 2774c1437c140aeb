"""Optimizers and regularizers that users write, and how they go into nets."""

import copy
import inspect
import pickle
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from layermodel import core, ops, workspace
from layermodel import optimizers as o
from layermodel import regularizers as r
from layermodel.errors import LayerModelError, ModelError
from layermodel.runtime.program import Program
from tests.optimizers.samples import Training, assert_close


@dataclass
class Lion(o.Optimizer):
    alpha: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.99

    def update(self, weight, grad, rate, state):
        momentum = state.per_element("momentum")
        direction = ops.sign(self.beta1 * momentum.value + (1 - self.beta1) * grad)
        momentum.value = self.beta2 * momentum.value + (1 - self.beta2) * grad
        return weight - rate * direction


def test_a_ten_line_optimizer_trains_a_table(executor):
    training = Training(np.zeros((3, 2)), Lion(1, beta2=0.5, policy="exp", gamma=0.5), sparse=True)
    assert_close(training.step([[3, -1], [1, -1]], [2, 2]), [[0, 0], [0, 0], [-0.5, 0.5]])
    assert_close(training.step([[-1, 90], [1, 1]], [2, 0]), [[-0.25, -0.25], [0, 0], [-0.75, 0.25]])
    assert_close(workspace.FetchBlob("w_momentum"), [[0.5, 0.5], [0, 0], [0.5, 44.5]])


def test_a_users_rule_is_compiled_whole(monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "compiled")
    training = Training(np.zeros((3, 2)), Lion(1, beta2=0.5, policy="exp", gamma=0.5), sparse=True)
    training.step([[3, -1]], [2])
    program = Program(training.net, keep=[], fields=["ids", "g"])
    assert not program.executable_for(workspace.FetchBlobs(list(program.inputs))).array_nodes


def test_a_net_is_plain_data():
    training = Training([0], Lion(0.5, beta1=0.25))
    update = training.net.Proto().op[-1]
    assert (update.type, [argument.name for argument in update.arg]) == (
        "LionOptimizer",
        ["alpha", "beta1", "states"],
    )
    training.net = core.Net(core.NetDef.FromString(training.net.Proto().SerializeToString()))
    assert training.step([1]) == -0.5


def test_a_class_that_is_defined_again_leaves_earlier_nets_alone():
    def define(factor):
        @dataclass
        class Again(o.Optimizer):
            lr: float = 1

            def update(self, weight, grad, rate, state):
                return weight - factor * rate * grad

        return Again

    first, second = define(1), define(2)
    assert [Training([0], cls()).step([1])[0] for cls in (first, second)] == [-1, -2]


def test_settings_may_be_none_or_arrays_and_need_no_dataclass():
    class Masked(o.Optimizer):
        limit = 1.0

        def __init__(self, learning_rate, mask, limit):
            self.learning_rate, self.mask, self.limit = learning_rate, mask, limit

        def update(self, weight, grad, rate, state):
            return weight - rate * ops.clip(grad, None, self.limit) * ops.constant(self.mask)

    optimizer = Masked(1, np.float32([[1], [0]]), None)
    assert_close(Training(np.zeros((2, 2)), optimizer).step(np.full((2, 2), 5)), [[-5, -5], [0, 0]])
    assert optimizer == copy.deepcopy(optimizer)


def test_state_may_depend_on_the_parameters_shape():
    @dataclass
    class ByColumn(o.Optimizer):
        alpha: float = 1

        def update(self, weight, grad, rate, state):
            total = state.per_parameter("columns", 1, np.float64, weight.shape[1:])
            total.value += ops.cast(ops.reduce_sum(grad, 0), np.float64)
            return weight

    Training(np.zeros((5, 2)), ByColumn(), sparse=True).step([[1, 2], [3, 4]], [0, 4])
    assert workspace.FetchBlob("w_columns").tolist() == [5, 7]


def test_a_parameter_that_the_init_net_does_not_create_gets_state_of_its_shape():
    init, net = core.Net("init"), core.Net("train")
    o.AdagradOptimizer(1, 0)(net, init, "w", "g")
    workspace.FeedBlob("w", np.zeros(3, np.float32))
    workspace.FeedBlob("g", np.ones(3, np.float32))
    workspace.RunNetOnce(init)
    workspace.RunNetOnce(net)
    assert_close(workspace.FetchBlob("w"), [-1, -1, -1])
    workspace.FeedBlob("w_squared_sum", np.zeros(2, np.float32))
    with pytest.raises(LayerModelError, match=r"'w_squared_sum' is float32\[2\], but its parameter needs"):
        workspace.RunNetOnce(net)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda weight, state: None, "must return the new weight"),
        (lambda weight, state: setattr(state.per_row("h"), "value", weight) or weight, "'h' is kept per row"),
    ],
)
def test_a_faulty_rule_is_refused_when_the_net_is_generated(rule, message):
    class Faulty(o.Optimizer):
        alpha = 1

        def update(self, weight, grad, rate, state):
            return rule(weight, state)

    with pytest.raises(ModelError, match=message):
        Training(np.zeros((2, 2)), Faulty())


def test_an_optimizer_in_caffe2s_style_adds_operators_itself():
    class Handwritten(o.Optimizer):
        def __init__(self, alpha, **kwargs):
            super().__init__()
            self.alpha, self.init_kwargs = alpha, kwargs

        def _run(self, net, param_init_net, param_info):
            param, grad = param_info.blob, self.dedup(net, "sum", param_info.grad)
            lr, _ = self.build_lr(net, param_init_net, base_learning_rate=self.alpha, **self.init_kwargs)
            squares = param_init_net.ConstantFill([param], f"{param}_squares", value=0.0)
            self._aux_params.local.append(squares)
            net.SparseAdagrad([param, squares, grad.indices, grad.values, lr], [param, squares], epsilon=0.0)

    optimizer = Handwritten(0.2, policy="exp", gamma=0.5)
    assert_close(Training([[1]], optimizer, sparse=True).step([[1], [2]], [0, 0]), 0.9)
    assert optimizer.get_auxiliary_parameters().local == ["w_squares"]


def test_an_optimizer_without_a_rule_takes_only_its_own_keywords():
    class Handwritten(o.Optimizer):
        def __init__(self, alpha):
            self.alpha = alpha

    with pytest.raises(TypeError, match="policy"):
        Handwritten(0.1, policy="exp")


def test_a_subclass_of_a_built_in_optimizer_still_takes_policy_options():
    class Preset(o.AdagradOptimizer):
        def __init__(self, **kwargs):
            super().__init__(epsilon=0, **kwargs)

    assert_close(Training([1], Preset(alpha=0.2, policy="exp", gamma=0.5)).step([3]), 0.9)


def test_a_regularizer_may_have_a_penalty_and_a_constraint():
    @dataclass
    class Towards(r.Regularizer):
        target: float

        def penalty(self, weight):
            return ops.reduce_sum((weight - self.target) ** 2)

        def constrain(self, weight):
            return ops.floor(weight)

    assert Training([0], o.SgdOptimizer(0.25), Towards(5)).step([0]) == 2


def test_optimizers_compare_by_class_and_settings():
    used = o.SgdOptimizer(0.1, policy="exp", gamma=0.5)
    Training([0], used)
    assert used == o.SgdOptimizer(0.1, policy="exp", gamma=0.5) == pickle.loads(pickle.dumps(used))
    assert used != o.SgdOptimizer(0.1, policy="exp", gamma=0.6)
    assert len({o.FtrlOptimizer(), o.FtrlOptimizer(), o.GFtrlOptimizer()}) == 2
    assert used.attributes["base_learning_rate"] == 0.1
    assert list(inspect.signature(Lion).parameters) == ["alpha", "beta1", "beta2", "policy_options"]


def test_generation_repeats_and_equal_rates_are_computed_once():
    optimizers = [o.AdamOptimizer(), o.AdamOptimizer(), o.AdamOptimizer(0.5)]

    def generate():
        init, net = core.Net("init"), core.Net("train")
        for i, optimizer in enumerate(optimizers):
            optimizer(net, init, f"w{i}", f"g{i}")
        return [(op.type, list(op.output)) for op in (*init.Proto().op, *net.Proto().op)]

    first = generate()
    assert first == generate()
    rates = [outputs[0] for op_type, outputs in first if op_type in ("Iter", "LearningRate")]
    assert rates == ["optimizer_iteration", "AdamOptimizer_0_lr_cpu", "AdamOptimizer_2_lr_cpu"]
    assert optimizers[0].get_auxiliary_parameters() == (["w0_first_moment", "w0_second_moment"], [rates[0]])


def test_updates_and_their_state_follow_the_device_scope():
    init, net, gpu = core.Net("init"), core.Net("train"), core.DeviceOption(core.CUDA, 1)
    with core.DeviceScope(gpu):
        o.AdamOptimizer()(net, init, "w", "g")
    assert all(op.device_option == gpu for op in (*init.Proto().op, *net.Proto().op))
    assert net.BlobIsDefined("AdamOptimizer_0_lr_gpu1")


def test_inner_contexts_override_outer_ones():
    sgd, adam, context = o.SgdOptimizer(), o.AdamOptimizer(), o.OptimizerContext.current
    with o.UseOptimizer({"dense": sgd, "DEFAULT": sgd}), r.UseRegularizer(r.L2Norm(1)):
        with o.UseOptimizer(adam):
            assert (context().get_optimizer("DEFAULT"), context().get_optimizer("dense")) == (adam, sgd)
        assert context().get_optimizer(o.DEFAULT_OPTIM) is sgd
        assert r.RegularizerContext.current().get_regularizer("DEFAULT") == r.L2Norm(1)
        assert not r.RegularizerContext.current().has_regularizer("dense")
    assert not context().has_optimizer("dense")
    with pytest.raises(ModelError, match="No optimizer is named 'dense'"):
        context().get_optimizer("dense")


def test_update_operators_need_only_core():
    program = "from layermodel import core; core.Net('net').SparseAdagrad(list('whigr'), list('wh'))"
    subprocess.run([sys.executable, "-c", program], check=True)
