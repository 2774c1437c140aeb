"""A plan's memory and launches on a device. They fit every batch of one size class."""

import struct
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
import triton

from layermodel.compiler.schedule import Argument
from layermodel.compiler.views import Buffer, View
from layermodel.graph import Array, Size, sizes
from layermodel.ops.primitives.libraries import library_dtype
from layermodel.runtime.array import Known
from layermodel.runtime.cuda.devices import Device
from layermodel.runtime.cuda.kernels import tables
from layermodel.runtime.cuda.kernels.arguments import Binding, KernelLaunch
from layermodel.runtime.cuda.plan import FAILED, FIRST_SIZE, ZERO, Batch, Plan
from layermodel.runtime.cuda.tasks import Task

_ALIGNMENT = 256


class Frame:
    """`capacities` has the most that each slot of a size may hold.

    `post` takes a step's sizes and addresses. `report` has the plan's numbers once `reads` have run.
    """

    def __init__(
        self, plan: Plan, device: Device, capacities: Sequence[int], constants: Mapping[Buffer, Array]
    ) -> None:
        self._plan, self._device, self.capacities = plan, device, capacities
        self._memory = dict(constants)
        for buffer in [plan.numbers, *plan.buffers]:
            if buffer not in constants:
                allocate = device.pinned_bytes if buffer in plan.on_host else device.empty_bytes
                self._memory[buffer] = allocate(self._bytes(buffer))
        count = int(plan.numbers.rows)
        self._numbers = self._memory[plan.numbers].view(torch.int64)[:count]
        sent, report = (device.pinned_bytes(8 * count).view(torch.int64) for _ in range(2))
        self.post, self.report = (
            partial(struct.Struct(f"{count}q").pack_into, sent.numpy(), 0, 0, 0),
            report.numpy(),
        )

        lines = {batch: self._recipes(batch) for batch in (*plan.reads, *plan.writes)}
        starts = np.cumsum([0, *(len(x) + len(x) % 2 for x in lines.values())]).tolist()  # aligned alike
        placed = [(start + i, *x) for start, line in zip(starts, lines.values()) for i, x in enumerate(line)]
        self._recipe_book = np.array(placed, np.int64).reshape(-1, 4)
        self._tables = self._numbers.new_empty(starts[-1] + 1)
        filling = Task([tables.filling(self._tables, device.upload(self._recipe_book), self._numbers, sent)])
        tasks: dict[Batch, Task] = {}
        for batch, start in zip(lines, starts):
            first = [] if batch.calls[0].writes_state else [filling]
            tasks[batch] = self._task(batch, start, [tasks[other] for other in batch.after] or first)
        self.reads = [filling, *(tasks[batch] for batch in plan.reads)]
        self.reads.append(Task([tables.copying(self._numbers, report)], list(self.reads)))
        self.writes = [tasks[batch] for batch in plan.writes]

    def compile(self) -> None:
        """Side by side, which launching would do one after another."""
        launches = [launch for task in (*self.reads, *self.writes) for launch in task.launches]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, triton.AsyncCompileMode(pool):
            for launch in launches:
                if isinstance(launch, KernelLaunch):
                    launch(only_compile=True)

    def capacity(self, size: Size) -> int:
        return size if isinstance(size, int) else self.capacities[self._plan.slots[size] - FIRST_SIZE]

    def output(self, view: View, known: Known) -> Array:
        """Within the frame: a tensor, or a NumPy array if the plan writes it to the host."""
        assert view.buffer is not None
        shape, memory = [sizes.evaluate(size, known) for size in view.shape], self._memory[view.buffer]
        if view.buffer in self._plan.on_host:
            return np.ndarray(shape, view.dtype, memory.numpy())
        strides = [stride // view.dtype.itemsize for stride in view.strides]
        return memory.view(library_dtype(torch, view.dtype)).as_strided(shape, strides)

    def _bytes(self, buffer: Buffer) -> int:
        return (self.capacity(buffer.rows) * buffer.stride // _ALIGNMENT + 1) * _ALIGNMENT

    def _recipes(self, batch: Batch) -> list[tuple[int, int, int]]:
        def recipe(argument: Argument) -> tuple[int, int, int]:
            buffer, offset, _ = argument
            address = self._memory[buffer].data_ptr() if buffer in self._memory else 0
            given = self._plan.address_slots.get(buffer, ZERO)
            fixed = isinstance(offset, int)
            return address + (int(offset) if fixed else 0), ZERO if fixed else self._plan.slots[offset], given

        return [recipe(x) for call in batch.calls for x in (Argument(None, call.rows), *call.arguments)]

    def _task(self, batch: Batch, start: int, after: list[Task]) -> Task:
        binding = Binding(batch.calls, self._tables[start:], self._numbers[FAILED:], self.capacity)
        launches = batch.kernel.launches(binding)
        if found := [self._plan.slots[call.measures] for call in batch.calls if call.measures is not None]:
            recipes = self._recipe_book[np.isin(self._recipe_book[:, 2], found)]
            launches.append(tables.filling(self._tables, self._device.upload(recipes), self._numbers))
        return Task(launches, after)
