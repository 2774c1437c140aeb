"""Runs a graph stage by stage, each on its device, and writes state only once every check has passed."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np

from layermodel.compiler import native_ops
from layermodel.compiler.placement import HOST, Stage, place
from layermodel.compiler.segments import VIEWS, partition
from layermodel.compiler.simplify import simplify
from layermodel.errors import LayerModelError, NonFiniteError
from layermodel.graph import Array, Graph, Node, Value, sizes
from layermodel.ops.primitives.effects import WRITES
from layermodel.runtime.array import ArrayExecutable, Known
from layermodel.runtime.cuda.array import CheckFailed, TorchExecutable
from layermodel.runtime.cuda.coverage import runs_on_device
from layermodel.runtime.cuda.devices import Device, Launch, launch_all, open_device
from layermodel.runtime.cuda.signature import Signature
from layermodel.runtime.resident import Resident, Residents

Values = dict[Value, Array]  # NumPy arrays, residents and tensors


class Segment(Protocol):
    graph: Graph

    def prepare(self, arrays: Sequence[Array], known: Known) -> tuple[Iterable[Array], Launch]: ...


class _DeviceStage:
    def __init__(self, graph: Graph, device: Device, precision: str, compiles: bool) -> None:
        self.graph, self.device = graph, device
        self._lowered = graph
        self.segments: list[Segment] = []
        if compiles and device.runs_kernels:
            from layermodel.runtime.cuda.kernels.coverage import kernel_test
            from layermodel.runtime.cuda.replay import KernelSegment

            self._lowered = simplify(graph, native_ops.rewrite)
            for part in partition(self._lowered, kernel_test(self._lowered)):
                kind = KernelSegment if part.native else TorchExecutable
                self.segments.append(kind(part.graph, device, precision))
        else:
            self.segments.append(TorchExecutable(graph, device, precision))
        self._written = _written(graph)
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


class _HostStage:
    def __init__(self, stage: Stage, precision: str, compiles: bool) -> None:
        self.graph, self._carriers = stage.graph, stage.carriers
        self._written = _written(self.graph)
        if compiles:
            from layermodel.runtime.cpu import build

        self.executable = build(self.graph, precision) if compiles else ArrayExecutable(self.graph)

    def run(self, arrays: list[Array], known: Known) -> list[Array]:
        for slot in self._written:
            arrays[slot] = np.asarray(arrays[slot])  # outdates the devices' copies
        arrays += [np.empty((sizes.evaluate(x.shape[0], known), 0), x.dtype) for x in self._carriers]
        results = self.executable(tuple(np.require(_readable(x), requirements=["C", "A"]) for x in arrays))
        if results is None:
            raise CheckFailed
        outputs = [results[name] for name in self.graph.outputs]
        for value, array in zip(self.graph.outputs.values(), outputs):
            known.update((s, n) for s, n in zip(map(sizes.lone_symbol, value.shape), array.shape) if s)
        return outputs


class PlacedExecutable:
    """Calling it runs the graph, or returns None if the arrays do not have the types it was traced for.

    A `Resident` stays on its device. A NumPy array is copied there, and back if it is state, on each call.
    """

    def __init__(self, graph: Graph, precision: str, compiles: bool, simulated: bool) -> None:
        self._graph, self._precision = graph, precision
        named = dict.fromkeys(node.origin.device for node in graph.nodes if node.origin.device != HOST)
        devices = {name: open_device(name, simulated) for name in named or ["cuda:0"] * simulated}

        def device_of(node: Node) -> str:
            return HOST if not runs_on_device(node) else node.origin.device if named else next(iter(devices))

        self.stages = [
            _HostStage(stage, precision, compiles)
            if stage.device == HOST
            else _DeviceStage(stage.graph, devices[stage.device], precision, compiles)
            for stage in place(graph, device_of)
        ]
        self._on_devices = [stage for stage in self.stages if isinstance(stage, _DeviceStage)]
        self._homes = {x: stage.device for stage in self._on_devices for x in stage.graph.outputs.values()}
        self._written = _written(graph)
        self._signature = Signature(graph.inputs)
        self._visitors, self._lock = Residents(), threading.Lock()

    @property
    def array_nodes(self) -> list[Node]:
        """The nodes that run on a device without a kernel."""
        plain = (s for stage in self._on_devices for s in stage.segments if isinstance(s, TorchExecutable))
        return [node for s in plain for node in s.graph.nodes if node.inputs or node.op not in VIEWS]

    def __call__(self, arrays: tuple[Array, ...]) -> Mapping[str, Array] | None:
        known = self._signature.bind(arrays)
        if known is None:
            return None
        with self._lock:
            held = list(arrays)
            visiting = [slot for slot in self._written if type(arrays[slot]) is not Resident]
            for slot in visiting:
                held[slot] = self._visitors.hold(str(slot), arrays[slot])
            if not all(held[slot].writable for slot in self._written):
                return None
            try:
                outputs = self._run(dict(zip(self._graph.inputs, held)), dict(known))
            except LayerModelError as error:
                raise self._explained(error, held, known) from None
            for slot in visiting:
                held[slot].read()
        return outputs

    def _run(self, values: Values, known: Known) -> dict[str, Array]:
        wanted = self._graph.outputs
        outputs = {name: values[value].copy() for name, value in wanted.items() if value.node is None}
        for stage in self.stages:
            device = stage.device if isinstance(stage, _DeviceStage) else None
            arrays = [
                self._moved(values, x, device) if x.node else values[x]
                for x in stage.graph.inputs
                if x in values
            ]
            values.update(zip(stage.graph.outputs.values(), stage.run(arrays, known)))
        for name, value in wanted.items():
            if name not in outputs:
                moved = self._moved(values, value, None)
                outputs[name] = moved.copy() if moved is values[value] else moved
        for on_device in self._on_devices:  # these only queue the writes, which overlap with the next batch
            on_device.commit()
        return outputs

    def _moved(self, values: Values, value: Value, device: Device | None) -> Array:
        """A tensor of another device comes by way of the CPU. Stages upload NumPy arrays themselves."""
        array, home = values[value], self._homes.get(value)
        if home is None or home is device or isinstance(array, np.ndarray):
            return array
        return array.copy() if isinstance(array, Resident) else home.download(array)

    def _explained(self, error: LayerModelError, arrays: Sequence[Array], known: Known) -> LayerModelError:
        """Nothing has been written. The array executor finds the same fault, and can say what it is."""
        try:
            ArrayExecutable(self._graph).run([_readable(array) for array in arrays], known, write=False)
        except LayerModelError as worded:
            return worded
        if not isinstance(error, CheckFailed | NonFiniteError):
            return error
        return NonFiniteError(
            f"A check failed on the GPU, in {self._precision}, that passes on the CPU, so nothing was "
            "updated. A value is probably close to overflowing. Lower the learning rate, or scale the "
            "features."
        )


def _written(graph: Graph) -> list[int]:
    targets = {node.inputs[0] for node in graph.nodes if node.op in WRITES}
    return [slot for slot, value in enumerate(graph.inputs) if value in targets]


def _readable(array: Array) -> Array:
    return array.read() if isinstance(array, Resident) else array
