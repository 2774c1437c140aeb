import numpy as np
import pytest

from layermodel import core, schema, workspace
from layermodel.errors import ArgumentError, DataError, ModelError


def cube(inputs, outputs):
    outputs[0].reshape(inputs[0].shape)
    outputs[0].data[...] = inputs[0].data ** 3


def cube_gradient(inputs, outputs):
    x, _, grad = (tensor.data for tensor in inputs)
    outputs[0].feed(3.0 * x.astype(np.float64) ** 2 * grad)


def batch_net(*, width=2):
    net = core.Net("net")
    net.set_input_record(schema.Struct(("x", (np.float32, (width,)))))
    workspace.FeedBlob("x", np.ones((1, width), np.float32))
    return net


def run(net, x):
    workspace.FeedBlob("x", np.float32(x))
    workspace.RunNet(net)


def test_forward_and_gradient_between_other_operators_with_changing_batches(executor):
    net = batch_net()
    y = net.Python(cube, cube_gradient)(net.Scale("x", scale=2.0), "y")
    net.AddGradientOperators(net.Mul([y, "x"]))
    workspace.CreateNet(net)
    for x in (np.array([[1, 2]]), np.arange(6).reshape(3, 2), np.zeros((0, 2))):
        run(net, x)
        np.testing.assert_array_equal(workspace.FetchBlob("y"), np.float32(8 * x**3), strict=True)
        np.testing.assert_array_equal(workspace.FetchBlob("x_grad"), np.float32(32 * x**3), strict=True)


def test_each_function_is_called_once_per_run_on_real_values(executor):
    numbers, seen = iter(range(10)), []
    net = core.Net("net")
    number = net.Python(lambda inputs, outputs: outputs[0].feed([next(numbers)]))([], "number")
    text = net.Python(lambda inputs, outputs: outputs[0].feed([f"n{inputs[0].data[0]}"]))(number, "text")
    net.Python(lambda inputs, outputs: seen.append(inputs[0].data[0]))(text, [])
    workspace.CreateNet(net, keep=[])
    workspace.RunNet(net, 3)
    assert seen == ["n0", "n1", "n2"]


def test_the_row_count_may_depend_on_the_data(executor):
    def positive_rows(inputs, outputs):
        outputs[0].feed(inputs[0].data[inputs[0].data[:, 0] > 0])

    net = batch_net()
    net.Negative(net.Python(positive_rows)("x"), "y")
    workspace.CreateNet(net)
    run(net, [[1, 2], [3, 4]])
    run(net, [[-1, 2], [3, 4]])
    assert workspace.FetchBlob("y").tolist() == [[-3, -4]]


@pytest.mark.parametrize("output_types", [None, [(np.float32, [None, None])]])
def test_a_changing_width_must_be_stated(output_types):
    def pad(inputs, outputs):
        outputs[0].init([2, int(inputs[0].data.max())], core.DataType.FLOAT)

    net = batch_net()
    net.Python(pad, output_types=output_types)("x", "y")
    workspace.CreateNet(net)
    run(net, [[1, 3]])
    if output_types:
        run(net, [[1, 4]])
        assert workspace.FetchBlob("y").shape == (2, 4)
    else:
        with pytest.raises(DataError, match=r"Output 0 of pad is float32\[2, 4\].*output_types"):
            run(net, [[1, 4]])


def test_only_a_blob_that_is_an_output_can_be_changed():
    def double(inputs, outputs):
        inputs[1].data[...] = 0
        outputs[0].data *= 2

    net = core.Net("net")
    net.Python(double)(["state", "other"], "state")
    workspace.FeedBlob("state", [1, 2])
    workspace.FeedBlob("other", [5])
    workspace.CreateNet(net)
    workspace.RunNet(net, 2)
    assert workspace.FetchBlob("state").tolist() == [4, 8] and workspace.FetchBlob("other") == [5]


def test_inferring_shapes_needs_stated_types():
    net = batch_net()
    net.Python(cube, output_types=[(np.float32, [1, 2])])("x", "y")
    assert workspace.InferShapesAndTypes([net])[0]["y"] == [1, 2]
    net.Python(cube)("x")
    with pytest.raises(ModelError, match="output_types"):
        workspace.InferShapesAndTypes([net])


@pytest.mark.parametrize(
    ("f", "grad_f", "error", "message"),
    [
        (cube, None, ModelError, "cube, which has no gradient"),
        (lambda inputs, outputs: None, cube_gradient, ModelError, "left output 0 unset"),
        (cube, lambda inputs, outputs: outputs[0].feed([1.0]), DataError, r"needs that of input 0, \[1, 2\]"),
        (lambda inputs, outputs: 1 / 0, cube_gradient, ZeroDivisionError, "zero"),
    ],
)
def test_faulty_functions(f, grad_f, error, message):
    net = batch_net()
    net.AddGradientOperators(net.Python(f, grad_f)("x"))
    with pytest.raises(error, match=message):
        workspace.RunNetOnce(net)


def test_bad_arguments_and_functions_of_another_process_are_refused():
    net = batch_net()
    with pytest.raises(ArgumentError, match="takes functions"):
        net.Python("x", "y")
    with pytest.raises(ArgumentError, match="output type is a pair"):
        net.Python(cube, output_types=[np.float32])("x")
    with pytest.raises(ModelError, match="another process"):
        workspace.RunOperatorOnce(core.CreateOperator("Python", "x", "y", token="cube:0"))
