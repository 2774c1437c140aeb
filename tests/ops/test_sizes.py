"""Symbolic sizes agree with integers, and one trace serves every batch size."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from layermodel import core
from layermodel.errors import DataError
from layermodel.graph import sizes
from layermodel.runtime.program import Program
from tests.ops.samples import floats, int64

ON_SIZES = {min: sizes.minimum, max: sizes.maximum}
EXPRESSIONS = st.recursive(
    st.sampled_from("ab") | st.integers(-3, 6),
    lambda inner: (
        st.tuples(st.sampled_from([operator.add, operator.sub, operator.mul, min, max]), inner, inner)
        | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, st.integers(1, 4))
    ),
    max_leaves=8,
)
COUNTS = st.integers(0, 9)


def worked_out(expression, names, functions=ON_SIZES):
    if isinstance(expression, tuple):
        function, *operands = expression
        return functions.get(function, function)(*(worked_out(x, names, functions) for x in operands))
    return names.get(expression, expression)


@given(EXPRESSIONS, COUNTS, COUNTS)
def test_arithmetic_agrees_with_integers(expression, a, b):
    names = {"a": sizes.unknown("a", a), "b": sizes.unknown("b", b)}
    size, expected = worked_out(expression, names), worked_out(expression, {"a": a, "b": b}, {})
    assert sizes.hint(size) == expected
    assert size == worked_out(expression, names) and hash(size) == hash(worked_out(expression, names))
    assert int(size) == expected == sizes.resolve(size)


@given(EXPRESSIONS, COUNTS)
def test_what_unify_learns_reaches_earlier_sizes(expression, count):
    a, b = sizes.unknown("a", count), sizes.unknown("b", count)
    size = worked_out(expression, {"a": a, "b": b})
    sizes.unify(a, b)
    known = {sizes.lone_symbol(a): count + 5}
    assert sizes.evaluate(size, known) == worked_out(expression, dict.fromkeys("ab", count + 5), {})


def test_symbols_cancel():
    a, b = sizes.unknown("a"), sizes.unknown("b")
    assert (a + b - a - b, 6 * a * b // (2 * b), (4 * a + 3) % 2) == (0, 3 * a, 1)


def test_sizes_that_differ_are_named():
    with pytest.raises(DataError, match="ids is 3 and weights is 2"):
        sizes.unify(sizes.unknown("ids", 3), sizes.unknown("weights", 2))


def test_a_size_that_depends_on_data_cannot_be_fixed():
    with pytest.raises(DataError, match="depends on the data"):
        int(sizes.unknown("distinct"))


def test_a_fraction_of_a_size_is_refused():
    with pytest.raises(TypeError):
        sizes.unknown("rows", 4) * 1.5


def reshaped_by_its_own_shape(net):
    shape = net.Concat([net.Slice(net.Shape("x"), starts=[0], ends=[1]), net.Const(int64(2, 2))], axis=0)
    return net.Reshape(["x", shape])


@pytest.mark.parametrize(
    ("build", "reference"),
    [
        (reshaped_by_its_own_shape, lambda x: x.reshape(-1, 2, 2)),
        (lambda net: net.Reshape("x", shape=[-1, 2]), lambda x: x.reshape(-1, 2)),
        (lambda net: net.Slice("x", starts=[1], ends=[-2]), lambda x: x[1:-1]),
        (lambda net: net.Slice("x", starts=[-3], ends=[4]), lambda x: x[-2:4]),
        (lambda net: net.ConstantFill(net.Shape("x"), input_as_shape=1), np.zeros_like),
        (lambda net: net.Shape(net.Unique(net.FlattenToVec("x"))), lambda x: [x.size]),
    ],
)
def test_one_trace_serves_every_batch_size(build, reference):
    net = core.Net("net")
    net.Copy(build(net), "y")
    executable = Program(net, ["y"], fields=["x"], executor="array").executable_for([floats(5, 4)])
    for rows in (5, 0, 1, 2, 7):
        assert_array_equal(executable((floats(rows, 4),))["y"], reference(floats(rows, 4)), strict=False)
