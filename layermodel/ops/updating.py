"""Runs an update rule on a whole parameter or, for a sparse gradient, on the rows that a batch touched."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from layermodel import ops
from layermodel.errors import DataError, ModelError
from layermodel.graph import Shape, Type, Value
from layermodel.graph.types import DType
from layermodel.ops import Rows
from layermodel.ops.half_precision import rounded_stochastically

Extent = Literal["element", "row", "parameter"]
Rule = Callable[[Value, Value, Value, "State"], Value]


def stored_shape(parameter: Shape, per: str, extra_shape: Iterable[int]) -> Shape:
    """The shape of the blob that holds one piece of a parameter's state."""
    shape = (*{"element": parameter, "row": parameter[:1], "parameter": ()}[per], *extra_shape)
    return shape or ((1,) if per == "parameter" else ())


@dataclass
class Slot:
    """One piece of an optimizer's state. Read `value`, and assign it what the next step should read."""

    per: Extent
    initial: float
    extra_shape: tuple[int, ...]
    stored: Value
    value: Value


class State:
    """What an update rule remembers between steps. Asking for a name declares it.

    Each piece is stored in the blob `<parameter>_<name>`, starts at `initial`, and has the weight's element
    type unless `dtype` says otherwise. In a sparse update the rule sees the touched rows' state only.
    """

    step: Value
    """The number of this step as a 0-d int64 value. It is 1 in the first step."""

    def __init__(
        self, parameter: Value, ids: Value | None, step: Value, blobs: Mapping[str, Value] | None
    ) -> None:
        self.step, self.slots = step, dict[str, Slot]()
        self._parameter, self._ids, self._blobs = parameter, ids, blobs

    @property
    def is_sparse(self) -> bool:
        """Whether the rule sees only some rows of the parameter."""
        return self._ids is not None

    def require_dense(self, rule: str) -> None:
        """Refuse a table, for a rule that needs the gradient of every row."""
        if self.is_sparse:
            raise ModelError(
                f"{rule} works on whole parameters, but {self._parameter.name!r} is a table with a sparse "
                "gradient. Give that layer another optimizer, such as AdagradOptimizer or FtrlOptimizer."
            )

    def per_element(
        self, name: str, initial: float = 0, dtype: DTypeLike | None = None, extra_shape: Iterable[int] = ()
    ) -> Slot:
        """State in the weight's shape, followed by `extra_shape`."""
        return self._slot(name, "element", initial, dtype, tuple(extra_shape))

    def per_row(self, name: str, initial: float = 0, dtype: DTypeLike | None = None) -> Slot:
        """One number for each row. The rule sees it as [rows, 1], so it broadcasts against the weight."""
        return self._slot(name, "row", initial, dtype, ())

    def per_parameter(
        self, name: str, initial: float = 0, dtype: DTypeLike | None = None, shape: Iterable[int] = ()
    ) -> Slot:
        """One number, or one array of the given shape, for the whole parameter."""
        return self._slot(name, "parameter", initial, dtype, tuple(shape))

    def results(self) -> dict[str, Value]:
        """What each state blob holds after the step."""
        results = dict(self._blobs or {})
        for name, slot in self.slots.items():
            stored, ids = slot.stored, None if slot.per == "parameter" else self._ids
            shape = stored.shape if ids is None else (ids.shape[0], *stored.shape[1:])
            seen = (*shape, *[1] * (self._parameter.ndim - 1)) if slot.per == "row" else shape
            value = ops.as_value(slot.value, stored.dtype)
            try:
                value = ops.reshape(ops.broadcast_to(ops.cast(value, stored.dtype), seen), shape)
            except DataError:
                raise ModelError(
                    f"The state {name!r} is kept per {slot.per}, so it has the shape {list(seen)}, but the "
                    f"rule gave it {value.type}. Reduce that first, as with row_mean."
                ) from None
            results[name] = value if ids is None else ops.set_rows(stored, ids, value)
        return results

    def _slot(
        self, name: str, per: Extent, initial: float, dtype: DTypeLike | None, extra: tuple[int, ...]
    ) -> Slot:
        if name in self.slots:
            if self.slots[name].per != per:
                raise ModelError(f"The state {name!r} is kept per {self.slots[name].per}, not per {per}.")
            return self.slots[name]
        dtype = working_dtype(self._parameter) if dtype is None else dtype
        stored = self._stored(name, Type(dtype, stored_shape(self._parameter.shape, per, extra)))
        if per == "parameter":
            value = ops.reshape(stored, extra)
        else:
            value = stored if self._ids is None else ops.gather(stored, self._ids)
            value = ops.align_left(value, self._parameter.ndim) if per == "row" else value
        self.slots[name] = Slot(per, initial, extra, stored, value)
        return self.slots[name]

    def _stored(self, name: str, type: Type) -> Value:
        if self._blobs is None:
            return Value(type, name=name)
        if name not in self._blobs:
            raise ModelError(
                f"The rule asks for the state {name!r}, which it did not when the net was generated. "
                "Ask for the same state each time, and generate the net again after changing the rule."
            )
        stored = self._blobs[name]
        if stored.type != type:
            raise DataError(
                f"The state {stored.name or name!r} is {stored.type}, but its parameter needs {type}. "
                "Give both the same size, or run the init net again."
            )
        return stored


def working_dtype(parameter: Value) -> DType:
    """Half-precision parameters are updated in float32."""
    if parameter.dtype.kind != "f":
        raise DataError(f"Only floating-point parameters can be trained, not {parameter}. Use NoOptim.")
    return np.promote_types(parameter.dtype, np.float32)


def row_sum(x: Value) -> Value:
    """The sum of each row, shaped to broadcast against `x`."""
    return ops.reduce_sum(x, range(1, x.ndim), keepdims=True)


def row_mean(x: Value) -> Value:
    """The mean of each row, shaped to broadcast against `x`."""
    return ops.reduce_mean(x, range(1, x.ndim), keepdims=True)


def flat_rows(parameter: Value, grad: Rows) -> Rows:
    """The gradient with its ids as a vector."""
    if grad.ids.ndim == 1:
        return grad
    count = grad.ids.size
    return Rows(ops.reshape(grad.ids, [count]), ops.reshape(grad.rows, (count, *parameter.shape[1:])))


def apply_update(
    rule: Rule,
    parameter: Value,
    grad: Value | Rows,
    rate: Value,
    step: Value,
    blobs: Mapping[str, Value] | None,
    average: bool = False,
) -> tuple[Value, State]:
    """The parameter after one step, and its state. With `blobs` None, the state is only being discovered."""
    ids, weight, dtype = None, parameter, working_dtype(parameter)
    if isinstance(grad, Rows):
        ids, grad = ops.merge_rows(*flat_rows(parameter, grad), average)
        weight = ops.gather(parameter, ids)
    if grad.shape != weight.shape:
        grad = ops.reshape(grad, weight.shape)
    state = State(parameter, ids, ops.reshape(step, ()), blobs)
    new = rule(ops.cast(weight, dtype), ops.cast(grad, dtype), ops.cast(ops.reshape(rate, ()), dtype), state)
    return _written(parameter, ids, weight, new, is_real=blobs is not None), state


def apply_constraint(rule: Callable[[Value], Value], parameter: Value, ids: Value | None) -> Value:
    """The parameter with the rule applied to all of it, or once to each of the rows `ids`."""
    weight = parameter
    if ids is not None:
        ids = ops.unique(ids if ids.ndim == 1 else ops.reshape(ids, [ids.size]))[0]
        weight = ops.gather(parameter, ids)
    return _written(parameter, ids, weight, rule(ops.cast(weight, working_dtype(parameter))))


def _written(parameter: Value, ids: Value | None, weight: Value, new: Value, is_real: bool = True) -> Value:
    if not isinstance(new, Value) or new.shape != weight.shape:
        raise ModelError(f"The rule must return the new weight, of type {weight.type}, not {new!r}.")
    if parameter.dtype == np.float16 and is_real:  # only a real step has random numbers
        new = rounded_stochastically(ops.cast(new, np.float32))
    new = ops.cast(new, parameter.dtype)
    return new if ids is None else ops.set_rows(parameter, ids, new)
