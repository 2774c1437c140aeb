"""The distributions of random operators, and their seeds."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from layermodel import core
from layermodel.runtime.program import Program
from tests.ops.running import run
from tests.ops.samples import int32, int64

SHAPE = [200, 50, 3]
UNLIKELY = 1e-3  # the runs are seeded, so a test either always passes or never


@pytest.mark.parametrize(
    ("operator", "arguments", "distribution"),
    [
        ("UniformFill", {}, stats.uniform()),
        ("UniformFill", {"min": -3, "max": 1}, stats.uniform(-3, 4)),
        ("GaussianFill", {"mean": 2, "std": 0.5}, stats.norm(2, 0.5)),
        ("XavierFill", {}, stats.uniform(-np.sqrt(3 / 150), 2 * np.sqrt(3 / 150))),
        ("MSRAFill", {}, stats.norm(0, np.sqrt(2 / 600))),
    ],
)
def test_distribution(operator, arguments, distribution):
    x = run(operator, shape=SHAPE, **arguments)
    assert (x.dtype, list(x.shape)) == (np.float32, SHAPE)
    assert stats.kstest(x.ravel(), distribution.cdf).pvalue > UNLIKELY
    for lag in (1, 2, 3, 150, 1024):
        assert stats.pearsonr(x.ravel()[lag:], x.ravel()[:-lag]).pvalue > UNLIKELY


def test_integers_include_both_ends():
    values, counts = np.unique(run("UniformIntFill", shape=SHAPE, min=-2, max=4), return_counts=True)
    assert_array_equal(values, range(-2, 5))
    assert stats.chisquare(counts).pvalue > UNLIKELY


def test_integers_reach_all_of_a_wide_range():
    x = run("UniformIntFill", shape=[30_000], min=-(2**31), max=2**31 - 1)
    assert stats.kstest(x, stats.uniform(-(2**31), 2**32).cdf).pvalue > UNLIKELY
    assert stats.chisquare(np.bincount(x % 16)).pvalue > UNLIKELY


def draws(operator, runs, inputs=(), seed=1, output="y", **arguments):
    net = core.Net("net")
    getattr(net, operator)([f"x{i}" for i in range(len(inputs))], output, random_seed=seed, **arguments)
    program = Program(net, executor="array")
    return np.array([program.run(tuple(inputs))[output].copy() for _ in range(runs)])


@pytest.mark.parametrize("count", [3, 8])
def test_unique_integers_are_distinct_uniform_and_avoid_the_given_ones(count):
    x = draws("UniqueUniformFill", 400, [int64(count), int32(4, 4, 11, 50)], input_as_shape=1, min=2, max=11)
    assert all(len(set(row)) == count for row in x)
    for sample in (x, x[:, 0], x[:, -1]):
        values, counts = np.unique(sample, return_counts=True)
        assert_array_equal(values, [2, 3, 5, 6, 7, 8, 9, 10])
        assert stats.chisquare(counts).pvalue > UNLIKELY


def test_unique_integers_can_exhaust_their_range():
    assert_array_equal(np.sort(run("UniqueUniformFill", shape=[3000], min=0, max=2999)), range(3000))


def test_a_seed_repeats_and_all_else_is_independent():
    first = draws("UniformFill", 2, shape=[5000])
    assert_array_equal(first, draws("UniformFill", 2, shape=[5000]))
    others = [draws("UniformFill", 1, shape=[5000], **other) for other in ({"seed": 2}, {"output": "z"})]
    assert_allclose(np.corrcoef(np.concatenate([first, *others])), np.eye(4), atol=0.05)


def test_without_a_seed_runs_differ():
    assert (
        draws("UniformFill", 1, seed=None, shape=[9]) != draws("UniformFill", 1, seed=None, shape=[9])
    ).any()


def test_dropout_keeps_the_mean():
    y, kept = run("Dropout", np.full(SHAPE, 3, np.float32), outputs=2, ratio=0.25)
    assert_allclose(y, 4 * kept)
    assert stats.binomtest(int(kept.sum()), kept.size, 0.75).pvalue > UNLIKELY


def test_sparse_dropout_replaces_whole_rows():
    lengths = np.tile(int32(2, 0, 3), 1000)
    before = np.split(np.arange(5000), np.cumsum(lengths)[:-1])
    ids, lengths = run(
        "SparseDropoutWithReplacement", np.arange(5000), lengths, outputs=2, ratio=0.3, replacement_value=-1
    )
    after = [row.tolist() for row in np.split(ids, np.cumsum(lengths)[:-1])]
    assert all(new in ([-1], old.tolist()) for old, new in zip(before, after, strict=True))
    assert stats.binomtest(after.count([-1]), 3000, 0.3).pvalue > UNLIKELY


def test_itemwise_dropout_replaces_single_ids():
    ids = run(
        "SparseItemwiseDropoutWithReplacement", np.arange(5000), int32(5000), ratio=0.3, replacement_value=-1
    )
    assert ((ids == -1) | (ids == np.arange(5000))).all()
    assert stats.binomtest(int(np.sum(ids == -1)), 5000, 0.3).pvalue > UNLIKELY


@pytest.mark.parametrize(
    "operator", ["ConstantFill", "UniformFill", "GaussianFill", "XavierFill", "MSRAFill"]
)
def test_filling_a_table_makes_no_second_one(operator):
    net = core.Net("init")
    getattr(net, operator)([], "table", shape=[1 << 17, 16])
    tracemalloc.start()
    try:
        table = Program(net, executor="array").run(())["table"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.25 * table.nbytes
