"""One round between two stages: all collectives that are due, packed into at most a few calls."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from layermodel.graph import Array, Node, Value
from layermodel.graph.types import STRING, DType
from layermodel.ops.primitives.collectives import ALL_GATHER, ALL_REDUCE
from layermodel.ops.primitives.libraries import CACHE_LINE, UFUNCS, aligned_empty
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.distributed.mailboxes import Mailbox, open_mailboxes

_REFUSED, _START, _COUNTS = range(3)  # the columns of a header


class Round:
    """First every process tells every other whether its stage passed, and how many rows it will send.

    Then one all-to-all carries all rows, and one all-reduce serves all sums of one type. Processes that share
    memory skip both, and read what the others have packed. Results are valid until the round runs again.
    """

    def __init__(self, nodes: Sequence[Node], cluster: Cluster) -> None:
        self._cluster = cluster
        self._texts = [node for node in nodes if node.inputs[0].dtype == STRING]
        self._messages = [node for node in nodes if node.op is not ALL_REDUCE and node not in self._texts]
        self._reductions: dict[tuple[str, DType], list[Node]] = {}
        for node in nodes:
            if node.op is ALL_REDUCE:
                dtype = node.inputs[0].dtype  # Gloo refuses some integer types
                wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else np.dtype(np.int64)
                self._reductions.setdefault((node.attrs["kind"], wide), []).append(node)
        self._buffers: dict[object, Array] = {}
        # Two sets take turns, since a process packs its next step while others may still read its last.
        self._mailboxes = itertools.cycle([open_mailboxes(cluster) for _ in range(2)])

    def refuse(self) -> None:
        """Take the place of `run` on a process whose stage failed."""
        next(self._mailboxes)
        self._announce(np.ones((self._cluster.size, _COUNTS + len(self._messages)), np.int64))

    def run(self, values: dict[Value, Array]) -> bool:
        """Add the collectives' results to `values`, unless some process refuses."""
        rank, boxes = self._cluster.rank, next(self._mailboxes)
        pieces = [self._pieces(node, values) for node in self._messages]
        header = np.zeros((self._cluster.size, _COUNTS + len(pieces)), np.int64)
        for column, by_process in enumerate(pieces, _COUNTS):
            for process, piece in by_process.items():
                header[process, column] = len(piece)
        # One section for each kind of reduction, and then one for each process. Own rows stay where they are.
        sections = [
            [values[node.inputs[0]].astype(dtype, copy=False) for node in nodes]
            for (_, dtype), nodes in self._reductions.items()
        ]
        sections += [[x[p] for x in pieces if p in x and p != rank] for p in range(self._cluster.size)]
        packed, bounds = self._pack(sections, boxes[rank] if boxes else None)
        to_processes = bounds[len(self._reductions) :]
        header[:, _START] = to_processes[:-1]
        header = self._announce(header)
        if header[:, _REFUSED].any():
            return False
        if self._messages:
            self._deliver(pieces, header, packed, to_processes, boxes, values)
        for ((kind, dtype), nodes), start, stop in zip(self._reductions.items(), bounds, bounds[1:]):
            total = packed[start:stop]
            if boxes:
                total = self._buffer((kind, dtype), stop - start)
                first, *others = (box.view(stop)[start:].view(dtype) for box in boxes)
                with np.errstate(all="ignore"):
                    for term in others:
                        first = UFUNCS[kind](first, term, out=total.view(dtype))
            else:
                self._cluster.all_reduce(total.view(dtype), kind)
            self._unpack_sums(total, dtype, nodes, values)
        for node in self._texts:
            own = values[node.inputs[0]]
            parts = self._cluster.share([text for text in own.flat])
            whole = np.array(list(itertools.chain.from_iterable(parts)), STRING).reshape(-1, *own.shape[1:])
            values[node.outputs[0]] = whole
        return True

    def _announce(self, sent: Array) -> Array:
        received = np.empty_like(sent)
        self._cluster.all_to_all(sent, received)
        return received

    def _pieces(self, node: Node, values: Mapping[Value, Array]) -> dict[int, Array]:
        """The rows for each process."""
        rows = values[node.inputs[0]]
        if node.op is ALL_GATHER:
            return dict.fromkeys(range(self._cluster.size), rows)
        if node.attrs["to"] is not None:
            return {node.attrs["to"]: rows}
        bounds = itertools.pairwise(itertools.accumulate(values[node.inputs[1]].tolist(), initial=0))
        return {process: rows[start:stop] for process, (start, stop) in enumerate(bounds) if start < stop}

    def _pack(self, sections: list[list[Array]], box: Mailbox | None) -> tuple[Array, list[int]]:
        """The bytes, and the bounds of the sections in them."""
        spans = (sum(_padded(array.nbytes) for array in section) for section in sections)
        bounds, offset = list(itertools.accumulate(spans, initial=0)), 0
        packed = box.reserve(bounds[-1]) if box else self._buffer("packed", bounds[-1])
        for array in itertools.chain.from_iterable(sections):
            np.ndarray(array.shape, array.dtype, packed, offset)[...] = array
            offset += _padded(array.nbytes)
        return packed, bounds

    def _deliver(
        self,
        pieces: list[dict[int, Array]],
        header: Array,
        packed: Array,
        bounds: list[int],
        boxes: list[Mailbox] | None,
        values: dict[Value, Array],
    ) -> None:
        rank, likes = self._cluster.rank, [values[node.inputs[0]] for node in self._messages]
        counts = np.ascontiguousarray(header[:, _COUNTS:].T)  # the rows of each message from each process
        spans = _padded(counts * [[like.itemsize * math.prod(like.shape[1:])] for like in likes])
        spans[:, rank] = 0
        offsets, sizes = (spans.cumsum(0) - spans).tolist(), spans.sum(0).tolist()
        if boxes:
            starts = header[:, _START].tolist()
            received = [box.view(start + n)[start:] for box, start, n in zip(boxes, starts, sizes)]
        else:
            memory = self._buffer("received", sum(sizes))
            self._cluster.all_to_all(packed[bounds[0] :], memory, (sizes, np.diff(bounds).tolist()))
            received = np.split(memory, np.cumsum(sizes)[:-1])
        for node, own, like, rows, starts in zip(self._messages, pieces, likes, counts, offsets):
            parts = [
                own[p] if p == rank else np.ndarray((n, *like.shape[1:]), like.dtype, received[p], starts[p])
                for p, n in enumerate(rows.tolist())
                if n
            ] or [like[:0]]
            values[node.outputs[0]] = parts[0] if len(parts) == 1 else self._joined(node, parts)
            values[node.outputs[1]] = rows

    def _joined(self, node: Node, parts: list[Array]) -> Array:
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        memory = self._buffer(node, sum(part.nbytes for part in parts))
        return np.concatenate(parts, out=np.ndarray(shape, parts[0].dtype, memory))

    def _unpack_sums(self, total: Array, dtype: DType, nodes: list[Node], values: dict[Value, Array]) -> None:
        offset = 0
        for node in nodes:
            term = values[node.inputs[0]]
            result: Array = np.ndarray(term.shape, dtype, total, offset)
            values[node.outputs[0]] = result.astype(term.dtype, copy=False)
            offset += _padded(result.nbytes)

    def _buffer(self, key: object, size: int) -> Array:
        """Buffers are kept, since fresh pages cost more than the copy into them."""
        if key not in self._buffers or len(self._buffers[key]) < size:
            self._buffers[key] = aligned_empty((size + size // 4,), np.dtype(np.uint8), zeroed=True)
        return self._buffers[key][:size]


def _padded(size: Array) -> Array:
    return size + -size % CACHE_LINE
