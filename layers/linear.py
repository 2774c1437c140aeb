"""Fully connected layers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layermodel.core import BlobReference, Net
from layermodel.layers._common import given_or, step, uniform
from layermodel.model import Initializer, LayerModelHelper, ModelLayer, OptimizerLike, RegularizerLike
from layermodel.schema import Scalar, Struct

ClipRange = Sequence[float | None]


class SamplingTrainableMixin:
    """A layer that `SamplingTrain` can train on a sample of its output columns.

    Row i of each blob in `param_blobs` must belong to output column i.
    """

    param_blobs: list[BlobReference]

    def add_ops_with(self, net: Net, params: Sequence[BlobReference], output: BlobReference) -> None:
        """Add the layer's operators, with `params` in place of `param_blobs`."""
        raise NotImplementedError(f"{type(self).__name__} must define add_ops_with(net, params, output).")


class FC(SamplingTrainableMixin, ModelLayer):
    """Fully connected: `x @ w.T + b`, with `w` of shape [output_dims, K].

    The axes of the input from `axis` on make up K; the batch is axis 0. `w` and `b` start uniform within
    `sqrt(uniform_weight_init_scale_numerator / K)`. `transposed` stores `w` as [K, output_dims].
    `clip_param=(low, high)` clips both where they are used. `max_fc_size` cuts them into parts `w_sub_i`
    and `b_sub_i` of at most that many weights.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        output_dims: int,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        weight_optim: OptimizerLike | None = None,
        bias_optim: OptimizerLike | None = None,
        name: str = "fc",
        weight_reg: RegularizerLike | None = None,
        bias_reg: RegularizerLike | None = None,
        clip_param: ClipRange | None = None,
        max_fc_size: int | None = None,
        axis: int = 1,
        transposed: bool = False,
        uniform_weight_init_scale_numerator: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        leading, width = _split_row(self, axis)
        output_dims = self.expect_positive("output_dims", output_dims)
        self.axis, self.transposed, self.clip_param = axis, transposed, _checked_range(self, clip_param)
        if max_fc_size is not None and max_fc_size < width:
            raise self.error(f"max_fc_size is {max_fc_size}, but one output needs {width} weights.")
        most = output_dims if max_fc_size is None else int(max_fc_size // width)
        parts = [min(most, output_dims - start) for start in range(0, output_dims, most)]
        default = uniform(width, uniform_weight_init_scale_numerator)
        weight_init, bias_init = given_or(weight_init, default), given_or(bias_init, default)
        self.param_blobs = []
        for i, part in enumerate(parts):
            suffix = f"_sub_{i}" if len(parts) > 1 else ""
            shape = [width, part] if transposed else [part, width]
            self.param_blobs += [
                self.create_param(f"w{suffix}", shape, weight_init, weight_optim, regularizer=weight_reg),
                self.create_param(f"b{suffix}", [part], bias_init, bias_optim, regularizer=bias_reg),
            ]
        self.w, self.b = self.param_blobs[:2]
        self.output_schema = self.float_output(*leading, output_dims)

    def add_ops(self, net: Net) -> None:
        self.add_ops_with(net, self.param_blobs, self.output_schema())

    def add_ops_with(self, net: Net, params: Sequence[BlobReference], output: BlobReference) -> None:
        params = _clipped(net, params, self.clip_param)
        pairs = list(zip(params[::2], params[1::2]))
        parts = [net.NextScopedBlob(f"output_sub_{i}") for i in range(len(pairs))] if pairs[1:] else [output]
        for (w, b), part in zip(pairs, parts):
            (net.FCTransposed if self.transposed else net.FC)(
                [self.input_record(), w, b], part, axis=self.axis
            )
        if pairs[1:]:
            net.Concat(parts, output, axis=self.axis)

    def get_fp16_compatible_parameters(self) -> list[BlobReference]:
        return self.param_blobs[::2]


class FCWithoutBias(SamplingTrainableMixin, ModelLayer):
    """`x @ w.T` for a vector per row, with `w` of shape [output_dims, K] and drawn as in `FC`."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        output_dims: int,
        weight_init: Initializer | None = None,
        weight_optim: OptimizerLike | None = None,
        name: str = "fc_without_bias",
        uniform_weight_init_scale_numerator: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        width = self.expect_positive("the input's width", self.expect_vector(input_record))
        output_dims = self.expect_positive("output_dims", output_dims)
        weight_init = given_or(weight_init, uniform(width, uniform_weight_init_scale_numerator))
        self.w = self.create_param("w", [output_dims, width], weight_init, weight_optim)
        self.param_blobs = [self.w]
        self.output_schema = self.float_output(output_dims)

    def add_ops(self, net: Net) -> None:
        self.add_ops_with(net, self.param_blobs, self.output_schema())

    def add_ops_with(self, net: Net, params: Sequence[BlobReference], output: BlobReference) -> None:
        net.MatMul([self.input_record(), *params], output, trans_b=1)


class FCWithBootstrap(ModelLayer):
    """`num_bootstrap` separate `FC` heads, whose spread estimates the uncertainty of a prediction.

    In training, head i sees as many rows as the batch has, drawn with replacement; elsewhere, the batch as
    it is. The output has `bootstrap_iteration_i/indices`, the rows drawn, and `bootstrap_iteration_i/preds`.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        output_dims: int,
        num_bootstrap: int,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        weight_optim: OptimizerLike | None = None,
        bias_optim: OptimizerLike | None = None,
        name: str = "fc_with_bootstrap",
        weight_reg: RegularizerLike | None = None,
        bias_reg: RegularizerLike | None = None,
        clip_param: ClipRange | None = None,
        axis: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        leading, width = _split_row(self, axis)
        size = self.expect_positive("output_dims", output_dims)
        self.axis, self.clip_param = axis, _checked_range(self, clip_param)
        weight_init, bias_init = given_or(weight_init, uniform(width)), given_or(bias_init, uniform(width))
        self.heads, fields = [], []
        for i in range(self.expect_positive("num_bootstrap", num_bootstrap)):
            head = f"bootstrap_iteration_{i}"
            w = self.create_param(
                f"{head}/w", [size, width], weight_init, weight_optim, regularizer=weight_reg
            )
            b = self.create_param(f"{head}/b", [size], bias_init, bias_optim, regularizer=bias_reg)
            indices = Scalar(np.int32, self.get_next_blob_reference(f"{head}/indices"))
            preds = self.float_output(*leading, size, name=f"{head}/preds")
            self.heads.append(((w, b), indices(), preds()))
            fields += [(f"{head}/indices", indices), (f"{head}/preds", preds)]
        self.output_schema = Struct(*fields)

    def _add_heads(self, net: Net, resample: bool) -> None:
        for params, indices, preds in self.heads:
            net.BootstrapRows(self.input_record(), indices, is_test=not resample)
            rows = step(net, "Gather", self.input_record(), indices) if resample else self.input_record()
            net.FC([rows, *_clipped(net, params, self.clip_param)], preds, axis=self.axis)

    def add_ops(self, net: Net) -> None:
        self._add_heads(net, resample=False)

    def add_train_ops(self, net: Net) -> None:
        self._add_heads(net, resample=True)


class AddBias(ModelLayer):
    """`x + b` for a vector per row. `b` starts uniform within `sqrt(1 / K)`."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        bias_init: Initializer | None = None,
        bias_optim: OptimizerLike | None = None,
        name: str = "add_bias",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        width = self.expect_positive("the input's width", self.expect_vector(input_record))
        self.b = self.create_param("b", [width], given_or(bias_init, uniform(width)), bias_optim)
        self.output_schema = self.float_output(width)

    def add_ops(self, net: Net) -> None:
        net.Add([self.input_record(), self.b], self.output_schema())


def _split_row(layer: ModelLayer, axis: int) -> tuple[tuple[int, ...], int]:
    """The axes of a row that a product keeps, and the number of elements that it reads."""
    shape = layer.expect_scalar(layer.input_record)
    if (dtype := layer.input_record.field_type().base) != np.float32:
        raise layer.error(f"it takes float32, not {dtype}. Use model.Cast(record, to=core.DataType.FLOAT).")
    if not 1 <= axis <= len(shape):
        raise layer.error(
            f"{str(layer.input_record())!r} has the shape {['batch', *shape]}, which has no axis {axis} to "
            "multiply along. Declare a single number per row as (np.float32, (1,))."
        )
    return shape[: axis - 1], layer.expect_positive("the input's width", math.prod(shape[axis - 1 :]))


def _checked_range(layer: ModelLayer, bounds: ClipRange | None) -> ClipRange | None:
    if bounds is not None:
        given = [bound for bound in bounds if bound is not None]
        if len(bounds) != 2 or not given or given != sorted(set(given)):
            raise layer.error(f"clip_param is {bounds!r}. Use (low, high) with low < high; one may be None.")
    return bounds


def _clipped(net: Net, params: Sequence[BlobReference], bounds: ClipRange | None) -> Sequence[BlobReference]:
    if bounds is None:
        return params
    low, high = (None if bound is None else float(bound) for bound in bounds)
    return [step(net, "Clip", param, min=low, max=high) for param in params]
