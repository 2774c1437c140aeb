"""Calling a user's Python function in the middle of a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layermodel.errors import DataError, ModelError
from layermodel.graph import Array, Dim, Primitive, Size, Type, Value, sizes
from layermodel.graph.types import DType
from layermodel.ops.data_types import DataType, data_type_for_dtype, dtype_for_core_type
from layermodel.ops.primitives.base import Grads, Namespace, register

type Layout = tuple[DType, tuple[Size | None, ...]]  # None is a size that may change with each call
type Sampler = Callable[[Sequence[Value]], Sequence[Array] | None]

_sampler: ContextVar[Sampler | None] = ContextVar("sampler", default=None)


@contextmanager
def samples_from(sampler: Sampler) -> Iterator[None]:
    """While tracing, say what values hold in the run that is about to start; None if that is not known."""
    token = _sampler.set(sampler)
    try:
        yield
    finally:
        _sampler.reset(token)


class Tensor:
    """An input or output of a Python operator. `data` is its array, which is None for an unset output."""

    def __init__(self, data: Array = None) -> None:
        self.data = data

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    def feed(self, array: ArrayLike) -> None:
        self.data = np.array(array)

    def init(self, shape: Sequence[int], data_type: int) -> None:
        """Become zeros of a shape and a `core.DataType`."""
        self.data = np.zeros(shape, dtype_for_core_type(data_type))

    def reshape(self, shape: Sequence[int]) -> None:
        """Take this shape. An unset output becomes float32 zeros."""
        if self.data is None:
            self.init(shape, DataType.FLOAT)
        else:
            self.data = np.resize(self.data, shape)


class Callback:
    """One operator's `function(inputs, outputs)`. Output i starts as a copy of input `starts_as[i]`."""

    def __init__(self, function: Callable[..., object], starts_as: Sequence[int | None]) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self._function, self._starts_as = function, starts_as
        self._early_call: tuple[Sequence[Array], list[Array]] | None = None

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """A call made for the tracer is kept for the run that follows, so side effects happen once."""
        early, self._early_call = self._early_call, None
        if early and all(map(_same_but_for_rounding, early[0], arrays)):
            results = early[1]
        else:
            outputs = [Tensor(None if i is None else np.array(arrays[i])) for i in self._starts_as]
            self._function([Tensor(np.array(array)) for array in arrays], outputs)
            results = [None if out.data is None else _as_blob(out.data) for out in outputs]
        if _sampler.get():
            self._early_call = [np.array(array) for array in arrays], results
        return results

    def observe_layouts(self, inputs: Sequence[Value]) -> tuple[Layout, ...]:
        """The outputs' types, from a call on the coming run's own values. Each later call is held to them."""
        sampler = _sampler.get()
        arrays = sampler(inputs) if sampler else None
        if arrays is None:
            raise ModelError(
                f"What {self.name} returns is not known before it runs. "
                "State it, as in net.Python(f, output_types=[(np.float32, [None, 4])])."
            )
        changing = {
            (axis > 0, actual)
            for value, array in zip(inputs, arrays)
            for axis, (size, actual) in enumerate(zip(value.shape, array.shape))
            if isinstance(size, Dim)
        }

        def size(axis: int, actual: int) -> int | None:
            # A single row stays fixed, so that it can be broadcast.
            return None if (axis > 0, actual) in changing or (axis == 0 and actual != 1) else actual

        results = self.all_set(self(arrays))
        return tuple((r.dtype, tuple(size(*pair) for pair in enumerate(r.shape))) for r in results)

    def all_set(self, results: list[Array]) -> list[Array]:
        for position, result in enumerate(results):
            if result is None:
                raise ModelError(f"{self.name} left output {position} unset. Call outputs[{position}].feed.")
        return results


class CallPython(Primitive):
    has_effect = True

    @staticmethod
    def infer(*inputs: Type, f: Callback, grad_f: Callback | None, layouts: tuple[Layout, ...]) -> Any:
        name = f"a size that {f.name} returns"
        return tuple(
            Type(dtype, [sizes.unknown(name) if size is None else size for size in shape])
            for dtype, shape in layouts
        )

    @staticmethod
    def gradient(grad: Any, out: Any, *inputs: Value, f: Callback, grad_f: Any, layouts: Any) -> Grads:
        if grad_f is None:
            raise ModelError(
                f"The loss depends on {f.name}, which has no gradient. Pass grad_f, or follow it "
                "with StopGradient."
            )
        ends = (*out, *grad) if isinstance(out, tuple) else (out, grad)
        return CALL_PYTHON_GRADIENT.outputs(*inputs, *ends, f=grad_f, count=len(inputs))

    @staticmethod
    def compute(xp: Namespace, *arrays: Array, f: Callback, grad_f: Any, layouts: Any) -> tuple[Array, ...]:
        results = f.all_set(f(arrays))
        for position, (result, (dtype, shape)) in enumerate(zip(results, layouts)):
            fits = result.ndim == len(shape) and all(a in (None, b) for a, b in zip(shape, result.shape))
            if result.dtype != dtype or not fits:
                raise DataError(
                    f"Output {position} of {f.name} is {Type(result.dtype, result.shape)}, where "
                    f"{dtype}{list(shape)} was stated or first seen. In net.Python's output_types, "
                    "give None for each size that changes."
                )
        return tuple(map(xp.asarray, results))


class CallPythonGradient(Primitive):
    """The gradients of the first `count` inputs. One that the function leaves unset is zero."""

    @staticmethod
    def infer(*inputs: Type, f: Callback, count: int) -> tuple[Type, ...]:
        return inputs[:count]

    @staticmethod
    def compute(xp: Namespace, *arrays: Array, f: Callback, count: int) -> tuple[Array, ...]:
        gradients = []
        for position, (result, like) in enumerate(zip(f(arrays), arrays)):
            if result is not None and result.shape != tuple(like.shape):
                raise DataError(
                    f"Output {position} of {f.name} has the shape {list(result.shape)}. "
                    f"As a gradient it needs that of input {position}, {list(like.shape)}."
                )
            gradients.append(xp.zeros_like(like) if result is None else xp.asarray(result, dtype=like.dtype))
        return tuple(gradients)

    def fold(self, *known: Array, **attrs: Any) -> None:
        return None


CALL_PYTHON, CALL_PYTHON_GRADIENT = register(CallPython), register(CallPythonGradient)


def _as_blob(data: ArrayLike) -> Array:
    array = np.asarray(data)
    return np.array(array, dtype_for_core_type(data_type_for_dtype(array.dtype)), order="C")


def _same_but_for_rounding(a: Array, b: Array) -> bool:
    b = np.asarray(b)
    if a.dtype != b.dtype or a.shape != b.shape or a.dtype.kind != "f":
        return bool(a.dtype == b.dtype and np.array_equal(a, b))
    scale = np.abs(a[np.isfinite(a)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=1e-5 * scale, equal_nan=True))
