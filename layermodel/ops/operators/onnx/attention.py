"""Attention and rotary position embeddings. Heads are [batch, heads, steps, size]."""

import math
from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.ops import Value, operator
from layermodel.ops.data_types import dtype_for_core_type
from layermodel.ops.operands import widened
from layermodel.ops.operators.normalization import softmax
from layermodel.ops.operators.onnx.common import broadcast, with_gaps
from layermodel.ops.operators.onnx.slicing import pad_axis


def _as_heads(x: Value, heads: int) -> Value:
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads < 1:
        raise DataError(f"{x.type} needs four axes, or three and a number of heads.")
    return ops.move_axis(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def _like(x: Value, heads: Value) -> Value:
    """The heads joined again, if x came that way."""
    batch, count, steps, size = heads.shape
    return heads if x.ndim == 4 else ops.reshape(ops.move_axis(heads, 1, 2), (batch, steps, count * size))


def _shared(x: Value, heads: int) -> Value:
    """Each key or value head serves several neighbouring query heads."""
    group = heads // int(x.shape[1])
    return widened(x if group < 2 else ops.gather(x, ops.arange(heads) / group, 1))


@operator()
@with_gaps
def OnnxAttention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    is_causal: bool = False,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
) -> tuple[Value, Value, Value, Value]:
    """Scaled dot-product attention; all keys; all values; and the scores at one of four stages.

    A query that may see no key gives zeros.
    """
    queries, keys, values = _as_heads(q, q_num_heads), _as_heads(k, kv_num_heads), _as_heads(v, kv_num_heads)
    if past_key is not None and past_value is not None:
        keys, values = ops.concat([past_key, keys], 2), ops.concat([past_value, values], 2)
    heads, steps, total = int(queries.shape[1]), queries.shape[2], keys.shape[2]
    scale = 1 / math.sqrt(int(queries.shape[3])) if scale is None else scale
    raw = widened(queries) @ ops.transpose(_shared(keys, heads)) * scale
    scores = capped = softcap * ops.tanh(raw / softcap) if softcap > 0 else raw
    if mask is not None:
        zero = ops.constant(0, raw.dtype)
        bias = ops.where(mask, zero, -np.inf) if mask.dtype == np.bool_ else ops.cast(mask, raw.dtype)
        bias = pad_axis(bias, -1, 0, total - bias.shape[-1], "constant", zero - np.inf)
        scores = ops.add(*broadcast(scores, bias))
    query_at, key_at, visible = ops.expand_dims(ops.arange(steps), 1), ops.arange(total), []
    if key_counts is not None:
        visible.append(key_at < ops.align_left(key_counts, 4))
    if past_key is not None:
        query_at += past_key.shape[2]
    elif key_counts is not None:
        query_at += ops.align_left(key_counts, 4) - steps
    if is_causal or right_window_size >= 0:
        visible.append(key_at <= query_at + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        visible.append(key_at >= query_at - left_window_size)
    for condition in visible:
        scores = ops.where(condition, scores, -np.inf)
    precision = raw.dtype if softmax_precision is None else dtype_for_core_type(softmax_precision)
    blind = ops.equal(ops.reduce_max(scores, -1, keepdims=True), -np.inf)
    weights = softmax(ops.cast(ops.where(blind, 0, scores), precision), [-1])
    weights = ops.where(blind, 0, ops.cast(weights, raw.dtype))
    y = ops.cast(weights @ ops.cast(_shared(values, heads), raw.dtype), q.dtype)
    return _like(q, y), keys, values, ops.cast((raw, capped, scores, weights)[qk_matmul_output_mode], q.dtype)


@operator(no_gradient="positions")
def OnnxRotaryEmbedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """Turn pairs of each head's first features by angles that depend on the position."""
    heads = _as_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    turned, rest = ops.split(heads, [width, heads.shape[3] - width], -1)
    cos, sin = (ops.expand_dims(t if positions is None else ops.gather(t, positions), 1) for t in (cos, sin))
    axis, pairs = (-1, (width // 2, 2)) if interleaved else (-2, (2, width // 2))
    halves = ops.split(ops.reshape(turned, (*heads.shape[:3], *pairs)), [1, 1], axis)
    a, b, cos, sin = broadcast(*(ops.squeeze(half, axis) for half in halves), cos, sin)
    turned = ops.reshape(ops.stack([cos * a - sin * b, sin * a + cos * b], axis), turned.shape)
    return _like(x, ops.concat([turned, rest], -1))
