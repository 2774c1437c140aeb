"""Gradient clipping and the monitors."""

import numpy as np
import pytest

from layermodel import core, workspace
from layermodel import modifiers as m
from layermodel.errors import LayerModelError
from layermodel.optimizers import SgdOptimizer
from tests.optimizers.samples import Training, assert_close

SGD = SgdOptimizer(1)


def test_f7_the_threshold_follows_the_present_norm():
    clipping = m.GradientClipping("by_norm", clip_threshold=0.5, use_parameter_norm=True)
    training = Training([0.5], SGD, modifier=clipping)
    assert_close([training.step([-100])[0] for _ in range(3)], [0.75, 1.125, 1.6875])


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({"grad_clip_method": "by_norm", "clip_threshold": 1}, [0.6, 0.8]),
        ({"grad_clip_method": "by_norm", "clip_threshold": 3.5, "clip_norm_type": "l1_norm"}, [1.5, 2]),
        ({"grad_clip_method": "by_norm", "clip_threshold": 6}, [3, 4]),
        ({"grad_clip_method": "by_value", "clip_max": 3.5}, [3, 3.5]),
    ],
)
@pytest.mark.parametrize(("aggregator", "uses"), [(None, [1, 1]), ("mean", [2, 1])])
def test_f8_the_summed_rows_of_a_table_are_clipped(settings, step, aggregator, uses):
    optimizer = SgdOptimizer(1, sparse_dedup_aggregator=aggregator)
    training = Training(np.zeros((3, 1)), optimizer, modifier=m.GradientClipping(**settings), sparse=True)
    assert_close(-training.step([[13], [4], [-10]], [0, 1, 0]).ravel(), [*np.divide(step, uses), 0])


def test_the_norm_ratio_is_taken_before_clipping():
    training = Training([3, 4], SGD, modifier=m.GradientClipping("by_norm", compute_norm_ratio=True))
    workspace.FeedBlob("g", np.float32([0, 10]))
    workspace.RunNetOnce(training.net)
    assert_close(workspace.FetchBlob("w_norm_ratio"), [2])


def watched(modifier, x, runs=1):
    net = core.Net("net")
    net.Const(x, "x")
    modifier(net, modify_output_record=True)
    workspace.CreateNet(net)
    workspace.RunNet(net, runs)
    return workspace.FetchBlob(net.output_record()[f"x{modifier.field_name_suffix()}"]())


def test_f17_row_zero_is_one_row():
    assert watched(m.ComputeNormForBlobs(["x"], 1, row_index=0), np.float32([[1, 2], [3, 4]])) == [5]


def test_monitors_take_integers():
    x = np.int64([[1, 2], [3, 6]])
    assert watched(m.ComputeNormForBlobs(["x"], 1, p=1, compute_averaged_norm=True), x) == [3]
    assert_close(watched(m.ComputeStatisticsForBlobs(["x"], 1), x), [1, 6, 3, x.std(ddof=1)])
    assert_close(watched(m.ComputeHistogramForBlobs(["x"], 1, 2, 2, 6), x), [0.25, 0.5, 0, 0.25])


def test_a_monitor_logs_once_in_so_many_runs(executor, capsys):
    watched(m.GetEntryFromBlobs(["x"], 3, i1=1, i2=-1), np.float32([[1, 2], [0.1, 4]]), runs=7)
    assert capsys.readouterr().err == "x_1_all [1, 2]: 0.1, 4\n" * 3


def test_operators_go_to_their_blobs_device():
    net, gpu = core.Net("net"), core.DeviceOption(core.CUDA, 1)
    net.AddExternalInput("w", "g")
    m.ComputeNormForBlobs(["w"], 1)(net, blob_to_device={"w": gpu})
    m.GradientClipping("by_value")(net, grad_map={"w": "g"}, blob_to_device={"w": gpu})
    assert [op.device_option for op in net.Proto().op] == [gpu] * 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: m.GradientClipping("by_size"), "Use 'by_norm' or 'by_value'"),
        (lambda: m.GradientClipping("by_value", clip_min=2), "clip_min is 2"),
        (lambda: m.GradientClipping("by_norm", blobs_to_include=["fc/v"]), "no blob 'fc/v'"),
        (lambda: m.GradientClipping("by_norm", blobs_to_exclude=["fc/v"]), "Did you mean 'fc/w'"),
        (lambda: m.ComputeStatisticsForBlobs(["fc/v"], 1), "no blob 'fc/v'"),
        (lambda: m.ComputeStatisticsForBlobs(["fc/w"], 0), "logging_frequency is 0"),
        (lambda: m.ComputeNormForBlobs(["fc/w"], 1, p=3), "p is 3"),
        (lambda: m.GetEntryFromBlobs(["fc/w"], 1, i1=-1), "i1 is -1"),
        (lambda: m.ComputeHistogramForBlobs(["fc/w"], 1, lower_bound=1), "lower_bound below upper_bound"),
        (lambda: m.ComputeHistogramForBlobs(["fc/w"], 1, accumulate=True), "Pass init_net"),
    ],
)
def test_mistakes_are_refused(make, message):
    net = core.Net("net")
    net.AddExternalInput("fc/w")
    with pytest.raises(LayerModelError, match=message):
        make()(net, grad_map={})


@pytest.mark.parametrize(
    ("operator", "outputs", "arguments", "message"),
    [("Print", 0, {"to_file": 1}, "to_file"), ("AccumulateHistogram", 2, {}, "second input")],
)
def test_operators_refuse_what_would_hide_outside_blobs(operator, outputs, arguments, message):
    net = core.Net("net")
    getattr(net, operator)(net.Const(np.float32([1])), outputs, **arguments)
    with pytest.raises(LayerModelError, match=message):
        workspace.RunNetOnce(net)
