"""What is checked of an operator, given a `Case`."""

import numpy as np
import pytest

from layermodel import core
from layermodel.errors import DataError
from layermodel.graph import sizes
from layermodel.graph.types import bind_shapes
from layermodel.ops import get_operator
from layermodel.ops.primitives.effects import WRITES
from layermodel.runtime.array import ArrayExecutable, accepts
from layermodel.runtime.program import Program, as_blob

STEP = 1e-6  # of the finite differences
MANY = 67  # copies of a batch, enough for several vectors and tiles with a remainder


class Sample:
    """A net with the case's operator, and perhaps the backward pass of a weighted sum of its outputs."""

    def __init__(self, case, arrays=None):
        self.case, self.net = case, core.Net(case.operator)
        self.feed = {f"x{i}": as_blob(x) for i, x in enumerate(case.arrays if arrays is None else arrays)}
        self.inputs = list(self.feed)
        self.outputs = [
            f"x{case.in_place[i]}" if i in case.in_place else f"y{i}" for i in range(case.outputs)
        ]
        self.fields = [self.inputs[i] for i in case.batched]
        self.net.add_operator(
            core.CreateOperator(case.operator, self.inputs, self.outputs, random_seed=7, **case.arguments)
        )
        self.net.count_random_steps_in("step")
        self.feed["step"] = np.zeros(1, np.int64)
        self.weights, self.gradients = {}, {}
        kinds = get_operator(case.operator).gradient_kinds(len(self.inputs), case.arguments)
        self.trained = {
            name: kind for name, kind in zip(self.inputs, kinds) if kind and self.feed[name].dtype.kind == "f"
        }

    def add_backward_pass(self):
        results, rng = self.run(self.program("array")), np.random.default_rng(0)
        for i, name in enumerate(self.outputs):
            true_gradient = self.case.differentiable is None or i in self.case.differentiable
            if self.trained and true_gradient and results[name].dtype.kind == "f":
                self.weights[name] = np.asarray(
                    rng.uniform(0.5, 1.5, results[name].shape), results[name].dtype
                )
                self.feed[f"{name}_weight"] = self.weights[name]
        if self.weights:
            gradients = self.net.AddGradientOperators({name: f"{name}_weight" for name in self.weights})
            self.gradients = {name: gradients[name] for name in self.trained}
            self.fields += [f"{name}_weight" for name in self.weights if self.fields and self._has_rows(name)]
        return self

    def _has_rows(self, output):
        program = self.program("array")
        shape = program.graph_for(self.arrays_for(program)).outputs.get(output)
        return shape is not None and shape.ndim and not isinstance(shape.shape[0], int)

    def program(self, executor, symbolic=True):
        return Program(self.net, fields=self.fields if symbolic else [], executor=executor)

    def arrays_for(self, program, **changed):
        return tuple(changed.get(name, self.feed[name]).copy() for name in program.inputs)

    def run(self, program, **changed):
        """Every blob after one run, state included."""
        arrays = self.arrays_for(program, **changed)
        results = program.run(arrays)
        return dict(zip(program.inputs, arrays)) | {name: np.array(x) for name, x in results.items()}


def assert_same(got, want, tolerance, what):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), what
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=what)
    else:
        np.testing.assert_array_equal(got, want, err_msg=what)


def assert_same_blobs(got, want, tolerance):
    assert got.keys() == want.keys()
    for name in want:
        assert_same(got[name], want[name], tolerance, name)


def _check_every_node(graph, arrays):
    known, values, executable = {}, dict(zip(graph.inputs, arrays)), ArrayExecutable(graph)
    assert accepts(graph, arrays, known), f"The trace does not accept {[x.shape for x in arrays]}."
    with np.errstate(all="ignore"):
        for node in (node for node in graph.nodes if node.op not in WRITES):
            executable.compute(node, values, known)
            for value in node.outputs:
                assert values[value].dtype == value.dtype, node
                assert bind_shapes([value.type], [values[value].shape], known), node
                assert all(sizes.evaluate(size, known) >= 0 for size in value.shape), node


def check_types(case):
    """Each node gives the type that was inferred, with fixed sizes and with symbolic ones."""
    sample = Sample(case).add_backward_pass()
    for symbolic in (False, True):
        program = sample.program("array", symbolic)
        _check_every_node(program.graph_for(sample.arrays_for(program)), sample.arrays_for(program))
    assert_same_blobs(sample.run(program), sample.run(sample.program("array", False)), case.tolerance)
    if case.batched and case.takes_no_rows:
        sample = Sample(case, case.repeated(0))
        program = sample.program("array")
        empty = sample.arrays_for(program)
        _check_every_node(program.graph_for(empty), empty)


def check_values(case):
    sample, expected = Sample(case), case.expect(*case.arrays)
    results = sample.run(sample.program("array"))
    expected = expected if isinstance(expected, tuple) else (expected,)
    for name, want in zip(sample.outputs, expected, strict=True):
        assert_same(results[name], as_blob(want), case.tolerance, name)


def has_gradient(case):
    kinds = get_operator(case.operator).gradient_kinds(len(case.inputs), case.arguments)
    return case.differentiable != () and any(
        kind and x.dtype.kind == "f" for kind, x in zip(kinds, case.arrays)
    )


def check_gradient(case):
    """In float64, against central differences. A gradient is sparse exactly where it is declared so."""
    arrays = [x.astype(np.float64) if x.dtype == np.float32 else x for x in case.arrays]
    sample, forward = Sample(case, arrays).add_backward_pass(), Sample(case, arrays)
    results, program = sample.run(sample.program("array")), forward.program("array")

    def objective(name, position, step):
        moved = forward.feed[name].copy()
        moved[position] += step
        outputs = forward.run(program, **{name: moved})
        return sum(np.sum(outputs[output] * weight) for output, weight in sample.weights.items())

    assert sample.gradients, "No output is a float. Set differentiable=()."
    for name, gradient in sample.gradients.items():
        assert isinstance(gradient, core.GradientSlice) == (sample.trained[name] == "sparse")
        numeric, derived = np.zeros_like(sample.feed[name]), np.zeros_like(sample.feed[name])
        if isinstance(gradient, core.GradientSlice):
            np.add.at(derived, results[str(gradient.indices)], results[str(gradient.values)])
        else:
            derived = results[str(gradient)]
        for position in np.ndindex(numeric.shape):
            numeric[position] = (objective(name, position, STEP) - objective(name, position, -STEP)) / (
                2 * STEP
            )
        assert_same(derived, numeric, 1e-6, f"the gradient of {name}")


def check_executor(case, executor):
    """Outputs, gradients and state agree with the array executor's, also with no rows and with many."""
    sample = Sample(case).add_backward_pass()
    program, reference = sample.program(executor), sample.program("array")
    assert_same_blobs(sample.run(program), sample.run(reference), case.tolerance)
    for copies in [MANY, *[0] * case.takes_no_rows] if case.batched else []:
        other = Sample(case, case.repeated(copies))
        try:
            feed = other.add_backward_pass().feed
        except DataError:  # repeating spoils sorted inputs
            with pytest.raises(DataError):
                other.run(other.program(executor))
        else:
            got, want = sample.run(program, **feed), sample.run(reference, **feed)
            assert_same_blobs(got, want, case.tolerance * max(copies, 1))
