"""Files that are damaged, or that ask for too much."""

import contextlib
import io
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper

from layermodel.errors import FormatError, LayerModelError
from layermodel.interop import onnx
from layermodel.interop.importing import limits
from tests.interop.onnx_import_models import fixture, parsed, recorded


def with_weight(dims=(2,), **fields):
    model = parsed("(float[2] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=dims, **fields)
    return model


def with_external(folder, dims=(2,), **entries):
    listed = [{"key": key, "value": str(value)} for key, value in entries.items()]
    model = with_weight(dims, data_location=TensorProto.EXTERNAL, external_data=listed)
    folder.mkdir(exist_ok=True)
    (folder / "weights").write_bytes(bytes(8))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize(
    "data", [b"", b"label,a\n1,2\n", b"PK\3\4", fixture("dlrm").read_bytes()[:9000]], ids=len
)
def test_what_is_no_model(data, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(FormatError, match="no complete ONNX model|no ONNX model|archive is damaged"):
        onnx.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("name", ["scripted_if", "scripted_loop", "rnn_opset9", "dlrm_dynamo"])
def test_changed_bytes_are_read_or_refused(name, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    original, random, refused = fixture(name).read_bytes(), np.random.default_rng(0), 0
    for _ in range(100):
        data = bytearray(original)
        data[random.integers(len(data))] = random.integers(256)
        try:
            predictor = onnx.load(bytes(data))
        except LayerModelError:
            refused += 1
            continue
        with contextlib.suppress(LayerModelError):
            predictor.run(recorded(name, 0)[0])
    assert refused


@pytest.mark.parametrize(
    ("dims", "fields", "problem"),
    [
        ([10**6, 10**6], {"raw_data": bytes(8)}, "takes 4000000000000 bytes, but there are only 8"),
        ([10**12], {"float_data": [1]}, "only 4"),
        ([10**12], {}, "only 0"),
        ([-1, -2], {"raw_data": bytes(8)}, "impossible shape"),
        ([0, 2**62, 2**62], {}, "impossible shape"),
        ([2], {"raw_data": bytes(12)}, "more data than its shape"),
    ],
)
def test_a_tensor_must_hold_what_it_declares(dims, fields, problem):
    with pytest.raises(FormatError, match=f"'w'.*{problem}"):
        onnx.load(with_weight(dims, **fields))


def test_external_data_must_hold_what_is_declared(tmp_path):
    for dims, entries in [([10**12], {}), ([2], {"offset": 4}), ([2], {"length": 4}), ([2], {"offset": -1})]:
        with pytest.raises(FormatError, match="Tensor 'w'"):
            onnx.load(with_external(tmp_path, dims, location="weights", **entries))
    with pytest.raises(FormatError, match="Pass the model's path"):
        onnx.load(with_external(tmp_path, location="weights").read_bytes())


def test_external_data_must_lie_in_the_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside"
    outside.write_bytes(bytes(8))
    assert onnx.load(with_external(folder, location="weights")).model.parameters["w"].tolist() == [0, 0]
    (folder / "link").symlink_to(outside)
    for location in ("../outside", outside, "link", "absent", ".", "a\0b"):
        with pytest.raises(FormatError, match="no file inside its folder"):
            onnx.load(with_external(folder, location=location))


def archive_of(weight, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("__MODEL_PROTO", with_weight(raw_data=b"__EXTERNAL").SerializeToString())
        archive.writestr("w", weight)
    return file


def test_an_archive_may_expand_only_so_far(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILLED_BYTES", 1 << 16)
    with pytest.raises(FormatError, match="expands from .* more than 100 times"):
        onnx.prepare_zip_archive(archive_of(bytes(1 << 22)))
    with pytest.raises(FormatError, match="stored or deflated"):
        onnx.prepare_zip_archive(archive_of(bytes(8), zipfile.ZIP_BZIP2))


def test_an_archive_that_understates_a_member_is_refused():
    data = bytearray(archive_of(bytes(1 << 22)).getvalue())
    entry = data.rindex(b"PK\1\2")
    data[entry + 24 : entry + 28] = (8).to_bytes(4, "little")
    with pytest.raises(FormatError, match="archive is damaged"):
        onnx.prepare_zip_archive(io.BytesIO(data))


def nested(depth):
    node = "y0 = Neg(x)"
    for i in range(depth):
        sides = f"then_branch = t () => (y{i}) {{ {node} }}, else_branch = e () => (b) {{ b = Abs(x) }}"
        node = f"y{i + 1} = If(c) <{sides}>"
    return parsed(f"(bool c, float[1] x) => (y{depth}) {{ {node} }}")


def test_nesting_has_a_limit():
    assert onnx.run_model(nested(limits.MAX_DEPTH), [np.True_, np.ones(1, np.float32)])[0] == -1
    with pytest.raises(FormatError, match=f"more than {limits.MAX_DEPTH} deep"):
        onnx.load(nested(limits.MAX_DEPTH + 1))


def test_loops_within_loops_are_neither_run_nor_written_out_on_opening():
    node = "y0 = Neg(x0)"
    for i in range(8):
        body = f"b (int64 i{i}, bool c{i}, float[1] x{i}) => (c{i}, y{i}) {{ {node} }}"
        node = f'y{i + 1} = Loop(steps, "", x{i + 1}) <body = {body}>'
    model = parsed(f"() => (y8) {{ {node} }}", steps=np.int64(200), x8=np.ones(1, np.float32))
    assert "Loop" in [op.type for op in onnx.load(model).model.net.op]
    assert onnx.describe(model)["outputs"][0]["shape"] == [1]


@pytest.mark.parametrize(("step", "problem"), [(0, "more than 16 deep"), (1, "more than 200000 nodes")])
def test_functions_may_not_recur_or_multiply_without_bound(step, problem):
    model = parsed("(float[1] x) => (y) { y = my.F0(x) }", imports='"my": 1,')
    for i in range(12):
        calls = [helper.make_node(f"F{i + step}", ["x"], [f"y{n}"], domain="my") for n in range(50)]
        model.functions.append(helper.make_function("my", f"F{i}", ["x"], ["y0"], calls, model.opset_import))
    with pytest.raises(FormatError, match=problem):
        onnx.load(model)


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ("a = Neg(y) y = Neg(a)", "depends on its own result"),
        ("y = Neg(x) y = Abs(x)", "two nodes write the value 'y'"),
        ("y = Neg(nowhere)", "reads 'nowhere', which nothing in it provides"),
    ],
)
def test_a_broken_graph(nodes, problem):
    with pytest.raises(FormatError, match=problem):
        onnx.load(parsed(f"(float[1] x) => (y) {{ {nodes} }}"))


def test_a_window_may_not_read_without_bound():
    pool = helper.make_node("MaxPool", "x", "y", kernel_shape=[2, 2], pads=[10**6] * 4)
    with pytest.raises(LayerModelError, match="reads more than"):
        onnx.run_node(pool, [np.ones((1, 1, 2, 2), np.float32)])
