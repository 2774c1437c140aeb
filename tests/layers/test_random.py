"""The distributions of random layers and of default initial values. Every model here is seeded."""

import numpy as np
import pytest

from layermodel import workspace
from layermodel.errors import DataError
from tests.model.support import (
    Session,
    close,
    dense,
    fetch,
    id_list,
    lists,
    new_model,
    normal,
    number,
    struct,
)


def assert_share(flags, probability):
    assert abs(np.mean(flags) - probability) < 5 * np.sqrt(probability * (1 - probability) / np.size(flags))


def assert_uniform(x, low, high):
    assert low <= x.min() and x.max() <= high
    for quarter in 0.25, 0.5, 0.75:
        assert_share(x < low + quarter * (high - low), quarter)


def assert_normal(x, deviation):
    for deviations, share in (-1, 0.158655), (0, 0.5), (2, 0.977250):
        assert_share(x < deviations * deviation, share)


def test_default_initial_values():
    model, inputs = new_model(x=dense(16), ids=id_list(400), image=dense(3, 3, 4))
    model.FC(inputs.x, 2000, uniform_weight_init_scale_numerator=4)
    model.FCWithoutBias(inputs.x, 200)
    model.SparseLookup(inputs.ids, 10, "Sum")
    model.Conv(inputs.image, 100, 3, 3, 1, 1)
    model.ArcCosineFeatureMap(inputs.x, 2000, scale=2, name="arc")
    model.SemiRandomFeatures(inputs.x, 200, scale_learned=8, set_weight_as_global_constant=True, name="semi")
    Session(model, out=inputs.x)
    bounds = {
        "fc/w": 0.5,
        "fc/b": 0.5,
        "fc_without_bias/w": 0.25,
        "sparse_lookup/w": 0.05,
        "arc/random_b": 0.25,
    }
    for name, bound in (bounds | {"conv/conv_kernel": (3 / 36) ** 0.5}).items():
        assert_uniform(fetch(name), -bound, bound)
    for name, deviation in {"arc/random_w": 0.5, "semi_fixed_rand_W": 0.25, "semi/learned_w": 2}.items():
        assert_normal(fetch(name), deviation)


def test_random_fourier_features_approximate_a_gaussian_kernel():
    model, inputs = new_model(x=dense(3))
    x = normal(4, 3)
    features = Session(model, out=model.RandomFourierFeatures(inputs.x, 20_000, 2.0)).predict(x=x)["out"]
    close(features @ features.T, np.exp(-((x[:, None] - x) ** 2).sum(2) / (2 * 2.0**2)), 0.03)


def test_dropout(executor):
    model, inputs = new_model(x=dense(50))
    out = model.Dropout(inputs.x, ratio=0.2)
    model.loss = model.SumElements(out)
    session = Session(model, out=out, always=model.Dropout(inputs.x, ratio=0.2, dropout_for_eval=True))
    first, gradient, second = (
        session.train(x=np.ones((200, 50), np.float32)),
        fetch("x_grad"),
        session.train(),
    )
    assert set(first["out"].flat) == {0, 1.25}
    close(gradient, first["out"])
    assert_share(first["out"] == 0, 0.2)
    for other in second["out"], first["always"]:  # independent of the next step, and of another layer
        assert_share((first["out"] == 0) & (other == 0), 0.04)
    predicted = session.predict()
    assert (predicted["out"] == 1).all()
    assert_share(predicted["always"] == 0, 0.2)


def test_sparse_dropout_uses_each_nets_probability():
    model, inputs = new_model(ids=id_list(9))
    rows = model.SparseDropoutWithReplacement(inputs.ids, 0.3, 0.6, 0, 8)
    items = model.SparseItemwiseDropoutWithReplacement(inputs.ids, 0.3, 0.6, 0, 8)
    session = Session(model, out=struct(rows=rows, items=items))
    for run, probability in (session.train, 0.3), (session.evaluate, 0.6):
        row_lengths, row_ids, item_lengths, item_ids = run(ids=lists([[1, 2]] * 3000)).values()
        assert {tuple(row) for row in np.split(row_ids, np.cumsum(row_lengths)[:-1])} == {(1, 2), (8,)}
        assert_share(row_lengths == 1, probability)
        assert (item_lengths == 2).all()
        assert_share(item_ids == 8, probability)
    assert all(8 not in leaf for leaf in session.predict().values())


def test_bootstrap_heads_draw_their_own_rows_with_replacement():
    model, inputs = new_model(x=dense(1))
    session = Session(model, out=model.FCWithBootstrap(inputs.x, 1, 2, np.ones((1, 1)), np.zeros(1)))
    rows, preds, other_rows, _ = session.train(x=np.arange(4000, dtype=np.float32)[:, None]).values()
    assert_uniform(rows, 0, 3999)
    assert_share(np.isin(np.arange(4000), rows), 1 - 1 / np.e)
    assert np.mean(rows == other_rows) < 0.01
    close(preds[:, 0], rows)
    assert session.predict(x=[[5], [6]])["out:bootstrap_iteration_1/indices"].tolist() == [0, 1]


def test_uniform_sampling_adds_distinct_other_ids():
    model, inputs = new_model(ids=number(np.int32))
    session = Session(model, out=model.UniformSampling(inputs.ids, 5, 12).samples)
    samples = np.array([session.train(ids=[7, 2])["out"] for _ in range(400)])
    assert samples.shape == (400, 5) and (samples[:, :2] == [7, 2]).all()
    assert all(len(set(row)) == 5 for row in samples)
    for other in set(range(12)) - {7, 2}:
        assert_share((samples == other).any(1), 0.3)
    assert session.train(ids=[4, 3, 2, 1, 0])["out"].tolist() == [4, 3, 2, 1, 0]
    for bad, message in ([0, 1, 2, 3, 4, 5], "up to 5 ids"), ([12], "holds 12"):
        with pytest.raises(DataError, match=message):
            session.train(ids=bad)


def test_the_reservoir_is_a_uniform_sample_of_all_batches():
    model, inputs = new_model(data=number())
    session = Session(model, out=model.ReservoirSampling(inputs, 1000))
    for batch in np.split(np.arange(9000, dtype=np.float32), 15):
        outputs = session.train(data=batch)
    assert outputs["out:num_visited"] == 9000
    assert len(set(outputs["out:reservoir"])) == 1000
    assert_uniform(outputs["out:reservoir"], 0, 9000)


def test_the_reservoir_holds_an_object_once():
    model, inputs = new_model(data=number(), object_id=number(np.int64))
    session = Session(model, out=model.ReservoirSampling(inputs, 5).reservoir)
    session.train(data=[1, 2, 3], object_id=[10, 20, 10])
    assert session.train(data=[4, 5], object_id=[20, 30])["out"].tolist() == [1, 2, 5]


def start_run(seed):
    workspace.ResetWorkspace()
    model, inputs = new_model({"label": number()}, rate=0.1, x=dense(4), ids=id_list(9))
    model.store_seed(seed)
    pooled = model.SparseLookup(
        model.SparseItemwiseDropoutWithReplacement(inputs.ids, 0.5, 0, 0, 0), 4, "Sum"
    )
    logit = model.FC(model.Dropout(model.Concat([inputs.x, pooled])), 1)
    model.loss = model.BatchLRLoss(struct(logit=logit, label=inputs.label))
    return Session(model, keep=[], logit=logit)


def train(session, steps):
    for _ in range(steps):
        session.train(x=normal(3, 4), ids=lists([[1, 2], [3], [4, 5, 6]]), label=[1, 0, 1])
    return session.state()


def test_a_seed_repeats_a_run_exactly(executor):
    first = train(start_run(0), 4)
    np.testing.assert_equal(train(start_run(0), 4), first)
    assert not np.array_equal(train(start_run(1), 4)["fc/w"], first["fc/w"])


def test_the_blobs_of_the_init_net_are_enough_to_resume(executor):
    halfway, resumed = train(start_run(0), 2), start_run(0)
    for name, array in halfway.items():
        workspace.FeedBlob(name, array)
    np.testing.assert_equal(train(resumed, 2), train(start_run(0), 4))
