"""A plan's memory on a device. It fits every batch of one size class, so its addresses never change."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch

from layermodel.compiler.views import Buffer, View
from layermodel.graph import Array, Size, sizes
from layermodel.ops.primitives.libraries import library_dtype
from layermodel.runtime.array import Known
from layermodel.runtime.cuda.devices import Device, Launch
from layermodel.runtime.cuda.kernels.arguments import FAILED, FIRST_SIZE, NOT_FAILED, ZERO, Binding
from layermodel.runtime.cuda.libraries import product
from layermodel.runtime.cuda.plan import Batch, Plan, Product

_ALIGNMENT = 256


class Frame:
    """`capacities` has the most that each slot may hold.

    `lasting` are the buffers that have tensors already, and `mailed` those that NumPy arrays fill each step.
    """

    def __init__(
        self,
        plan: Plan,
        device: Device,
        capacities: Array,
        lasting: Mapping[Buffer, Array],
        mailed: Sequence[View],
    ) -> None:
        self._plan, self.capacities = plan, capacities
        self._memory = {buffer: tensor.view(-1) for buffer, tensor in lasting.items()}
        # All that the CPU sends lies in one block, and takes one copy.
        sent = [(plan.numbers, np.dtype(np.int64)), *((v.buffer, v.dtype) for v in mailed if v.buffer)]
        ends = np.cumsum([self._bytes(buffer) for buffer, _ in sent]).tolist()
        block = device.empty_bytes(ends[-1])
        box, self._send = device.mailbox(block)
        self._boxes = []
        for (buffer, dtype), start, stop in zip(sent, [0, *ends], ends):
            self._memory[buffer] = block[start:stop]
            self._boxes.append(box[start:stop].view(dtype))
        self._boxes[0][[FAILED, ZERO]] = NOT_FAILED, 0
        self.numbers = self._memory[plan.numbers].view(torch.int64)
        for buffer in plan.buffers:
            if buffer not in self._memory:
                self._memory[buffer] = device.empty_bytes(self._bytes(buffer))
        self._launches: dict[int, list[Launch]] = {}
        for number, batch in enumerate([*plan.reads, *plan.writes]):
            if not isinstance(batch.kernel, Product):
                table = device.upload(self._table(number, batch))
                binding = Binding(batch.calls, table, self.numbers, self.capacity)
                self._launches[id(batch)] = batch.kernel.launches(binding)

    def capacity(self, size: Size) -> int:
        return size if isinstance(size, int) else int(self.capacities[self._plan.slots[size] - FIRST_SIZE])

    def send(self, slots: Array, arrays: Sequence[Array]) -> None:
        """Start the copy of a step's sizes and its NumPy inputs. That also clears the failure flag."""
        self._boxes[0][FIRST_SIZE : FIRST_SIZE + len(slots)] = slots
        for box, array in zip(self._boxes[1:], arrays):
            box[: array.size] = array.ravel()
        self._send()

    def tensor(self, view: View, known: Known) -> Array:
        assert view.buffer is not None
        flat, unit = self._memory[view.buffer].view(library_dtype(torch, view.dtype)), view.dtype.itemsize
        shape = [sizes.evaluate(size, known) for size in view.shape]
        start = flat.storage_offset() + sizes.evaluate(view.offset, known) // unit
        return flat.as_strided(shape, [stride // unit for stride in view.strides], start)

    def launches(self, batches: Sequence[Batch], known: Known, precision: str) -> list[Launch]:
        """Of these, only the matrix products depend on the step's own sizes."""
        launches: list[Launch] = []
        for batch in batches:
            if isinstance(work := batch.kernel, Product):
                a, b, out = (self.tensor(view, known) for view in (work.a, work.b, work.out))
                launches.append(partial(_multiply, a, b, out, precision))
            else:
                launches += self._launches[id(batch)]
        return launches

    def _bytes(self, buffer: Buffer) -> int:
        return (self.capacity(buffer.rows) * buffer.stride // _ALIGNMENT + 1) * _ALIGNMENT

    def _table(self, number: int, batch: Batch) -> Array:
        def entry(buffer: Buffer | None, offset: Size) -> tuple[int, int]:
            address = self._memory[buffer].data_ptr() if buffer else 0
            return (
                (address + offset, ZERO) if isinstance(offset, int) else (address, self._plan.slots[offset])
            )

        rows = [
            [(number, ZERO), entry(None, call.rows), *(entry(x.buffer, x.offset) for x in call.arguments)]
            for call in batch.calls
        ]
        return np.array(rows, np.int64)


def _multiply(a: Array, b: Array, out: Array, precision: str) -> None:
    if precision == "float32" and out.ndim == 2:
        torch.mm(a, b, out=out)
    else:
        out.copy_(product(a, b, precision))
