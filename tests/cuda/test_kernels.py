"""The Triton kernels against the array executor."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from layermodel import ops
from layermodel.errors import DataError
from tests.compiler.random_graphs import RandomGraph
from tests.cuda import graphs
from tests.cuda.support import assert_agrees, on_gpu

# Rows and longest list: no rows, one row, only empty lists, and lists that a whole program pools.
BATCHES = [(5, 3), (0, 3), (1, 4), (7, 0), (3, 150)]


@pytest.mark.parametrize("name", graphs.SAMPLES)
def test_sample(name, kernels):
    graph, arrays = graphs.SAMPLES[name]()
    executable = on_gpu(graph)
    assert executable.array_nodes == []
    assert_agrees(executable, graph, arrays, *graphs.TOLERANCES.get(name, ()))


@pytest.mark.parametrize("seed", [3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 60))])
def test_random_graph(seed, kernels):
    sample = RandomGraph(seed)
    executable = on_gpu(sample.graph)
    assert executable.array_nodes == []
    for rows, longest in BATCHES + [(4096, 20)] * 3 * (kernels == "gpu"):
        assert_agrees(executable, sample.graph, sample.batch(rows, longest))


@pytest.mark.parametrize(
    ("ids", "lengths", "message"),
    [
        ([0, 1, 9], [1, 2], "holds id 9 at position 2"),
        ([0, -(1 << 40), 1], [1, 2], "Ids start at 0"),
        ([0, 1, 1 << 32], [1, 2], "holds id 4294967296"),
        ([0, 1, 2], [1, 1 << 30], "adds up to 1073741825"),
        ([0, 1, 2], [4, -1], "holds the length -1"),
        ([0, 1, 2], [1, 1], "adds up to 2"),
        ([0, 1, 2], [], "adds up to 0"),
    ],
)
def test_bad_ids_and_lengths_are_never_read_through(ids, lengths, message, kernels):
    table, good = np.ones((9, 4), np.float32), (np.int64([0, 1, 1]), np.int32([1, 2]))
    graph = graphs.traced(graphs.update, table, *good, fixed=[0])
    executable = on_gpu(graph)
    with pytest.raises(DataError, match=message):
        executable((table, np.int64(ids), np.int32(lengths)))
    assert (table == 1).all()
    assert_agrees(executable, graph, (table, *good))


@pytest.mark.parametrize("shows_ids", [False, True])
def test_several_tables_share_one_sort(shows_ids, kernels, monkeypatch):
    monkeypatch.setattr(
        pytest.importorskip("layermodel.runtime.cuda.kernels.grouping"), "_SORTED_BY_ONE_PROGRAM", 2
    )

    def update_both(a, b, ids_a, lengths_a, ids_b, lengths_b):
        pooled = graphs.update(a, ids_a, lengths_a) + graphs.update(b, ids_b, lengths_b)
        return pooled + [ops.unique(ids)[0] for ids in (ids_a, ids_b) if shows_ids]

    ids = (np.int64([8, 2, 8, 0, 2]), np.int32([2, 3]), np.int64([5, 0, 5, 5, 1, 0]), np.int32([6, 0]))
    arrays = graphs.normal(9, 4), graphs.normal(6, 4), *ids
    graph = graphs.traced(update_both, *arrays, fixed=[0, 1])
    executable = on_gpu(graph)
    sorts = [b for b in executable.stages[0].whole.plan.reads if hasattr(b.kernel, "in_order")]
    assert [(len(b.calls), b.kernel.in_order) for b in sorts] == [(2, shows_ids)]
    assert_agrees(executable, graph, arrays)


def test_float32_products_keep_float32s_precision(kernels):
    a, b = graphs.normal(64, 512), graphs.normal(512, 32)
    got, exact = (
        on_gpu(graphs.traced(lambda a, b: [a @ b], a, b, fixed=[1]))((a, b))["y0"],
        a.astype(float) @ b,
    )
    assert np.linalg.norm(got - exact) < 1e-6 * np.linalg.norm(exact)


def test_nodes_without_a_kernel_run_between_those_that_have_one(kernels):
    graph, arrays = graphs.partly_covered()
    executable = on_gpu(graph)
    assert {"ArgSort", "NonZero", "Pool"} <= {node.op.name for node in executable.array_nodes}
    assert len(executable.stages[0].segments) > 2
    assert_agrees(executable, graph, arrays)


@pytest.mark.parametrize(
    "seeds", [[], pytest.param(range(20), marks=pytest.mark.slow)], ids=["samples", "random"]
)
def test_every_kernel_compiles_for_sm_90(seeds, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    command = [sys.executable, "-m", "tests.cuda.compile_kernels", *map(str, seeds)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {
        *("mapping", "reduction", "pooling", "product", "offsets", "item_rows", "running_total"),
        *("ids_as_keys", "first_positions_as_keys", "count_groups", "write_groups", "pass_numbers"),
    }


def test_arrays_of_other_types_are_declined(kernels):
    a, b = np.ones((4, 2), np.float32), np.ones(8, np.float32)
    executable = on_gpu(graphs.traced(lambda a, b: [ops.reshape(a, [a.size]) + b], a, b))
    assert executable((a[:3], b[:6]))["y0"].tolist() == [2] * 6
    for arrays in [(a, b[:6]), (a.T, b), (a, b[:, None]), (a, b.astype(np.float64)), (a, b.tolist()), (a,)]:
        assert executable(arrays) is None


def test_groups_whose_count_is_tied_to_a_size_get_no_kernel(kernels):
    ids, per_group = np.int64([4, 9, 4]), np.int64([1, 2])
    graph = graphs.traced(lambda ids, x: [ops.unique(ids)[0] + x], ids, per_group, fixed=[1])
    executable = on_gpu(graph)
    assert [node.op.name for node in executable.array_nodes] == ["GroupIds"]
    assert_agrees(executable, graph, (ids, per_group))
