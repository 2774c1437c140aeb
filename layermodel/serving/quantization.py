"""Smaller embedding tables: row-wise 8-bit or 4-bit codes, or float16."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from layermodel.core import NetDef
from layermodel.core.wire import Message, arguments_of, make_argument
from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.ops.operators.quantized import POOLINGS
from layermodel.ops.primitives.libraries import aligned_empty
from layermodel.serving import checking
from layermodel.serving.leaves import Batch
from layermodel.serving.pruning import pruned
from layermodel.serving.saved_model import SavedModel
from layermodel.serving.tensor_file import require_finite

KINDS = ("int8", "int4", "float16")
_CHUNK = 1 << 20  # elements


@dataclass(frozen=True)
class Quantized:
    """A model with smaller tables, and what that changed."""

    model: SavedModel
    tables: tuple[str, ...]
    bytes_before: int  # of those tables
    bytes_after: int
    largest_change: float | None  # of any output on the sample rows; None if there were none


def quantize(model: SavedModel, kind: str = "int8", sample: Batch | None = None) -> Quantized:
    """Compress each float32 table that the net only looks rows up in, unless that would not shrink it."""
    if kind not in KINDS:
        raise ModelError(f"The quantisation {kind!r} is unknown. Use one of: {', '.join(KINDS)}.")
    tables = {
        name: model.parameters[name] for name in _tables(model) if _shrinks(model.parameters[name], kind)
    }
    require_finite(tables)
    net = NetDef()
    net.CopyFrom(model.net)
    parameters = dict(model.parameters)
    bytes_after = 0
    for name, table in tables.items():
        parts = {f"{name}/{kind}/{part}": array for part, array in _encode(name, table, kind).items()}
        parameters |= parts
        del parameters[name]
        bytes_after += sum(array.nbytes for array in parts.values())
        for op in net.op:
            if name in op.input:
                _read_compressed(op, list(parts), kind, table.shape[1:])
    net = pruned(net, [leaf.blob for leaf in model.input_leaves], net.external_output)
    result = replace(model, net=net, parameters=parameters)
    score = checking.interpreter(result)
    changes = [
        checking.largest_change(probe.expected, score(probe.arrays))
        for probe in checking.probes(model, sample)
    ]
    bytes_before = sum(table.nbytes for table in tables.values())
    return Quantized(result, tuple(tables), bytes_before, bytes_after, max(changes, default=None))


def encode_rows(table: Array, bits: int) -> tuple[Array, Array, Array]:
    """Codes, and each row's scale and offset. The codes span each row's range in equal steps."""
    rows = table.reshape(len(table), math.prod(table.shape[1:]))
    width = rows.shape[1] if bits == 8 else (rows.shape[1] + 1) // 2
    codes = aligned_empty((len(rows), width), np.dtype(np.uint8))
    scale, offset = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    for part in _chunks(rows):
        exact = rows[part].astype(np.float64)
        offset[part] = exact.min(1)
        scale[part] = (exact.max(1) - offset[part]) / (2**bits - 1)
        steps = (exact - offset[part, None]) / np.where(scale[part] > 0, scale[part], 1)[:, None]
        levels = np.minimum(np.rint(steps), 2**bits - 1).astype(np.uint8)
        codes[part] = levels[:, :width]
        codes[part, : rows.shape[1] - width] |= levels[:, width:] << 4
    return codes.reshape(table.shape) if bits == 8 else codes, scale, offset


def _encode(name: str, table: Array, kind: str) -> dict[str, Array]:
    if kind != "float16":
        return dict(zip(("codes", "scale", "offset"), encode_rows(table, 8 if kind == "int8" else 4)))
    largest = max(table.max(), -table.min())
    if largest > np.finfo(np.float16).max:
        raise ModelError(f"Table {name!r} holds a value of size {largest}, which float16 cannot. Use int8.")
    values = aligned_empty(table.shape, np.dtype(np.float16))
    values[...] = table
    return {"values": values}


def _chunks(rows: Array) -> Iterator[slice]:
    step = max(_CHUNK // rows.shape[1], 1)
    return (slice(start, start + step) for start in range(0, len(rows), step))


def _shrinks(table: Array, kind: str) -> bool:
    """A row's scale and offset take the room of two of its elements."""
    narrowest = 1 if kind == "float16" else 3
    return table.dtype == np.float32 and table.ndim > 1 and len(table) > 0 and table[0].size >= narrowest


def _pooling(op: Message) -> str | None:
    """How a lookup pools, or "" if it does not. None for any other operator."""
    if op.type == "Gather":
        return None if arguments_of(op).get("axis", 0) else ""
    pooling = str(op.type).removeprefix("SparseLengths")
    return pooling if pooling != op.type and pooling in POOLINGS else None


def _tables(model: SavedModel) -> list[str]:
    otherwise_used = set(model.net.external_output)
    for op in model.net.op:
        otherwise_used.update(op.output, op.input[0 if _pooling(op) is None else 1 :])
    return [name for name in model.parameters if name not in otherwise_used]


def _read_compressed(op: Message, parts: list[str], kind: str, row_shape: tuple[int, ...]) -> None:
    pooling, others = _pooling(op), op.input[1:]
    if pooling and pooling.startswith("Weighted"):
        others = [*others[1:], others[0]]
    op.type, op.input[:] = f"{kind.capitalize()}Lookup", [*parts, *others]
    del op.arg[:]
    if pooling:
        op.arg.append(make_argument("pooling", pooling))
    if kind == "int4":
        op.arg.append(make_argument("row_shape", row_shape))
