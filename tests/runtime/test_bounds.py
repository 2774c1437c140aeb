"""Kernels never touch memory outside their arrays: here, that would hit a protected page."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

from layermodel import ops
from layermodel.errors import DataError
from layermodel.runtime.array import ArrayExecutable
from layermodel.runtime.cpu.executable import CompiledExecutable
from tests.compiler.random_graphs import RandomGraph
from tests.runtime.graphs import executables

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses mprotect")


def fenced(array, at_end=True):
    """A copy that ends, or starts, right at a page that may not be touched."""
    inner = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, mmap.PAGESIZE + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    copy = np.ndarray(array.shape, array.dtype, memory, mmap.PAGESIZE + at_end * (inner - array.nbytes))
    copy[...] = array
    return copy


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_stay_inside_their_inputs(seed):
    sample = RandomGraph(seed)
    compiled = CompiledExecutable(sample.graph, "bfloat16" if seed % 2 else "float32")
    for rows, at_end in ((1, True), (7, True), (131, True), (5, False), (0, True)):
        arrays = sample.batch(rows, 3)
        got = compiled.run_kernels(tuple(fenced(array, at_end) for array in arrays))
        assert got["loss"] == pytest.approx(ArrayExecutable(sample.graph)(arrays)["loss"], rel=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_a_spoilt_batch_is_refused_and_changes_nothing(seed):
    sample = next(
        g for g in map(RandomGraph, range(100 * seed, 999)) if any(p.name == "table" for p in g.parameters)
    )
    compiled, reference = CompiledExecutable(sample.graph, "float32"), ArrayExecutable(sample.graph)
    clean, used = sample.batch(150, 4), sample.graph.users()
    for position, value in enumerate(sample.graph.inputs):
        if value.dtype.kind != "i" or not used[value]:
            continue
        for bad in (-1, 6000, np.iinfo(value.dtype).max, np.iinfo(value.dtype).min):
            arrays = tuple(map(fenced, clean))
            arrays[position].flat[-1] = bad
            before = [array.tobytes() for array in arrays]
            with pytest.raises(DataError, match=value.name):
                reference(arrays)
            with pytest.raises(DataError, match=value.name):
                compiled(arrays)
            assert [array.tobytes() for array in arrays] == before


@pytest.mark.parametrize("rows", [0, 1, 70])
def test_products_that_skip_zeros_stay_inside_their_inputs(rows):
    def products(x, w, y):
        return [ops.relu(x) @ w, ops.transpose(ops.relu(x)) @ y]

    x, w, y = (np.ones(shape, np.float32) for shape in ((70, 67), (67, 101), (70, 101)))
    compiled, _ = executables(products, x, w, y, fixed=[1])
    forward, gradient = compiled.run_kernels((fenced(x[:rows]), fenced(w), fenced(y[:rows]))).values()
    assert (forward == 67).all()
    assert (gradient == rows).all()


def test_lengths_that_wrap_around_to_the_right_total():
    x, lengths = np.ones((2, 3), np.float32), np.array([1, 1, 0, 0], np.int64)
    compiled, _ = executables(ops.segment_sum, x, lengths)
    with pytest.raises(DataError, match="adds up to"):
        compiled((fenced(x), np.array([2**62, 2**62, 2**62, 2**62 + 2], np.int64)))


def test_a_batch_too_short_for_a_slice_does_not_fit():
    x = np.ones((9, 3), np.float32)
    compiled, _ = executables(lambda x: ops.slice_axis(x, 0, 0, 5) + 1, x)
    assert compiled((fenced(x[:2]),)) is None


@pytest.mark.parametrize(
    "other",
    [
        np.ones((4, 2), np.float32),
        np.ones((4, 3), np.float64),
        np.ones((4, 3), np.int32),
        np.ones((4, 3), ">f4"),
        np.ones((4, 6), np.float32)[:, ::2],
        np.ones((4, 3, 1), np.float32),
        np.ones((5, 3), np.float32),
        [[1.0] * 3] * 4,
    ],
)
def test_arrays_of_another_type_never_reach_a_kernel(other):
    x = np.ones((4, 3), np.float32)
    compiled, _ = executables(ops.add, x, x)
    assert compiled((x, other)) is None


def test_a_count_of_distinct_ids_that_must_equal_another_size_is_checked():
    ids, weights = np.array([7, 7, 9]), np.array([1, 10])
    compiled, _ = executables(lambda ids, weights: ops.unique(ids)[0] * weights, ids, weights)
    assert compiled((ids, weights))["0"].tolist() == [7, 90]
    with pytest.raises(DataError, match=r"gives shape \[5000\] where \[2\] is needed"):
        compiled((np.arange(5000), weights))
