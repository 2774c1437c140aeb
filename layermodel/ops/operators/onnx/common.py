"""What ONNX's operators share: skipped inputs, and NumPy's broadcasting."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

from layermodel.graph import Shape, sizes
from layermodel.ops import Value


def with_gaps[F: Callable[..., Any]](expansion: F) -> F:
    """Adds the argument `absent`: the positions of optional inputs that are skipped."""

    @functools.wraps(expansion)
    def filled(*inputs: Value, absent: Sequence[int] = (), **arguments: Any) -> Any:
        spread: list[Value | None] = list(inputs)
        for position in absent:
            spread.insert(position, None)
        return expansion(*spread, **arguments)

    signature = inspect.signature(expansion)
    gaps = inspect.Parameter("absent", inspect.Parameter.KEYWORD_ONLY, default=(), annotation=Sequence[int])
    parameters = sorted([*signature.parameters.values(), gaps], key=lambda parameter: parameter.kind)
    vars(filled)["__signature__"] = signature.replace(parameters=parameters)
    return cast(F, filled)


def allow_stretching(*shapes: Shape) -> None:
    """Primitives stretch only a fixed size of 1, so fix the free sizes that are 1 now and must stretch."""
    for axis in range(-max(map(len, shapes)), 0):
        column = [shape[axis] for shape in shapes if len(shape) >= -axis]
        if any(sizes.hint(size) not in (1, None) for size in column):
            for size in column:
                if sizes.hint(size) == 1:
                    sizes.unify(size, 1)


def broadcast(*values: Value) -> tuple[Value, ...]:
    """The values, ready to broadcast by NumPy's rule."""
    allow_stretching(*(x.shape for x in values))
    return values
