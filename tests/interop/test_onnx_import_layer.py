"""An imported network inside a layer model."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from layermodel import LayerModelHelper, Predictor, instantiator, optimizers, schema, workspace
from layermodel.core import GradientSlice
from layermodel.errors import ModelError
from layermodel.interop import onnx
from tests.interop.onnx_import_models import assert_close, fixture, parsed, recorded
from tests.ops.samples import floats

RATE = 0.01


@pytest.fixture(autouse=True)
def array_executor(monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")


class Host:
    """A model whose loss is twice the sum of squares of the tower's first output, plus a bias of its own."""

    def __init__(self, source, feed, **options):
        fields = {name: schema.Scalar((x.dtype, x.shape[1:])) for name, x in feed.items()}
        record = schema.Tuple(*fields.values()) if "lengths" in fields else schema.Struct(*fields.items())
        self.model = model = LayerModelHelper("host", record, schema.Struct())
        model.default_optimizer = optimizers.SgdOptimizer(RATE)
        model.output_schema = model.Imported(
            model.input_feature_schema, *onnx.to_nets(source), name="t", **options
        )
        total = model.SumSqrElements(model.output_schema.all_scalars()[0])
        model.loss = model.Add([total, model.SumElements(model.AddBias(model.Reshape(total, shape=[1, 1])))])
        self.feed = list(feed.values())
        init_net, self.train_net = instantiator.generate_training_nets(model)
        workspace.RunNetOnce(init_net)
        schema.FeedRecord(model.input_feature_schema, self.feed)

    def predict(self):
        return Predictor.from_net(instantiator.generate_predict_net(self.model)).run(self.feed)

    def step(self):
        """The tower's weights that one step changes, each with its gradient."""
        before = {str(p.parameter): workspace.FetchBlob(p.parameter) for p in self.model.layers[0].params}
        workspace.RunNetOnce(self.train_net)
        changes = {name.removeprefix("t/"): old - workspace.FetchBlob(name) for name, old in before.items()}
        return {name: change / (2 * RATE) for name, change in changes.items() if change.any()}


@pytest.mark.parametrize(
    "name",
    [
        "bilstm_ranker",
        "dcn_v2",
        "deepfm",
        "din_attention",
        "dlrm",
        "dlrm_dynamo",
        "small_cnn",
        "transformer_ranker",
    ],
)
def test_a_tower_predicts_as_it_did_and_follows_its_gradient(name):
    feed, expected = recorded(name, 1)
    host, alone = Host(fixture(name), feed), onnx.load(fixture(name))
    assert_close(host.predict(), list(expected.values()))
    gradients, weights = host.step(), alone.model.parameters
    assert gradients.keys() >= {key for key, x in weights.items() if x.ndim > 1 and x.dtype == np.float32}
    assert not any("running" in key for key in gradients)
    norm = np.sqrt(sum(np.sum(g * g) for g in gradients.values()))

    def loss(distance):
        moved = {key: weights[key] + g * np.float32(distance / norm) for key, g in gradients.items()}
        return np.sum(onnx.load(fixture(name), inputs=moved).run(feed | moved)[0].astype(np.float64) ** 2)

    assert (loss(1e-3) - loss(-1e-3)) / 2e-3 == pytest.approx(norm, rel=0.02)


def test_tables_get_sparse_updates():
    host = Host(fixture("dlrm"), recorded("dlrm", 0)[0])
    net = instantiator.generate_eval_net(host.model)
    gradients = net.AddGradientOperators(host.model.loss)
    assert isinstance(gradients["t/tables.0.weight"], GradientSlice)


def test_all_or_some_weights_can_be_frozen():
    feed, _ = recorded("dlrm", 1)
    assert Host(fixture("dlrm"), feed, trainable=False).step() == {}
    assert Host(fixture("dlrm"), feed, trainable=["top.2.bias"]).step().keys() == {"top.2.bias"}
    with pytest.raises(ModelError, match="no weight 'top.2.bais' to train. Did you mean 'top.2.bias'"):
        Host(fixture("dlrm"), feed, trainable=["top.2.bais"])


def test_a_branch_on_the_data_must_be_frozen():
    feed, _ = recorded("scripted_if", 0)
    assert Host(fixture("scripted_if"), feed, trainable=False).step() == {}
    with pytest.raises(ModelError, match="Gradients do not pass through a branch.*Freeze"):
        Host(fixture("scripted_if"), feed).step()


def test_tied_weights_stay_tied_and_masks_can_be_reused():
    graph = """(float[n, 2] x) => (y) { t = Transpose(w) a = MatMul(x, w) b = MatMul(a, t) m = Less(b, zero)
        c = Cast<to = 1>(m) d = Cast<to = 1>(m) y = Sum(b, c, d) }"""
    x, w = floats(3, 2), floats(2, 2)
    host = Host(parsed(graph, w=w, zero=np.float32(0)), {"x": x})
    slope, gradients = 2 * host.predict()[0], host.step()
    assert gradients.keys() == {"w"}
    np.testing.assert_allclose(gradients["w"], x.T @ slope @ w + slope.T @ x @ w, rtol=1e-3)


def test_the_inputs_must_be_the_networks():
    feed, _ = recorded("deepfm", 0)
    with pytest.raises(ModelError, match="takes 'ids', 'values', but got"):
        Host(fixture("deepfm"), {"ids": feed["ids"], "weights": feed["values"]})


def test_the_example_gains_from_fine_tuning():
    example = Path(__file__).parents[2] / "examples" / "fine_tune_imported_tower.py"
    results = runpy.run_path(str(example))["main"]()
    assert results["fine-tuned"] > max(0.85, results["frozen"] + 0.05)


def test_a_field_stands_for_a_name_with_a_colon():
    graph = """(float[n, 2] "x:0") => ("y:0", "y:1") { "y:0" = Mul("x:0", "w:0") "y:1" = Neg("x:0") }"""
    host = Host(parsed(graph, **{"w:0": floats(2)}), {"x": floats(3, 2)}, trainable=["w"])
    assert (host.predict().names, list(host.step())) == (["y", "y_1"], ["w:0"])
