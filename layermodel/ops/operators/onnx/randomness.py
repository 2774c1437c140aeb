"""Operators that draw random numbers. Their seed is the operator's `random_seed`."""

from collections.abc import Sequence

import numpy as np

from layermodel import ops
from layermodel.graph.types import DType
from layermodel.ops import Value, operator
from layermodel.ops.data_types import DataType, dtype_for_core_type
from layermodel.ops.operators.normalization import Dropout, softmax
from layermodel.ops.operators.onnx.common import with_gaps


def _dtype(dtype: int | None, like: Value | None) -> DType:
    return like.dtype if dtype is None and like is not None else dtype_for_core_type(dtype or DataType.FLOAT)


@operator(no_gradient=True)
def OnnxRandomUniform(
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Value:
    """Uniform numbers in the shape of the input, or in `shape`."""
    return ops.cast(ops.random_uniform(shape if like is None else like.shape, low, high), _dtype(dtype, like))


@operator(no_gradient=True)
def OnnxRandomNormal(
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Value:
    """Normal numbers in the shape of the input, or in `shape`."""
    return ops.cast(
        ops.random_normal(shape if like is None else like.shape, mean, scale), _dtype(dtype, like)
    )


@operator(no_gradient=True)
def OnnxMultinomial(logits: Value, *, sample_size: int = 1, dtype: int = DataType.INT32) -> Value:
    """Classes drawn by each row's log-probabilities: [batch, classes] -> [batch, sample_size]."""
    totals = ops.expand_dims(ops.cumsum(softmax(ops.cast(logits, np.float32), [1]), 1), 1)
    draws = ops.random_uniform((logits.shape[0], sample_size, 1)) * ops.reduce_max(totals, 2, keepdims=True)
    return ops.reduce_sum(ops.cast(totals <= draws, dtype_for_core_type(dtype)), 2)


@operator(no_gradient=("ratio", "training_mode"))
@with_gaps
def OnnxDropout(
    x: Value, ratio: Value | None = None, training_mode: Value | None = None, *, opset: int = 10
) -> tuple[Value, Value]:
    """x and a mask of ones, unless in training mode. Before opset 10 the mask has the type of x."""
    training = training_mode is not None and bool(ops.contents(training_mode))
    share = ops.contents(ratio).item() if training and ratio is not None else 0.5
    y, mask = Dropout(x, ratio=share, is_test=not training)
    return y, mask if opset >= 10 else ops.cast(mask, x.dtype)
