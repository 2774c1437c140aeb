"""The importer's options, and the mistakes that earlier importers made."""

import io
import zipfile
from pathlib import Path

import numpy as np
import onnx as onnx_package
import pytest
from onnx import TensorProto, helper

from layermodel import Predictor
from layermodel.errors import ArgumentError, DataError, FormatError, ModelError
from layermodel.interop import onnx
from layermodel.interop.onnx.nodes import operator_for
from tests.interop.onnx_import_models import assert_close, fixture, parsed, recorded
from tests.ops.samples import floats, int64

X, W = floats(3, 2), floats(2, 2)
CHAIN = """(float[n, 2] x, float[n, 2] z) => (float[n, 2] y) {
    p = MatMul(x, w) i = Identity(p) r = Relu(i) y = Add(r, z) dead = Det(unused) }"""
BRANCHES = """(bool c, float[2] x) => (float[2] y) {
    y = If(c) <then_branch = t () => (float[2] a) { a = THEN },
               else_branch = e () => (float[2] b) { b = Neg(x) }> }"""


def chain():
    return parsed(CHAIN, w=W, unused=floats(9, 9))


def operators(predictor):
    return [op.type for op in predictor.model.net.op]


def test_the_backend_takes_a_dict_a_list_or_one_array():
    prepared, expected = onnx.prepare(chain()), np.maximum(X @ W, 0) + X
    assert_close([prepared.run([X, X])[0], prepared.run({"z": X, "x": X})["y"]], [expected] * 2)
    assert_close(onnx.prepare(chain(), outputs=["p"]).run(X), [X @ W])
    assert_close(onnx.run_node(helper.make_node("Mul", ["x", "x"], ["y"]), [X, X]), [X * X])
    assert onnx.supports_device("CPU") and not onnx.supports_device("CUDA:999")
    assert onnx.is_compatible(chain()) and not onnx.is_compatible(chain(), outputs=["dead"])
    with pytest.raises(ModelError, match="'TPU' is not available"):
        onnx.prepare(chain(), "TPU")


def test_copies_dead_nodes_and_unused_weights_go_and_constants_are_folded():
    assert operators(onnx.load(chain())) == ["ExpectInputs", "OnnxMatMul", "Relu", "OnnxAdd"]
    assert list(onnx.load(chain()).model.parameters) == ["w"]
    folded = onnx.load(parsed("(float[n, 2] x) => (y) { t = Transpose(w) e = Exp(t) y = MatMul(x, e) }", w=W))
    assert operators(folded) == ["ExpectInputs", "OnnxMatMul"]
    assert_close(folded.run([X]), [X @ np.exp(W.T)])


def test_any_values_can_be_the_inputs_and_outputs():
    middle = onnx.load(chain(), inputs=["i"], outputs=["r", "i"])
    assert (middle.input_names, middle.output_names, middle.model.parameters) == (["i"], ["r", "i"], {})
    assert_close(middle.run([X]), [np.maximum(X, 0), X])
    assert_close(onnx.load(chain(), ["i"], ["w"]).run({"x": X, "w": -W}), [-X @ W])
    with pytest.raises(ModelError, match="outputs names 'deed'.*Did you mean 'dead'"):
        onnx.load(chain(), outputs=["deed"])


def test_named_operators_can_be_bypassed():
    model = parsed("(float[n, 2] x) => (y) { s = my.Log(x) y = Neg(s) }", imports='"my": 1,')
    assert_close(onnx.load(model, bypass=["my.Log"]).run([X]), [-X])


def test_the_caller_can_fix_and_free_sizes():
    model = parsed("(float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }")
    with pytest.raises(DataError, match=r"'x' must have the shape \[1, 2\], but has \[3, 2\].*input_shapes"):
        onnx.load(model).run([X])
    assert_close(onnx.load(model, input_shapes={"x": [None, 2]}).run([X]), [-X])
    assert onnx.describe(model, {"x": ["rows", 2]})["outputs"][0]["shape"] == ["rows", 2]
    with pytest.raises(ArgumentError, match="Give a list of numbers"):  # text is never evaluated
        onnx.load(model, input_shapes={"x": "[1, 2]"})


def test_a_missing_mistyped_or_unknown_input_is_refused():
    prepared = onnx.prepare(chain())
    for feed, problem in [
        ({"x": X}, "'z' is missing"),
        ([X], "takes 2 arrays"),
        ([X, X.astype(np.float64)], "must be float32"),
        ({"x": X, "z": X, "w": W}, "no input 'w'"),
    ]:
        with pytest.raises(DataError, match=problem):
            prepared.run(feed)


def test_one_error_lists_every_unsupported_operator_also_in_bodies():
    model = parsed(BRANCHES.replace("THEN", "Asinh(q)").replace("y = If", "p = Acosh(x) q = Acosh(p) y = If"))
    with pytest.raises(FormatError, match="\n  Acosh: 'p', 'q'\n  Asinh: 'a'\n"):
        onnx.load(model)


@pytest.mark.parametrize(
    ("node", "opset", "problem"),
    [
        ("y = Relu(x)", 99, "opset 99"),
        ("y = Relu<alpha = 0.5>(x)", 20, r"Relu \(attribute alpha\)"),
        ('y = Gelu<approximate = "fast">(x)', 20, "approximate = 'fast'"),
        ("y = Gelu(x)", 13, "not known in opset 13"),
        ("y = Relu(x)", 5, "before opset 6"),
        ("y = Concat(x)", 20, "axis is missing"),
        ("y = Add(x)", 20, "1 inputs"),
        ("y = Cast<to = 16>(x)", 20, "bfloat16"),
        ("y = my.Relu(x)", 20, "my.Relu"),  # an operator of the same name need not mean the same
        ("y = Scale(x)", 20, "Scale"),
    ],
)
def test_nothing_is_guessed(node, opset, problem):
    with pytest.raises(FormatError, match=problem):
        onnx.load(parsed(f"(float[n] x) => (y) {{ {node} }}", opset, '"my": 1,'))


def test_the_opset_is_that_of_the_default_domain():
    model, x = parsed("(float[2, 2, 2] x) => (y) { y = Softmax(x) }", 13, '"ai.onnx.ml": 3,'), floats(2, 2, 2)
    assert_close(onnx.run_model(model, x), [np.exp(x) / np.exp(x).sum(-1, keepdims=True)])


def test_types_and_ranks_are_kept_and_nothing_prompts_or_prints(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", None)
    third = np.array([1 / 3])
    model = parsed("(bool c, double[?] x) => (y, d) { y = Where(c, w, x) d = Not(c) }", w=third)
    y, d = Predictor(*onnx.to_nets(model)).run([np.array(True), np.zeros(2)])
    assert (y.tolist(), d.shape, d.dtype) == ([1 / 3] * 2, (), bool)
    assert capsys.readouterr() == ("", "")


def test_padding_goes_to_the_side_that_was_asked_for():
    model = parsed("(int64[1, 2] x) => (y) { y = Pad(x, p) }", p=int64(0, 1, 0, 0))
    assert onnx.run_model(model, int64([1, 2]))[0].tolist() == [[0, 1, 2]]


def test_free_zero_unknown_and_scalar_shapes_differ():
    model = parsed("(float[n, 0, ?] a, float[] b, float c) => (y, z) { y = Neg(a) z = Add(b, c) }")
    facts = onnx.describe(model)
    assert [x["shape"] for x in facts["inputs"]] == [["n", 0, None], None, []]
    assert [x["shape"] for x in facts["outputs"]] == [["n", 0, "a[2]"], None]


def test_shapes_that_cannot_fit_are_reported():
    model = parsed("(float[n, 3] x) => (y) { y = MatMul(x, w) }", w=W)
    assert "inner sizes differ" in onnx.describe(model)["values"][0]["problem"]
    with pytest.raises(DataError, match="'y'.*inner sizes differ"):
        onnx.run_model(model, floats(2, 3))


def test_names_that_differ_only_in_punctuation_stay_apart():
    assert onnx.load(fixture("rnn_opset9")).input_names == ["x/0", "x_0", "x:0"]


def test_dropout_is_removed_only_where_it_does_nothing():
    predictor, (feed, expected) = onnx.load(fixture("mlp_dropout")), recorded("mlp_dropout", 0)
    assert "OnnxDropout" not in operators(predictor)
    assert_close([predictor.run(feed)["hidden"]], [expected["hidden"]])
    graph = "(float[n] x, bool t) => (y, mask) { y, mask = Dropout<seed = 1>(x, r, t) }"
    predictor, ones = onnx.load(parsed(graph, r=np.float32(0.5))), np.ones(99, np.float32)
    assert_close(predictor.run([ones, np.False_]), [ones, ones > 0])
    y, mask = predictor.run([ones, np.True_])
    assert 20 < mask.sum() < 80 and (y == 2 * mask).all()


def test_tensor_attributes_keep_their_shape_in_any_field():
    for raw in (False, True):
        value = helper.make_tensor("v", TensorProto.FLOAT, W.shape, W.tobytes() if raw else W.ravel(), raw)
        assert_close(onnx.run_node(helper.make_node("Constant", [], ["y"], value=value), []), [W])


def test_an_infinite_constant_can_be_saved(tmp_path):
    model = parsed("(float[n, 2] x) => (y) { y = Add(x, mask) }", mask=np.float32([0, -np.inf]))
    onnx.load(model).save(tmp_path / "model")
    assert_close(Predictor.load(tmp_path / "model").run([X]), [X + np.float32([0, -np.inf])])


def with_raw_values():
    """Values outside the model: an initializer, a Constant's tensor and a branch's initializer."""
    graph = BRANCHES.replace("THEN", "Sum(x, u, v, w)").replace(
        "y = If", "v = Constant<value = float[1] v {0}>() y = If"
    )
    model = parsed(graph, u=np.float32([0]))
    branch = model.graph.node[1].attribute[0].g
    branch.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[1])
    for tensor in (model.graph.initializer[0], model.graph.node[0].attribute[0].t, branch.initializer[0]):
        tensor.ClearField("float_data")
        tensor.raw_data = b"__EXTERNAL"
    return model, {name: np.float32(10**i).tobytes() for i, name in enumerate("uvw")}


def test_raw_values_reach_constants_and_bodies(tmp_path):
    (model, values), feed = with_raw_values(), [np.True_, X[0]]
    assert_close(onnx.prepare(model, raw_values_dict=values).run(feed), [X[0] + 111])
    with pytest.raises(FormatError, match="'u' is stored outside"):
        onnx.prepare(model)
    with zipfile.ZipFile(tmp_path / "model.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (values | {"__MODEL_PROTO": model.SerializeToString()}).items():
            archive.writestr(name, data)
    assert_close(
        onnx.prepare_zip_archive(io.BytesIO((tmp_path / "model.zip").read_bytes())).run(feed), [X[0] + 111]
    )
    assert_close(onnx.load(tmp_path / "model.zip").run(feed), [X[0] + 111])


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(one_file, tmp_path):
    options = {"save_as_external_data": True, "size_threshold": 0, "all_tensors_to_one_file": one_file}
    onnx_package.save(
        onnx_package.load(fixture("deepfm")), tmp_path / "m.onnx", convert_attribute=True, **options
    )
    feed, expected = recorded("deepfm", 0)
    assert_close(onnx.load(tmp_path / "m.onnx").run(feed), list(expected.values()))


def test_nodes_may_come_in_any_order_and_in_great_number():
    steps = [f"v{i + 1} = Neg(v{i})" for i in reversed(range(4001))]
    model = parsed(f"(float[n, 2] v0) => (v4001) {{ {' '.join(steps)} }}")
    assert_close(onnx.run_model(model, X), [-X])


def test_the_manual_lists_the_operators_that_are_translated():
    page = (Path(__file__).parents[2] / "docs" / "importing.md").read_text()
    rows = page.partition("| Group | Operators |\n|---|---|\n")[2].partition("\n\n")[0].splitlines()
    listed = {name.rpartition(".")[2] for row in rows for name in row.split("|")[2].strip().split(", ")}
    known = {schema.name for schema in onnx_package.defs.get_all_schemas()} | {"MurmurHash3"}
    assert listed == set(filter(operator_for, known))
