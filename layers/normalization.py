"""Batch and layer normalisation."""

from typing import Any

from layermodel.core import Net
from layermodel.layers._common import expect_order, filled, step
from layermodel.model import LayerModelHelper, ModelLayer, NoOptim, OptimizerLike
from layermodel.schema import Scalar


class BatchNormalization(ModelLayer):
    """`(x - mean) / sqrt(variance + 1e-5) * scale + bias`, per channel.

    The channels are a row's first axis for `order="NCHW"`, and its last for `"NHWC"`. Training uses the
    batch's mean and variance, and then sets `running = momentum * running + (1 - momentum) * batch` with the
    unbiased variance. The other nets use `running_mean` and `running_inv_var`, which holds that variance.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        name: str = "batch_normalization",
        scale_optim: OptimizerLike | None = None,
        bias_optim: OptimizerLike | None = None,
        momentum: float = 0.9,
        order: str = "NCHW",
        scale_init_value: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape = _row_shape(self)
        if not 0 <= momentum <= 1:
            raise self.error(f"momentum is {momentum}. Use a number from 0 to 1.")
        self.momentum, self.order = float(momentum), expect_order(self, order)
        channels = [shape[0] if order == "NCHW" else shape[-1]]
        self.scale = self.create_param("scale", channels, filled(scale_init_value), scale_optim)
        self.bias = self.create_param("bias", channels, filled(0), bias_optim)
        self.running = [
            self.create_param("running_mean", channels, filled(0), NoOptim),
            self.create_param("running_inv_var", channels, filled(1), NoOptim),
        ]
        self.output_schema = self.float_output(*shape)

    def _normalise(self, net: Net, is_test: bool) -> None:
        inputs = [self.input_record(), self.scale, self.bias, *self.running]
        outputs = [self.output_schema(), *([] if is_test else self.running)]
        net.SpatialBN(inputs, outputs, momentum=self.momentum, order=self.order, is_test=is_test)

    def add_ops(self, net: Net) -> None:
        self._normalise(net, is_test=True)

    def add_train_ops(self, net: Net) -> None:
        self._normalise(net, is_test=False)


class LayerNormalization(ModelLayer):
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, over each example's axes from `axis` on.

    `scale` and `bias` have one number per position on `axis`. `use_layer_norm_op` changes nothing.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        name: str = "layer_normalization",
        scale_optim: OptimizerLike | None = None,
        bias_optim: OptimizerLike | None = None,
        epsilon: float = 1e-4,
        axis: int = 1,
        use_layer_norm_op: bool = True,
        scale_init_value: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape = _row_shape(self)
        self.axis, self.epsilon = axis + len(shape) + 1 if axis < 0 else axis, float(epsilon)
        if not 1 <= self.axis <= len(shape):
            raise self.error(f"axis is {axis}, but the input is {['batch', *shape]}. Pick an axis of a row.")
        if epsilon < 0:
            raise self.error(f"epsilon is {epsilon}. Use 0 or more.")
        size = [shape[self.axis - 1]]
        self.scale = self.create_param("scale", size, filled(scale_init_value), scale_optim)
        self.bias = self.create_param("bias", size, filled(0), bias_optim)
        self.output_schema = self.float_output(*shape)

    def add_ops(self, net: Net) -> None:
        normal = step(net, "LayerNorm", self.input_record(), axis=self.axis, epsilon=self.epsilon)
        scaled = step(net, "Mul", normal, self.scale, broadcast=1, axis=self.axis)
        net.Add([scaled, self.bias], self.output_schema(), broadcast=1, axis=self.axis)


def _row_shape(layer: ModelLayer) -> tuple[int, ...]:
    if shape := layer.expect_scalar(layer.input_record):
        return shape
    raise layer.error(
        f"{str(layer.input_record())!r} has no axis to normalise. Declare it as (np.float32, (1,))."
    )
