"""A TensorFlow graph as nodes by name. A tensor is always spelt `node:index` here."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from layermodel.core.wire import Message
from layermodel.errors import FormatError
from layermodel.graph import Array
from layermodel.graph.ordering import in_dependency_order
from layermodel.interop.importing import limits
from layermodel.interop.tensorflow.messages import text_of

# These give their input, or each of their inputs, unchanged.
COPIES = frozenset(
    {"DeepCopy", "EnsureShape", "Identity", "IdentityN", "PreventGradient", "ReadVariableOp", "Snapshot"}
)
SWITCHES = frozenset({"Switch", "RefSwitch"})
_REQUIRED: Any = object()


@dataclass(eq=False)
class Node:
    """`after` holds the nodes and tensors that this one waits for without reading them.

    A constant has a `value`, which is read only if it is needed. A node with a `problem` cannot run.
    """

    name: str
    op: str
    inputs: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    attrs: Mapping[str, Message] = field(default_factory=dict)
    value: Callable[[], Array] | None = None
    problem: str = ""

    def output(self, index: int = 0) -> str:
        return f"{self.name}:{index}"

    def attr(self, name: str, kind: str, default: Any = _REQUIRED) -> Any:
        """`kind` is the field of an AttrValue, such as `i`, or of its list, such as `list.i`."""
        if name not in self.attrs and default is not _REQUIRED:
            return default
        outer, _, inner = kind.partition(".")
        if name not in self.attrs or self.attrs[name].WhichOneof("value") != outer:
            raise self.damaged(f"its attribute {name!r} is missing or of the wrong kind")
        value = getattr(self.attrs[name], outer)
        return list(getattr(value, inner)) if inner else text_of(value) if kind == "s" else value

    def count(self, name: str) -> int:
        """An attribute that says how many outputs there are."""
        number: int = self.attr(name, "i")
        if not 0 <= number <= limits.MAX_NODES:
            raise self.damaged(f"its attribute {name!r} is {number}")
        return number

    def expect_inputs(self, count: int) -> list[str]:
        if len(self.inputs) != count:
            raise self.damaged(f"it has {len(self.inputs)} inputs instead of {count}")
        return self.inputs

    def damaged(self, what: str) -> FormatError:
        return FormatError(f"Node {self.name!r} ({self.op}) is damaged: {what}. Export the model again.")


def node_name(reference: str) -> str:
    return reference.partition(":")[0]


def index_of(tensor: str) -> int:
    return int(tensor.partition(":")[2])


def tensor_name(reference: str) -> str | None:
    """`node` or `node:index` as the latter; None for anything else."""
    name, colon, index = reference.partition(":")
    if not colon:
        return f"{name}:0"
    return f"{name}:{int(index)}" if index.isascii() and index.isdigit() and len(index) < 10 else None


class Graph:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.nodes: dict[str, Node] = {}
        self._taken = set(reserved)
        self._origins: dict[str, str] = {}

    def add(self, node: Node) -> Node:
        limits.require_node_count(len(self.nodes) + 1)
        self.nodes[node.name] = node
        return node

    def copy(self) -> "Graph":
        other = Graph(self._taken)
        other.nodes = {name: replace(node) for name, node in self.nodes.items()}
        return other

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            name = f"{name}~{len(self._taken)}"
        self._taken.add(name)
        return name

    def new(self, hint: str, op: str, *inputs: str, **fields: Any) -> Node:
        return self.add(Node(self.fresh(hint), op, list(inputs), **fields))

    def constant(self, hint: str, array: Array) -> str:
        return self.new(hint, "Const", value=lambda: array).output()

    def producer(self, reference: str) -> Node:
        node = self.nodes.get(node_name(reference))
        if node is None:
            raise FormatError(f"The model is damaged: it reads {reference!r}, which nothing in it provides.")
        return node

    def origin(self, tensor: str, fed: Collection[str] = ()) -> str:
        """The tensor that this one is a copy of."""
        # Many readers share long chains of copies, so each is walked once.
        known = {} if fed else self._origins
        chain: dict[str, None] = {}
        while tensor not in fed and tensor not in known:
            node = self.producer(tensor)
            index = 0 if node.op in SWITCHES else index_of(tensor)
            if not (node.op in COPIES or node.op in SWITCHES) or index >= len(node.inputs):
                break
            if tensor in chain:
                raise _cycle_error(node)
            chain[tensor] = None
            tensor = node.inputs[index]
        tensor = known.get(tensor, tensor)
        known.update(dict.fromkeys(chain, tensor))
        return tensor

    def in_order(self, wanted: Iterable[str], sources: Callable[[Node], Sequence[str]]) -> Iterator[Node]:
        """The nodes behind `wanted`, each after its `sources`."""
        roots = [self.producer(reference) for reference in wanted]
        return in_dependency_order(roots, lambda node: map(self.producer, sources(node)), _cycle_error)


def _cycle_error(node: Node) -> FormatError:
    return node.damaged("it depends on its own result")


def all_sources(node: Node) -> list[str]:
    return [*node.inputs, *node.after]
