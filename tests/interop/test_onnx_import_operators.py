"""What ONNX's suite leaves out, compared with onnxruntime."""

import itertools

import numpy as np
import pytest
from onnx import ValueInfoProto, helper

from layermodel.errors import DataError, ModelError
from layermodel.interop import onnx
from tests.interop.onnx_import_models import assert_close, by_onnxruntime, parsed
from tests.ops.samples import floats, int32, int64


@pytest.fixture(autouse=True)
def array_executor(monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")


def compare_node(kind, *arrays, outputs=1, opset=20, **attributes):
    feed = {f"x{i}": np.asarray(x) for i, x in enumerate(arrays) if x is not None}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
    node = helper.make_node(kind, names, [f"y{i}" for i in range(outputs)], **attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    graph = helper.make_graph([node], "g", inputs, [ValueInfoProto(name=name) for name in node.output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    assert_close(onnx.run_node(node, list(feed.values()), opset_version=opset), by_onnxruntime(model, feed))


def compare(model, *feeds):
    predictor = onnx.load(model)
    for arrays in feeds:
        feed = dict(zip(predictor.input_names, map(np.asarray, arrays)))
        assert_close(predictor.run(feed), by_onnxruntime(model, feed))
    return predictor


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "gates", "attributes"),
    [
        ("RNN", 1, {"activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"clip": 0.8}),
        ("GRU", 3, {"linear_before_reset": 1, "activations": ["Sigmoid", "Softsign"]}),
        ("LSTM", 4, {"clip": 0.8}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers(kind, gates, attributes, direction):
    sides, states = 1 + (direction == "bidirectional"), 1 + (kind == "LSTM")
    attributes = {key: x * sides if isinstance(x, list) else x for key, x in attributes.items()}
    required = [floats(4, 3, 5), floats(sides, 2 * gates, 5) / 3, floats(sides, 2 * gates, 2) / 3]
    optional = [
        floats(sides, 4 * gates),
        int32(4, 1, 3),
        *(floats(sides, 3, 2, seed=i) for i in range(states)),
    ]
    peepholes = [floats(sides, 6)] * (kind == "LSTM")
    for given in ([], [None, None, optional[2]], optional + peepholes):
        compare_node(
            kind, *required, *given, outputs=1 + states, hidden_size=2, direction=direction, **attributes
        )


def test_slices_with_fixed_symbolic_and_fed_bounds():
    bounds, lengths = [-(2**63), -7, -2, 0, 1, 4, 9], [(np.arange(n),) for n in (5, 0, 2)]
    for start, end, step in itertools.product(bounds[1:], bounds, [1, 2, -1, -3]):
        numbers = {"s": int64(start), "e": int64(end), "a": int64(0), "t": int64(step)}
        compare(parsed("(int64[n] x) => (int64[m] y) { y = Slice(x, s, e, a, t) }", **numbers), *lengths)
        compare_node("Slice", np.arange(5), *numbers.values())
    graph = "(int64[n] x) => (int64[m] y) { n = Shape(x) s = Sub(n, c) y = Slice(x, s, n) }"
    compare(parsed(graph, c=int64(3)), *lengths)


@pytest.mark.parametrize(
    "equation",
    [
        "bij,bjk->bik",
        "bij,bjk",
        "...ij,...jk->...ki",
        "bij,bkj,bjl->l",
        "bii->b",
        "bij,cjk->bcik",
        "b...,b...->b",
    ],
)
def test_einsum(equation):
    operands = [floats(2, 3, 3, seed=i) for i in range(equation.count(",") + 1)]
    node = helper.make_node("Einsum", list("abc"[: len(operands)]), ["y"], equation=equation)
    expected = (
        (operands[0] * operands[1]).sum((1, 2))
        if equation == "b...,b...->b"
        else np.einsum(equation, *operands)
    )
    assert_close(onnx.run_node(node, operands), [expected])


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 3], "pads": [1, 0, 0, 2], "output_padding": [1, 0], "dilations": [1, 2]},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER", "group": 2},
        {"strides": [2, 1], "output_shape": [8, 4]},
    ],
)
def test_transposed_convolution(attributes):
    compare_node("ConvTranspose", floats(2, 4, 4, 3), floats(4, 3, 3, 2), **attributes)


@pytest.mark.parametrize("group", [2, 4])
def test_grouped_convolution(group):
    compare_node(
        "Conv", floats(2, 4, 5, 4), floats(8, 4 // group, 3, 2), floats(8), group=group, pads=[2, 0, 0, 1]
    )


def test_regions():
    images, boxes = (
        floats(2, 3, 6, 7),
        np.array([[1, 1, 2, 9, 8], [0, 5, 0, 20, 5], [0, 30, 30, 31, 31]], np.float32),
    )
    compare_node("MaxRoiPool", images, boxes, pooled_shape=[2, 3], spatial_scale=0.5)
    for opset in (10, 16):
        arguments = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "opset": opset}
        compare_node("RoiAlign", images, boxes[:, 1:].copy(), int64(1, 0, 0), **arguments)
    corners = np.abs(floats(2, 30, 4))
    compare_node(
        "NonMaxSuppression", corners, floats(2, 3, 30), int64(9), np.float32([0.2]), np.float32([-1])
    )


def test_forms_of_older_opsets():
    x = floats(2, 3, 4, 2)
    compare_node("Softmax", x, opset=11)
    compare_node("LogSoftmax", x, axis=2, opset=7)
    compare_node("Clip", x, min=-0.5, opset=7)
    compare_node("Pad", x, pads=[0, 1, 0, 0, 0, 0, 2, 0], value=3.0, opset=7)
    compare_node("TopK", x, k=2, axis=1, outputs=2, opset=7)
    compare_node("Split", x, split=[1, 3], axis=2, outputs=2, opset=7)
    compare_node("Squeeze", x[:1], opset=7)
    compare_node("Upsample", x, scales=[1, 1, 2.0, 1.5], mode="linear", opset=7)
    compare_node("Resize", x, np.float32([1, 1, 2, 3]), opset=10)
    compare_node("GroupNormalization", floats(2, 4, 3), floats(4), floats(4, seed=1), num_groups=2, opset=21)


def test_opset_6_broadcasts_from_an_axis():
    x, y = floats(2, 3, 3), floats(3)
    added = onnx.run_node(helper.make_node("Add", "xy", "z", broadcast=1, axis=1), [x, y], opset_version=6)
    assert_close(added, [x + y[:, None]])
    scaled = onnx.run_node(helper.make_node("PRelu", "xy", "z"), [x, y], opset_version=6)
    assert_close(scaled, [np.where(x < 0, x * y[:, None], x)])


def test_a_free_size_of_1_stretches():
    model = parsed("(float[a, b] x, float[c, d] y) => (float[e, f] z) { z = Sub(x, y) }")
    shapes = [(1, 1), (3, 2), (1, 2), (3, 1)]
    compare(model, *((floats(*a), floats(*b, seed=1)) for a, b in itertools.product(shapes, shapes)))


def test_sizes_that_pass_through_floats_keep_the_batch_free():
    graph = """(float[n, 6] x) => (float[n, 2, 3] y) {
        rows = Shape<end = 1>(x) width = Shape<start = 1>(x) real = Cast<to = 1>(width) root = Sqrt(real)
        side = Cast<to = 7>(root) shape = Concat<axis = 0>(rows, side, rest) y = Reshape(x, shape) }"""
    predictor = compare(parsed(graph, rest=int64(-1)), [floats(2, 6)], [floats(5, 6)])
    assert len(predictor.program._variants) == 1
    compare(parsed(graph.replace("n, 6", "n, m"), rest=int64(-1)), *([floats(2, m)] for m in (6, 9, 16)))


@pytest.mark.parametrize(("limit", "start"), [("m", "go"), ("m", '""'), ('""', "go")])
def test_a_loop_may_lack_its_limit_or_its_condition(limit, start):
    graph = f"""(int64 m, bool go, float[1] x) => (float[n] y, int64[k] numbers) {{
        y, numbers = Loop({limit}, {start}, x) <body = b (int64 i, bool c, float[j] v)
            => (bool d, float[l] w, int64 o) {{
            w = Concat<axis = 0>(v, x) d = Less(i, last) o = Identity(i) }}> }}"""
    feeds = [(m, go, floats(1)) for m, go in [(2, True), (3, True), (0, True), (2, False)]]
    compare(parsed(graph, last=np.array(2)), *feeds, *[(9, True, floats(1))] * (start == "go"))


def test_only_the_chosen_branch_runs_and_its_shape_may_differ():
    graph = """(bool c, float[n] x, int64[2] i) => (y) {
        y = If(c) <then_branch = t () => (a) { a = Gather(x, i) },
                   else_branch = e () => (b) { b = OTHER }> }"""
    feeds = [(True, floats(3), int64(2, 0)), (False, floats(3), int64(7, 7)), (True, floats(5), int64(4, 4))]
    for other in ("Neg(x)", "ReduceSum<keepdims = 0>(x)"):
        predictor = compare(parsed(graph.replace("OTHER", other)), *feeds)
        with pytest.raises(DataError, match="holds id 7"):
            predictor.run([np.True_, floats(3), int64(7, 7)])


def test_a_loop_does_not_repeat_random_numbers():
    graph = """(int64 m) => (float[k, 2] y) {
        y = Loop(m, "") <body = b (int64 i, bool c) => (bool d, float[2] r) {
        d = Identity(c) r = RandomUniform<shape = [2]>() }> }"""
    with pytest.raises(ModelError, match="cannot draw random numbers"):
        onnx.load(parsed(graph)).run([np.int64(2)])


def test_random_operators_have_their_distributions():
    graph = """(float[1, 3] p) => (u, n, m, d) {
        u = RandomUniform<shape = [9000], low = 2.0, high = 4.0, seed = 1.0>()
        n = RandomNormalLike<mean = -1.0, scale = 3.0, seed = 2.0>(u)
        m = Multinomial<sample_size = 9000, seed = 3.0>(p) d = Dropout<seed = 4>(u, ratio, yes) }"""
    model, feed = parsed(graph, ratio=np.float32(0.25), yes=np.True_), [np.log(np.float32([[0.1, 0.6, 0.3]]))]
    u, n, m, d = outputs = onnx.run_model(model, feed)
    found = [u.min(), u.max(), n.mean() / 3, n.std() / 3, *np.bincount(m[0]) / 9000, np.mean(d == 0)]
    np.testing.assert_allclose(found, [2, 4, -1 / 3, 1, 0.1, 0.6, 0.3, 0.25], atol=0.03)
    assert_close(onnx.run_model(model, feed), outputs)


def test_functions_are_written_out_with_their_attributes():
    graph = """(float[n] x) => (float[n] y) { t = my.Twice<slope = 0.5>(x) y = my.Twice(t) }
        <domain: "my", opset_import: ["": 20]> Twice <slope: float = 0.1> (x) => (y) {
            t = LeakyRelu<alpha: float = @slope>(x) y = Add(t, t) }"""
    compare(parsed(graph, imports='"my": 1,'), [floats(5)])


def test_strings_are_looked_up_and_hashed():
    graph = """(string[n] x) => (int64[n] y, uint32[n] h) {
        y = ai.onnx.ml.LabelEncoder<keys_strings = ["b", "é"], values_int64s = [5, 7], default_int64 = 0>(x)
        h = com.microsoft.MurmurHash3<seed = 3, positive = 1>(x) }"""
    compare(parsed(graph, imports='"ai.onnx.ml": 3, "com.microsoft": 1,'), [np.array(["é", "", "b"], object)])


@pytest.mark.parametrize(
    "attributes", [{}, {"maxsplit": 0}, {"maxsplit": 1}, {"delimiter": " ", "maxsplit": 2}]
)
def test_text_is_split(attributes):
    node, texts = (
        helper.make_node("StringSplit", "x", "yn", **attributes),
        np.array([" a  b\tc d ", "", " "], object),
    )
    model = parsed("(string[n] x) => (y, n) {}")
    model.graph.node.append(node)
    found, expected = onnx.run_model(model, texts), by_onnxruntime(model, {"x": texts})
    assert [x.tolist() for x in found] == [x.tolist() for x in expected]
