"""Shapes, arguments and mistakes that no recorded case has."""

import numpy as np
import pytest

from layermodel import layers, regularizers, schema
from layermodel.errors import DataError, LayerModelError
from layermodel.model.registry import REGISTERED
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
    scored_list,
    struct,
)


def test_all_of_caffe2s_layers_are_registered():
    registered = {name for name in layers.__all__ if REGISTERED.get(name) is getattr(layers, name)}
    assert len(registered - {"Imported"}) == 42


def test_fc_that_is_transposed_clipped_and_split():
    model, inputs = new_model(x=dense(2, 3, 2))
    out = model.FC(inputs.x, 5, axis=2, transposed=True, clip_param=(None, 0.1), max_fc_size=13)
    session, x = Session(model, out=out), normal(4, 2, 3, 2)
    w, b = (np.concatenate([fetch(f"fc/{name}_sub_{i}") for i in range(3)], -1) for name in "wb")
    close(session.predict(x=x)["out"], x.reshape(4, 2, 6) @ np.minimum(w, 0.1) + np.minimum(b, 0.1))


def test_whole_numbers_serve_as_initial_weights():
    model, inputs = new_model(x=dense(2))
    out = model.FC(inputs.x, 2, np.eye(2, dtype=int), ("ConstantFill", {"value": 1}))
    close(Session(model, out=out).predict(x=[[3, 4]])["out"], [[4, 5]])


def test_one_id_per_row_is_hashed_and_looked_up():
    model, inputs = new_model(user=number(np.int64))
    table = normal(5, 2)
    out = model.SparseLookup(
        model.SparseFeatureHash(inputs.user, modulo=5, use_hashing=False), 2, weight_init=table
    )
    close(Session(model, out=out).predict(user=[-7, 4, (1 << 63) - 1])["out"], table[[3, 4, 2]])


def test_one_id_per_row_may_be_a_column():
    model, inputs = new_model(user=schema.Scalar((np.int64, (1,)), metadata=schema.Metadata(5)))
    table = normal(5, 2)
    out = model.SparseLookup(inputs.user, 2, weight_init=table)
    close(Session(model, out=out).predict(user=[[4], [0]])["out"], table[[4, 0]])


def test_evicted_rows_start_afresh_from_a_whole_number():
    model, inputs = new_model(ids=schema.ListWithEvicted(number(np.int64, 5)))
    out = model.SparseLookup(inputs.ids, 2, "Sum", ("ConstantFill", {"value": 3}))
    close(Session(model, out=out).train(ids=([1], [1], [1]))["out"], [[3, 3]])


def test_a_frozen_parameter_is_not_moved_by_its_regularizer():
    model, inputs = new_model(ids=id_list(1))
    table, decay = np.float32([[3, 4]]), regularizers.SparseL2Norm(0.5)
    model.loss = model.SumElements(
        model.SparseLookup(inputs.ids, 2, "Sum", table, model.NoOptim, regularizer=decay)
    )
    Session(model, loss=model.loss).train(ids=lists([[0]]))
    close(fetch("sparse_lookup/w"), table)


def test_evicted_ids_are_hashed_with_the_others():
    model, inputs = new_model(ids=schema.ListWithEvicted(np.int64))
    table = normal(5, 2)
    out = model.SparseLookup(model.SparseFeatureHash(inputs.ids, modulo=5), 2, "Sum", table)
    pooled = Session(model, out=out).train(ids=([1], [123456], [123456]))["out"]
    close(pooled, [fetch("sparse_lookup/reinit_vec")])


def test_hashing_takes_its_size_from_the_metadata_and_leaves_the_input_alone():
    specs = schema.FeatureSpec(desired_hash_size=7)
    model, inputs = new_model(
        ids=schema.List(schema.Scalar(np.int64, metadata=schema.Metadata(99, None, specs)))
    )
    assert layers.get_categorical_limit(model.SparseFeatureHash(inputs.ids)) == 7
    assert layers.get_categorical_limit(inputs.ids) == 99


def test_sqrt_pooling_of_matrices_and_empty_lists():
    model, inputs = new_model(ids=id_list(3))
    table = normal(3, 2, 2)
    session = Session(model, out=model.SparseLookup(inputs.ids, [2, 2], "Sqrt", table))
    close(
        session.predict(ids=lists([[], [0, 2, 2, 1]]))["out"], [0 * table[0], table[[0, 2, 2, 1]].sum(0) / 2]
    )


def test_a_list_longer_than_its_position_weights_is_refused():
    model, inputs = new_model(ids=id_list(2))
    session = Session(model, out=model.PositionWeighted(inputs.ids))
    with pytest.raises(DataError, match="'ids:lengths' holds 3 .* up to 2 items"):
        session.predict(ids=lists([[0], [1, 1, 1]]))


def test_map_to_range_refuses_more_keys_than_it_has_room_for():
    model, inputs = new_model(key=number(np.int32))
    numbered = model.MapToRange(inputs.key, 3).indices
    session = Session(model, numbered=numbered, embedded=model.SparseLookup(numbered, 2))
    assert session.train(key=[9, 8])["numbered"].tolist() == [1, 2]
    with pytest.raises(DataError, match="'key' holds 7"):
        session.train(key=[8, 7])


def test_the_window_wraps_around_and_takes_a_batch_larger_than_itself():
    model, inputs = new_model(x=number(np.int64))
    session = Session(model, out=model.LastNWindowCollector(inputs.x, 3).last_n)
    windows = [session.train(x=batch)["out"].tolist() for batch in ([1, 2], [3, 4], [5, 6, 7, 8])]
    assert windows == [[1, 2], [4, 2, 3], [6, 7, 8]]


def test_concat_moves_feature_indices_along():
    def with_columns(width, columns):
        metadata = schema.Metadata(feature_specs=schema.FeatureSpec(feature_to_index=columns))
        return schema.Scalar((np.float32, (width,)), metadata=metadata)

    model, inputs = new_model(a=with_columns(2, {1: [0, 1]}), b=dense(3), c=with_columns(2, {1: [0], 2: [1]}))
    assert model.Concat(inputs).metadata.feature_specs.feature_to_index == {1: [0, 1, 5], 2: [6]}


@pytest.mark.parametrize("kind", [list, np.array])
def test_sparse_to_dense_reports_the_features_it_reads(kind):
    model, inputs = new_model(f=schema.Map(np.int32, np.float32))
    spec = schema.FeatureSpec("FLOAT", ["a", "b"], kind([4, 2]))
    assert model.FeatureSparseToDense(inputs, [("f", spec)]).f.metadata.feature_specs is spec
    assert model.layers[0].get_accessed_features() == {"f": [layers.AccessedFeatures("FLOAT", {2, 4})]}


def test_all_stages_of_the_logistic_loss_at_once():
    model, inputs = new_model(logit=dense(1), label=number(np.bool_), weight=number(), log_variance=dense(1))
    loss = model.BatchLRLoss(
        inputs,
        average_loss=False,
        jsd_weight=0.3,
        pos_label_target=0.9,
        neg_label_target=0.2,
        uncertainty_penalty=0.5,
        focal_gamma=1.5,
        task_gamma=0.5,
    )
    z, s, w, y = normal(3), normal(3, seed=1), np.float32([1, 2, 3]), np.float32([0.9, 0.2, 0.9])
    session, p = Session(model, loss=loss), 1 / (1 + np.exp(-z))
    session.train(logit=z[:, None], label=y > 0.5, weight=w, log_variance=s[:, None])

    def entropy(q):
        return -q * np.log(q) - (1 - q) * np.log(1 - q)

    rows = (np.logaddexp(0, z) - y * z) * (y + p - 2 * y * p) ** 1.5 * 0.5**2
    rows = 0.7 * rows + 0.3 * (entropy((p + y) / 2) - entropy(p) / 2 - entropy(y) / 2)
    expected = (w * (np.exp(-s) * rows + 0.5 * s) / 2).sum()
    close(session.train()["loss"], expected)
    close(session.evaluate()["loss"], expected)


@pytest.mark.parametrize("settings", [{"focal_gamma": 0.5}, {"jsd_weight": 0.5}])
def test_a_saturated_prediction_has_a_finite_gradient(settings):
    model, inputs = new_model(x=dense(1), label=number())
    model.loss = model.BatchLRLoss(
        struct(logit=model.AddBias(inputs.x, np.zeros(1)), label=inputs.label), **settings
    )
    close(Session(model, loss=model.loss).train(x=[[200], [-200]], label=[1, 0])["loss"], 0)
    close(fetch("add_bias/b"), [0])


def test_weights_count_in_the_losses_that_caffe2_left_unweighted():
    fields = {"pos_prediction": number(), "neg_prediction": schema.List(np.float32), "weight": number()}
    model, inputs = new_model(prediction=dense(2), label=dense(2), **fields)
    session = Session(
        model,
        labels=model.BatchSigmoidCrossEntropyLoss(inputs[["prediction", "label", "weight"]]),
        margin=model.MarginRankLoss(inputs[list(fields)], margin=1),
    )
    outputs = session.evaluate(
        prediction=[[0, 0], [9, 9]],
        label=[[1, 0], [0, 0]],
        weight=[4, 0],
        pos_prediction=[1, 0],
        neg_prediction=lists([[0.5, 2], [7]]),
    )
    close([outputs["labels"], outputs["margin"]], [2 * np.log(2), 4 * 2.5])


@pytest.mark.parametrize(("label", "message"), [(3, "holds 3"), (-1, "holds -1"), (0.5, "holds 0.5")])
def test_a_label_that_is_no_class_is_refused(label, message):
    model, inputs = new_model(prediction=dense(3), label=number())
    session = Session(model, loss=model.BatchSoftmaxLoss(inputs).loss)
    with pytest.raises(DataError, match=f"'label'.* {message}"):
        session.evaluate(prediction=[[1, 2, 3]], label=[label])


def test_homotopy_weight_halves_and_quarters_on_time():
    model, inputs = new_model(first=number(), second=number())
    session = Session(model, out=model.HomotopyWeight(inputs, half_life=2, quad_life=6))
    shares = [session.train(first=[1], second=[0])["out"].item() for _ in range(6)]
    close([shares[1], shares[5]], [0.5, 0.25], 0.01)


def test_an_empty_batch_has_loss_zero_and_changes_no_parameter():
    model, inputs = new_model({"label": number()}, x=dense(2), ids=id_list(3))
    hidden = model.Concat([model.SparseLookup(inputs.ids, 2, "Mean"), model.LayerNormalization(inputs.x)])
    logit = model.FC(model.BatchNormalization(hidden), 1)
    model.loss = model.BatchLRLoss(struct(logit=logit, label=inputs.label))
    session = Session(model, loss=model.loss)
    before = {blob: fetch(blob) for blob in model.params}
    assert session.train(x=normal(0, 2), ids=lists([]), label=[])["loss"] == 0
    np.testing.assert_equal({blob: fetch(blob) for blob in model.params}, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, f: m.FC(np.zeros((2, 2)), 2), "takes a record"),
        (lambda m, f: m.FC(f.x, 2.5), "output_dims is 2.5"),
        (lambda m, f: m.FC(f.x, 2, max_fc_size=1), "needs 2 weights"),
        (lambda m, f: m.FC(f.x, 2, ("GaussianFill", {"sdt": 1.0})), "Did you mean 'std'"),
        (lambda m, f: m.FC(f.ids.items, 2), "takes float32, not int64. Use model.Cast"),
        (lambda m, f: m.FC(f.x, 2, weight_optim=regularizers.L2Norm(1)), "class in layermodel.optimizers"),
        (lambda m, f: m.Sum(f.x, f.y), r"List the inputs: model.Sum\(\[a, b\]\)"),
        (lambda m, f: m.Dropout(f.x, 0.2), "got 0.2 as its name"),
        (lambda m, f: m.Concat([f.x, f.ids]), "Struct of 1 or more Scalars"),
        (lambda m, f: m.Concat([f.x, f.x], axis=0, add_axis=1), "cannot come before the batch"),
        (lambda m, f: m.Split(f.x, split=[1, 2]), "must add up to 2"),
        (lambda m, f: m.SparseLookup(f.x, 2, "Sum"), r"Expected schema.List.* float32\[2\]"),
        (lambda m, f: m.SparseLookup(f.unlimited, 2, "Sum"), "'unlimited:values' needs a categorical_limit"),
        (lambda m, f: m.SparseLookup(f.ids, 2, "sum"), "Did you mean 'Sum'"),
        (lambda m, f: m.SparseLookup(f.scored, 2, "Max"), "with scores have no reducer 'Max'"),
        (lambda m, f: m.SparseLookup(f.ids, 2, "PositionWeighted"), "without scores have no reducer"),
        (lambda m, f: m.SparseFeatureHash(f.ids, use_divide_mod=True, divisor=2), "use_hashing=False"),
        (lambda m, f: m.BatchLRLoss(struct(logit=f.x, label=f.y)), "'logit' must hold one number per row"),
        (lambda m, f: m.BatchLRLoss(struct(logit=f.y, label=f.y, weights=f.y)), "Did you mean 'weight'"),
        (lambda m, f: m.PairwiseSimilarity(struct(all_embeddings=f.stack), 3), "there are 4 pairs"),
        (lambda m, f: m.PairwiseSimilarity(struct(all_embeddings=f.stack), 4, "l2"), "no similarity 'l2'"),
        (lambda m, f: m.Conv(f.x, 1, 1, 1, 1, 1), "image with three axes"),
        (lambda m, f: m.AdaptiveWeight(struct(a=f.y), estimation_method="guess"), "'log_std' or 'inv_var'"),
        (lambda m, f: m.HomotopyWeight(struct(a=f.y, b=f.y), half_life=5, quad_life=9), "over twice"),
        (lambda m, f: m.SparseDropoutWithReplacement(f.ids, 0, 0, 0, 1), "not all are 0"),
        (lambda m, f: m.SamplingTrain(struct(input=f.x, indices=f.y), "AddBias", 2, False), "Use FC or"),
    ],
)
def test_a_mistake_is_refused_at_the_call(call, message):
    unlimited = schema.List(np.int64)
    model, inputs = new_model(
        x=dense(2), y=number(), stack=dense(2, 3), ids=id_list(3), scored=scored_list(3), unlimited=unlimited
    )
    with pytest.raises(LayerModelError, match=message):
        call(model, inputs)
    assert not model.layers
