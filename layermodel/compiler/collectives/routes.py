"""The way from a vector of ids to the processes that hold their rows, and back."""

from layermodel import ops
from layermodel.compiler.collectives.locality import is_local
from layermodel.compiler.collectives.shares import Shares
from layermodel.graph import Size, Value, sizes
from layermodel.ops.primitives.collectives import ALL_TO_ALL, SORT_BY_OWNER
from layermodel.ops.primitives.segments import REPEAT


class Owner:
    """Brings values of the original graph whole to one process. Elsewhere they then have no rows."""

    def __init__(self, rank: int, shares: Shares) -> None:
        self.rank, self._shares = rank, shares
        self.values: dict[Value, Value] = {}
        self._sizes: dict[Size, Size] = {}
        self._counts: dict[Value, Value] = {}

    def receive(self, rows: Value, size: Size) -> Value:
        """`size` is the number of rows over all processes."""
        received, self._counts[received] = ALL_TO_ALL.outputs(
            rows, size=self._size(size), processes=self._shares.processes, to=self.rank
        )
        return received

    def answer(self, rows: Value, question: Value) -> Value:
        """Hand one row back for each row of `question`, which `receive` gave."""
        size = question.inputs[0].shape[0]
        return ALL_TO_ALL(rows, self._counts[question], size=size, processes=self._shares.processes, to=None)

    def fetch(self, value: Value) -> Value:
        """A pooled lookup's gradient travels once per list, and is spread over the ids here."""
        if value not in self.values:
            if value.node and value.op is REPEAT and is_local(value.node, self._shares):
                rows, lengths = value.inputs
                result = ops.repeat(self.fetch(rows), self.sent(lengths), self._size(value.shape[0]))
            elif value.op is ops.multiply and any(x.op is REPEAT or self.made(x) for x in value.inputs):
                result = ops.multiply(*(self._operand(x, value) for x in value.inputs))
            else:
                result = self.receive(self._shares.rows(value), value.shape[0])
            self.values[value] = result
        return self.values[value]

    def sent(self, value: Value) -> Value:
        """As `fetch`, but always by `receive`, so that it can be answered."""
        if self.values.get(value) not in self._counts:
            self.values[value] = self.receive(self._shares.rows(value), value.shape[0])
        return self.values[value]

    def made(self, value: Value) -> bool:
        """Whether the value is at hand on this owner without having been sent to it."""
        return value in self.values and self.values[value] not in self._counts

    def _operand(self, operand: Value, result: Value) -> Value:
        per_row = operand.ndim == result.ndim and operand.shape[0] == result.shape[0]
        return self.fetch(operand) if per_row else self._shares.whole(operand)

    def _size(self, size: Size) -> Size:
        if size not in self._sizes:
            self._sizes[size] = sizes.unknown("received")
        return self._sizes[size]


class ToOwner:
    """For a table that lies whole on one process. `rows` are the ids as they arrive there."""

    def __init__(self, ids: Value, size: Size, owner: Owner) -> None:
        self._owner, self.rows = owner, owner.receive(ids, size)

    def send(self, value: Value) -> Value:
        return self._owner.fetch(value)

    place = send

    def back(self, rows: Value) -> Value:
        return self._owner.answer(rows, self.rows)


class ToShards:
    """For a table that is split by rows. A process asks for each row once, and sums what it sends to it."""

    def __init__(self, ids: Value, shares: Shares) -> None:
        self._shares, processes = shares, shares.processes
        distinct, inverse = ops.unique(ids)
        rows, self._sent, places = SORT_BY_OWNER.outputs(distinct, processes=processes)
        self._places, self._distinct = ops.gather(places, inverse), distinct.shape[0]
        self.rows, self._received = ALL_TO_ALL.outputs(
            rows, self._sent, size=sizes.unknown("received"), processes=processes, to=None
        )

    def send(self, value: Value) -> Value:
        """Bring a row for each id to its shard, to be summed there."""
        sums = ops.scatter_add(self._shares.rows(value), self._places, self._distinct)
        return self._exchange(sums, self._sent, self.rows.shape[0])

    def place(self, value: Value) -> Value:
        """Bring a row for each id to its shard, to be written there. Equal ids bring equal rows."""
        rows = self._shares.rows(value)
        blank = ops.full((self._distinct, *rows.shape[1:]), 0, rows.dtype)
        return self._exchange(ops.set_rows(blank, self._places, rows), self._sent, self.rows.shape[0])

    def back(self, rows: Value) -> Value:
        return ops.gather(self._exchange(rows, self._received, self._distinct), self._places)

    def _exchange(self, rows: Value, counts: Value, size: Size) -> Value:
        return ALL_TO_ALL(rows, counts, size=size, processes=self._shares.processes, to=None)


Route = ToOwner | ToShards
