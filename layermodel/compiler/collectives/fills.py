"""Makes some rows of a value without making the value, as a shard's initial rows must be."""

from typing import Any

import numpy as np

from layermodel import ops
from layermodel.compiler.native_ops import random_at
from layermodel.graph import Graph, RuleSet, Shape, Type, Value, rebuild, sizes
from layermodel.ops.primitives.elementwise import Elementwise
from layermodel.ops.primitives.indexing import GATHER
from layermodel.ops.primitives.random import RANDOM
from layermodel.ops.primitives.shapes import BROADCAST, RESHAPE

_rewrite = RuleSet()


def random_rows(key: Value, rows: Value, *, shape: Shape, dtype: str = "float32", **attrs: Any) -> Value:
    """The given rows of what `Random` draws."""
    width = sizes.count(shape[1:])
    positions = ops.align_left(rows * width, len(shape)) + ops.reshape(ops.arange(width), shape[1:])
    return ops.cast(random_at(key, positions, **attrs), dtype)


def rows_of(graph: Graph, name: str) -> Graph:
    """The graph that takes a vector of row numbers as a further input, and gives those rows of one output."""
    part = Graph()
    part.inputs, part.nodes = list(graph.inputs), list(graph.nodes)
    with part.building():
        rows = part.add_input("rows", Type(np.int64, [sizes.unknown("rows")]))
        part.outputs = {name: ops.gather(graph.outputs[name], rows)}
    part.prune()
    return rebuild(part, _rewrite)


@_rewrite(GATHER)
def gather_at_the_source(x: Value, rows: Value, *, axis: int) -> Value | None:
    if axis or rows.ndim != 1 or x.op is None:
        return None
    shape = (rows.shape[0], *x.shape[1:])
    inputs = (ops.gather(y, rows) if y.ndim == x.ndim and y.shape[0] == x.shape[0] else y for y in x.inputs)
    if x.op is RANDOM:
        return random_rows(x.inputs[0], rows, **x.attrs)
    if isinstance(x.op, Elementwise):
        return x.op(*inputs, **x.attrs)
    if x.op is BROADCAST:
        return ops.broadcast_to(next(inputs), shape)
    if x.op is RESHAPE and x.inputs[0].shape[:1] == x.shape[:1]:
        return ops.reshape(ops.gather(x.inputs[0], rows), shape)
    return None
