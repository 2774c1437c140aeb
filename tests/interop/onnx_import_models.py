"""Small ONNX models for the importer's tests."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

FIXTURES = Path(__file__).parents[1] / "fixtures" / "onnx"
FIXTURE_NAMES = sorted(path.parent.name for path in FIXTURES.glob("*/model.onnx"))


def fixture(name):
    return FIXTURES / name / "model.onnx"


def recorded(name, number):
    """The inputs and the outputs, each by name."""
    with np.load(FIXTURES / name / f"data_{number}.npz") as data:
        return [
            {key.removeprefix(side): data[key] for key in data if key.startswith(side)}
            for side in ("in:", "out:")
        ]


def parsed(graph, opset=20, imports="", **weights):
    """A model from ONNX's text form of its graph, and arrays as initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: [{imports} "": {opset}]> g {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def by_onnxruntime(model, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_close(actual, expected):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
