import threading

import numpy as np
import pytest

from layermodel import core, schema, workspace
from layermodel.core.wire import arguments_of
from layermodel.errors import ArgumentError, DataError, ModelError


def test_an_operator_returns_one_reference_several_or_none():
    net = core.Net("net")
    assert net.Relu("x", "y") == "y"
    assert net.Split("y", ["a", "b"]) == ("a", "b")
    assert len({*net.Split("y", 3), net.Split("y")}) == 4
    assert net.Relu("y", []) is None
    assert net.external_inputs == ["x"]


def test_net_names_are_unique():
    assert len({core.Net("twin").Name() for _ in range(3)}) == 3


def test_a_reference_acts_as_its_name_and_calls_operators_on_its_net():
    net = core.Net("net")
    x = net.AddExternalInput("scope/x")
    assert {"scope/x": 1}[x] == 1
    assert (x + "_a", x.GetNameScope(), x.GetUnscopedName()) == ("scope/x_a", "scope/", "x")
    x.Relu([], "y").Add(["z"], "sum")
    assert [list(op.input) for op in net.Proto().op] == [["scope/x"], ["y", "z"]]


def test_name_scopes_apply_to_strings_but_not_to_references():
    net = core.Net("net")
    with core.NameScope("a"), core.NameScope("b"):
        net.Add(["x", core.BlobReference("w")], "y")
        assert [net.NextScopedBlob("y"), net.NextScopedBlob("y")] == ["a/b/y_auto_0", "a/b/y_auto_1"]
        with core.NameScope("c", reset=True):
            assert core.ScopedName("x") == "c/x"
    assert core.CurrentNameScope() == ""
    assert net.external_inputs == ["a/b/x", "w"]


def test_scopes_end_with_an_exception_and_belong_to_one_thread():
    seen = []
    with pytest.raises(KeyError), core.NameScope("a"):
        entered, finish = threading.Event(), threading.Event()

        def other():
            with core.NameScope("b"):
                entered.set()
                finish.wait()

        thread = threading.Thread(target=other)
        thread.start()
        entered.wait()
        seen.append(core.CurrentNameScope())
        finish.set()
        thread.join()
        raise KeyError
    assert [*seen, core.CurrentNameScope()] == ["a/", ""]


def test_device_scopes_stamp_operators_and_their_gradients():
    net = core.Net("net")
    with (
        core.DeviceScope(core.DeviceOption(core.CPU), "trainer"),
        core.DeviceScope(core.DeviceOption(core.CUDA, 1)),
    ):
        y = net.Relu("x")
    net.AddGradientOperators(y)
    assert core.CurrentDeviceScope() is None
    options = [op.device_option for op in net.Proto().op]
    assert options == [core.DeviceOption(core.CUDA, 1, node_name="trainer")] * 3


def test_misspelt_operators_methods_and_arguments_get_a_suggestion():
    net = core.Net("net")
    with pytest.raises(AttributeError, match="Did you mean 'Relu'"):
        net.Rellu("x")
    with pytest.raises(AttributeError, match="Did you mean 'AddGradientOperators'"):
        net.AddGradientOperator([])
    with pytest.raises(ArgumentError, match="Did you mean 'scale'"):
        net.Scale("x", scael=2.0)
    assert not net.Proto().op and "FC" in dir(net)


@pytest.mark.parametrize("inputs", [3, [None], np.ones(2), {"x": 1}])
def test_inputs_that_are_no_blobs_are_refused(inputs):
    with pytest.raises(ArgumentError, match="names or references"):
        core.Net("net").Relu(inputs)


def test_a_run_time_error_names_the_line_that_added_the_operator():
    net = core.Net("net")
    net.Gather(["table", "ids"])
    workspace.FeedBlob("table", np.ones((2, 2)))
    workspace.FeedBlob("ids", np.array([7]))
    with pytest.raises(DataError, match=r"test_net\.py:\d+.*'ids'.*7"):
        workspace.RunNetOnce(net)


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (1.5, None, np.float32),
        ([0.1], np.float64, np.float64),
        (np.int32([[1, 2]]), None, np.int32),
        ([2**62 + 1], None, np.int64),
        (True, None, bool),
        (["é", ""], None, object),
        (np.zeros((0, 3), np.float16), None, np.float16),
    ],
)
def test_const(value, dtype, expected):
    net = core.Net("net")
    blob = net.Const(value, dtype=dtype)
    workspace.RunNetOnce(net)
    np.testing.assert_array_equal(workspace.FetchBlob(blob), np.array(value, expected), strict=True)


def test_edits_to_the_proto_change_the_net():
    net = core.Net("net")
    proto = net.Proto()
    net.Relu("x", "y")
    assert not net.BlobIsDefined("z")
    proto.op.append(core.CreateOperator("Relu", "y", "z"))
    assert net.BlobIsDefined("z") and net.UsesBlob("y") and not net.UsesBlob("z")
    net.Proto().op[1].output[0] = "renamed"
    assert net.GetBlobRef("renamed").Net() is net
    with pytest.raises(ModelError, match="has no blob 'z'"):
        net.GetBlobRef("z")


def test_a_clone_renames_blobs_everywhere():
    net = core.Net("net")
    record = net.set_input_record(schema.Struct(("x", np.float32)))
    net.AppendOutputRecordField("out", schema.Scalar(np.float32, net.Sqr(record.x, "y")))
    net.AddGradientOperators(net.output_record())
    net.count_random_steps_in("step")
    clone = net.Clone("clone", {"x": "x2", "y": "y2", "step": "step2"})
    assert (clone.input_record().x(), clone.output_record().out(), net.input_record().x()) == (
        "x2",
        "y2",
        "x",
    )
    assert arguments_of(clone.Proto()) == {"losses": ["y2"], "random_step": "step2"}
    workspace.FeedBlob("x2", np.float32([3]))
    workspace.FeedBlob("step2", np.array([0]))
    workspace.RunNetOnce(clone)
    assert workspace.FetchBlob("x_grad") == [6]


def test_an_appended_net_reads_what_the_first_one_wrote():
    first, second = core.Net("first"), core.Net("second")
    first.Relu("x", "y")
    second.AddExternalOutput(second.Add(["y", "b"], "z"))
    assert first.AppendNet(second) is first
    assert (first.external_inputs, first.external_outputs) == (["x", "b"], ["z"])


def draws(seed, **options):
    net = core.Net("random")
    blobs = [net.UniformFill([], shape=[4]) for _ in range(2)]
    if seed is not None:
        net.set_rand_seed(seed, **options)
    workspace.RunNetOnce(net)
    return [array.tolist() for array in workspace.FetchBlobs(blobs)]


def test_a_seed_repeats_a_net_that_is_built_again():
    assert draws(7) == draws(7) != draws(8)
    assert draws(None) != draws(None)
    first, second = draws(7, sequence_seed=False)
    assert first != second


def test_random_operators_that_write_one_blob_draw_different_numbers():
    net = core.Net("net")
    first = net.Copy(net.UniformFill([], "r", shape=[4]))
    net.UniformFill([], "r", shape=[4])
    net.set_rand_seed(1, sequence_seed=False)
    workspace.RunNetOnce(net)
    assert (workspace.FetchBlob(first) != workspace.FetchBlob("r")).all()


def test_printing_gives_one_line_per_operator():
    net = core.Net("printed")
    net.Const(np.zeros((30, 2)), "big table")
    with core.DeviceScope(core.DeviceOption(core.CUDA)):
        net.AddExternalOutput(net.Scale("x", "y", scale=0.1, name="tower"))
    net.AddGradientOperators("y")
    assert str(net).splitlines() == [
        "net printed",
        "  inputs: x",
        "  'big table' = TensorFill(value=float32[30, 2])",
        "  # tower",
        "  y = Scale(x, scale=0.1) on cuda:0",
        "  y_grad = GradientSeed(y) on cuda:0",
        "  x_grad = ScaleGradient(x, y, y_grad) on cuda:0",
        "  outputs: y",
    ]


def test_a_blob_that_an_operator_changes_without_naming_it_is_written_but_not_returned():
    net = core.Net("net")
    assert net.IndexGet(["index", "keys"], "out") == "out"
    assert net.Proto().op[0].output == ["out", "index"]
