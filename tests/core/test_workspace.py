import numpy as np
import pytest

from layermodel import core, schema, workspace
from layermodel.errors import ArgumentError, DataError, ModelError


def counter_net():
    net = core.Net("counter")
    net.AddExternalOutput(net.Sqr(net.Add(["total", "x"], "total").Negative([], "hidden"), "out"))
    workspace.FeedBlob("total", np.zeros(1, np.float32))
    workspace.FeedBlob("x", np.ones(1, np.float32))
    return net


@pytest.mark.parametrize("size", [3, 100_000])
def test_feeding_and_fetching_both_copy(size):
    array = np.zeros(size)
    workspace.FeedBlob("x", array)
    array += 1
    workspace.FetchBlob("x")[...] = 2
    assert not workspace.FetchBlob(core.BlobReference("x")).any()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array(["a", "é"]), np.array(["a", "é"], object)),
        ("text", np.array("text", object)),
        ([[1, 2]], np.array([[1, 2]])),
        (np.float32(2), np.array(2, np.float32)),
        (np.arange(3, dtype=">i4")[::-1], np.int32([2, 1, 0])),
        (core.TensorProto(dims=[2], float_data=[1, 2]), np.float32([1, 2])),
    ],
)
def test_what_can_be_fed(value, expected):
    workspace.FeedBlob("x", value)
    np.testing.assert_array_equal(workspace.FetchBlob("x"), expected, strict=True)


@pytest.mark.parametrize("value", [None, {"a": 1}, [[1], [1, 2]], np.array([1j]), [2**70]])
def test_what_cannot_be_fed_leaves_the_blob_as_it_was(value):
    workspace.FeedBlob("x", [1])
    with pytest.raises(DataError, match="Blob 'x' cannot hold"):
        workspace.FeedBlob("x", value)
    assert workspace.FetchBlob("x") == [1]


def test_listing_blobs():
    workspace.blobs["weights"] = [1]
    workspace.FeedBlob("bias", [2])
    assert workspace.Blobs() == list(workspace.blobs) == ["bias", "weights"]
    assert (
        workspace.HasBlob("bias") and "other" not in workspace.blobs and workspace.blobs.get("other") is None
    )
    with pytest.raises(ModelError, match="Did you mean 'weights'"):
        workspace.FetchBlob("weight")


def test_a_created_net_keeps_state_and_every_blob(executor):
    net = counter_net()
    workspace.CreateNet(net)
    workspace.RunNet(net, 2)
    workspace.RunNet(net.Name())
    workspace.RunNet(net.Proto())
    assert workspace.FetchBlobs(["total", "hidden", "out"]) == [4, -4, 16]


def test_a_blob_that_is_not_kept_is_an_error_and_never_stale(executor):
    net = counter_net()
    workspace.CreateNet(net, keep=[])
    reader = core.Net("reader")
    reader.Copy("hidden", "copy")
    for write_hidden in (lambda: workspace.RunNetOnce(net), lambda: workspace.FeedBlob("hidden", [0])):
        write_hidden()
        workspace.RunNet(net)
        assert not workspace.HasBlob("hidden")
        with pytest.raises(ModelError, match="'hidden' was fused away.*keep="):
            workspace.FetchBlob("hidden")
        with pytest.raises(ModelError, match="'hidden', which was fused away"):
            workspace.RunNetOnce(reader)
    assert workspace.FetchBlobs(["total", "out"]) == [3, 9]


def test_keep_takes_one_blob_or_several_and_refuses_unknown_ones():
    net = counter_net()
    with pytest.raises(ModelError, match="Did you mean 'hidden'"):
        workspace.CreateNet(net, keep=["hiden"])
    workspace.CreateNet(net, keep="hidden")
    workspace.RunNet(net)
    assert workspace.FetchBlob("hidden") == [-1]


def test_creating_needs_inputs_and_running_needs_creating():
    net = core.Net("net")
    net.Relu("x", "y")
    with pytest.raises(ModelError, match="reads the blob 'x', which does not exist"):
        workspace.CreateNet(net)
    with pytest.raises(ModelError, match="has not been created"):
        workspace.RunNet(net)
    with pytest.raises(ArgumentError, match="core.Net or a NetDef"):
        workspace.RunNet(3)
    workspace.FeedBlob("x", [1.0])
    workspace.CreateNet(net)
    with pytest.raises(ModelError, match="overwrite=True"):
        workspace.CreateNet(net)
    net.Negative("y", "y")
    workspace.CreateNet(net, overwrite=True)
    workspace.RunNet(net)
    assert workspace.FetchBlob("y") == [-1]


def test_a_failed_run_changes_no_state_and_leaves_no_half_written_result(executor):
    net = counter_net()
    net.Gather(["total", "ids"], "picked")
    workspace.FeedBlob("ids", [0])
    workspace.CreateNet(net)
    workspace.RunNet(net)
    workspace.FeedBlob("ids", [5])
    assert workspace.RunNet(net, allow_fail=True) is False
    assert workspace.FetchBlob("total") == [1]
    with pytest.raises(ModelError, match="last run.*failed"):
        workspace.FetchBlob("out")


def test_a_failed_run_loses_no_blob_that_came_from_elsewhere():
    net = core.Net("init")
    net.Gather(["source", "ids"], "weights")
    for name, value in {"source": [1.0], "ids": [5], "weights": [7.0]}.items():
        workspace.FeedBlob(name, value)
    with pytest.raises(DataError):
        workspace.RunNetOnce(net)
    assert workspace.FetchBlob("weights") == [7]


def test_a_copied_blob_is_independent_of_its_source():
    net = counter_net()
    workspace.RunOperatorOnce(core.CreateOperator("Copy", "total", "before"))
    workspace.RunNetOnce(net)
    assert workspace.FetchBlobs(["before", "total"]) == [0, 1]


def test_workspaces_are_separate():
    workspace.FeedBlob("x", [1])
    with workspace.WorkspaceGuard("other"):
        assert workspace.CurrentWorkspace() == "other" and not workspace.HasBlob("x")
        workspace.FeedBlob("x", [2])
        workspace.ResetWorkspace()
        assert workspace.Blobs() == []
    assert workspace.FetchBlob("x") == [1] and "other" in workspace.Workspaces()
    with pytest.raises(ModelError, match="create_if_missing"):
        workspace.SwitchWorkspace("missing")


def test_shapes_and_types_are_inferred_across_nets_without_running():
    init, net = core.Net("init"), core.Net("net")
    init.XavierFill([], "table", shape=[10, 4])
    net.set_input_record(schema.Struct(("ids", np.int64)))
    net.Reshape([net.Gather(["table", "ids"], "rows"), "shape"], ["flat", "old_shape"])
    net.Unique("ids", "distinct")
    workspace.FeedBlob("shape", [2, -1])
    shapes, types = workspace.InferShapesAndTypes([init, net], {"ids": [3]})
    assert (shapes["rows"], shapes["flat"]) == ([3, 4], [2, 6])
    assert (types["rows"], types["distinct"]) == (core.DataType.FLOAT, core.DataType.INT64)
    assert "distinct" not in shapes and workspace.Blobs() == ["shape"]
