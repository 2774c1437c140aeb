"""A graph whose edges can be changed in place, and put back in running order afterwards."""

from collections import Counter
from collections.abc import Iterable

from layermodel.errors import ModelError
from layermodel.graph import Graph, Node, Value
from layermodel.graph.ordering import in_dependency_order


class EditableGraph(Graph):
    """Keeps each value's readers and writers up to date. `nodes` is in order only after `sort`.

    A value may have several writers in the middle of an edit, but not when the graph is sorted.
    """

    def __init__(self) -> None:
        super().__init__()
        self.readers: dict[Value, list[Node]] = {}  # once per use; its keys are all the values
        self.writers: dict[Value, list[Node]] = {}
        self.ranks: dict[Node, int] = {}  # the order to keep where edges allow; its keys are all the nodes
        self._next_rank = 0

    def __contains__(self, item: Node | Value) -> bool:
        return item in self.ranks or item in self.readers

    def insert(self, item: Node | Value) -> None:
        """Add a node or a value that has no edges."""
        if isinstance(item, Node):
            self.ranks[item] = self._next_rank
            self._next_rank += 1
        else:
            self.readers[item], self.writers[item] = [], []

    def remove(self, item: Node | Value) -> None:
        """Delete a node or a value, with its edges."""
        if isinstance(item, Node):
            self.set_inputs(item, ())
            self.set_outputs(item, ())
            del self.ranks[item]
        else:
            for node in set(self.readers[item]):
                self.set_inputs(node, [value for value in node.inputs if value is not item])
            for node in set(self.writers[item]):
                self.set_outputs(node, [value for value in node.outputs if value is not item])
            del self.readers[item], self.writers[item]

    def set_inputs(self, node: Node, values: Iterable[Value]) -> None:
        old, node.inputs = node.inputs, tuple(values)
        _relink(self.readers, node, old, node.inputs)

    def set_outputs(self, node: Node, values: Iterable[Value]) -> None:
        old, node.outputs = node.outputs, tuple(values)
        _relink(self.writers, node, old, node.outputs)
        for value in (*old, *node.outputs):
            value.node = writer = self.writers[value][-1] if self.writers[value] else None
            value.index = writer.outputs.index(value) if writer else 0

    def replace_uses(self, old: Value, new: Value) -> None:
        for node in dict.fromkeys(self.readers[old]):
            self.set_inputs(node, [new if value is old else value for value in node.inputs])

    def replace_writes(self, old: Value, new: Value) -> None:
        for node in dict.fromkeys(self.writers[old]):
            self.set_outputs(node, [new if value is old else value for value in node.outputs])

    def sort(self) -> None:
        """Order `nodes` by rank, but with each writer before its readers, and list the `inputs`."""
        for value, writers in self.writers.items():
            if len(writers) > 1:
                raise ModelError(f"{value.name!r} has {len(writers)} producers. Delete all edges but one.")
        self.inputs = [value for value, readers in self.readers.items() if readers and value.node is None]
        self.nodes = list(in_dependency_order(self._by_rank(self.ranks), self._sources, _cycle_error))

    def _sources(self, node: Node) -> list[Node]:
        return self._by_rank(value.node for value in node.inputs if value.node)

    def _by_rank(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.ranks.__getitem__)


def _cycle_error(node: Node) -> ModelError:
    return ModelError(f"The writer of {node.outputs[0].name!r} needs its own result. Break the cycle.")


def _relink(links: dict[Value, list[Node]], node: Node, old: Iterable[Value], new: Iterable[Value]) -> None:
    """Edges that stay keep their place in each value's list."""
    change = Counter(new)
    change.subtract(old)
    for value, count in change.items():
        links[value].extend([node] * count)
        for _ in range(-count):
            links[value].remove(node)
