"""Finds the groupings of ids whose order nothing can see, such as those of a sparse update."""

from layermodel.compiler.native_ops import CHECK, GROUP_IDS, POOL
from layermodel.compiler.segments import symbols_of
from layermodel.graph import Graph, Node, Size, Symbol, Value, sizes
from layermodel.ops.primitives.effects import ASSIGN_ROWS
from layermodel.ops.primitives.elementwise import Elementwise
from layermodel.ops.primitives.indexing import GATHER
from layermodel.ops.primitives.reductions import REDUCE
from layermodel.ops.primitives.shapes import BROADCAST, RESHAPE

_ROW_BY_ROW = (ASSIGN_ROWS, BROADCAST, CHECK, REDUCE, RESHAPE)


def unordered_groups(graph: Graph) -> set[Size]:
    """Their counts of distinct ids."""
    users, outputs = graph.users(), set(graph.outputs.values())
    makers = {sizes.lone_symbol(n.outputs[0].shape[0]): n for n in graph.nodes if n.op is GROUP_IDS}

    def is_only_pooled(items: Value, offsets: Value) -> bool:
        return items not in outputs and all(
            user.inputs[1] is offsets
            if user.op is POOL
            else _keeps_rows(user, items) and is_only_pooled(user.outputs[0], offsets)
            for user in users[items]
        )

    seen: set[Symbol | None] = {
        symbol for value in outputs for size in value.shape for symbol in sizes.symbols(size)
    }
    for node in graph.nodes:
        for symbol in makers.keys() & set(symbols_of(node)):
            if node is not makers[symbol] and not _treats_rows_alike(node, makers[symbol]):
                seen.add(symbol)
    unordered = set()
    for symbol, maker in makers.items():
        distinct, groups, order, offsets = maker.outputs
        hidden = not users[groups] and outputs.isdisjoint(maker.outputs) and is_only_pooled(order, offsets)
        if hidden and symbol not in seen:
            unordered.add(distinct.shape[0])
    return unordered


def _keeps_rows(node: Node, rows: Value) -> bool:
    by_id = node.op is GATHER and node.inputs[0] is not rows and node.attrs["axis"] == 0
    return by_id or isinstance(node.op, Elementwise)


def _treats_rows_alike(node: Node, maker: Node) -> bool:
    if node.op is GATHER:
        return bool(node.inputs[0].shape[node.attrs["axis"]] != maker.outputs[0].shape[0])
    if node.op is POOL:
        return node.inputs[1] is maker.outputs[3]
    return node.op in _ROW_BY_ROW or isinstance(node.op, Elementwise)
