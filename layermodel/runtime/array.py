"""The array executor: runs each node's array implementation in turn. It is the reference for the others."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from layermodel.errors import DataError, NonFiniteError
from layermodel.graph import Array, Dim, Graph, Node, Symbol, Value, sizes
from layermodel.graph.dataflow import ancestors
from layermodel.graph.types import bind_shapes
from layermodel.ops.primitives.base import BadOperand, Namespace
from layermodel.ops.primitives.effects import ASSIGN_ROWS, WRITES
from layermodel.ops.primitives.indexing import check_ids
from layermodel.ops.primitives.libraries import aligned_copy
from layermodel.ops.primitives.sources import CONSTANT

Known = dict[Symbol, int]


class ArrayExecutable:
    """Calling it runs the graph, or returns None if the arrays do not have the types it was traced for."""

    xp: Namespace = np

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._types = [value.type for value in graph.inputs]
        # All that can be worked out about symbolic sizes is done here, since it costs more than most nodes.
        values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
        self._patterns = {value: tuple(sizes.lone_symbol(n) or n for n in value.shape) for value in values}
        self._varying = {node for node in graph.nodes if _varies(tuple(node.attrs.values()))}
        self._constants = [node.attrs["value"] for node in graph.nodes if node.op is CONSTANT]
        self._reads = [node for node in graph.nodes if node.op not in WRITES]
        self._writes = [node for node in graph.nodes if node.op in WRITES]
        targets = {node.inputs[0] for node in self._writes}
        self._written = [position for position, value in enumerate(graph.inputs) if value in targets]
        last_reader = {value: node for node in graph.nodes for value in node.inputs if value.node}
        kept = set(graph.outputs.values())
        self._dead_after: dict[Node, list[Value]] = {}
        for value, node in last_reader.items():
            if value not in kept:
                self._dead_after.setdefault(node, []).append(value)

    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array] | None:
        known: Known = {}
        for value, array in zip(self.graph.inputs, arrays):
            if not isinstance(array, np.ndarray) or array.dtype != value.dtype:
                return None
        if not all(arrays[position].flags.writeable for position in self._written):
            return None
        return self.run(arrays, known) if self._fit(self.graph.inputs, arrays, known) else None

    def run(self, arrays: Sequence[Array], known: Known, write: bool = True) -> dict[str, Array]:
        values = dict(zip(self.graph.inputs, arrays))
        with np.errstate(all="ignore"):
            try:
                for node in self._reads:
                    self.compute(node, values, known)
                    for value in self._dead_after.get(node, ()):
                        del values[value]
            except NonFiniteError as error:
                raise self._trace_back(str(error), arrays, known) from None
            results = [values[value] for value in self.graph.outputs.values()]
            outputs = self.own(results, [*arrays, *self._constants])
            self._write(values, known, write)
        return dict(zip(self.graph.outputs, outputs))

    def compute(self, node: Node, values: dict[Value, Array], known: Known) -> None:
        attrs = node.attrs
        if node in self._varying:
            attrs = {name: self._concrete(attr, known) for name, attr in attrs.items()}
        try:
            results = type(node.op).compute(self.xp, *(values[value] for value in node.inputs), **attrs)
        except BadOperand as error:
            raise _explain(node, error) from None
        for value, result in zip(node.outputs, results if isinstance(results, tuple) else (results,)):
            values[value] = result = self.as_array(result, value)
            if not value.type.is_static and not self._fit((value,), (result,), known):
                expected = [sizes.evaluate(size, known) for size in value.shape]
                raise DataError(f"{node.origin} gives shape {list(result.shape)} where {expected} is needed.")

    def _fit(self, values: Sequence[Value], arrays: Sequence[Array], known: Known) -> bool:
        """As `bind_shapes`, which it needs only for sizes that are formulas."""
        for value, array in zip(values, arrays):
            pattern = self._patterns[value]
            if len(pattern) != array.ndim:
                return False
            for size, actual in zip(pattern, array.shape):
                if type(size) is Dim:
                    return bind_shapes([v.type for v in values], [a.shape for a in arrays], known)
                if (known.setdefault(size, actual) if type(size) is Symbol else size) != actual:
                    return False
        return True

    def as_array(self, result: Any, value: Value) -> Array:
        """NumPy returns scalars where the array API promises 0-d arrays."""
        return result if isinstance(result, np.ndarray) else np.asarray(result, value.dtype)

    def own(self, results: Iterable[Array], others: Iterable[Array]) -> list[Array]:
        """The results, copied where they share memory, since blobs are later updated in place."""
        taken = set(map(_memory, others))
        owned = []
        for result in results:
            if _memory(result) in taken or not (result.flags.c_contiguous and result.flags.writeable):
                result = aligned_copy(result)
            taken.add(_memory(result))
            owned.append(result)
        return owned

    def _write(self, values: dict[Value, Array], known: Known, write: bool) -> None:
        for node in self._writes:
            if node.op is ASSIGN_ROWS:
                try:
                    check_ids(self.xp, values[node.inputs[1]], values[node.inputs[0]].shape[0], 1)
                except BadOperand as error:
                    raise _explain(node, error) from None
        targets = [values[node.inputs[0]] for node in self._writes]
        sources = list({value for node in self._writes for value in node.inputs[1:]})
        snapshot = dict(zip(sources, self.own([values[value] for value in sources], targets)))
        for node, target in zip(self._writes if write else (), targets):
            type(node.op).compute(self.xp, target, *(snapshot[value] for value in node.inputs[1:]))

    def _concrete(self, attr: Any, known: Known) -> Any:
        """An attribute as `compute` takes it: sizes as integers, and a body as a function that runs it."""
        if isinstance(attr, Dim):
            return sizes.evaluate(attr, known)
        if isinstance(attr, tuple):
            return tuple(self._concrete(item, known) for item in attr)
        if isinstance(attr, Graph):
            body = type(self)(attr)

            def run_body(*arrays: Array) -> list[Array]:
                inner = dict(known)
                bind_shapes(body._types, [array.shape for array in arrays], inner)
                return list(body.run(arrays, inner).values())

            return run_body
        return attr

    def _trace_back(self, what: str, arrays: Sequence[Array], known: Known) -> NonFiniteError:
        """Run again, keeping every value, to find where the failed check's NaN or infinity came in."""
        values = dict(zip(self.graph.inputs, arrays))
        for node in self._reads:
            try:
                self.compute(node, values, known)
            except NonFiniteError:
                break
        source = node.inputs[0]
        while bad := [
            value for value in source.inputs if value.op is not CONSTANT and self._bad(values, value)
        ]:
            source = bad[0]
        position, item = self._bad(values, source) or (0, np.nan)
        if source.node:
            cause = f"{source.node.origin} gave {item}. Lower the learning rate, or scale the features."
        else:
            cause = f"Field {source.name!r} holds {item} in row {position}. Fill or drop such values."
        return NonFiniteError(f"{what} is not finite, so nothing was updated. {cause}")

    def _bad(self, values: Mapping[Value, Array], value: Value) -> tuple[int, float] | None:
        """The row and value of the first element that is not finite."""
        if value.dtype.kind != "f":
            return None
        array = values[value]
        flat = self.xp.reshape(array, (-1,))
        positions = self.xp.nonzero(~self.xp.isfinite(flat))[0]
        if not positions.shape[0]:
            return None
        rows = array.shape[0] if array.ndim else 1
        return int(positions[0]) * rows // flat.shape[0], float(flat[positions[0]])


def accepts(graph: Graph, arrays: Sequence[Array], known: Known) -> bool:
    """Whether the arrays have the types of the graph's inputs. Their sizes are added to `known`."""
    if not all(
        isinstance(a, np.ndarray) and a.dtype == value.dtype for a, value in zip(arrays, graph.inputs)
    ):
        return False
    if not bind_shapes([value.type for value in graph.inputs], [array.shape for array in arrays], known):
        return False
    return all(symbol.at_most is None or size <= symbol.at_most for symbol, size in known.items())


def _varies(attr: Any) -> bool:
    return any(map(_varies, attr)) if isinstance(attr, tuple) else isinstance(attr, Dim | Graph)


def _explain(node: Node, error: BadOperand) -> DataError:
    operand = node.inputs[error.operand]
    field = next((value for value in ancestors(operand) if value.node is None), None)
    if field is None or (operand.name and operand.name != field.name):
        subject = f"blob {operand.name!r}" + (
            f", made from field {field.name!r}," if field is not None else ""
        )
    else:
        subject = f"field {field.name!r}"
    return DataError(f"{node.origin}: {subject} {error}")


def _memory(array: Array) -> int:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return id(array)
