import numpy as np
import pytest

from layermodel import LayerModelHelper, Predictor, Trainer, instantiator, optimizers, schema, workspace
from layermodel.interop import tensorflow
from tests.interop.tensorflow.graphs import FIXTURES, recorded


def test_a_saved_model_is_fine_tuned_inside_a_layer_model():
    folder = FIXTURES / "saved_model_ranker"
    features = schema.Struct(
        ("dense", schema.Scalar((np.float32, (4,)))), ("ids", schema.Scalar((np.int64, (3,))))
    )
    model = LayerModelHelper("tuned", features, schema.Struct(("label", schema.Scalar(np.float32))))
    model.default_optimizer = optimizers.AdagradOptimizer(alpha=0.1)
    score = model.Imported(model.input_feature_schema, *tensorflow.to_nets(folder / "saved_model"))
    model.output_schema = schema.Struct(("score", score))
    model.loss = model.BatchMSELoss(
        schema.Struct(("label", model.trainer_extra_schema.label), ("prediction", score))
    )
    inputs, expected = recorded(folder, 1)
    batch = {name.removesuffix(":0"): x for name, x in inputs.items()}
    labels = (expected["prob:0"][:, 0] < np.median(expected["prob:0"])).astype(np.float32)
    trainer = Trainer(model)
    trainer.fit(batch | {"label": labels}, epochs=100)
    np.testing.assert_allclose(trainer.predictor().run(batch)[0].ravel(), labels, atol=0.2)


@pytest.mark.parametrize("own_record", [False, True])
def test_a_frozen_graphs_inputs_go_by_their_node_or_by_the_nets_own_record(own_record):
    init_net, predict_net = tensorflow.to_nets(FIXTURES / "keras_mlp/model.pb")
    features = predict_net.input_record() if own_record else schema.Struct(("x", (np.float32, (12,))))
    model = LayerModelHelper("host", features, schema.Struct())
    model.output_schema = model.Imported(model.input_feature_schema, init_net, predict_net)
    workspace.RunNetOnce(model.param_init_net)
    inputs, expected = recorded(FIXTURES / "keras_mlp")
    (found,) = Predictor.from_net(instantiator.generate_predict_net(model)).run([inputs["x:0"]])
    np.testing.assert_allclose(found, expected["Identity:0"], atol=1e-5)
