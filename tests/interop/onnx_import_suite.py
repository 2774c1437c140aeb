"""ONNX's own backend tests, without its runner, which counts a declined test as passed and can download."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx.backend.test.runner import Runner

from layermodel.interop import onnx as backend

LIGHT = Path(DATA_DIR) / "light"


@cache
def cases(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the suite overflows on purpose while it builds its cases
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind=kind)}


def _array(item):
    return numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item


def _stored(folder, pattern):
    return [_array(onnx.load_tensor(path)) for path in sorted(folder.glob(pattern))]


def run(case):
    """Raises unless the backend gives the expected outputs, by the suite's own comparison."""
    if case.kind == "real":
        path = LIGHT / f"light_{case.model_name}.onnx"
        prepared = backend.prepare(path)
        inputs = [x for x in onnx.load(path).graph.input if x.name in prepared.predictor.input_names]
        sets = [(map(Runner.generate_dummy_data, inputs), _stored(LIGHT, f"{path.stem}_output_*.pb"))]
    elif case.kind == "simple":
        prepared = backend.prepare(Path(case.model_dir) / "model.onnx")
        folders = Path(case.model_dir).glob("test_data_set_*")
        sets = [(_stored(folder, "input_*.pb"), _stored(folder, "output_*.pb")) for folder in folders]
    else:
        prepared, sets = backend.prepare(case.model), case.data_sets
    assert sets
    for inputs, expected in sets:
        outputs = prepared.run(list(map(_array, inputs)))
        Runner.assert_similar_outputs(
            [np.asarray(_array(x)) for x in expected], outputs, case.rtol, case.atol
        )
