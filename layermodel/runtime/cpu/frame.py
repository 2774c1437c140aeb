"""One thread's buffers and sizes for running a plan. Buffers grow to a high-water mark."""

from functools import partial

import numpy as np

from layermodel.compiler.views import Buffer
from layermodel.graph import Array
from layermodel.ops.primitives.libraries import CACHE_LINE, aligned_empty
from layermodel.runtime.cpu import layout, threads
from layermodel.runtime.cpu.layout import CallRow, Watched
from layermodel.runtime.cpu.plan import OWN_ADDRESS, Plan, table
from layermodel.runtime.results import Output, OutputBuffers

_Field = layout.Frame


class Frame:
    """`enter(arrays)` runs the plan and returns a `Status`; `results` are then views of the outputs."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        own_address = plan.slots.named(OWN_ADDRESS)
        self._slots = np.array(plan.slots.initial, np.int64)
        self._slots[own_address] = self._slots.ctypes.data
        self._jobs = plan.job_table.copy()
        self._capacities = table([(slot, 0) for slot in plan.capacities], Watched)
        self._output_sizes = table([(slot, -1) for slot in plan.output_sizes], Watched)
        self._header = header = _aligned_bytes(8 * layout.FRAME_WORDS).view(np.int64)
        header[:] = 0
        counted = {
            _Field.inputs: plan.inputs,
            _Field.axes: plan.axes,
            _Field.formulas: plan.formulas,
            _Field.capacities: self._capacities,
            _Field.output_sizes: self._output_sizes,
            _Field.jobs: self._jobs,
        }
        for field, rows in counted.items():
            header[field : field + 2] = rows.ctypes.data, len(rows)
        header[_Field.slots], header[_Field.calls] = self._slots.ctypes.data, plan.call_table.ctypes.data
        header[_Field.arguments] = plan.arguments.ctypes.data
        header[_Field.most_arguments] = 1 + plan.call_table[:, CallRow.num_arguments].max(initial=0)
        header[_Field.array_type], header[_Field.tuple_type] = id(np.ndarray), id(tuple)
        header[_Field.threads] = self._threads = threads.thread_count()
        header[_Field.pool] = threads.pool_address(self._threads)
        self.enter = partial(plan.enter, header.ctypes.data)
        self._allocate({})

    def grow(self) -> None:
        """Make room for the sizes of the run just refused, with a margin if this is not the first time."""
        slots, old = self._capacities.T
        needed = self._slots[slots]
        new = np.where(needed > old, needed + needed // 4 * (old > 0), old)
        self._allocate(dict(zip(slots.tolist(), new.tolist())))
        old[:] = new

    def count_cycles_in(self, cycles: Array | None) -> None:
        """Add each call's processor cycles to an int64 array, or with None stop doing so."""
        self._header[_Field.profile] = 0 if cycles is None else cycles.ctypes.data

    def _allocate(self, capacities: dict[int, int]) -> None:
        plan, memory = self._plan, self._plan.memory

        def rows(buffer: Buffer) -> int:
            return (
                buffer.rows
                if isinstance(buffer.rows, int)
                else capacities.get(plan.slots.size(buffer.rows), 0)
            )

        offsets: dict[Buffer, int] = {}

        def place(regions: list[list[Buffer]], start: int, most_rows: int | None = None) -> int:
            for region in regions:
                offsets.update(dict.fromkeys(region, start))
                start += min(rows(region[0]), most_rows or rows(region[0])) * region[0].stride
                start += -start % CACHE_LINE
            return start

        shared = place(memory.shared, 0)
        ends = [
            place(regions, shared, None if job.rows == 1 else memory.block_rows[job])
            for job, regions in memory.private.items()
        ]
        private = max(ends, default=shared) - shared
        self._arena = _aligned_bytes(shared + private * self._threads)
        self._header[_Field.private_bytes] = private
        self._slots[[plan.slots.named(buffer) for buffer in offsets]] = self._arena.ctypes.data + np.array(
            list(offsets.values()), np.int64
        )
        outputs = {}
        for name, view in plan.outputs.items():
            assert view.buffer is not None
            shape = (rows(view.buffer), *map(int, view.shape[1:]))[: len(view.shape)]
            outputs[name] = Output(shape, view.dtype, plan.slots.named(view.buffer), *plan.output_rows[name])
        self.results = OutputBuffers(outputs, self._slots, self._output_sizes[:, Watched.amount])


def _aligned_bytes(size: int) -> Array:
    return aligned_empty((max(size, 4096),), np.dtype(np.uint8))
