"""`SharedProgram`: a `Program` that all processes run together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layermodel.compiler.collectives import distribute
from layermodel.core import Net
from layermodel.graph import Array, Graph
from layermodel.ops.primitives.collectives import Placement
from layermodel.runtime import cpu, cuda
from layermodel.runtime.array import ArrayExecutable, accepts
from layermodel.runtime.program import Executable, Program, Results
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.distributed.step import SharedStep


class SharedProgram(Program):
    """Takes this process's share of a batch and its shards, and gives whole results.

    The net is traced for the whole batch, so that every process arrives at the same collectives.
    """

    def __init__(
        self, net: Net, *args: Any, cluster: Cluster, placements: Mapping[str, Placement], **kwargs: Any
    ) -> None:
        super().__init__(net, *args, **kwargs)
        self._cluster, self._placements = cluster, placements
        self._replaced: list[str] = []
        self._baked: dict[int, Array] = {}
        self.step: SharedStep | None = None

    def run(self, arrays: tuple[Array, ...]) -> Results:
        if self.step is None or ((self._replaced or self._baked) and not self._still_fits(arrays)):
            self.step = self._compile(arrays)
        results = self.step([*arrays, self._random_step])
        if self._replaced:  # these come back as inputs, so they must not lie in buffers that a run writes
            return {**results, **{name: results[name].copy() for name in self._replaced}}
        return results

    def _whole(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """The whole batch, from all processes, and stand-ins for the tables."""
        named = dict(zip(self.inputs, arrays))
        shares = self._cluster.share({name: array for name, array in named.items() if name in self._fields})
        batch = {name: np.concatenate([share[name] for share in shares]) for name in shares[0]}
        return tuple(map(np.asarray, (named | batch | stand_ins(named, self._placements)).values()))

    def _still_fits(self, arrays: tuple[Array, ...]) -> bool:
        """Only what is equal on all processes decides, so all trace again at the same step."""
        whole = self._whole(arrays)
        same = all(np.array_equal(whole[slot], array) for slot, array in self._baked.items())
        return same and accepts(self._graph, [*whole, self._random_step], {})

    def _compile(self, arrays: tuple[Array, ...]) -> SharedStep:
        self._graph, self._baked = self._trace(self._whole(arrays))
        self._replaced = [
            name for name in self.inputs if name in self._graph.outputs and name in self.written
        ]
        for node in self._graph.nodes:
            if node.origin.device != "cpu":
                node.origin = replace(node.origin, device=self._cluster.gpu)
        cluster = self._cluster
        own = distribute(self._graph, self._fields, self._placements, cluster.rank, cluster.size)
        return SharedStep(own, {*self._fields, *self._placements}, cluster, self._build)

    def _build(self, stage: Graph) -> Executable:
        if self._executor == "torch" or any(node.origin.device != "cpu" for node in stage.nodes):
            return cuda.build(stage, self.precision, self._executor != "array", self._executor == "torch")
        on_cpu = ArrayExecutable(stage) if self._executor == "array" else cpu.build(stage, self.precision)
        return (lambda arrays: on_cpu(tuple(map(np.asarray, arrays)))) if self.lasting else on_cpu


class Outline(Program):
    """A net's graph for planning, before there are any rows or tables."""

    def graph(self, types: Mapping[str, Array]) -> Graph:
        """`types` has an array, or a stand-in, for each input that is no field."""
        fields = {name: np.ones((3, *dtype.shape), dtype.base) for name, dtype in self._declared.items()}
        return self._trace(tuple((fields if name in fields else types)[name] for name in self.inputs))[0]


def stand_in(dtype: Any, shape: Sequence[int]) -> Array:
    """An array of zeros that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def stand_ins(state: Mapping[str, Array], placements: Mapping[str, Placement]) -> dict[str, Array]:
    """For each shard in `state`, a stand-in with all of the table's rows."""
    return {
        name: stand_in(shard.dtype, (placements[name].rows, *shard.shape[1:]))
        for name, shard in state.items()
        if name in placements
    }
