"""Operators that importers add to what a file holds."""

import json
from collections.abc import Mapping, Sequence

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Size, sizes
from layermodel.graph.types import DType
from layermodel.ops import Value, operator
from layermodel.ops.operands import expect_vector
from layermodel.ops.size_values import sized_at_run_time

DeclaredShape = Sequence[int | str | None] | None


def declaration(inputs: Mapping[str, tuple[DType | None, DeclaredShape]]) -> dict[str, list[str]]:
    """The arguments of `ExpectInputs`."""
    return {
        "names": list(inputs),
        "dtypes": ["" if dtype is None else dtype.name for dtype, _ in inputs.values()],
        "shapes": [json.dumps(shape) for _, shape in inputs.values()],
    }


@operator()
def ExpectInputs(
    *inputs: Value, names: Sequence[str], dtypes: Sequence[str], shapes: Sequence[str]
) -> Sequence[Value]:
    """The inputs, if they have the declared types. A shape is a JSON list of numbers, names and nulls."""
    named: dict[str, Size] = {}
    for x, name, dtype, text in zip(inputs, names, dtypes, shapes):
        if dtype and x.dtype.name != dtype:
            raise DataError(f"Input {name!r} must be {dtype}, but is {x.dtype}. Convert it with astype.")
        if (shape := json.loads(text)) is None:
            continue
        actual = [sizes.hint(size) for size in x.shape]
        if len(shape) != x.ndim or any(
            isinstance(n, int) and m not in (n, None) for n, m in zip(shape, actual)
        ):
            raise DataError(
                f"Input {name!r} must have the shape {shape}, but has {actual}. "
                "If the model works for other sizes, import it with input_shapes."
            )
        for wanted, size in zip(shape, x.shape):
            other = named.setdefault(wanted, size) if isinstance(wanted, str) else wanted
            # Exporters reuse names loosely, so sizes of one name are tied only while they agree.
            if isinstance(wanted, int) or (wanted and sizes.hint(other) == sizes.hint(size)):
                sizes.unify(size, other)
    return inputs


@operator(no_gradient=True)
def OffsetsToLengths(offsets: Value, count: Value) -> Value:
    """The lengths of `count` rows, from where each of them starts and where the last one ends."""
    expect_vector(offsets, "offsets")
    rows = ops.arange(sized_at_run_time(count))
    starts = ops.gather(offsets, rows)
    ops.require((rows > 0) | ops.equal(starts, 0), starts, "The first offset must be 0.")
    return ops.gather(offsets, rows + 1) - starts
