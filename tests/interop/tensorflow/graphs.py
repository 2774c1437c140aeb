"""The recorded models, and small graphs written node by node."""

from pathlib import Path

import numpy as np

from layermodel.interop import tensorflow
from layermodel.interop.tensorflow.messages import DTYPES, AttrValue, GraphDef

FIXTURES = Path(__file__).parents[2] / "fixtures/tensorflow"
EXPORTS = FIXTURES.with_name("tensorflow_exports")
NUMBERS = {dtype.name: number for number, dtype in DTYPES.items()}


def recorded(folder, number=0):
    """The inputs, and the outputs that TensorFlow gave."""
    with np.load(folder / f"data_{number}.npz") as data:
        return [
            {key[len(side) :]: data[key] for key in data if key.startswith(side)} for side in ("in:", "out:")
        ]


def assert_gives(predictor, inputs, expected):
    results = predictor.run(inputs)
    for name, want in expected.items():
        got = results[name]
        want = np.char.decode(want).astype(object) if want.dtype.kind == "S" else want
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


def attribute(value):
    if isinstance(value, AttrValue):
        return value
    if isinstance(value, type):
        return AttrValue(type=NUMBERS[np.dtype(value).name])
    if isinstance(value, list):
        return AttrValue(list={"i": value})
    field = {bool: "b", int: "i", float: "f", str: "s"}[type(value)]
    return AttrValue(**{field: value.encode() if field == "s" else value})


def node(name, op, *inputs, **attributes):
    return {"name": name, "op": op, "input": inputs, "attr": {k: attribute(v) for k, v in attributes.items()}}


def shape(*sizes):
    return {"dim": [{"size": -1 if size is None else size} for size in sizes]}


def placeholder(name, *sizes, dtype=np.float32):
    return node(name, "Placeholder", dtype=dtype, shape=AttrValue(shape=shape(*sizes)))


def tensor(name, dtype, sizes, **contents):
    value = {"dtype": NUMBERS[np.dtype(dtype).name], "tensor_shape": shape(*sizes), **contents}
    return node(name, "Const", value=AttrValue(tensor=value))


def constant(name, value, dtype=np.float32, after=()):
    array = np.array(value, dtype)
    return tensor(name, dtype, array.shape, tensor_content=array.tobytes()) | {"input": after}


def function(name, nodes, result, effects=()):
    """A function of one tensor `a`."""
    signature = {"name": name, "input_arg": [{"name": "a"}], "output_arg": [{"name": "out"}]}
    return {
        "signature": signature,
        "node_def": nodes,
        "ret": {"out": result},
        "control_ret": {e: e for e in effects},
    }


def write(folder, nodes, functions=(), **fields):
    path = folder / "model.pb"
    path.write_bytes(GraphDef(node=nodes, library={"function": functions}, **fields).SerializeToString())
    return path


def load(folder, nodes, functions=(), **choices):
    return tensorflow.load(write(folder, nodes, functions), **choices)


def float32(*rows):
    return np.array(rows, np.float32)
