import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

from layermodel import Predictor, core, interop, workspace
from layermodel.errors import FormatError, ModelError
from layermodel.interop import caffe2
from layermodel.interop.caffe2 import minidb
from tests.serving.models import arrays_of, eval_scores, raw_rows, trained

FIXTURES = Path(__file__).parents[1] / "fixtures/caffe2"
OUTPUT = "Sigmoid/field_0"
each_model = pytest.mark.parametrize(
    "folder", [FIXTURES / "dlrm", FIXTURES / "wide_deep"], ids=lambda p: p.name
)


def recorded(folder):
    with np.load(folder / "io.npz") as arrays:
        for batch in "012":
            inputs = {key[5:]: arrays[key] for key in arrays if key.startswith(f"{batch}|in|")}
            yield inputs, arrays[f"{batch}|out|{OUTPUT}"]


def check(predictor, folder):
    for inputs, expected in recorded(folder):
        for batch in (inputs, [inputs[name] for name in predictor.input_names]):
            np.testing.assert_allclose(predictor.run(batch)[OUTPUT], expected, rtol=1e-4, atol=1e-5)


@each_model
@pytest.mark.parametrize("name", ["", "predict_net.pb", "model.minidb"])
def test_both_file_forms_give_the_recorded_outputs(folder, name, executor):
    predictor = interop.load(folder / name)
    assert predictor.output_names == [OUTPUT]
    check(predictor, folder)


@each_model
def test_the_constructor_keeps_the_files_own_outputs(folder):
    predictor = Predictor(*((folder / name).read_bytes() for name in ("init_net.pb", "predict_net.pb")))
    assert predictor.output_names[-2].endswith("concat_dims")
    check(predictor, folder)


@each_model
def test_models_survive_saving_and_writing_back(folder, tmp_path):
    sample = next(recorded(folder))[0]
    caffe2.load(folder / "model.minidb").save(tmp_path / "saved", sample)
    loaded = Predictor.load(tmp_path / "saved")
    assert "SpatialBN" not in {op.type for op in loaded.model.net.op}
    check(loaded, folder)
    caffe2.save(loaded, tmp_path / "pair", sample)
    check(caffe2.load(tmp_path / "pair"), folder)


@each_model
def test_prepare_prediction_net(folder):
    meta = caffe2.load_from_db(folder / "model.minidb", "minidb")
    assert "PREDICT_NET_TYPE" in [entry.key for entry in meta.nets]
    net = caffe2.prepare_prediction_net(folder / "model.minidb", "minidb")
    for inputs, expected in recorded(folder):
        for name, array in inputs.items():
            workspace.FeedBlob(name, array)
        workspace.RunNet(net)
        np.testing.assert_allclose(workspace.FetchBlob(OUTPUT), expected, rtol=1e-4, atol=1e-5)
    with pytest.raises(ModelError, match="leveldb"):
        caffe2.load_from_db(folder / "model.minidb", "leveldb")


def test_f33_export_keeps_the_declared_outputs():
    model, net = trained()
    init_net, predict_net = caffe2.Export(workspace, net, model.get_parameter_blobs())
    assert list(predict_net.external_output) == [str(model.output_schema.score())]
    assert {op.type for op in init_net.op} == {"GivenTensorFill"}
    assert not any(op.debug_info for op in predict_net.op)
    rows = raw_rows(5)
    scores = Predictor(init_net, predict_net).run(list(arrays_of(rows).values()))[0]
    np.testing.assert_allclose(scores, eval_scores(model, rows), atol=1e-6)


def test_parameters_of_every_type_are_written_exactly():
    values = {
        dtype: np.array([[0], [1.1]]).astype(dtype)
        for dtype in ["?", "u1", "i2", "i4", "i8", "f2", "f4", "f8"]
    }
    values = {"zero": np.float32([0]), **values, "0-d": np.array(3), "text": np.array(["é", ""], object)}
    net = core.Net("types")
    for name in ("x", *values):
        net.AddExternalOutput(net.Copy(name))
    for name, array in values.items():
        workspace.FeedBlob(name, array)
    predictor = Predictor(*caffe2.Export(workspace, net, values))
    assert predictor.input_names == ["x"]
    for name, array in values.items():
        np.testing.assert_array_equal(predictor.model.parameters[name], array, strict=True)


@pytest.mark.parametrize("name", ["init_net.pb", "predict_net.pb", "model.minidb"])
def test_a_truncated_file_is_refused_by_name(name, tmp_path):
    shutil.copytree(FIXTURES / "dlrm", tmp_path / "m")
    path = tmp_path / "m" / name
    data = path.read_bytes()
    for size in (0, 3, len(data) // 3, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:size])
        with pytest.raises(FormatError, match=name):
            interop.load(path)


@pytest.mark.parametrize("name", ["init_net.pb", "predict_net.pb", "model.minidb"])
def test_a_damaged_name_is_refused(name, tmp_path):
    shutil.copytree(FIXTURES / "dlrm", tmp_path / "m")
    path = tmp_path / "m" / name
    path.write_bytes(path.read_bytes().replace(b"ids0:values", b"ids0:valu\xffs"))
    with pytest.raises(FormatError, match=f"{name} is no .* altered"):
        interop.load(path)


def test_chunks_are_joined_in_any_order_and_must_be_complete(tmp_path):
    entries = []
    for key, blob in minidb._entries(FIXTURES / "dlrm/model.minidb"):
        values = list(blob.tensor.float_data)
        if len(values) < 2:
            entries.append((key, blob.SerializeToString()))
            continue
        for number, (begin, end) in enumerate([(1, len(values)), (0, 1)]):
            blob.tensor.float_data[:] = values[begin:end]
            blob.tensor.segment.begin, blob.tensor.segment.end = begin, end
            entries.append((key[:-1] + b"%d" % number, blob.SerializeToString()))
    packed = [struct.pack("<ii", len(key), len(value)) + key + value for key, value in entries]
    (tmp_path / "model").write_bytes(b"".join(packed))
    check(interop.load(tmp_path / "model"), FIXTURES / "dlrm")
    for left_out in range(1, len(packed)):
        (tmp_path / "model").write_bytes(b"".join(packed[:left_out] + packed[left_out + 1 :]))
        with pytest.raises(FormatError, match="truncated"):
            interop.load(tmp_path / "model")
