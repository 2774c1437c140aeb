import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layermodel import core, workspace
from layermodel.errors import ArgumentError, ModelError

X = np.array([1.0, 2.0, 3.0])
TABLE = np.arange(8.0).reshape(4, 2)


def run(net, **blobs):
    for name, array in blobs.items():
        workspace.FeedBlob(name, array)
    workspace.RunNetOnce(net)


def dense(gradient, like):
    if not isinstance(gradient, core.GradientSlice):
        return workspace.FetchBlob(gradient)
    total = np.zeros_like(like)
    np.add.at(total, *workspace.FetchBlobs(gradient))
    return total


def test_f4_a_blob_with_two_readers_gets_both_gradients(executor):
    net = core.Net("net")
    loss = net.Add([net.Pow("x", exponent=2.0), net.Scale("x", scale=10.0)])
    gradients = net.AddGradientOperators([loss])
    run(net, x=X)
    assert gradients["x"] == "x_grad"
    assert workspace.FetchBlob("x_grad").tolist() == [12, 14, 16]


def test_f5_an_unused_part_of_a_split_gets_zeros(executor):
    net = core.Net("net")
    _, used, _ = net.Split("x", ["a", "b", "c"], axis=1)
    gradients = net.AddGradientOperators([net.Sqr(used)])
    run(net, x=X[None])
    assert workspace.FetchBlob(gradients["x"]).tolist() == [[0, 4, 0]]


def test_one_blob_passed_twice():
    net = core.Net("net")
    net.AddGradientOperators(net.Mul(["x", "x"]))
    run(net, x=X)
    assert workspace.FetchBlob("x_grad").tolist() == [2, 4, 6]


def test_equal_operators_in_place_each_use_their_own_input():
    net = core.Net("net")
    h = net.Copy("x", "h")
    net.AddGradientOperators(net.Sqr(net.Sqr(h, h), h))
    run(net, x=X)
    assert workspace.FetchBlob("x_grad").tolist() == (4 * X**3).tolist()


@given(
    st.lists(
        st.tuples(st.sampled_from(["Add", "Mul", "Sub"]), *[st.sampled_from("abc")] * 3),
        min_size=1,
        max_size=6,
    )
)
def test_nets_that_overwrite_blobs_agree_with_the_complex_step(steps):
    functions = {"Add": np.add, "Mul": np.multiply, "Sub": np.subtract}
    start = {"a": 0.5, "b": -1.25, "c": 0.75}
    net = core.Net("net")
    for name in start:
        net.Copy(f"{name}_in", name)
    for op_type, left, right, out in steps:
        getattr(net, op_type)([left, right], out)
    gradients = net.AddGradientOperators(["a", "b", "c"])
    run(net, **{f"{name}_in": np.array([value]) for name, value in start.items()})
    for name in start:
        values = start | {name: start[name] + 1e-30j}
        for op_type, left, right, out in steps:
            values[out] = functions[op_type](values[left], values[right])
        found = workspace.FetchBlob(gradients[f"{name}_in"])[0] if f"{name}_in" in gradients else 0
        assert found == pytest.approx(np.imag(sum(values.values())) / 1e-30, abs=1e-12)


def test_sparse_uses_are_joined_whatever_the_id_types():
    net = core.Net("net")
    losses = [net.Gather(["table", "ids"]), net.SparseLengthsSum(["table", "more", "lengths"])]
    gradient = net.AddGradientOperators(losses)["table"]
    merged = net.DeduplicateGradientSlices(gradient)
    run(net, table=TABLE, ids=np.array([1, 1]), more=np.int32([3, 1]), lengths=np.int32([2, 0]))
    assert sorted(workspace.FetchBlob(gradient.indices)) == [1, 1, 1, 3]
    assert sorted(workspace.FetchBlob(merged.indices)) == [1, 3]
    assert dense(gradient, TABLE)[:, 0].tolist() == dense(merged, TABLE)[:, 0].tolist() == [0, 3, 0, 1]


def test_a_dense_use_makes_a_sparse_gradient_dense():
    net = core.Net("net")
    gradient = net.AddGradientOperators([net.Gather(["table", "ids"]), net.Sqr("table")])["table"]
    run(net, table=TABLE, ids=np.array([2, 2]))
    np.testing.assert_array_equal(workspace.FetchBlob(gradient), 2 * TABLE + [[0], [0], [2], [0]])


def test_gathering_in_place_from_a_computed_blob():
    net = core.Net("net")
    h = net.Scale("table", "h", scale=3.0)
    net.AddGradientOperators(net.Gather([h, "ids"], h))
    run(net, table=TABLE, ids=np.array([0, 1, 0]))
    assert workspace.FetchBlob("table_grad")[:, 0].tolist() == [6, 3, 0, 0]


def test_uses_before_and_after_a_reset_of_rows_all_train_the_table():
    net = core.Net("net")
    losses = []
    for ids in ("first", "second"):
        net.CopyRowsToTensor(["table", "evicted", "row"], "table")
        losses.append(net.Gather(["table", ids]))
    gradient = net.AddGradientOperators(losses)["table"]
    run(net, table=TABLE, evicted=np.array([0]), row=np.zeros(2), first=np.array([1]), second=np.array([3]))
    assert isinstance(gradient, core.GradientSlice)
    assert dense(gradient, TABLE)[:, 0].tolist() == [0, 1, 0, 1]


def test_stop_gradient_in_place_freezes_a_parameter():
    net = core.Net("net")
    net.StopGradient("w", "w")
    gradients = net.AddGradientOperators(net.Mul(["w", "x"]))
    assert "x" in gradients and "w" not in gradients


def test_a_seed_gradient_weights_the_output_and_is_never_overwritten():
    net = core.Net("net")
    y = net.Sqr("x", "y")
    gradients = net.AddGradientOperators({y: "y_grad", net.Scale(y, scale=2.0): None})
    run(net, x=X, y_grad=np.array([1.0, 0.0, -1.0]))
    run(net)
    assert workspace.FetchBlob(gradients["x"]).tolist() == [6, 8, 6]


def test_a_second_backward_pass_leaves_the_first_one_s_results():
    net = core.Net("net")
    square, triple = net.Sqr("x"), net.Scale("x", scale=3.0)
    first, second = net.AddGradientOperators([square]), net.AddGradientOperators([triple, triple])
    run(net, x=X)
    assert workspace.FetchBlob(first["x"]).tolist() == [2, 4, 6]
    assert workspace.FetchBlob(second["x"]).tolist() == [3, 3, 3]


def test_a_blob_off_the_path_to_the_loss_has_no_gradient():
    net = core.Net("net")
    net.Sqr("other")
    assert "other" not in net.AddGradientOperators(net.Sqr("x"))


def test_unknown_losses_and_seeds_that_are_no_blobs_are_refused():
    net = core.Net("net")
    net.Sqr("x", "loss")
    with pytest.raises(ModelError, match="Did you mean 'loss'"):
        net.AddGradientOperators(["los"])
    with pytest.raises(ArgumentError, match="seed gradient of 'loss'"):
        net.AddGradientOperators({"loss": X})


def test_no_gradient_passes_an_operator_without_one_that_overwrites_a_computed_input():
    net = core.Net("net")
    net.Mul(["x", "w"], "x")
    net.ConstantFill("x", "x", value=1.0)
    assert "w" not in net.AddGradientOperators(net.Sqr("x"))
