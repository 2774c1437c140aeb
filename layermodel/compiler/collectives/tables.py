"""Lookups and updates of tables that no process holds a copy of. The work goes to where the rows are."""

from collections.abc import Iterator, Mapping, Sequence

from layermodel import ops
from layermodel.compiler.collectives.locality import is_local
from layermodel.compiler.collectives.routes import Owner, Route, ToOwner, ToShards
from layermodel.compiler.collectives.shares import Shares
from layermodel.graph import Graph, Node, Value, sizes
from layermodel.ops.primitives.collectives import Placement
from layermodel.ops.primitives.effects import ASSIGN_ROWS
from layermodel.ops.primitives.indexing import GATHER, SCATTER_ADD, SET_ROWS, UNIQUE
from layermodel.ops.primitives.segments import SEGMENT_REDUCE
from layermodel.ops.primitives.shapes import CONCAT, RESHAPE
from layermodel.ops.primitives.sources import IOTA

Users = Mapping[Value, Sequence[Node]]


def accesses(table: Value, users: Users) -> Iterator[Node]:
    """The nodes that read or write the table, or a version of it with some rows replaced."""
    for node in users[table]:
        yield node
        if node.op is SET_ROWS and node.inputs[0] is table:
            yield from accesses(node.outputs[0], users)


def is_shardable(table: Value, users: Users, outputs: Sequence[Value]) -> bool:
    """Whether it is only ever used row by row."""
    return table not in outputs and all(
        node.op in (GATHER, SET_ROWS, ASSIGN_ROWS)
        and not node.attrs.get("axis")
        and table not in node.inputs[1:]
        and (node.op is not SET_ROWS or is_shardable(node.outputs[0], users, outputs))
        for node in users[table]
    )


class Tables:
    """`add` takes over the nodes that touch a table, and those that merge its gradient's rows."""

    def __init__(self, graph: Graph, placements: Mapping[str, Placement], shares: Shares) -> None:
        self.shards: dict[Value, tuple[Value, Placement]] = {}
        self._shares, self._users, self._outputs = shares, graph.users(), set(graph.outputs.values())
        self._written_at = {
            node.inputs[1]: placements[table.name]
            for table in graph.inputs
            if table.name in placements
            for node in accesses(table, self._users)
            if node.op is not GATHER
        }
        self._owners = [Owner(rank, shares) for rank in range(shares.processes)]
        self._routes: dict[tuple[Value, Placement], Route] = {}
        self._own_rows: dict[tuple[Value, Placement], Value] = {}  # for distinct ids that are at home
        self._merges: dict[Value, tuple[Sequence[Value], list[Route], Value]] = {}

    def add(self, node: Node) -> bool:
        op, inputs = node.op, node.inputs
        if inputs and inputs[0] in self.shards:
            (self._read if op is GATHER else self._write)(node, *self.shards[inputs[0]])
        elif op is UNIQUE and self._merges_for_a_table(node):
            self._merge_ids(node)
        elif len(inputs) == 2 and inputs[1] in self._merges:
            (self._spread if op is GATHER else self._sum_rows)(node, *self._merges[inputs[1]])
        elif op is SCATTER_ADD and self._is_merged_already(node):
            self._shares.parts[node.outputs[0]] = self._shares.part(inputs[0])
        elif op is SEGMENT_REDUCE and (owner := self._can_pool(node)):
            items, lengths = owner.fetch(inputs[0]), owner.sent(inputs[1])
            self._shares.parts[node.outputs[0]] = owner.answer(op(items, lengths, **node.attrs), lengths)
        else:
            return False
        return True

    def _read(self, node: Node, shard: Value, placement: Placement) -> None:
        ids, (output,) = node.inputs[1], node.outputs
        if (ids, placement) in self._own_rows:
            self._shares.parts[output] = ops.gather(shard, self._own_rows[ids, placement])
            return
        route = self._route(ids, placement)
        rows = ops.gather(shard, route.rows)
        if placement.owner is not None and ids.ndim == 1:
            self._owners[placement.owner].values[output] = rows
        self._store(output, [ids], [route.back(rows)])

    def _write(self, node: Node, shard: Value, placement: Placement) -> None:
        _, ids, rows = node.inputs
        if (ids, placement) in self._own_rows:
            own, new = self._own_rows[ids, placement], self._shares.rows(rows)
        else:
            route = self._route(ids, placement)
            own, new = route.rows, route.place(rows)
        for output, result in zip(node.outputs, node.op.outputs(shard, own, new)):
            self.shards[output] = result, placement

    def _merges_for_a_table(self, node: Node) -> bool:
        """Each id's place among the distinct ones must only serve to sum rows or to spread them again."""
        distinct, places = node.outputs
        return (
            distinct in self._written_at
            and places not in self._outputs
            and all(
                user.op in (GATHER, SCATTER_ADD)
                and user.inputs[0] is not places
                and not user.attrs["axis"]
                and (user.inputs if user.op is GATHER else user.outputs)[0].shape[0] == distinct.shape[0]
                for user in self._users[places]
            )
        )

    def _merge_ids(self, node: Node) -> None:
        (ids,), (distinct, places) = node.inputs, node.outputs
        placement, shares = self._written_at[distinct], self._shares
        uses = ids.inputs if ids.op is CONCAT else (ids,)
        routes = [self._route(use, placement) for use in uses]
        own, own_places = ops.unique(ops.concat([route.rows for route in routes], 0))
        (symbol,) = sizes.symbols(distinct.shape[0])
        shares.divide(symbol, own.shape[0])
        shares.parts[distinct] = own * shares.processes + shares.rank if placement.owner is None else own
        self._own_rows[distinct, placement], self._merges[places] = own, (uses, routes, own_places)

    def _sum_rows(self, node: Node, uses: Sequence[Value], routes: list[Route], places: Value) -> None:
        rows, shares = node.inputs[0], self._shares
        counts = [use.shape[0] for use in uses]
        pieces: Sequence[Value] = rows.inputs if rows.op is CONCAT and len(uses) > 1 else (rows,)
        if [piece.shape[0] for piece in pieces] != counts:
            pieces = ops.split(shares.whole(rows), counts, 0)
            shares.wholes.update(zip(pieces, pieces))
        received = ops.concat([route.send(piece) for route, piece in zip(routes, pieces)], 0)
        shares.parts[node.outputs[0]] = ops.scatter_add(received, places, shares.local(node.attrs["size"]))

    def _spread(self, node: Node, uses: Sequence[Value], routes: list[Route], places: Value) -> None:
        rows = self._shares.rows(node.inputs[0])
        pieces = ops.split(places, [route.rows.shape[0] for route in routes], 0)
        answers = [route.back(ops.gather(rows, piece)) for route, piece in zip(routes, pieces)]
        self._store(node.outputs[0], uses, answers)

    def _is_merged_already(self, node: Node) -> bool:
        rows, ids = node.inputs
        in_place = ids.op is IOTA and rows.type == node.outputs[0].type
        return in_place and self._shares.axis(rows) is not None

    def _can_pool(self, node: Node) -> Owner | None:
        """The owner of the rows that the node pools, so that one vector per list comes back."""
        items = node.inputs[0]
        sources = items.inputs if items.op is ops.multiply else (items,)
        owners = (owner for owner in self._owners if any(map(owner.made, sources)))
        return next(owners, None) if is_local(node, self._shares) else None

    def _route(self, ids: Value, placement: Placement) -> Route:
        """A lookup and its update see the same ids in different shapes, and share one route."""
        while ids.op is RESHAPE:
            ids = ids.inputs[0]
        if (ids, placement) not in self._routes:
            shares = self._shares
            if shares.axis(ids) == 0:
                own = ops.reshape(shares.part(ids), [shares.local(ids.size)])
            else:
                own = shares.cut(ops.reshape(shares.whole(ids), [ids.size]))
            wide = ops.cast(own, "int64")
            ops.require(
                (wide >= 0) & (wide < placement.rows),
                own,
                f"The table has {placement.rows} rows, so ids lie between 0 and {placement.rows - 1}. "
                "Give it more rows, or hash the ids first.",
            )
            self._routes[ids, placement] = (
                ToShards(own, shares)
                if placement.owner is None
                else ToOwner(own, ids.size, self._owners[placement.owner])
            )
        return self._routes[ids, placement]

    def _store(self, output: Value, uses: Sequence[Value], answers: Sequence[Value]) -> None:
        """`answers` are the rows for this process's ids of each use."""
        shares = self._shares
        if len(uses) == 1 and shares.axis(output) == 0:
            shares.parts[output] = ops.reshape(answers[0], shares.local(output.shape))
        else:
            gathered = [shares.gather(rows, ids.size) for ids, rows in zip(uses, answers)]
            shares.wholes[output] = ops.reshape(ops.concat(gathered, 0), output.shape)
