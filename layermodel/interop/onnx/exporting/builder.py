"""Adding ONNX nodes: constants, symbolic sizes worked out at run time, and checks on the input."""

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from layermodel.graph import Array, Dim, Size, Symbol, sizes
from layermodel.graph.types import STRING

type Tensor = ir.Value

OPSETS = {"": 20, "ai.onnx.ml": 2, "com.microsoft": 1}
_FORMULAS = {"floordiv": "Div", "min": "Min", "max": "Max"}


def data_type(dtype: DTypeLike) -> ir.DataType:
    return ir.DataType.STRING if np.dtype(dtype) == STRING else ir.DataType.from_numpy(np.dtype(dtype))


class Builder:
    """Collects nodes in order. Equal nodes and equal small constants are made once."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[ir.Node] = []
        self.initializers: list[Tensor] = []
        self.checks: list[Tensor] = []  # each is int64 [0], once its check has passed
        self.scope = ""  # goes into the names of new nodes
        self._prefix = prefix
        self._made: dict[Hashable, Any] = {}
        self._sources: dict[Symbol, tuple[Tensor, int]] = {}

    def __call__(self, op_type: str, *inputs: Tensor | Sequence[int], **attributes: Any) -> Tensor:
        """A node's one output. An input given as a list of numbers becomes an int64 constant."""
        return self.outputs(op_type, 1, *inputs, **attributes)[0]

    def outputs(
        self, op_type: str, count: int, *inputs: Tensor | Sequence[int], domain: str = "", **attributes: Any
    ) -> Sequence[Tensor]:
        tensors = [x if isinstance(x, ir.Value) else self.constant(x, np.int64) for x in inputs]
        key = (op_type, count, *map(id, tensors), object() if domain else repr(attributes))
        if key not in self._made:
            name = f"{self.scope}/{op_type}_{len(self.nodes)}"
            node = ir.node(op_type, tensors, attributes, domain=domain, num_outputs=count, name=name)
            for position, output in enumerate(node.outputs):
                output.name = f"{self._prefix}{len(self.nodes)}.{position}"
            self.nodes.append(node)
            self._made[key] = node.outputs
        outputs: Sequence[Tensor] = self._made[key]
        return outputs

    def constant(self, value: Any, dtype: DTypeLike | None = None, name: str = "") -> Tensor:
        array: Array = np.asarray(value, dtype)
        small = array.size <= 64 and array.dtype != STRING
        key = (array.dtype, array.shape, array.tobytes()) if small else object()
        if key not in self._made:
            name = f"{self._prefix}c{len(self.initializers)}{name and '/'}{name}"
            stored: ir.TensorProtocol
            if array.dtype == STRING:
                texts = [text.encode(errors="surrogateescape") for text in array.flat]
                stored = ir.StringTensor(texts, shape=ir.Shape(array.shape), name=name)
            else:
                stored = ir.Tensor(np.asarray(array, order="C"), name=name)
            self.initializers.append(
                ir.Value(name=name, shape=stored.shape, type=ir.TensorType(stored.dtype), const_value=stored)
            )
            self._made[key] = self.initializers[-1]
        tensor: Tensor = self._made[key]
        return tensor

    def cast(self, x: Tensor, source: DTypeLike, target: DTypeLike) -> Tensor:
        return x if np.dtype(source) == np.dtype(target) else self("Cast", x, to=int(data_type(target)))

    def reshape(self, x: Tensor, shape: Iterable[Size]) -> Tensor:
        return self("Reshape", x, self.sizes(shape), allowzero=1)

    def count_up_to(self, size: Tensor) -> Tensor:
        """0, 1, ... below the one element of `size`."""
        zero, one = self.constant(0, np.int64), self.constant(1, np.int64)
        return self("Range", zero, self("Squeeze", size), one)

    def learn_sizes(self, x: Tensor, shape: Sequence[Size]) -> None:
        """Note where to measure the symbolic sizes that first appear in this tensor's shape."""
        for axis, size in enumerate(shape):
            if symbol := sizes.lone_symbol(size):
                self._sources.setdefault(symbol, (x, axis))

    def sizes(self, items: Iterable[Size]) -> Tensor:
        """An int64 vector."""
        resolved = [sizes.resolve(item) for item in items]
        if not any(isinstance(item, Dim) for item in resolved):
            return self.constant(resolved, np.int64)
        parts = [self._size(item) for item in resolved]
        return parts[0] if len(parts) == 1 else self("Concat", *parts, axis=0)

    def require(self, condition: Tensor, problem: str) -> None:
        """Make the run fail unless the condition holds everywhere.

        ONNX has no assertion, so a failure indexes past the end of a constant, in a node that is named
        after the problem. onnxruntime's error quotes that name.
        """
        failures = self("ReduceSum", self.cast(self("Not", condition), bool, np.int64), keepdims=0)
        self.checks.append(self("Gather", [0], self("Reshape", failures, [1])))
        if (node := self.checks[-1].producer()) is self.nodes[-1]:
            node.name = f"{self.scope}: {problem} ({len(self.nodes)})"

    def _size(self, size: Size) -> Tensor:
        size = sizes.resolve(size)
        if not isinstance(size, Dim):
            return self.constant([size], np.int64)
        terms = []
        for product, factor in size.terms.items():
            factors = [
                *map(self._symbol, product),
                *([self._size(factor)] if factor != 1 or not product else []),
            ]
            terms.append(reduce(lambda a, b: self("Mul", a, b), factors))
        return reduce(lambda a, b: self("Add", a, b), terms)

    def _symbol(self, symbol: Symbol) -> Tensor:
        if symbol.formula is None:
            x, axis = self._sources[symbol]
            return self("Shape", x, start=axis, end=axis + 1)
        name, a, b = symbol.formula
        first, second = self._size(a), self._size(b)
        if name == "floordiv":  # ONNX's division truncates
            first = self("Sub", first, self("Mod", first, second))
        return self(_FORMULAS[name], first, second)
