"""The parts of a graph that each run on one device."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from layermodel.compiler import native_ops
from layermodel.compiler.placement import Stage
from layermodel.compiler.segments import partition
from layermodel.compiler.simplify import simplify
from layermodel.graph import Array, Graph, sizes
from layermodel.ops.primitives.effects import WRITES
from layermodel.runtime.array import ArrayExecutable, Known
from layermodel.runtime.cuda.array import CheckFailed, TorchExecutable
from layermodel.runtime.cuda.devices import Device
from layermodel.runtime.cuda.tasks import Launch, launch_all
from layermodel.runtime.resident import Resident

if TYPE_CHECKING:
    from layermodel.runtime.cuda.replay import KernelSegment


class Segment(Protocol):
    graph: Graph

    def prepare(self, arrays: Sequence[Array], known: Known) -> tuple[Iterable[Array], Launch]: ...


class DeviceStage:
    def __init__(self, graph: Graph, device: Device, precision: str, compiles: bool, alone: bool) -> None:
        self.graph, self.device = graph, device
        self.whole: KernelSegment | None = None  # if that is all the net has
        self._lowered = graph
        self.segments: list[Segment] = []
        if compiles and device.runs_kernels:
            from layermodel.runtime.cuda import replay
            from layermodel.runtime.cuda.kernels.coverage import kernel_test

            self._lowered = simplify(graph, native_ops.rewrite)
            parts = partition(self._lowered, kernel_test(self._lowered))
            if alone and [part.graph for part in parts if part.native] == [self._lowered]:
                self.whole = replay.KernelSegment(self._lowered, device, precision, to_host=True)
            for part in parts:
                kind = replay.KernelSegment if part.native else TorchExecutable
                self.segments.append(self.whole or kind(part.graph, device, precision))
        else:
            self.segments.append(TorchExecutable(graph, device, precision))
        self._written = written_slots(graph)
        self._commits: list[Launch] = []

    def run(self, arrays: list[Array], known: Known) -> list[Array]:
        values = dict(zip(self._lowered.inputs, arrays))
        self._commits, self._state = [], [arrays[slot] for slot in self._written]
        with self.device.current():
            for segment in self.segments:
                outputs, commit = segment.prepare([values[value] for value in segment.graph.inputs], known)
                values.update(zip(segment.graph.outputs.values(), outputs))
                self._commits.append(commit)
        return [values[value] for value in self._lowered.outputs.values()]

    def commit(self) -> None:
        for resident in self._state:
            resident.written_on(self.device)
        commits, self._commits = self._commits, []
        with self.device.current():
            launch_all(commits)


class HostStage:
    def __init__(self, stage: Stage, precision: str, compiles: bool) -> None:
        self.graph, self._carriers = stage.graph, stage.carriers
        self._written = written_slots(self.graph)
        if compiles:
            from layermodel.runtime.cpu import build

        self.executable = build(self.graph, precision) if compiles else ArrayExecutable(self.graph)

    def run(self, arrays: list[Array], known: Known) -> list[Array]:
        for slot in self._written:
            arrays[slot] = np.asarray(arrays[slot])  # outdates the devices' copies
        arrays += [np.empty((sizes.evaluate(x.shape[0], known), 0), x.dtype) for x in self._carriers]
        results = self.executable(tuple(np.require(readable(x), requirements=["C", "A"]) for x in arrays))
        if results is None:
            raise CheckFailed
        outputs = [results[name] for name in self.graph.outputs]
        for value, array in zip(self.graph.outputs.values(), outputs):
            known.update((s, n) for s, n in zip(map(sizes.lone_symbol, value.shape), array.shape) if s)
        return outputs


def written_slots(graph: Graph) -> list[int]:
    targets = {node.inputs[0] for node in graph.nodes if node.op in WRITES}
    return [slot for slot, value in enumerate(graph.inputs) if value in targets]


def readable(array: Array) -> Array:
    return array.read() if isinstance(array, Resident) else array
