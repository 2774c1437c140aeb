"""Turns the graph of a step over a whole batch into one process's part of it.

The result computes what the original does, whatever the model. A node runs on the process's own rows where
that is exact, and otherwise on all rows, which are then gathered for it.
"""

import itertools
from collections.abc import Collection, Mapping

from layermodel.compiler.collectives.fills import random_rows
from layermodel.compiler.collectives.locality import combining, is_local
from layermodel.compiler.collectives.shares import Shares
from layermodel.compiler.collectives.tables import Tables
from layermodel.graph import Graph, Node, Type, sizes
from layermodel.ops.primitives.collectives import ALL_REDUCE, Placement
from layermodel.ops.primitives.logging import SHOW
from layermodel.ops.primitives.random import RANDOM
from layermodel.ops.primitives.sources import IOTA


def distribute(
    graph: Graph, fields: Collection[str], placements: Mapping[str, Placement], rank: int, processes: int
) -> Graph:
    """The graph that takes a share of each field and a shard of each table. Its outputs are whole.

    It keeps nodes that nothing needs; `stages.cut` drops them.
    """
    result, shares = Graph(), Shares(rank, processes)
    tables = Tables(graph, placements, shares)
    with result.building():
        shares.add_fields([value for value in graph.inputs if value.name in fields])
        for value in graph.inputs:
            if placement := placements.get(value.name):
                shard = Type(value.dtype, (placement.shard_rows(rank), *value.shape[1:]))
                tables.shards[value] = result.add_input(value.name, shard), placement
            elif value.name in fields:
                shares.parts[value] = result.add_input(
                    value.name, Type(value.dtype, shares.local(value.shape))
                )
            else:
                shares.wholes[value] = result.add_input(value.name, value.type)
        for node in graph.nodes:
            result.origin = node.origin
            if not tables.add(node):
                _add(node, shares)
            for old in node.outputs:
                for new in (shares.parts.get(old), shares.wholes.get(old)):
                    if new is not None:
                        new.name = new.name or old.name
        result.outputs = {name: shares.whole(value) for name, value in graph.outputs.items()}
    return result


def _add(node: Node, shares: Shares) -> None:
    """Add the node in each form that needs no exchange, or else in the one that is possible."""
    wholes_at_hand = all(value in shares.wholes for value in node.inputs)
    local = is_local(node, shares)
    if local and not (node.op.has_effect and wholes_at_hand):
        _add_local(node, shares)
    if not local or wholes_at_hand:
        silent = {"turns": itertools.repeat(1)} if node.op is SHOW and shares.rank else {}
        outputs = node.op.outputs(*map(shares.whole, node.inputs), **node.attrs | silent)
        for old, new in zip(node.outputs, outputs):
            shares.wholes[old] = new
            for before, after in zip(old.shape, new.shape):  # a size that depends on data has a new symbol
                sizes.unify(before, after)


def _add_local(node: Node, shares: Shares) -> None:
    inputs = [shares.part(value) for value in node.inputs]
    attrs = {name: shares.local(attr) for name, attr in node.attrs.items()}
    if node.op in (IOTA, RANDOM):  # their elements depend on where they stand in the whole batch
        rows = shares.positions(node.outputs[0].shape[0])
        shares.parts[node.outputs[0]] = rows if node.op is IOTA else random_rows(inputs[0], rows, **attrs)
    elif kind := combining(node, shares):
        shares.wholes[node.outputs[0]] = ALL_REDUCE(node.op.outputs(*inputs, **attrs)[0], kind=kind)
    else:
        shares.parts.update(zip(node.outputs, node.op.outputs(*inputs, **attrs)))
