"""Convolution."""

from typing import Any

from layermodel.core import Net
from layermodel.layers._common import expect_order, filled, given_or
from layermodel.model import Initializer, LayerModelHelper, ModelLayer, OptimizerLike
from layermodel.schema import Scalar


class Conv(ModelLayer):
    """Cross-correlate each row, an image, with `output_dim` filters, and add a bias.

    The channels come last for `order="NHWC"` and first for `"NCHW"`, in `conv_kernel` too. A pad that is
    left unset is `(kernel - 1) // 2` on an axis with stride 1, and else 0.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        output_dim: int,
        kernel_h: int,
        kernel_w: int,
        stride_h: int = 1,
        stride_w: int = 1,
        pad_b: int | None = None,
        pad_l: int | None = None,
        pad_r: int | None = None,
        pad_t: int | None = None,
        order: str = "NHWC",
        kernel_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        kernel_optim: OptimizerLike | None = None,
        bias_optim: OptimizerLike | None = None,
        name: str = "conv",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        image = self.expect_scalar(input_record)
        if len(image) != 3:
            raise self.error(
                f"a row is an image with three axes, but has the shape {list(image)}. Reshape it."
            )
        self.order, filters = expect_order(self, order), self.expect_positive("output_dim", output_dim)
        given = {"kernel_h": kernel_h, "kernel_w": kernel_w, "stride_h": stride_h, "stride_w": stride_w}
        self.window = {argument: self.expect_positive(argument, value) for argument, value in given.items()}
        for side, pad, axis in ("t", pad_t, "h"), ("b", pad_b, "h"), ("l", pad_l, "w"), ("r", pad_r, "w"):
            keeps_size = (given[f"kernel_{axis}"] - 1) // 2 if given[f"stride_{axis}"] == 1 else 0
            self.window[f"pad_{side}"] = keeps_size if pad is None else pad
        kernel = [kernel_h, kernel_w, image[2]] if order == "NHWC" else [image[0], kernel_h, kernel_w]
        kernel_init = given_or(kernel_init, ("XavierFill",))
        self.kernel = self.create_param("conv_kernel", [filters, *kernel], kernel_init, kernel_optim)
        self.bias = self.create_param("conv_bias", [filters], given_or(bias_init, filled(0)), bias_optim)
        self.output_schema = self.inferred_output()

    def add_ops(self, net: Net) -> None:
        net.Conv(
            [self.input_record(), self.kernel, self.bias],
            self.output_schema(),
            order=self.order,
            **self.window,
        )
