"""What the primitive families share."""

from typing import Any, NamedTuple

from layermodel.errors import DataError, ModelError
from layermodel.graph import PRIMITIVES, Primitive, Type, Value

type Namespace = Any  # the array API: NumPy, or array-api-compat's PyTorch


class Rows(NamedTuple):
    """A sparse gradient: zero except that `rows[i]` is added to row `ids[i]`."""

    ids: Value
    rows: Value


type Grads = tuple[Value | Rows | None, ...]


class BadOperand(DataError):
    """Raised by `compute` for bad data. The executor puts the layer and the operand's field in front."""

    def __init__(self, operand: int, problem: str) -> None:
        super().__init__(problem)
        self.operand = operand


def register(cls: type[Primitive]) -> Primitive:
    """The one instance of a primitive's class."""
    if cls.__name__ in PRIMITIVES:
        raise ModelError(f"There already is a primitive named {cls.__name__!r}. Choose another name.")
    PRIMITIVES[cls.__name__] = cls()
    return PRIMITIVES[cls.__name__]


def normal_axis(axis: int, ndim: int) -> int:
    """An axis counted from the start. A negative one counts from the end."""
    if not -ndim <= axis < ndim:
        raise DataError(f"There is no axis {axis} in a tensor with {ndim} axes.")
    return int(axis) % ndim


def expect_integers(type: Type, what: str) -> None:
    if type.dtype.kind not in "iu":
        raise DataError(f"The {what} must be integers, not {type}. Pass them as int32 or int64.")
