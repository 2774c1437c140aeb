"""Every primitive has an ONNX form or a refusal, and every operator's samples score the same in ONNX."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from layermodel.errors import ModelError
from layermodel.graph import PRIMITIVES
from layermodel.interop.onnx.exporting.translation import REFUSALS, RULES, translate
from layermodel.ops import OPERATORS
from layermodel.runtime.array import ArrayExecutable, accepts
from tests.ops.checks import Sample
from tests.ops.samples import all_cases

CASES = all_cases()


def test_every_primitive_has_a_rule_or_a_refusal():
    built_in = {
        name for name, op in PRIMITIVES.items() if type(op).infer.__module__.startswith("layermodel.")
    }
    assert built_in - set(REFUSALS) == set(RULES)


@pytest.mark.parametrize("name", sorted(set(CASES) & set(OPERATORS)))
def test_operator_scores_the_same_in_onnxruntime(name):
    for case in CASES[name]:
        sample = Sample(case)
        program = sample.program("array")
        arrays = sample.arrays_for(program)
        graph = program.graph_for(arrays)
        names = {blob: f"out {blob}" for blob in graph.outputs}
        arguments = graph, {value.name: value.name for value in graph.inputs}, list(names.items()), {}
        if any(node.op.name in REFUSALS for node in graph.nodes):
            with pytest.raises(ModelError, match="cannot be exported"):
                translate(*arguments)
            continue
        if not names:
            continue
        model = ir.to_proto(translate(*arguments))
        onnx.checker.check_model(model)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        emptied = tuple(a[:0] if n in sample.fields else a for n, a in zip(program.inputs, arrays))
        for batch in [arrays, *[emptied] * (case.takes_no_rows and accepts(graph, emptied, {}))]:
            results = session.run(list(names.values()), dict(zip(program.inputs, batch)))
            for expected, actual in zip(ArrayExecutable(graph)(batch).values(), results):
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=case.tolerance)
                else:
                    np.testing.assert_array_equal(actual, expected)
