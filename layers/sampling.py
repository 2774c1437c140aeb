"""Training a wide output layer on a sample of its columns."""

from typing import Any

from layermodel.core import Net
from layermodel.layers._common import filled, step
from layermodel.layers.linear import SamplingTrainableMixin
from layermodel.model import LayerModelHelper, ModelLayer, NoOptim, get_layer_class
from layermodel.schema import Scalar, Struct


class UniformSampling(ModelLayer):
    """Extend a batch of distinct ids with other ids below `num_elements`, drawn uniformly without repeats.

    Returns `samples`, which has `num_samples` ids and starts with the input, and `sampling_prob`, which is
    `num_samples / num_elements` for each.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        num_samples: int,
        num_elements: int,
        name: str = "uniform_sampling",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if self.expect_scalar(input_record) or input_record.field_type().kind != "i":
            raise self.error(f"it takes one integer id per row, not {input_record.field_type()}.")
        if self.expect_positive("num_samples", num_samples) >= self.expect_positive(
            "num_elements", num_elements
        ):
            raise self.error(
                f"num_samples is {num_samples}, but must be less than num_elements, {num_elements}."
            )
        self.num_samples, self.num_elements = num_samples, num_elements
        self.prob = self.create_param("prob", [num_samples], filled(num_samples / num_elements), NoOptim)
        self.output_schema = Struct(
            ("samples", Scalar(input_record.field_type(), self.get_next_blob_reference("samples"))),
            ("sampling_prob", self.float_output(name="sampling_prob")),
        )

    def add_ops(self, net: Net) -> None:
        samples, sampling_prob = self.output_schema.field_blobs()
        net.ExtendWithSamples(self.input_record(), samples, count=self.num_samples, limit=self.num_elements)
        net.Copy(self.prob, sampling_prob)


class SamplingTrain(ModelLayer):
    """A `prediction_layer`, `"FC"` or `"FCWithoutBias"`, of which training computes only some columns.

    The input Struct has `input`, the columns' `indices` and their `sampling_prob`, whose logarithm is
    subtracted if `subtract_log_odd`. Only those columns' weights are updated. The other nets compute all
    columns. Further keywords go to the prediction layer, which also names the parameters.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        prediction_layer: str,
        output_dims: int,
        subtract_log_odd: bool = True,
        name: str = "sampling_train",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, tags=kwargs.pop("tags", None))
        self.expect_fields(input_record, ["input", "indices", *["sampling_prob"] * bool(subtract_log_odd)])
        cls: Any = get_layer_class(prediction_layer)
        if SamplingTrainableMixin not in cls.__mro__:
            raise self.error(
                f"{prediction_layer} cannot be trained on sampled columns. Use FC or FCWithoutBias."
            )
        self.subtract_log_odd = subtract_log_odd
        self.prediction_layer = cls(model, self.input_record.input, output_dims=output_dims, **kwargs)
        self.params = self.prediction_layer.params
        if kwargs.get("transposed") or any((p.shape or [0])[0] != output_dims for p in self.params):
            raise self.error(
                "each parameter needs one row per output column. Leave out transposed and max_fc_size."
            )
        self.output_schema = self.prediction_layer.output_schema

    def add_ops(self, net: Net) -> None:
        self.prediction_layer.add_ops(net)

    def add_train_ops(self, net: Net) -> None:
        rows = [
            step(net, "Gather", p, self.input_record.indices()) for p in self.prediction_layer.param_blobs
        ]
        logits = net.NextScopedBlob("logits") if self.subtract_log_odd else self.output_schema()
        self.prediction_layer.add_ops_with(net, rows, logits)
        if self.subtract_log_odd:
            net.Sub([logits, step(net, "Log", self.input_record.sampling_prob())], self.output_schema())
