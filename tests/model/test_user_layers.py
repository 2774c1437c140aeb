import numpy as np
import pytest

from layermodel import LayerModelHelper, layers
from layermodel.core import Net
from layermodel.errors import ArgumentError, ModelError
from layermodel.layers import ModelLayer, Tags
from layermodel.model import registry
from layermodel.schema import Scalar
from tests.model.support import Session, close, dense, fetch, id_list, new_model


class Gate(ModelLayer):
    """Scale each feature by a learned factor."""

    def __init__(self, model: LayerModelHelper, input_record: Scalar, name: str = "gate") -> None:
        super().__init__(model, name, input_record)
        width = self.expect_vector(input_record)
        self.factor = self.create_param("factor", [width], ("ConstantFill", {"value": 1.0}), optimizer=None)
        self.output_schema = self.float_output(width)

    def add_ops(self, net: Net) -> None:
        net.Mul([self.input_record(), self.factor], self.output_schema())


class Caffe2Style(ModelLayer):
    def __init__(self, model, input_record, factor=1.0, name="styled", **kwargs):
        super().__init__(model, name, input_record, **kwargs)
        self.factor = factor
        self.output_schema = Scalar((np.float32, (2,)), self.get_next_blob_reference("output"))

    def add_ops(self, net):
        scaled = net.Scale(self.input_record(), net.NextScopedBlob("scaled"), scale=self.factor)
        net.Scale(scaled, self.output_schema(), scale=self.kwargs.get("bonus", 1.0))


def test_a_users_layer_trains_without_being_registered():
    model, inputs = new_model(rate=0.5, x=dense(2))
    gated = model.Gate(inputs.x)
    model.loss = model.SumElements(gated)
    session = Session(model, out=gated)
    session.train(x=[[1, 4]])
    close(fetch("gate/factor"), [0.5, -1])
    close(session.predict(x=[[2, 2]])["out"], [[1, -2]])


def test_a_users_layer_gets_tags_and_clear_errors_for_nothing():
    model, inputs = new_model(x=dense(2), ids=id_list(3))
    model.Gate(inputs.x, tags=Tags.TRAIN_ONLY)
    assert model.layers[0].tags == set(Tags.TRAIN_ONLY)
    with pytest.raises(ArgumentError, match="Did you mean 'name'"):
        model.Gate(inputs.x, nmae="g")
    with pytest.raises(ModelError, match=r"Layer 'gate_auto_0' \(Gate\): it takes a Scalar"):
        model.Gate(inputs.ids)


def test_a_caffe2_style_layer_registers_and_keeps_extra_keywords(monkeypatch):
    monkeypatch.setattr(registry, "REGISTERED", dict(registry.REGISTERED))
    layers.register_layer("Styled", Caffe2Style)
    with pytest.raises(ModelError, match="registered already"):
        layers.register_layer("Styled", Caffe2Style)
    model, inputs = new_model(x=dense(2))
    with pytest.raises(ArgumentError, match="Did you mean 'factor'"):
        model.Styled(inputs.x, factr=2.0)
    out = model.add_layer(layers.create_layer("Styled", model, model.Styled(inputs.x, 2.0), bonus=3.0))
    close(Session(model, out=out).predict(x=[[1, 2]])["out"], [[6, 12]])
