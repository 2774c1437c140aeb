"""Tables that are stored in float16, have evicted rows, or are too large."""

import tracemalloc

import numpy as np
import pytest

from layermodel import LayerModelHelper, Predictor, instantiator, ops, optimizers, schema, workspace
from layermodel.errors import ModelError
from layermodel.ops.half_precision import rounded_stochastically
from layermodel.ops.primitives.random import keys_from
from tests.runtime.graphs import both


def table_model(rows, optimizer, kind=schema.List, **options):
    ids = kind(schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=rows)))
    model = LayerModelHelper("table", schema.Struct(("ids", ids)), schema.Struct())
    pooled = model.SparseLookup(model.input_feature_schema.ids, [16], weight_optim=optimizer, **options)
    model.output_schema = schema.Struct(("pooled", pooled))
    model.loss = model.SumElements(model.Scale(pooled, 1, scale=1e-8), 1)
    return model


def start(model, *arrays):
    init_net, net = instantiator.generate_training_nets(model)
    workspace.RunNetOnce(init_net)
    schema.FeedRecord(model.input_feature_schema, list(arrays))
    return net, workspace.current().create_net(net, keep=[])


def test_stochastic_rounding_is_unbiased_and_keeps_exact_values():
    values = np.array(
        [0, 1, -2, 0.5, 65504, 1 + 2**-12, 1 - 2**-13, -3.14159, 1e-8, 3e-6, 1999.9], np.float32
    )

    def rounded(x):
        with keys_from(lambda: ops.constant(7, np.int64)):
            return rounded_stochastically(x)

    ((got, wanted),) = both(rounded, np.tile(values, (40_000, 1)))
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(got[:, :5], np.tile(values[:5], (40_000, 1)))
    assert [len(np.unique(column)) for column in got.T[5:]] == [2] * 6
    spacing = np.ptp(got[:, 5:].astype(np.float64), axis=0)
    assert (np.abs(got[:, 5:].mean(0, np.float64) - values[5:]) < 0.015 * spacing).all()


@pytest.mark.parametrize("reducer", ["Sum", "Mean", "None"])
def test_steps_far_below_the_spacing_of_float16_add_up(executor, reducer):
    ones = np.ones((500, 16), np.float16)
    model = table_model(
        500, optimizers.SgdOptimizer(2000.0), half_precision=True, weight_init=ones, reducer=reducer
    )
    model.store_seed(3)
    net, program = start(model, np.ones(500, np.int32), np.arange(500))
    workspace.RunNet(net, 100)
    table = workspace.FetchBlob("sparse_lookup/w")
    assert table.dtype == np.float16
    assert table.mean(dtype=np.float64) == pytest.approx(1 - 100 * 2e-5, abs=1e-4)
    if executor == "compiled":
        assert (
            program.executable_for([workspace.FetchBlob(name) for name in program.inputs]).array_nodes == []
        )
    (pooled,) = Predictor.from_net(instantiator.generate_predict_net(model)).run(
        [np.ones(1, np.int32), np.array([7])]
    )
    np.testing.assert_array_equal(pooled, table[7:8].astype(np.float32), strict=True)


def test_a_half_precision_table_keeps_float32_state():
    model = table_model(50, optimizers.AdagradOptimizer(rowWise=True), half_precision=True)
    net, _ = start(model, np.array([2], np.int32), np.array([4, 4]))
    workspace.RunNet(net)
    assert workspace.FetchBlob("sparse_lookup/w").dtype == np.float16
    assert workspace.FetchBlob("sparse_lookup/w_avg_squared_sum")[4] == pytest.approx(4e-16, rel=1e-5, abs=0)
    with pytest.raises(ModelError, match="half_precision needs float16"):
        table_model(50, None, half_precision=True, weight_init=("GaussianFill", {}))


def test_evicting_rows_does_not_copy_a_large_table(executor):
    model = table_model(200_000, optimizers.SgdOptimizer(1e8), schema.ListWithEvicted)
    net, _ = start(model, np.array([1, 1], np.int32), np.array([5, 9]), np.array([9, 11, 9]))
    before, fresh = workspace.FetchBlobs(["sparse_lookup/w", "sparse_lookup/reinit_vec"])
    workspace.RunNet(net)
    np.testing.assert_array_equal(workspace.FetchBlob(model.output_schema.pooled()), [before[5], fresh])
    before[[5, 9, 11]] = before[5] - 1, fresh - 1, fresh
    np.testing.assert_allclose(workspace.FetchBlob("sparse_lookup/w"), before, atol=1e-6)
    tracemalloc.start()
    workspace.RunNet(net)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < before.nbytes / 20


def test_a_model_too_large_for_memory_is_refused_with_its_size():
    init_net, _ = instantiator.generate_training_nets(table_model(10**12, optimizers.SgdOptimizer()))
    with pytest.raises(ModelError, match=r"needs 64,000.0 GB.*'sparse_lookup/w'"):
        workspace.RunNetOnce(init_net)
