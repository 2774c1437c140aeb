"""Placing tables and making their shards, which needs no second process."""

import tracemalloc

import numpy as np
import pytest

from benchmarks.workloads import CRITEO_KAGGLE_ROWS
from layermodel import instantiator, optimizers, regularizers
from layermodel.errors import ModelError
from layermodel.layers import Tags
from layermodel.ops.primitives import random
from layermodel.runtime.program import Program
from layermodel.training.distributed.planner import Table, plan
from layermodel.training.distributed.tables import initialise
from tests.distributed import models


def shards_of(model, rank, processes):
    init_net, net = instantiator.generate_training_nets(model)
    init_net.Proto().device_option.random_seed = 3
    return init_net, *initialise(model, init_net, [net], rank, processes)


@pytest.mark.parametrize("processes", [2, 3, 8, 64])
def test_the_plan_is_nearly_even(processes):
    owners = plan([Table(rows, 1) for rows in CRITEO_KAGGLE_ROWS], processes)
    for process in range(processes):
        shares = np.array([1 / processes if owner is None else owner == process for owner in owners])
        assert shares @ CRITEO_KAGGLE_ROWS <= 1.15 * sum(CRITEO_KAGGLE_ROWS) / processes
        assert shares.sum() <= 1.5 * len(owners) / processes


def test_tables_stay_whole_where_they_can_and_demands_hold():
    assert plan([Table(10, 1), Table(10, 1)], 2) == [0, 1]
    assert plan([Table(100, 1)], 2) == [None]
    assert plan([Table(100, 1, split=False), Table(1, 1, split=True)], 2) == [0, None]


@pytest.mark.parametrize(
    ("fill", "arguments"), [("UniformFill", {}), ("GaussianFill", {}), ("ConstantFill", {"value": 0.5})]
)
def test_a_shard_has_the_tables_bits_and_is_made_without_it(monkeypatch, fill, arguments):
    monkeypatch.setitem(models.ROWS, "one", 200_003)
    model, x = models.new_model(optimizers.AdagradOptimizer(rowWise=True))
    models.finish(model, [model.SparseLookup(x.one, [32], name="one", weight_init=(fill, arguments))])
    tracemalloc.start()
    try:
        init_net, state, _ = shards_of(model, 1, 3)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    whole = Program(init_net, executor="array").run(())["one/w"]
    np.testing.assert_array_equal(state["one/w"], whole[1::3])
    assert peak < 0.6 * whole.nbytes


def test_random_numbers_past_four_billion_positions():
    start = (1 << 32) - 2
    expected = [*random.fractions(7, start, start + 2), *random.fractions(7, start + 2, start + 4)]
    assert random.fractions_at(7, np.arange(start, start + 4)).tolist() == expected


def test_tags_that_cannot_hold_are_refused():
    with pytest.raises(ModelError, match="tagged SPARSE_SHARDED, but the model also uses it as a whole"):
        shards_of(models.plain(models.SPLIT, regularizer=regularizers.L2Norm(0.1)), 0, 2)
    with Tags([models.WHOLE]):
        model = models.plain(models.SPLIT)
    with pytest.raises(ModelError, match="tagged both"):
        shards_of(model, 0, 2)
