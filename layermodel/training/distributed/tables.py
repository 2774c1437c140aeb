"""Finds a model's tables, places them, and makes each process's rows of them."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from layermodel.compiler.collectives.fills import rows_of
from layermodel.compiler.collectives.tables import accesses, is_shardable
from layermodel.core import Net
from layermodel.errors import ModelError
from layermodel.graph import Array, Graph, Value, sizes
from layermodel.model import LayerModelHelper, ModelLayer
from layermodel.model.tags import Tags
from layermodel.ops.primitives.collectives import Placement
from layermodel.ops.primitives.indexing import GATHER, UNIQUE
from layermodel.ops.primitives.libraries import aligned_empty
from layermodel.ops.primitives.sources import CONSTANT
from layermodel.runtime.array import ArrayExecutable
from layermodel.runtime.program import Program
from layermodel.training.distributed.planner import Table, plan
from layermodel.training.distributed.program import Outline, stand_in

_LOOKUP_LAYERS = ("SparseLookup", "EmbeddingLookup")
_CHUNK = 1 << 16  # elements


def initialise(
    model: LayerModelHelper, init_net: Net, nets: Sequence[Net], rank: int, processes: int
) -> tuple[dict[str, Array], dict[str, Placement]]:
    """This process's parameters, and the placement of those that it holds a shard of.

    `nets` are the train net, then the others that will run on the shards.
    """
    init = Program(init_net, executor="array").graph_for(())
    changing = {name for op in nets[0].Proto().op for name in op.output}
    changing |= {str(vars(layer)["w"]) for layer in model.layers if layer.get_type() in _LOOKUP_LAYERS}
    state = _whole(init, init.outputs.keys() - changing)
    types = {name: stand_in(x.dtype, list(map(int, x.shape))) for name, x in init.outputs.items()}
    graphs = [Outline(net, net.losses(), constants=state).graph(types) for net in nets]
    placements = place(model, graphs, processes)
    state |= _whole(init, init.outputs.keys() - state.keys() - placements.keys())
    state |= {name: _shard(init, name, placement, rank) for name, placement in placements.items()}
    return {name: state[name] for name in init.outputs}, placements


def place(model: LayerModelHelper, graphs: Sequence[Graph], processes: int) -> dict[str, Placement]:
    """A table is a parameter that is only used row by row. Its optimizer's state lies with it."""
    users = graphs[0].users()
    inputs = {value.name: value for value in graphs[0].inputs}
    by_rows = {name for name, value in inputs.items() if users[value]}
    for graph in graphs:
        readers, outputs = graph.users(), list(graph.outputs.values())
        by_rows -= {value.name for value in graph.inputs if not is_shardable(value, readers, outputs)}
    params = [str(param) for param in model.params]
    helpers: dict[str, list[Value]] = {}
    for name in sorted(by_rows.difference(params)):
        owner = max((param for param in params if name.startswith(f"{param}_")), key=len, default="")
        if owner in by_rows and inputs[name].shape[0] == inputs[owner].shape[0]:
            helpers.setdefault(owner, []).append(inputs[name])
    # Tables that are updated at the same ids share a placement, and so their ids travel once.
    groups: dict[tuple[Hashable, int, bool | None], list[Value]] = {}
    traffic: dict[str, float] = {}
    for name in (name for name in params if name in inputs and inputs[name].dtype.kind == "f"):
        layers = [layer for layer in model.layers if name in (str(p.parameter) for p in layer.params)]
        table, split = inputs[name], _demanded(name, layers)
        if name in by_rows:
            written = [node.inputs[1] for node in accesses(table, users) if node.op is not GATHER]
            key = written[-1] if written else name, int(table.shape[0]), split
            groups.setdefault(key, []).extend([table, *helpers.get(name, ())])
            traffic[name] = _traffic(table, layers, graphs[0])
        elif split and table.ndim > 1 and any(node.op is GATHER for node in users[table]):
            raise ModelError(
                f"Table {name!r} is tagged SPARSE_SHARDED, but the model also uses it as a whole, as a dense "
                "regularizer does. Remove that use or the tag."
            )
    tables = [
        Table(
            sum(int(x.size) * x.dtype.itemsize for x in group),
            sum(traffic.get(x.name, 0) for x in group),
            split,
        )
        for (_, _, split), group in groups.items()
    ]
    return {
        value.name: Placement(rows, processes, owner)
        for ((_, rows, _), group), owner in zip(groups.items(), plan(tables, processes))
        for value in group
    }


def _demanded(name: str, layers: Sequence[ModelLayer]) -> bool | None:
    tags = {tag for layer in layers for tag in layer.tags} & {Tags.SPARSE_SHARDED, Tags.SPARSE_DONT_SHARD}
    if len(tags) > 1:
        raise ModelError(f"Parameter {name!r} is tagged both SPARSE_SHARDED and SPARSE_DONT_SHARD. Keep one.")
    return Tags.SPARSE_SHARDED in tags if tags else None


def _traffic(table: Value, layers: Sequence[ModelLayer], graph: Graph) -> float:
    """A list counts as one id, unless the metadata of its lengths gives an expected value."""
    reads = [node.inputs[1] for node in graph.nodes if node.op is GATHER and node.inputs[0] is table]
    ids = sum(
        sizes.evaluate(x.size, dict.fromkeys(sizes.symbols(x.size), 1)) for x in reads if x.op is not UNIQUE
    )
    usages = [p.ps_param for layer in layers for p in layer.params if str(p.parameter) == table.name]
    length = max((usage.average_length or 1 for usage in usages if usage), default=1)
    return ids * length * int(sizes.count(table.shape[1:])) * table.dtype.itemsize


def _whole(init: Graph, names: Collection[str]) -> dict[str, Array]:
    part = Graph()
    part.inputs, part.nodes = init.inputs, init.nodes
    part.outputs = {name: value for name, value in init.outputs.items() if name in names}
    part.prune()
    return ArrayExecutable(part).run(_first_step(init), {})


def _shard(init: Graph, name: str, placement: Placement, rank: int) -> Array:
    """Made in chunks, from the same numbers that one process would draw for these rows."""
    table, held = init.outputs[name], placement.held_by(rank)
    row = tuple(map(int, table.shape[1:]))
    shard = aligned_empty((placement.shard_rows(rank), *row), table.dtype, zeroed=True)
    graph = rows_of(init, name)
    by_rows = all(node.op is not GATHER or node.inputs[0].op is CONSTANT for node in graph.nodes)
    executable, step = ArrayExecutable(graph), max(_CHUNK // math.prod(row) if by_rows else len(held), 1)
    for start in range(0, len(held), step):
        part = held[start : start + step]
        results: Mapping[str, Array] = (
            executable([*_first_step(init), np.arange(part.start, part.stop, part.step)]) or {}
        )
        if results[name].view(np.uint8).any():  # pages that stay zero cost no memory
            shard[start : start + len(part)] = results[name]
    return shard


def _first_step(init: Graph) -> list[Array]:
    """An init net's only input counts the runs, for its random numbers."""
    return [np.zeros(1, np.int64) for _ in init.inputs]
