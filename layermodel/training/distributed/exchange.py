"""One round between two stages: all collectives that are due, packed into at most a few calls."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from layermodel.graph import Array, Node, Value
from layermodel.graph.types import STRING
from layermodel.ops.primitives.collectives import ALL_GATHER, ALL_REDUCE
from layermodel.ops.primitives.libraries import CACHE_LINE, aligned_empty
from layermodel.training.distributed.cluster import Cluster


class Round:
    """First every process tells every other whether its stage passed, and how many rows it will send.

    Then one all-to-all carries all rows, and one all-reduce serves all sums of one type. Results lie in the
    round's buffers until it runs again.
    """

    def __init__(self, nodes: Sequence[Node], cluster: Cluster) -> None:
        self._cluster = cluster
        self._texts = [node for node in nodes if node.inputs[0].dtype == STRING]
        self._messages = [node for node in nodes if node.op is not ALL_REDUCE and node not in self._texts]
        self._reductions: dict[tuple[str, np.dtype[np.generic]], list[Node]] = {}
        for node in nodes:
            if node.op is ALL_REDUCE:
                dtype = node.inputs[0].dtype  # Gloo refuses some integer types
                wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else np.dtype(np.int64)
                self._reductions.setdefault((node.attrs["kind"], wide), []).append(node)
        self._buffers: dict[object, Array] = {}

    def refuse(self) -> None:
        """Take the place of `run` on a process whose stage failed."""
        self._announce(np.ones((self._cluster.size, 1 + len(self._messages)), np.int64))

    def run(self, values: dict[Value, Array]) -> bool:
        """Add the collectives' results to `values`, unless some process refuses."""
        sent = np.zeros((self._cluster.size, 1 + len(self._messages)), np.int64)
        pieces = [self._pieces(node, values) for node in self._messages]
        for column, by_process in enumerate(pieces, 1):
            for process, piece in by_process.items():
                sent[process, column] = len(piece)
        received = self._announce(sent)
        if received[:, 0].any():
            return False
        if self._messages:
            self._deliver(pieces, np.ascontiguousarray(received[:, 1:].T), values)
        for key, nodes in self._reductions.items():
            self._reduce(*key, nodes, values)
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

    def _deliver(self, pieces: list[dict[int, Array]], counts: Array, values: dict[Value, Array]) -> None:
        """`counts` are the rows that each message brings from each process. Own rows stay where they are."""
        rank, processes = self._cluster.rank, range(self._cluster.size)
        likes = [values[node.inputs[0]] for node in self._messages]
        outgoing = [[each[p] for each in pieces if p in each and p != rank] for p in processes]
        bytes_out = [sum(_padded(piece.nbytes) for piece in group) for group in outgoing]
        sent, offset = self._buffer("sent", sum(bytes_out)), 0
        for piece in itertools.chain.from_iterable(outgoing):
            np.ndarray(piece.shape, piece.dtype, sent, offset)[...] = piece
            offset += _padded(piece.nbytes)

        widths = np.array([[like.itemsize * math.prod(like.shape[1:])] for like in likes])
        spans = _padded(counts * widths)
        spans[:, rank] = 0
        received = self._buffer("received", int(spans.sum()))
        self._cluster.all_to_all(sent, received, (spans.sum(0).tolist(), bytes_out))
        offsets = (np.cumsum(spans.T).reshape(spans.T.shape).T - spans).tolist()
        for node, own, like, rows, starts in zip(self._messages, pieces, likes, counts, offsets):
            parts = [
                own[p] if p == rank else np.ndarray((n, *like.shape[1:]), like.dtype, received, starts[p])
                for p, n in enumerate(rows.tolist())
                if n
            ] or [like[:0]]
            values[node.outputs[0]] = parts[0] if len(parts) == 1 else self._joined(node, parts)
            values[node.outputs[1]] = rows

    def _joined(self, node: Node, parts: list[Array]) -> Array:
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        memory = self._buffer(node, sum(part.nbytes for part in parts))
        return np.concatenate(parts, out=np.ndarray(shape, parts[0].dtype, memory))

    def _reduce(
        self, kind: str, dtype: np.dtype[np.generic], nodes: list[Node], values: dict[Value, Array]
    ) -> None:
        terms = [values[node.inputs[0]] for node in nodes]
        starts = list(itertools.accumulate((_padded(x.size * dtype.itemsize) for x in terms), initial=0))
        memory = self._buffer((kind, dtype), starts[-1])
        places = [np.ndarray(term.shape, dtype, memory, start) for term, start in zip(terms, starts)]
        for place, term in zip(places, terms):
            place[...] = term
        self._cluster.all_reduce(memory.view(dtype), kind)
        for node, place, term in zip(nodes, places, terms):
            values[node.outputs[0]] = place.astype(term.dtype, copy=False)

    def _buffer(self, key: object, size: int) -> Array:
        """Buffers are kept, since fresh pages cost more than the copy into them."""
        if key not in self._buffers or len(self._buffers[key]) < size:
            self._buffers[key] = aligned_empty((size + size // 4,), np.dtype(np.uint8), zeroed=True)
        return self._buffers[key][:size]


def _padded(size: Array) -> Array:
    return size + -size % CACHE_LINE
