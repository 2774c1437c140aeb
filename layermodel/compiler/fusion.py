"""Groups nodes into loops. Fusion looks only at the graph, so a hand-made model is as fast as a zoo one."""

from collections.abc import Callable
from dataclasses import dataclass, field

from layermodel.compiler.native_ops import CHECK, GROUP_IDS, MATMUL_BY_GROUP, POOL
from layermodel.compiler.segments import symbols_of
from layermodel.graph import Graph, Node, Shape, Symbol, Value, sizes
from layermodel.ops.primitives.effects import WRITES
from layermodel.ops.primitives.elementwise import Elementwise
from layermodel.ops.primitives.reductions import MATMUL, REDUCE

REDUCTIONS = (REDUCE, POOL)


@dataclass(eq=False)
class Group:
    """Nodes that become one kernel call: a loop, perhaps ending in a reduction, or any other single node."""

    nodes: list[Node]
    results: list[Value] = field(default_factory=list)  # element-wise values that are needed outside
    product: Node | None = None  # a matrix product that the loop finishes, tile by tile

    @property
    def writes_state(self) -> bool:
        return any(node.op in WRITES for node in self.nodes)


def loop_shape(node: Node) -> Shape | None:
    """The shape that a node's loop runs over, if it can share one."""
    if isinstance(node.op, Elementwise):
        return node.outputs[0].shape
    if node.op in WRITES:
        return node.inputs[-1].shape
    return node.inputs[0].shape if node.op is CHECK or node.op in REDUCTIONS else None


def fuse(graph: Graph, fits_epilogue: Callable[[Node, Group], bool]) -> list[Group]:
    """The groups in an order in which they can run, those that write state last."""
    users, outputs = graph.users(), set(graph.outputs.values())
    leader = {node: node for node in graph.nodes}

    def find(node: Node) -> Node:
        while leader[node] is not node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    # A node's depth counts the loop boundaries between it and the end. Joining only nodes of equal depth
    # can make no cycle, and puts each node as late as it can be, beside its first reader.
    depth: dict[Node, int] = {}
    deepest_use: dict[Symbol, int] = {}
    for node in reversed(graph.nodes):
        readers = [user for value in node.outputs for user in users[value]]
        kept = not outputs.isdisjoint(node.outputs)
        joinable = [user for user in readers if _can_share_loop(node, user)]
        if kept or len(joinable) < len(readers) or len(set(map(find, readers))) > 1:
            # A reduction's loop stores nothing else, so it takes only what it alone reads.
            joinable = [user for user in joinable if find(user).op not in REDUCTIONS]
        shared = set(joinable)
        least = 1 if kept or (not readers and node.op not in WRITES) else 0
        depth[node] = max([least, *(depth[user] + (user not in shared) for user in readers)])
        for symbol in symbols_of(node):  # whatever uses a size that depends on data follows its source
            if node.op is GROUP_IDS and symbol is sizes.lone_symbol(node.outputs[0].shape[0]):
                depth[node] = max(depth[node], deepest_use.get(symbol, 0) + 1)
            deepest_use[symbol] = max(deepest_use.get(symbol, 0), depth[node])
        for user in joinable:
            if depth[user] == depth[node]:
                leader[find(node)] = find(user)

    groups: dict[Node, Group] = {}
    for node in graph.nodes:
        group = groups.setdefault(find(node), Group([]))
        group.nodes.append(node)
        if isinstance(node.op, Elementwise):
            value = node.outputs[0]
            if value in outputs or any(find(user) is not find(node) for user in users[value]):
                group.results.append(value)
    for node in graph.nodes:
        readers = (
            users[node.outputs[0]]
            if node.op in (MATMUL, MATMUL_BY_GROUP) and node.outputs[0] not in outputs
            else []
        )
        if len(set(map(find, readers))) == 1:
            group = groups[find(readers[0])]
            plain = (
                all(isinstance(member.op, Elementwise) for member in group.nodes) and group.product is None
            )
            if plain and loop_shape(readers[0]) == node.outputs[0].shape and fits_epilogue(node, group):
                group.product = groups.pop(node).nodes[0]
    position = {node: index for index, node in enumerate(graph.nodes)}
    return sorted(groups.values(), key=lambda g: (-depth[g.nodes[0]], g.writes_state, position[g.nodes[-1]]))


def _can_share_loop(node: Node, user: Node) -> bool:
    if not isinstance(node.op, Elementwise) or loop_shape(user) != node.outputs[0].shape:
        return False
    addresses = user.inputs[:-1] if user.op in WRITES else user.inputs[1:] if user.op is POOL else ()
    return node.outputs[0] not in addresses
