"""ONNX forms of vocabularies and hashing."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from layermodel.graph import Array, Node
from layermodel.graph.types import STRING
from layermodel.interop.onnx.exporting.builder import Builder, Tensor
from layermodel.serving.rows import Gaps

_KEY_ATTRIBUTES = {
    "O": ("keys_strings", ir.AttributeType.STRINGS),
    "i": ("keys_int64s", ir.AttributeType.INTS),
    "f": ("keys_floats", ir.AttributeType.FLOATS),
}


def _positions(b: Builder, column: Tensor, keys: Array) -> Tensor:
    """1 plus each value's position among the keys, or 0."""
    ends_in_nan = keys.dtype.kind == "f" and len(keys) > 0 and np.isnan(keys[-1])
    listed = keys[:-1] if ends_in_nan else keys
    if not len(listed):
        found = b("Expand", [0], b("Shape", column))
    else:
        name, kind = _KEY_ATTRIBUTES[keys.dtype.kind]
        found = b(
            "LabelEncoder",
            column,
            domain="ai.onnx.ml",
            values_int64s=ir.AttrInt64s("values_int64s", range(1, len(listed) + 1)),
            default_int64=0,
            **{name: ir.Attr(name, kind, listed.tolist())},
        )
    return b("Where", b("IsNaN", column), [len(keys)], found) if ends_in_nan else found


def cleaned(b: Builder, column: Tensor, gaps: Gaps) -> Tensor:
    """A raw column as `predict` reads it: text loses its outer spaces, and every kind of gap becomes one."""
    if not len(gaps.values):
        return column
    if gaps.values.dtype == STRING:
        # With no cut allowed, splitting only trims. The added text makes sure that there is a column.
        trimmed = b.outputs(
            "StringSplit", 2, b("Concat", column, b.constant(["."], STRING), axis=0), maxsplit=0
        )[0]
        column = b("Slice", b("Reshape", trimmed, [-1]), [0], [-1])
    is_gap = b("Greater", _positions(b, column, gaps.values), [0])
    return b("Where", is_gap, b.constant(gaps.marker, gaps.values.dtype), column)


def _side_by_side(b: Builder, columns: list[Tensor]) -> Tensor:
    return b("Concat", *(b("Unsqueeze", column, [1]) for column in columns), axis=1)


def _lookup(b: Builder, node: Node, *columns: Tensor) -> Tensor:
    vocabularies = node.attrs["vocabularies"]
    return _side_by_side(
        b, [_positions(b, x, vocabulary.keys()) for x, vocabulary in zip(columns, vocabularies)]
    )


def _hash(b: Builder, node: Node, *columns: Tensor) -> Tensor:
    hashes = [
        b("MurmurHash3", x, domain="com.microsoft", seed=node.attrs["seed"], positive=1) for x in columns
    ]
    return _side_by_side(b, [b.cast(x, np.uint32, np.int64) for x in hashes])


RULES: dict[str, Callable[..., Any]] = {"Hash": _hash, "Lookup": _lookup}
