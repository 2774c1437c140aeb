"""Caffe2's faults in layers and the model helper, numbered as in docs/porting.md."""

import numpy as np
import pytest

from layermodel import LayerModelHelper, ParameterSharing, instantiator, optimizers, regularizers, schema
from layermodel.errors import ArgumentError, ModelError
from layermodel.layers import Tags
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

TABLE = np.float32([[1, -2], [3, -4], [0.5, 0.25]])


def softplus(z):
    return np.logaddexp(0, z)


def variable(model, inputs, values):
    """A record whose one row is a trainable vector, `add_bias/b`, when x is fed zeros."""
    return model.AddBias(inputs.x, bias_init=np.float32(values))


@pytest.mark.parametrize("variant", ["focal", "log_variance", "column_weight"])
def test_f3_logistic_loss_works_row_by_row(variant):
    model, inputs = new_model(logit=dense(1), label=number(), log_variance=number(), weight=dense(1))
    z, y, s, w = np.float32([[1, -2, 0.5], [1, 0, 0], [0.3, -1, 2], [2, 0, 0.5]])
    plain, p = softplus(z) - y * z, 1 / (1 + np.exp(-z))
    more, settings, rows = {
        "focal": ([], {"focal_gamma": 2}, plain * (y + p - 2 * y * p) ** 2),
        "log_variance": (["log_variance"], {}, (np.exp(-s) * plain + s) / 2),
        "column_weight": (["weight"], {}, plain * w),
    }[variant]
    session = Session(model, loss=model.BatchLRLoss(inputs[["logit", "label", *more]], **settings))
    close(session.evaluate(logit=z[:, None], label=y, log_variance=s, weight=w[:, None])["loss"], rows.mean())


def test_f4_pow_beside_a_second_consumer_has_the_right_gradient():
    model, inputs = new_model(x=dense(3))
    x = variable(model, inputs, [1, 2, 3])
    model.loss = model.SumElements(model.Add([model.Pow(x, exponent=2.0), model.Scale(x, scale=10.0)]))
    Session(model, out=x).train(x=[[0, 0, 0]])
    close([1, 2, 3] - fetch("add_bias/b"), [12, 14, 16])


def test_f4_arc_cosine_of_order_two_has_the_right_gradient():
    model, inputs = new_model(x=dense(2))
    given = {"weight_init": np.eye(2), "bias_init": np.zeros(2)}
    features = model.ArcCosineFeatureMap(variable(model, inputs, [3, -1]), 2, s=2, **given)
    model.loss = model.SumElements(features)
    Session(model, out=features).train(x=[[0, 0]])
    close([3, -1] - fetch("add_bias/b"), [6, 0])


def test_f5_an_unused_part_of_a_split_gets_no_gradient():
    model, inputs = new_model(x=dense(3))
    parts = model.Split(variable(model, inputs, [0, 0, 0]), split=[1, 2])
    model.loss = model.SumElements(parts[1])
    Session(model, out=parts[0]).train(x=[[0, 0, 0]])
    close(fetch("add_bias/b"), [0, -1, -1])


def test_f6_cosine_similarity_normalises_each_embedding():
    model, inputs = new_model(all_embeddings=dense(3, 2))
    session = Session(model, out=model.PairwiseSimilarity(inputs, 9, "cosine_similarity"))
    out = session.predict(all_embeddings=[[[3, 4], [10, 0], [0, 0]]])["out"]
    close(out, [[1, 0.6, 0, 0.6, 1, 0, 0, 0, 0]])


def test_f10_max_pooling_shares_the_gradient_among_ties():
    model, inputs = new_model(ids=id_list(3))
    pooled = model.SparseLookup(inputs.ids, 2, "Max", weight_init=TABLE)
    model.loss = model.SumElements(pooled)
    Session(model, out=pooled).train(ids=lists([[1, 1]]))
    close(TABLE - fetch("sparse_lookup/w"), [[0, 0], [1, 1], [0, 0]])


def test_f11_a_split_fc_keeps_its_bias_settings_and_joins_the_last_axis():
    model, inputs = new_model(x=dense(3, 2))
    fills = ("ConstantFill", {"value": 1.0}), ("ConstantFill", {"value": 7.0})
    out = model.FC(inputs.x, 2, *fills, bias_optim=model.NoOptim, max_fc_size=2, axis=2)
    x = normal(1, 3, 2)
    close(Session(model, out=out).predict(x=x)["out"], np.repeat(x.sum(2, keepdims=True), 2, 2) + 7)
    assert model.param_to_optim["fc/b_sub_1"] is model.NoOptim


def test_f14_bpr_loss_stays_finite_and_exact():
    model, inputs = new_model(pos_prediction=number(), neg_prediction=schema.List(np.float32))
    session = Session(model, loss=model.BPRLoss(inputs), smooth=model.Softplus(inputs.pos_prediction))
    close(session.evaluate(pos_prediction=[100], neg_prediction=lists([[200]]))["loss"], 100)
    close(session.predict(pos_prediction=[100])["smooth"], [100])


def test_f14_soft_label_softmax_loss_does_not_saturate():
    model, inputs = new_model(prediction=dense(2), label=dense(2))
    session = Session(model, loss=model.BatchSoftmaxLoss(inputs, label_prob=True).loss)
    close(session.evaluate(prediction=[[200, 0]], label=[[0, 1]])["loss"], 200)


def test_f14_batch_norm_on_one_row_keeps_a_finite_variance():
    model, inputs = new_model(x=dense(2))
    close(Session(model, out=model.BatchNormalization(inputs.x)).train(x=[[5, -5]])["out"], [[0, 0]])
    close(fetch("batch_normalization/running_inv_var"), [1, 1])


def test_f15_evaluating_does_not_freeze_map_to_range():
    model, inputs = new_model(key=number(np.int64))
    session = Session(model, out=model.MapToRange(inputs.key, 10).indices)
    assert session.train(key=[50, 40, 50])["out"].tolist() == [1, 2, 1]
    assert session.evaluate(key=[40, 30])["out"].tolist() == [2, 0]
    assert session.train(key=[30, 40])["out"].tolist() == [3, 2]


def test_f15_eval_and_predict_change_no_state():
    model, inputs = new_model({"label": number()}, x=dense(2), key=number(np.int64))
    logit = model.FC(model.Dropout(model.BatchNormalization(inputs.x), dropout_for_eval=True), 1)
    example = struct(logit=logit, label=inputs.label)
    losses = model.BatchLRLoss(example, task_gamma=0.5), model.BatchLRLoss(example, homotopy_weighting=True)
    model.loss = model.HomotopyWeight(schema.Tuple(*losses), tags=Tags.EXCLUDE_FROM_PREDICTION)
    session = Session(
        model,
        numbered=model.MapToRange(inputs.key, 10).indices,
        window=model.LastNWindowCollector(inputs.x, 8).last_n,
        sample=model.ReservoirSampling(struct(data=inputs.x, object_id=inputs.key), 8).reservoir,
    )
    session.train(x=normal(3, 2), key=[1, 2, 3], label=[0, 1, 0])
    before = session.state()
    close(session.evaluate(x=normal(3, 2, seed=1), key=[4, 5, 6])["window"], normal(3, 2))
    close(session.predict()["sample"], normal(3, 2))
    np.testing.assert_equal(session.state(), before)


def test_f16_a_shared_parameter_keeps_its_first_settings():
    model, inputs = new_model(x=dense(1))
    penalty = regularizers.L2Norm(0.5)
    with ParameterSharing({"b": "a", "c": "a"}):
        model.FC(inputs.x, 1, ("ConstantFill", {"value": 2.0}), name="a", weight_reg=penalty)
        second = model.FC(inputs.x, 1, ("ConstantFill", {"value": 9.0}), name="b")
        with pytest.raises(ModelError, match="'a/w' has the regularizer"):
            model.FC(inputs.x, 1, name="c", weight_reg=regularizers.L1Norm(0.5))
    Session(model, out=second)
    close(fetch("a/w"), [[2]])
    assert model.param_to_reg["a/w"] is penalty


def test_f18_declared_types_are_true():
    counts = schema.Scalar((np.int64, (2,)))
    model, inputs = new_model(image=dense(5, 4, 3), ids=id_list(6), counts=counts)
    outputs = {
        "conv": model.Conv(inputs.image, 2, 3, 3, 2, 1),
        "positions": model.PositionWeighted(inputs.ids).position_weights,
        "joined": model.Concat([inputs.counts, inputs.counts]),
    }
    results = Session(model, **outputs).predict(
        image=normal(1, 5, 4, 3), ids=lists([[1, 2]]), counts=[[1, 2]]
    )
    for name, record in outputs.items():
        assert record.field_type() == np.dtype((results[name].dtype, results[name].shape[1:]))
    assert outputs["conv"].field_type().shape == (2, 4, 2)


def test_f20_adaptive_weight_trains_on_losses_without_axes():
    def trained(prepare):
        model, inputs = new_model({"label": number()}, rate=0.1, x=dense(2))
        heads = [model.FC(inputs.x, 1, np.float32([[k, 1]]), np.zeros(1)) for k in (1, -2)]
        losses = [model.BatchMSELoss(struct(prediction=head, label=inputs.label)) for head in heads]
        with Tags(Tags.EXCLUDE_FROM_PREDICTION):
            model.loss = model.AdaptiveWeight(schema.Tuple(*[prepare(model, loss) for loss in losses]))
        Session(model, out=heads[0]).train(x=normal(3, 2), label=[1, 0, 2])
        return fetch("adaptive_weight/mu"), fetch("fc/w")

    mu, w = trained(lambda model, loss: loss)
    assert mu.all()
    np.testing.assert_equal((mu, w), trained(lambda model, loss: model.ExpandDims(loss, dims=[0])))


@pytest.mark.parametrize("reducer", ["Max", "LogSumExp", "LogMeanExp"])
def test_f21_an_empty_row_pools_to_zeros(reducer):
    model, inputs = new_model(ids=id_list(3))
    session = Session(model, out=model.SparseLookup(inputs.ids, 2, reducer, TABLE))
    close(session.predict(ids=lists([[], [0], []]))["out"], [[0, 0], TABLE[0], [0, 0]])


def test_f23_a_parameter_that_does_not_reach_the_loss_stays_as_it_is():
    model, inputs = new_model(x=dense(2), ids=id_list(3))
    unused = model.SparseLookup(inputs.ids, 2, "Sum", TABLE, regularizer=regularizers.MaxNorm(1.0))
    model.loss = model.SumElements(variable(model, inputs, [0, 0]))
    Session(model, out=unused).train(x=[[0, 0]], ids=lists([[1]]))
    close(fetch("sparse_lookup/w"), TABLE)
    close(fetch("add_bias/b"), [-1, -1])


def test_f24_the_default_optimizer_may_be_set_after_the_layers():
    model = LayerModelHelper("late", struct(x=dense(1)), struct())
    model.loss = model.output_schema = model.SumElements(variable(model, model.input_feature_schema, [0]))
    with pytest.raises(ModelError, match="'add_bias/b' has no optimizer"):
        instantiator.generate_training_nets(model)
    model.default_optimizer = optimizers.SgdOptimizer(0.5)
    Session(model).train(x=[[0]])
    close(fetch("add_bias/b"), [-0.5])


def test_f26_generating_the_train_net_again_gives_the_same_loss():
    model, inputs = new_model(x=dense(1))
    out = model.FC(inputs.x, 1, np.float32([[2]]), np.zeros(1), weight_reg=regularizers.L2Norm(0.25))
    model.loss = model.output_schema = model.SumElements(out)
    for _ in range(3):
        Session(model).train(x=[[1]])
        close([fetch(blob).sum() for blob in model.loss.field_blobs()], [2, 1])
        close(fetch("fc/w"), [[0]])


def test_f27_the_softmax_is_predicted_without_labels():
    model, inputs = new_model({"label": number(np.int32)}, prediction=dense(2))
    outputs = Session(model, out=model.BatchSoftmaxLoss(inputs)).predict(prediction=[[0, np.log(3)]])
    assert list(outputs) == ["out:softmax"]
    close(outputs["out:softmax"], [[0.25, 0.75]])


def test_f28_weighted_mean_divides_by_the_scores():
    model, inputs = new_model(ids=scored_list(3))
    session = Session(model, out=model.SparseLookup(inputs.ids, 2, "WeightedMean", TABLE))
    close(session.predict(ids=([2], [0, 1], [1, 3]))["out"], [[2.5, -3.5]])


def test_f28_generic_features_are_refused_by_name():
    model, inputs = new_model(f=schema.Map(np.int32, np.float32))
    spec = schema.FeatureSpec("GENERIC_FEATURE", ["a"], [1])
    with pytest.raises(TypeError, match="'GENERIC_FEATURE', which is not supported"):
        model.FeatureSparseToDense(inputs, [("f", spec)])


def test_f30_a_misspelt_keyword_is_reported():
    model, inputs = new_model(x=dense(2))
    with pytest.raises(ArgumentError, match="FC has no argument 'wieght_optim'. Did you mean 'weight_optim'"):
        model.FC(inputs.x, 2, wieght_optim=model.NoOptim)
    with pytest.raises(ArgumentError, match="no argument 'alpah'. Did you mean 'alpha'"):
        model.LeakyRelu(inputs.x, alpah=0.1)


@pytest.mark.parametrize("seed", [0, 7])
def test_f30_a_stored_seed_is_applied(seed):
    def weights(seed):
        model, inputs = new_model(x=dense(4))
        model.store_seed(seed)
        Session(model, out=model.FC(inputs.x, 4))
        return fetch("fc/w").tolist()

    assert weights(seed) == weights(seed) != weights(seed + 1)
    assert weights(None) != weights(None)


def test_f31_reasonable_layer_calls_are_accepted():
    model, inputs = new_model({"label": dense(1)}, x=dense(2), ids=id_list(3))
    logit = model.FC(model.BatchNormalization(inputs.x, order="NHWC"), 1, np.zeros((1, 2)), np.zeros(1))
    model.loss = model.BatchLRLoss(struct(logit=logit, label=inputs.label))
    model.add_ad_hoc_plot_blob("fc/output")
    session = Session(model, pooled=model.SparseLookup(inputs.ids, (2, 3), "Sum"), loss=model.loss)
    outputs = session.train(x=normal(2, 2), ids=lists([[0], []]), label=[[1], [0]])
    assert outputs["pooled"].shape == (2, 2, 3)
    close(outputs["loss"], np.log(2))
    close(outputs["fc/output"], [[0], [0]])


def test_f31_the_output_may_be_a_scalar_or_be_missing_from_a_net():
    model, inputs = new_model(x=dense(1))
    model.output_schema = model.Negative(inputs.x, tags=Tags.EXCLUDE_FROM_PREDICTION)
    session = Session(model)
    close(session.train(x=[[1]])[""], [[-1]])
    assert session.predict_net.output_record().field_names() == []
    model.add_metric_field("twice", model.Scale(inputs.x, scale=2.0))
    assert list(Session(model).evaluate(x=[[1]])) == ["output", "twice"]
