"""One round between two stages: all collectives that are due, in one exchange."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np

from layermodel.graph import Array, Node, Value
from layermodel.graph.types import STRING
from layermodel.ops.primitives.collectives import ALL_GATHER, ALL_REDUCE
from layermodel.ops.primitives.libraries import UFUNCS
from layermodel.training.distributed.buffers import Room, cut_rows
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.distributed.exchange import Post, exchange, refuse

_WORTH_AN_EXCHANGE = 1 << 18  # bytes


class Round:
    """Its results are valid until it runs again.

    For a sum, each process gets all terms and adds them in order of rank, so all have the same bits. Where
    that is much to send, each adds up only a slice, and a second exchange passes the slices round.
    """

    def __init__(self, nodes: Sequence[Node], cluster: Cluster, new_post: Callable[[], Post]) -> None:
        self._cluster = cluster
        self._texts = [node for node in nodes if node.inputs[0].dtype == STRING]
        terms = [node for node in nodes if node.op is ALL_REDUCE]
        messages = [node for node in nodes if node.op is not ALL_REDUCE and node not in self._texts]
        self._sums = [_Sums(alike) for alike in _grouped(terms, lambda x: x.dtype)]
        self._messages = [
            _Messages(alike, cluster.rank) for alike in _grouped(messages, lambda x: (x.dtype, x.shape[1:]))
        ]
        self._post, self._second_post = new_post(), new_post()

    def refuse(self) -> None:
        """Take the place of `run` on a process whose stage failed."""
        refuse(self._post, self._cluster.size)

    def run(self, values: dict[Value, Array]) -> bool:
        """Add the collectives' results to `values`, unless some process refuses."""
        rank, processes = self._cluster.rank, self._cluster.size
        terms = [sums.terms(values) for sums in self._sums]
        sliced = (processes - 2) * sum(term.nbytes for each in terms for term in each) > _WORTH_AN_EXCHANGE
        sent = [_slices(each, processes) if sliced else [each] * processes for each in terms]
        sent += [messages.pieces(values, processes) for messages in self._messages]
        likes = [each[0] for each in terms] + [messages.like(values) for messages in self._messages]
        received = exchange(self._post, rank, likes, [[x[p] for x in sent] for p in range(processes)])
        if received is None:
            return False
        by_bundle = list(zip(*received))
        totals = [sums.totals(each) for sums, each in zip(self._sums, by_bundle)]
        if sliced:
            received = exchange(self._second_post, rank, likes[: len(terms)], [totals] * processes) or []
            totals = [_joined(each, sums.room) for sums, each in zip(self._sums, zip(*received))]
        for sums, each in zip(self._sums, totals):
            sums.store(each, values)
        for messages, pieces in zip(self._messages, by_bundle[len(terms) :]):
            messages.store(pieces, values)
        for node in self._texts:
            values[node.outputs[0]] = np.concatenate(self._cluster.share(values[node.inputs[0]]))
        return True


class _Messages:
    """All-gathers and all-to-alls whose rows have one type. They travel as one bundle."""

    def __init__(self, nodes: list[Node], rank: int) -> None:
        self._nodes, self._room = nodes, Room()
        self._arriving = [node for node in nodes if node.attrs.get("to") in (None, rank)]
        self._passing = [node for node in nodes if node not in self._arriving]

    def like(self, values: Mapping[Value, Array]) -> Array:
        return values[self._nodes[0].inputs[0]][:0]

    def pieces(self, values: Mapping[Value, Array], processes: int) -> list[list[Array]]:
        """For each process, its rows of each message that can reach it."""
        pieces: list[list[Array]] = [[] for _ in range(processes)]
        for node in self._nodes:
            rows = values[node.inputs[0]]
            if node.op is ALL_GATHER:
                for each in pieces:
                    each.append(rows)
            elif (to := node.attrs["to"]) is not None:
                pieces[to].append(rows)
            else:
                start = 0
                for each, count in zip(pieces, values[node.inputs[1]].tolist()):
                    each.append(rows[start : (start := start + count)])
        return pieces

    def store(self, pieces: Sequence[Sequence[Array]], values: dict[Value, Array]) -> None:
        """`pieces` are those from each process."""
        counts = np.array([list(map(len, each)) for each in pieces], np.int64).T.copy()
        for node, rows, count in zip(self._arriving, _joined(pieces, self._room), counts):
            values[node.outputs[0]], values[node.outputs[1]] = rows, count
        no_rows, no_counts = self.like(values), np.zeros(len(pieces), np.int64)
        for node in self._passing:
            values[node.outputs[0]], values[node.outputs[1]] = no_rows, no_counts


class _Sums:
    """All-reduces of one element type. Their terms travel as one bundle of vectors."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes, self._totals, self.room = nodes, Room(), Room()

    def terms(self, values: Mapping[Value, Array]) -> list[Array]:
        return [values[node.inputs[0]].ravel() for node in self._nodes]

    def totals(self, terms: Sequence[Sequence[Array]]) -> list[Array]:
        """`terms` are those from each process."""
        counts, totals = list(map(len, terms[0])), []
        places = cut_rows(self._totals.rows(sum(counts), terms[0][0]), counts)
        with np.errstate(all="ignore"):
            for node, place, total, *others in zip(self._nodes, places, *terms):
                for term in others:
                    total = UFUNCS[node.attrs["kind"]](total, term, out=place)
                totals.append(total)
        return totals

    def store(self, totals: Sequence[Array], values: dict[Value, Array]) -> None:
        for node, total in zip(self._nodes, totals):
            values[node.outputs[0]] = total.reshape(values[node.inputs[0]].shape)


def _grouped(nodes: Iterable[Node], key: Callable[[Value], Hashable]) -> Iterable[list[Node]]:
    groups: dict[Hashable, list[Node]] = {}
    for node in nodes:
        groups.setdefault(key(node.inputs[0]), []).append(node)
    return groups.values()


def _slices(terms: Sequence[Array], processes: int) -> list[list[Array]]:
    return [
        [term[len(term) * p // processes : len(term) * (p + 1) // processes] for term in terms]
        for p in range(processes)
    ]


def _joined(pieces: Sequence[Sequence[Array]], room: Room) -> list[Array]:
    """Each message's pieces from all processes as one array. What came from only one is not copied."""
    parts = [list(filter(len, each)) or [each[0]] for each in zip(*pieces)]
    several = [each for each in parts if len(each) > 1]
    if not several:
        return [each[0] for each in parts]
    counts = [sum(map(len, each)) for each in several]
    whole = room.rows(sum(counts), several[0][0])
    np.concatenate([*itertools.chain.from_iterable(several)], out=whole)
    joined = iter(cut_rows(whole, counts))
    return [next(joined) if len(each) > 1 else each[0] for each in parts]
