from pathlib import Path

import numpy as np
import pytest

from layermodel import core, workspace
from layermodel.core.wire import argument_value, array_to_tensor, make_argument, tensor_to_array
from layermodel.errors import ArgumentError, FormatError

FIXTURES = Path(__file__).parents[1] / "fixtures/caffe2"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/*.pb")), ids=lambda p: f"{p.parent.name}/{p.name}")
def test_caffe2_s_nets_are_written_back_byte_for_byte_from_known_fields(path):
    net = core.NetDef.FromString(path.read_bytes())
    net.DiscardUnknownFields()
    assert net.op and net.SerializeToString() == path.read_bytes()


@pytest.mark.parametrize("model", ["dlrm", "wide_deep"])
def test_caffe2_s_nets_give_its_results(model):
    workspace.RunNetOnce((FIXTURES / model / "init_net.pb").read_bytes())
    net = core.Net(core.NetDef.FromString((FIXTURES / model / "predict_net.pb").read_bytes()))
    batches = {}
    for key, array in np.load(FIXTURES / model / "io.npz").items():
        batch, side, blob = key.split("|")
        batches.setdefault(batch, {"in": {}, "out": {}})[side][blob] = array
    assert len(batches) == 3
    for batch in batches.values():
        for blob, array in batch["in"].items():
            workspace.FeedBlob(blob, array)
        workspace.RunNetOnce(net)
        for blob, expected in batch["out"].items():
            np.testing.assert_allclose(workspace.FetchBlob(blob), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("value", "field", "back"),
    [
        (True, "i", 1),
        (np.int64(2**62), "i", 2**62),
        (core.DataType.INT64, "i", 10),
        (0.999, "f", 0.999),
        (np.array(0.5), "f", 0.5),
        ("é", "s", "é"),
        (core.BlobReference("a"), "s", "a"),
        ((1, 2), "ints", [1, 2]),
        (range(2), "ints", [0, 1]),
        ([1, 0.5], "floats", [1, 0.5]),
        (np.float32([[1], [2]]), "floats", [1, 2]),
        (np.array([True]), "ints", [1]),
        ([b"a", core.BlobReference("b")], "strings", ["a", "b"]),
    ],
)
def test_arguments_use_caffe2_s_fields(value, field, back):
    argument = make_argument("name", value)
    assert [f.name for f, _ in argument.ListFields()] == ["name", field]
    assert argument_value(argument) == back


@pytest.mark.parametrize("value", [{"a": 1}, [[1]], [1, "a"], 2**64, object(), np.float32])
def test_other_arguments_are_refused(value):
    with pytest.raises(ArgumentError, match="Argument 'name'"):
        make_argument("name", value)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i4", ">i8", "u8", "f2", "f4", "f8"])
def test_tensors_round_trip(dtype):
    array = np.arange(6).reshape(3, 2).astype(dtype).T
    back = tensor_to_array(core.TensorProto.FromString(array_to_tensor(array).SerializeToString()))
    assert back.dtype.name == array.dtype.name and back.tolist() == array.tolist()


def test_a_tensor_whose_size_is_not_its_shape_s_is_refused():
    with pytest.raises(FormatError, match=r"shape \[3\] but 2 elements"):
        tensor_to_array(core.TensorProto(dims=[3], float_data=[1, 2]))
