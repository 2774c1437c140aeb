import numpy as np
import onnx
import onnxruntime
import pytest

from layermodel import Predictor, core, ops, schema, workspace
from layermodel.errors import ModelError
from layermodel.interop.onnx import export, exporting
from layermodel.interop.onnx.exporting import translation
from layermodel.serving import SavedModel, quantize
from layermodel.serving.quantization import KINDS
from tests.serving.models import IDS, arrays_of, eval_scores, raw_rows, trained


def run(path, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options).run(None, feed)


def net_of(build, **fields):
    net = core.Net("small")
    record = net.set_input_record(schema.Struct(*fields.items()))
    net.set_output_record(schema.Struct(("score", schema.Scalar(blob=build(net, *record.field_blobs())))))
    return net


def test_any_batch_scores_as_the_eval_net(tmp_path):
    model, net = trained()
    done = export(net, tmp_path / "model.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"] and done.largest_difference < 1e-5
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    proto = onnx.load(tmp_path / "model.onnx")
    assert not {"Loop", "Scan", "BatchNormalization"} & {node.op_type for node in proto.graph.node}
    assert [x.name for x in proto.graph.input] == list(arrays_of([])) == list(done.inputs)
    assert b".py" not in proto.SerializeToString()
    all_empty = [row | {"history": [], "tags": {}} for row in raw_rows(3)]
    for rows in (*(raw_rows(count, seed=count) for count in (1, 2, 7, 300, 0)), all_empty):
        (scores,) = run(tmp_path / "model.onnx", arrays_of(rows))
        np.testing.assert_allclose(scores, eval_scores(model, rows), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"history:values": np.int64([1, IDS])}, "out of data bounds"),
        ({"history:values": np.int64([1, -1])}, "out of data bounds"),
        ({"history:lengths": np.int32([1, 0])}, "add up to the number of values"),
        ({"history:lengths": np.int32([3, -1])}, "0 or more"),
        ({"tags:values:values": np.float32([1])}, "differ in length"),
    ],
)
def test_bad_input_fails_in_onnxruntime_too(tmp_path, change, message):
    export(trained(steps=0)[1], tmp_path / "model.onnx")
    rows = [row | {"history": [1], "tags": {2: 1.0}} for row in raw_rows(2)]
    with pytest.raises(Exception, match=message):
        run(tmp_path / "model.onnx", arrays_of(rows) | change)


@pytest.mark.parametrize("kind", KINDS)
def test_quantised_tables_stay_small(kind, tmp_path):
    model = quantize(SavedModel.from_net(trained(width=64)[1]), kind).model
    export(model, tmp_path / "model.onnx")
    tensors = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "model.onnx").graph.initializer)
    tables = [array for array in tensors if array.ndim == 2 and len(array) == IDS and array.shape[1] > 1]
    assert len(tables) == 2 and all(table.itemsize < 4 for table in tables)
    arrays = arrays_of(raw_rows(9))
    np.testing.assert_allclose(
        run(tmp_path / "model.onnx", arrays), Predictor.from_model(model).run(arrays), atol=1e-5
    )


def test_large_models_get_external_data_that_can_move(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "EXTERNAL_ABOVE", 1000)
    model, net = trained(width=64)
    done = export(net, tmp_path / "first/model.onnx")
    assert [file.name for file in done.files] == ["model.onnx", "model.onnx.data"]
    assert done.files[1].stat().st_size >= 2 * IDS * 64 * 4
    (tmp_path / "first").rename(tmp_path / "second")
    (scores,) = run(tmp_path / "second/model.onnx", arrays_of(raw_rows(4)))
    np.testing.assert_allclose(scores, eval_scores(model, raw_rows(4)), atol=1e-5)


def test_a_users_own_operator_exports_and_a_column_may_be_named_score(tmp_path):
    ops.operator("UsersMish")(lambda x: x * ops.tanh(ops.softplus(x)))
    done = export(net_of(lambda net, x: net.UsersMish(x), score=np.float32), tmp_path / "model.onnx")
    assert (done.inputs, done.outputs) == (("score",), ("score_output",))
    x = np.float32([-30, 0.5, 100])
    np.testing.assert_allclose(
        run(done.files[0], {"score": x})[0], x * np.tanh(np.logaddexp(0, x)), atol=1e-6
    )


@pytest.mark.parametrize(
    ("build", "values"),
    [
        (
            lambda net, x: net.HashBuckets(x, buckets=[5], seed=2**32 - 1),
            np.array(["café", "", "a\0b"], object),
        ),
        (lambda net, x: net.HashBuckets(x, buckets=[1009]), np.int64([-7, 2**63 - 1, -(2**63), 2**53 + 1])),
        (lambda net, x: net.IndexHash(x, seed=1, modulo=1000), np.int64([0, -1, 255, 2**63 - 1, -(2**63)])),
        (lambda net, x: net.IndexHash(x, seed=1, modulo=1000), np.int32([0, -1, 255, 2**31 - 1, -(2**31)])),
        (
            lambda net, x: net.VocabularyLookup([x, net.Const(np.float32([0, 2, np.nan]))]),
            np.float32([-0.0, np.nan, 1, 2]),
        ),
        (
            lambda net, x: net.VocabularyLookup([x, net.Const(np.int64([2**53 + 1]))]),
            np.int64([2**53, 2**53 + 1]),
        ),
        (lambda net, x: net.VocabularyLookup([x, net.Const(np.int64([]))]), np.int64([4])),
        (
            lambda net, x: net.NumberBuckets([x, net.Const(np.float32([0, 10]))]),
            np.float32([0, 1, 11, np.nan, np.inf]),
        ),
        (lambda net, x: net.ReduceSum(x, axes=[1]), np.int64([[2**60, 1], [-(2**60), -1]])),
        (
            lambda net, x: net.ReduceMax(x, axes=[1]),
            np.int64([[2**60, 2**60 + 1], [5, 2**32], [-(2**40), 2**31]]),
        ),
        (
            lambda net, x: net.Max([x, net.Negative(x)]),
            np.int64([2**31, -(2**60) - 1, 2**32 + 5, 2**31 + 7] * 9),
        ),
        (lambda net, x: net.Div([net.Abs(x), x]), np.int64([-3, 0, 2**62 + 1])),
        (lambda net, x: net.Relu(x), np.float32([np.nan, -np.inf, np.inf] * 9)),
    ],
)
def test_edge_values_give_the_same_bits(build, values, tmp_path):
    net = net_of(build, x=schema.Scalar((values.dtype, values.shape[1:])))
    export(net, tmp_path / "model.onnx")
    expected = Predictor.from_net(net).run([values])[0]
    np.testing.assert_array_equal(run(tmp_path / "model.onnx", {"x": values})[0], expected, strict=True)


def test_small_probabilities_keep_their_digits(tmp_path):
    export(net_of(lambda net, x: net.Sigmoid(x), x=np.float32), tmp_path / "model.onnx")
    x = np.float32([-np.inf, -200, -40, -20, -10, 0, 30, np.inf])
    expected = np.exp(-np.logaddexp(0, -x.astype(np.float64)))
    np.testing.assert_allclose(run(tmp_path / "model.onnx", {"x": x})[0], expected, rtol=1e-6, atol=1e-37)


def test_a_wrong_export_is_caught_and_replaces_nothing(tmp_path, monkeypatch):
    net = trained()[1]
    (tmp_path / "model.onnx").write_text("earlier")
    for wrong in ("Tanh", "NoSuchOperator"):
        monkeypatch.setitem(translation.RULES, "Relu", lambda b, node, x, wrong=wrong: b(wrong, x))
        with pytest.raises(ModelError, match="failed its check"):
            export(net, tmp_path / "model.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_what_cannot_be_exported_is_refused(tmp_path):
    def double(inputs, outputs):
        outputs[0].feed(inputs[0].data * 2)

    for build, message in [
        (lambda net, x: net.Dropout(x), "random numbers"),
        (lambda net, x: net.Python(double)([x], ["y"]), "Python"),
    ]:
        with pytest.raises(ModelError, match=message):
            export(net_of(build, x=np.float32), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_net_without_types_needs_a_sample(tmp_path):
    net = core.Net("untyped")
    net.AddExternalOutput(net.Mul(["x", "w"], "y"))
    workspace.FeedBlob("w", np.float32([2, 3]))
    with pytest.raises(ModelError, match="Pass a sample"):
        export(net, tmp_path / "model.onnx")
    export(net, tmp_path / "model.onnx", sample={"x": np.ones((1, 2), np.float32)})
    assert run(tmp_path / "model.onnx", {"x": np.ones((3, 2), np.float32)})[0].tolist() == [[2, 3]] * 3
