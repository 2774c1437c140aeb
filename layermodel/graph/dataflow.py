"""Values, the nodes that compute them, and the graph that lists the nodes in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from layermodel.errors import ModelError
from layermodel.graph import sizes
from layermodel.graph.sizes import Dim, Shape, Size
from layermodel.graph.types import Array, DType, Type

PRIMITIVES: dict[str, Primitive] = {}
_current: ContextVar[Graph] = ContextVar("graph")


class Primitive:
    """An operation that executors know: a type rule, a gradient and one array implementation.

    - `infer(*input types, **attrs)` gives the output's type, or a tuple of them.
    - `gradient(grad, out, *inputs, **attrs)` gives one gradient or None per input. With several outputs,
      `grad` and `out` are tuples.
    - `compute(xp, *arrays, **attrs)` uses the array API through `xp`. Symbolic sizes arrive as integers.
    """

    infer: ClassVar[Callable[..., Any]]
    compute: ClassVar[Callable[..., Any]]
    gradient: ClassVar[Callable[..., Any] | None] = None
    has_effect: ClassVar[bool] = False  # runs although nothing reads its outputs
    folds_sizes: ClassVar[bool] = False  # `compute` also works on arrays of symbolic sizes

    @property
    def name(self) -> str:
        return type(self).__name__

    def __call__(self, *inputs: Any, **attrs: Any) -> Value:
        return self.outputs(*inputs, **attrs)[0]

    def outputs(self, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
        return current_graph().add(self, inputs, attrs)

    def fold(self, *known: Array, **attrs: Any) -> Any:
        """The result for inputs known while tracing, or None to leave it to run time."""
        if any(array.dtype == object for array in known) and not self.folds_sizes:
            return None
        with np.errstate(all="ignore"):
            return type(self).compute(np, *known, **attrs)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Origin:
    """Where a node came from, for errors, profiles and placement."""

    operator: str = ""
    layer: str = ""
    source: str = ""  # the user's file and line
    device: str = "cpu"

    def __str__(self) -> str:
        what = f"Layer {self.layer!r} ({self.operator})" if self.layer else f"Operator {self.operator}"
        return f"{what}, added at {self.source}" if self.source else what


class Value:
    """One array in a graph. Arithmetic on values adds nodes to the current graph."""

    __slots__ = ("index", "known", "name", "node", "type")
    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators below

    def __init__(self, type: Type, node: Node | None = None, index: int = 0, name: str = "") -> None:
        self.type, self.node, self.index, self.name = type, node, index, name
        # The contents, if tracing knows them. Symbolic sizes are held in an object array.
        self.known: Array | None = None

    @property
    def dtype(self) -> DType:
        """The NumPy type of an element."""
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        """The sizes, of which some may be symbolic."""
        return self.type.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.type.ndim

    @property
    def size(self) -> Size:
        """The number of elements, which may be symbolic."""
        return sizes.count(self.shape)

    @property
    def op(self) -> Primitive | None:
        """The primitive that computes the value; None for an input of the graph."""
        return self.node.op if self.node else None

    @property
    def inputs(self) -> tuple[Value, ...]:
        """What the value is computed from."""
        return self.node.inputs if self.node else ()

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes of the node that computes the value."""
        return self.node.attrs if self.node else {}

    def __add__(self, other: Operand) -> Value:
        return PRIMITIVES["Add"](self, other)

    def __radd__(self, other: Operand) -> Value:
        return PRIMITIVES["Add"](other, self)

    def __sub__(self, other: Operand) -> Value:
        return PRIMITIVES["Sub"](self, other)

    def __rsub__(self, other: Operand) -> Value:
        return PRIMITIVES["Sub"](other, self)

    def __mul__(self, other: Operand) -> Value:
        return PRIMITIVES["Mul"](self, other)

    def __rmul__(self, other: Operand) -> Value:
        return PRIMITIVES["Mul"](other, self)

    def __truediv__(self, other: Operand) -> Value:
        return PRIMITIVES["Div"](self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return PRIMITIVES["Div"](other, self)

    def __mod__(self, other: Operand) -> Value:
        return PRIMITIVES["Mod"](self, other)

    def __pow__(self, other: Operand) -> Value:
        return PRIMITIVES["Pow"](self, other)

    def __rpow__(self, other: Operand) -> Value:
        return PRIMITIVES["Pow"](other, self)

    def __matmul__(self, other: Value) -> Value:
        return PRIMITIVES["MatMul"](self, other)

    def __neg__(self) -> Value:
        return PRIMITIVES["Neg"](self)

    def __abs__(self) -> Value:
        return PRIMITIVES["Abs"](self)

    def __lt__(self, other: Operand) -> Value:
        return PRIMITIVES["Less"](self, other)

    def __le__(self, other: Operand) -> Value:
        return PRIMITIVES["LessEqual"](self, other)

    def __gt__(self, other: Operand) -> Value:
        return PRIMITIVES["Less"](other, self)

    def __ge__(self, other: Operand) -> Value:
        return PRIMITIVES["LessEqual"](other, self)

    def __and__(self, other: Operand) -> Value:
        return PRIMITIVES["And"](self, other)

    def __or__(self, other: Operand) -> Value:
        return PRIMITIVES["Or"](self, other)

    def __invert__(self) -> Value:
        return PRIMITIVES["Not"](self)

    def __bool__(self) -> bool:
        raise ModelError("A traced value has no truth value yet. Choose between results with ops.where.")

    def __repr__(self) -> str:
        return f"{self.name or self.op}: {self.type}"


type Operand = Value | float | Dim


class Node:
    __slots__ = ("attrs", "inputs", "op", "origin", "outputs")

    def __init__(
        self,
        op: Primitive,
        inputs: Sequence[Value],
        attrs: dict[str, Any],
        types: Sequence[Type],
        origin: Origin,
    ) -> None:
        self.op, self.inputs, self.attrs, self.origin = op, tuple(inputs), attrs, origin
        self.outputs = tuple(Value(type, self, index) for index, type in enumerate(types))

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.inputs))}) -> {[out.type for out in self.outputs]}"


class Graph:
    """Nodes in an order in which they can run. Each value is written once."""

    FOLD_LIMIT = 1 << 16  # elements; larger results are not worked out while tracing

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.outputs: dict[str, Value] = {}
        self.origin = Origin()  # given to new nodes

    @contextmanager
    def building(self) -> Iterator[Graph]:
        """Make this the graph that primitives add their nodes to."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def add_input(self, name: str, type: Type) -> Value:
        self.inputs.append(Value(type, name=name))
        return self.inputs[-1]

    def add(self, op: Primitive, inputs: Sequence[Value], attrs: dict[str, Any]) -> tuple[Value, ...]:
        types = type(op).infer(*(value.type for value in inputs), **attrs)
        attrs = resolved(attrs)
        node = Node(op, inputs, attrs, types if isinstance(types, tuple) else (types,), self.origin)
        self.nodes.append(node)
        self._fold(node)
        return node.outputs

    def prune(self) -> None:
        """Drop the nodes that neither an output nor an effect needs."""
        needed = {value.node for value in self.outputs.values()}
        # A size that depends on data is known only once its source has run, even if no value of that is read.
        sized = {size for value in self.inputs for size in value.shape}
        for value in (value for node in self.nodes for value in node.outputs if not value.type.is_static):
            if any(size not in sized and sizes.lone_symbol(size) for size in value.shape):
                needed.add(value.node)
                sized.update(value.shape)
        for node in reversed(self.nodes):
            if node.op.has_effect or node in needed:
                needed.add(node)
                needed.update(value.node for value in node.inputs)
        self.nodes = [node for node in self.nodes if node in needed]

    def users(self) -> dict[Value, list[Node]]:
        """The nodes that read each value, once per use."""
        users: dict[Value, list[Node]] = {value: [] for value in self.inputs}
        for node in self.nodes:
            users.update((value, []) for value in node.outputs)
            for value in node.inputs:
                users[value].append(node)
        return users

    def _fold(self, node: Node) -> None:
        if node.op.has_effect or any(value.known is None for value in node.inputs):
            return
        if not all(out.type.is_static for out in node.outputs):
            return
        if node.inputs and sum(int(out.size) for out in node.outputs) > self.FOLD_LIMIT:
            return
        results = node.op.fold(*(value.known for value in node.inputs), **node.attrs)
        if results is not None:
            for out, result in zip(node.outputs, results if isinstance(results, tuple) else (results,)):
                known = np.asarray(result)
                symbolic = known.dtype == object and any(isinstance(item, Dim) for item in known.flat)
                out.known = known if symbolic else known.astype(out.dtype, copy=False)


def resolved(attrs: dict[str, Any]) -> dict[str, Any]:
    """Attributes with what has since been learnt about their sizes filled in."""

    def resolve(attr: Any) -> Any:
        if type(attr) is tuple:
            return tuple(map(resolve, attr))
        return sizes.resolve(attr) if isinstance(attr, Dim) else attr

    return {name: resolve(attr) for name, attr in attrs.items()}


def current_graph() -> Graph:
    graph = _current.get(None)
    if graph is None:
        raise ModelError(
            "Functions of layermodel.ops work only inside an operator's expansion or an update rule."
        )
    return graph


def ancestors(*values: Value) -> Iterator[Value]:
    """The values and all that they were computed from, nearest first."""
    queue, seen = list(values), set(values)
    for value in queue:
        yield value
        for source in value.inputs:
            if source not in seen:
                seen.add(source)
                queue.append(source)
