import numpy as np

from layermodel import LayerModelHelper, Trainer, optimizers, schema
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
