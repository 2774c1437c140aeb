"""Runs a graph stage by stage, each on its device, and writes state only once every check has passed."""

import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from layermodel.compiler.placement import HOST, place
from layermodel.compiler.segments import VIEWS
from layermodel.errors import LayerModelError, NonFiniteError
from layermodel.graph import Array, Graph, Node, Value
from layermodel.runtime.array import ArrayExecutable, Known
from layermodel.runtime.cuda.array import CheckFailed, TorchExecutable
from layermodel.runtime.cuda.coverage import runs_on_device
from layermodel.runtime.cuda.devices import Device, open_device
from layermodel.runtime.cuda.signature import Signature, picker
from layermodel.runtime.cuda.stages import DeviceStage, HostStage, readable, written_slots
from layermodel.runtime.resident import Resident, Residents

Values = dict[Value, Array]  # NumPy arrays, residents and tensors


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

        placed = place(graph, device_of)
        self.stages = [
            HostStage(stage, precision, compiles)
            if stage.device == HOST
            else DeviceStage(stage.graph, devices[stage.device], precision, compiles, len(placed) == 1)
            for stage in placed
        ]
        self._on_devices = [stage for stage in self.stages if isinstance(stage, DeviceStage)]
        self._homes = {x: stage.device for stage in self._on_devices for x in stage.graph.outputs.values()}
        self._written = written_slots(graph)
        self._state = picker(self._written)
        self._run: Callable[[Sequence[Array], Known], dict[str, Array]] = self._run_stages
        if self._on_devices and self._on_devices[0].whole:
            self._whole = self._on_devices[0]
            slots = {value: slot for slot, value in enumerate(graph.inputs)}
            self._inputs_of_whole = picker([slots[value] for value in self._whole.graph.inputs])
            self._run = self._run_whole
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
            held, visiting = list(arrays), []
            if np.ndarray in map(type, self._state(arrays)):
                visiting = [slot for slot in self._written if type(arrays[slot]) is not Resident]
                for slot in visiting:
                    held[slot] = self._visitors.hold(str(slot), arrays[slot])
            if not all([resident.writable for resident in self._state(held)]):  # noqa: C419
                return None
            try:
                outputs = self._run(held, dict(known))
            except LayerModelError as error:
                raise self._explained(error, held, dict(known)) from None
            for slot in visiting:
                held[slot].read()
        return outputs

    def _run_whole(self, arrays: Sequence[Array], known: Known) -> dict[str, Array]:
        """The writes are queued behind the checks, and overlap with what the CPU does for the next step."""
        segment, wanted = self._whole.whole, self._graph.outputs
        assert segment is not None
        segment.start(self._inputs_of_whole(arrays), known)
        inputs = self._graph.inputs
        values = {x: readable(arrays[inputs.index(x)]) for x in wanted.values() if x.node is None}
        for resident in self._state(arrays):
            resident.written_on(self._whole.device)
        segment.write()
        values.update(zip(self._whole.graph.outputs.values(), segment.finish(known)))
        return {name: values[value].copy() for name, value in wanted.items()}

    def _run_stages(self, inputs: Sequence[Array], known: Known) -> dict[str, Array]:
        values = dict(zip(self._graph.inputs, inputs))
        wanted = self._graph.outputs
        outputs = {name: values[value].copy() for name, value in wanted.items() if value.node is None}
        for stage in self.stages:
            device = stage.device if isinstance(stage, DeviceStage) else None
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
            ArrayExecutable(self._graph).run([readable(array) for array in arrays], known, write=False)
        except LayerModelError as worded:
            return worded
        if not isinstance(error, CheckFailed | NonFiniteError):
            return error
        return NonFiniteError(
            f"A check failed on the GPU, in {self._precision}, that passes on the CPU, so nothing was "
            "updated. A value is probably close to overflowing. Lower the learning rate, or scale the "
            "features."
        )
