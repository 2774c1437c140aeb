import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layermodel.runtime.array import ArrayExecutable
from layermodel.runtime.cpu.executable import CompiledExecutable
from tests.compiler.random_graphs import RandomGraph

# Rows and longest list: no rows, one row, only empty lists, and enough rows for several blocks.
BATCHES = [(5, 3), (0, 3), (1, 4), (7, 0), (331, 5), (18, 40)]


def check_executors_agree(seed):
    sample = RandomGraph(seed, across_rows=seed % 5 == 0)
    compiled, reference = CompiledExecutable(sample.graph, "float32"), ArrayExecutable(sample.graph)
    assert compiled.array_nodes == []
    for rows, longest in BATCHES:
        arrays = sample.batch(rows, longest)
        copies = tuple(array.copy() for array in arrays)
        got, wanted = compiled.run_kernels(arrays), reference(copies)
        for a, b in zip([*got.values(), *arrays], [*wanted.values(), *copies], strict=True):
            np.testing.assert_allclose(
                a, b, rtol=2e-4, atol=2e-5 * max(1, np.abs(b).max(initial=0)), strict=True
            )


@settings(max_examples=20)
@given(st.integers(0, 2**31))
def test_executors_agree(seed):
    check_executors_agree(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(300))
def test_executors_agree_on_many_graphs(seed):
    check_executors_agree(seed)
