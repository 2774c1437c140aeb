"""TensorFlow's operators on strings and lookup tables. They take str or bytes, and give str."""

from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError, ModelError
from layermodel.graph.types import STRING
from layermodel.ops import Value, operator
from layermodel.ops.operators.onnx.labels import vocabulary_ids
from layermodel.ops.primitives.strings import Vocabulary
from layermodel.ops.primitives.text import FINGERPRINT, FORMAT, JOIN

_WIDEST = 1024  # characters that a number may be padded to


@operator(no_gradient=True)
def TfAsString(
    x: Value,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: Literal["", " ", "+", "-", "0", "#"] = "",
) -> Value:
    """Numbers as C's printf writes them, booleans as `true` and `false`, and bytes as text."""
    if max(width, precision) > _WIDEST:
        raise ModelError(f"The width is {width} and the precision {precision}. Keep both up to {_WIDEST}.")
    if x.dtype == np.bool_:
        return ops.where(x, ops.constant("true"), ops.constant("false"))
    conversion = "s" if x.dtype == STRING else "d"
    if x.dtype.kind == "f":
        conversion = f".{precision}" * (precision >= 0) + ("g" if shortest else "e" if scientific else "f")
    return FORMAT(x, pattern=f"%{fill}{width if width > 0 else ''}{conversion}")


@operator(no_gradient=True)
def TfStringJoin(x: Value, *others: Value, separator: str = "") -> Value:
    """The inputs' strings at each position, joined."""
    return JOIN(x, *others, separator=separator)


@operator(no_gradient=True)
def TfStringToHashBucketFast(x: Value, *, num_buckets: int) -> Value:
    """FarmHash's Fingerprint64 of each string, modulo the number of buckets, as int64."""
    return FINGERPRINT(x, buckets=num_buckets)


@operator(no_gradient=True)
def TfLookupTableFind(keys: Value, values: Value, x: Value, default: Value) -> Value:
    """For each element of x, the row of `values` at its position among the `keys`, or else the default."""
    if keys.ndim != 1 or values.shape[:1] != keys.shape:
        raise DataError(
            f"A table needs a vector of keys and a value for each, not {keys.type} and {values.type}."
        )
    if keys.size == 0:
        return ops.broadcast_to(default, (*x.shape, *values.shape[1:]))
    listed = ops.contents(keys)
    vocabulary = Vocabulary.of(listed)
    own_ids = vocabulary.ids(listed.astype(vocabulary.dtype))
    if not own_ids.all():
        raise ModelError(f"The table's key {listed[own_ids.argmin()]!r} is no UTF-8. Encode the keys so.")
    rows = np.zeros(len(vocabulary) + 1, np.int64)
    rows[own_ids] = np.arange(len(listed))
    ids = vocabulary_ids(x, vocabulary)
    found = ops.gather(values, ops.gather(ops.constant(rows), ids))
    return ops.where(ops.align_left(ids > 0, found.ndim), found, default)
