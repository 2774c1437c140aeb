"""Runs each node's array implementation on a device, through PyTorch."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as array_api

from layermodel.compiler.native_ops import CHECK, PRODUCTS
from layermodel.errors import DataError, NonFiniteError
from layermodel.graph import Array, Graph, Node, Value
from layermodel.ops.primitives.sources import CONSTANT
from layermodel.runtime.array import ArrayExecutable, Known
from layermodel.runtime.cuda.coverage import runs_on_device
from layermodel.runtime.cuda.devices import Device
from layermodel.runtime.cuda.libraries import matrix_axes, product
from layermodel.runtime.cuda.tasks import Launch
from layermodel.runtime.resident import Resident


class CheckFailed(DataError):
    """A device refused the batch. The CPU then repeats the run, and words the error."""


class TorchExecutable(ArrayExecutable):
    xp = array_api

    def __init__(self, graph: Graph, device: Device, precision: str) -> None:
        super().__init__(graph)
        self._device, self._precision = device, precision
        self._uploaded = {n: device.upload(n.attrs["value"]) for n in graph.nodes if n.op is CONSTANT}
        self._on_host = ArrayExecutable(graph)
        self._commit: Launch = lambda: None

    def prepare(self, arrays: Sequence[Array], known: Known) -> tuple[Iterable[Array], Launch]:
        """Check and compute everything. Returns the outputs, and a function that writes the state."""
        with self._device.place:  # where new tensors go
            outputs = self.run([self._tensor(array) for array in arrays], known)
        commit, self._commit = self._commit, lambda: None
        return outputs.values(), commit

    def compute(self, node: Node, values: dict[Value, Array], known: Known) -> None:
        inputs = [values[value] for value in node.inputs]
        if node.op is CONSTANT:
            values[node.outputs[0]] = self._uploaded[node]
        elif node.op is CHECK:
            if not inputs[0].all():
                raise CheckFailed
        elif node.op in PRODUCTS:
            *orders, result_order = matrix_axes(node)
            a, b = map(torch.permute, inputs, orders)
            values[node.outputs[0]] = product(a, b, self._precision).permute(
                np.argsort(result_order).tolist()
            )
        elif runs_on_device(node):
            super().compute(node, values, known)
        else:  # a kernel's primitive in a shape that has no kernel
            arrays = dict(zip(node.inputs, map(self._device.download, inputs)))
            self._on_host.compute(node, arrays, known)
            values.update((value, self._device.upload(arrays[value])) for value in node.outputs)

    def as_array(self, result: Any, value: Value) -> Array:
        return result

    def own(self, results: Iterable[Array], others: Iterable[Array]) -> list[Array]:
        taken = {other.untyped_storage().data_ptr() for other in others if isinstance(other, torch.Tensor)}
        return [x.clone() if x.untyped_storage().data_ptr() in taken else x for x in results]

    def _write(self, values: dict[Value, Array], known: Known, write: bool) -> None:
        super()._write(values, known, False)
        self._commit = partial(super()._write, values, known, write)

    def _trace_back(self, what: str, arrays: Sequence[Array], known: Known) -> NonFiniteError:
        return NonFiniteError(what)

    def _tensor(self, array: Array) -> Array:
        if isinstance(array, Resident):
            return array.on(self._device)
        return self._device.upload(array) if isinstance(array, np.ndarray) else array
