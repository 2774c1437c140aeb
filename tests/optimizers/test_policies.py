"""Learning-rate policies, beyond the steps that the recorded cases cover."""

import numpy as np
import pytest

from layermodel import core, workspace
from layermodel.errors import LayerModelError, ModelError
from layermodel.optimizers import SgdOptimizer
from layermodel.regularizers import LogBarrier
from layermodel.runtime.program import Program
from tests.optimizers.samples import Training, assert_close


def rates(steps, policy, **options):
    net = core.Net("rates")
    net.LearningRate("t", "lr", base_lr=1, policy=policy, **options)
    program = Program(net)
    return [float(program.run((np.int64([t]),))["lr"]) for t in steps]


def test_f12_poly_stays_at_zero():
    assert_close(rates([3, 4, 5, 99], "poly", max_iter=4, power=0.5), [0.5, 0, 0, 0])


def test_f12_a_rising_slope_interpolates_and_then_holds():
    options = {"num_iter_1": 2, "multiplier_1": 0.2, "num_iter_2": 6, "multiplier_2": 1}
    assert_close(rates([1, 2, 4, 6, 9], "slope", **options), [0.2, 0.2, 0.6, 1, 1])


def test_f29_step_without_a_stepsize_is_an_exception():
    with pytest.raises(TypeError, match="needs stepsize"):
        SgdOptimizer(policy="step", gamma=0.5)
    with pytest.raises(ModelError, match="stepsize is 0"):
        rates([1], "step", stepsize=0, gamma=0.5)


def test_steps_beyond_float32_are_counted_exactly():
    assert rates([2**40, 2**40 + 1], "alter", active_period=1, inactive_period=1) == [1, 0]
    assert rates([2**40, 2**40 + 1], "alter", active_period=1, inactive_period=1, active_first=False) == [
        0,
        1,
    ]


@pytest.mark.parametrize("t_mult", [1, 2, 3, 10])
def test_each_cosine_cycle_starts_at_its_peak(t_mult):
    starts = np.cumsum([5 * t_mult**i for i in range(8)])
    assert_close(rates(starts, "cosine", max_lr=1, period=5, t_mult=t_mult, lr_shrink=1), 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "cosin"}, "Did you mean 'cosine'"),
        ({"policy": "exp", "gama": 0.5}, "Did you mean 'gamma'"),
        ({"gamma": 0.5}, "its policy 'fixed' takes 'gamma'"),
        ({"policy": "exp", "gamma": "half"}, "Give a number"),
        ({"policy": "cosine", "t_mult": 0.5}, "t_mult is 0.5"),
        ({"policy": "composite", "sub_policy_num_iters": [3]}, "sub_policy_0_policy is None"),
        (
            {
                "policy": "composite",
                "sub_policy_num_iters": [3],
                "sub_policy_0_policy": "fixed",
                "sub_policy_1_gamma": 1,
            },
            "sub_policy_1_gamma belongs to none",
        ),
    ],
)
def test_a_bad_policy_is_refused_at_once(options, message):
    with pytest.raises(LayerModelError, match=message):
        SgdOptimizer(**options)


def test_the_rate_can_be_scaled_before_and_between_steps():
    optimizer = SgdOptimizer(1)
    optimizer.scale_learning_rate(0.5)
    optimizer.add_lr_multiplier("factor")
    training = Training([0], optimizer)
    for factor, weight in ((1, -0.5), (4, -2.5)):
        workspace.FeedBlob("factor", np.float32([factor]))
        assert training.step([1]) == weight


def test_iter_val_holds_although_a_regularizer_made_the_counter():
    Training([1], SgdOptimizer(iter_val=7), LogBarrier(0.1)).step([1])
    assert workspace.FetchBlob("optimizer_iteration") == 8


def test_two_different_starts_are_refused():
    training = Training([1], SgdOptimizer(iter_val=7))
    with pytest.raises(ModelError, match="iter_val=7 and another 9"):
        SgdOptimizer(iter_val=9)(training.net, training.init, "v", "v_grad")
