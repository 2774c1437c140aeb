"""A native plan: one graph as tables of kernel calls, which the driver walks."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layermodel.compiler.memory import plan_memory
from layermodel.compiler.schedule import Argument, Job, schedule
from layermodel.compiler.views import Buffer, View
from layermodel.graph import Array, Dim, Graph, Size, Symbol, sizes
from layermodel.runtime.cpu import driver
from layermodel.runtime.cpu.codegen import jit
from layermodel.runtime.cpu.kernels import bfloat16
from layermodel.runtime.cpu.layout import (
    OPERATIONS,
    ArgumentRow,
    Axis,
    CallRow,
    Formula,
    Input,
    JobRow,
    Record,
)
from layermodel.runtime.cpu.lowering import lower
from layermodel.runtime.cpu.product_calls import product_call

OWN_ADDRESS = "the address of the slots themselves"


class Slots:
    """Numbers every size, constant and address that a run needs. Formulas derive sizes from the inputs'."""

    def __init__(self) -> None:
        self.initial: list[int] = []
        self.formulas: list[tuple[int, int, int, int]] = []
        self._numbers: dict[Any, int] = {}

    def named(self, key: Any, value: int = 0) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.initial)
            self.initial.append(value)
        return self._numbers[key]

    def size(self, size: Size) -> int:
        size = sizes.resolve(size)
        if not isinstance(size, Dim):
            return self.named(size, size)
        total = None
        for product, factor in size.terms.items():
            term = None if factor == 1 and product else self.size(factor)
            for symbol in product:
                term = (
                    self._symbol(symbol) if term is None else self.formula("mul", term, self._symbol(symbol))
                )
            total = term if total is None or term is None else self.formula("add", total, term)
        assert total is not None
        return total

    def formula(self, operation: str, left: int, right: int, key: Any = None) -> int:
        key = key or (operation, left, right)
        if key not in self._numbers:
            self.formulas.append((self.named(key), OPERATIONS.index(operation), left, right))
        return self._numbers[key]

    def _symbol(self, symbol: Symbol) -> int:
        if symbol.formula is None:
            return self._numbers[symbol]
        operation, a, b = symbol.formula
        return self.formula(operation, self.size(a), self.size(b))


class Plan:
    """What all threads that run a graph share. Each has a `Frame` of its own for buffers and sizes."""

    def __init__(self, graph: Graph, precision: str) -> None:
        in_bfloat16 = precision == "bfloat16" and bfloat16.is_supported()
        storage = lower(graph, product_call=partial(product_call, bfloat16=in_bfloat16))
        self.jobs = schedule(storage.calls)
        self.calls = [call for job in self.jobs for call in job.calls]
        self.memory = plan_memory(self.jobs)
        self.outputs = storage.outputs
        self.slots = slots = Slots()
        self._private = {
            buffer for regions in self.memory.private.values() for region in regions for buffer in region
        }

        written = {access.view.buffer for call in self.calls if call.writes_state for access in call.writes}
        inputs, axes, defined = [], [], set()
        for number, (value, view) in enumerate(zip(graph.inputs, storage.inputs)):
            flags = driver.WRITABLE if view.buffer in written else driver.READABLE
            inputs.append(
                (slots.named(view.buffer), ord(value.dtype.kind), value.dtype.itemsize, value.ndim, flags)
            )
            for axis, size in enumerate(value.shape):
                if (symbol := sizes.lone_symbol(size)) and symbol not in defined:
                    defined.add(symbol)
                    axes.append((number, axis, slots.named(symbol), True, symbol.at_most or sys.maxsize))
        # Until its call has counted them, the distinct ids are taken to be as many as there are ids.
        for call in storage.calls:
            if call.measures is not None:
                count = call.arguments[0].offset
                slots.formula("add", slots.size(count), slots.size(0), sizes.lone_symbol(call.measures))
        for number, value in enumerate(graph.inputs):
            axes += [
                (number, axis, slots.size(size), False, sys.maxsize) for axis, size in enumerate(value.shape)
            ]
        self.inputs, self.axes = table(inputs, Input), table(axes, Axis)
        self._encode_jobs()

        buffers = {access.view.buffer: None for call in self.calls for access in (*call.reads, *call.writes)}
        buffers |= {view.buffer: None for view in self.outputs.values()}
        counts = [*(buffer.rows for buffer in buffers if buffer), *(job.rows for job in self.jobs)]
        counts += [size for node in graph.nodes for value in node.outputs for size in value.shape]
        self.capacities = list(dict.fromkeys(slots.size(size) for size in counts if isinstance(size, Dim)))
        self.output_rows = {name: self._row_count(view) for name, view in self.outputs.items()}
        self.output_sizes = list({slot: None for slot, _ in self.output_rows.values()})
        for buffer in filter(None, buffers):
            slots.named(buffer)
            slots.size(buffer.rows)
        self.formulas = table(slots.formulas, Formula)

    def _row_count(self, output: View) -> tuple[int, int]:
        """A slot and a number to add to it: a formula's own slot would miss what the run measures."""
        rows = output.shape[0] if output.shape else 1
        extra = int(sizes.lone_symbol(rows - 1) is not None)
        return self.slots.size(rows - extra), extra

    def _encode_jobs(self) -> None:
        entry, *kernels = jit.addresses([driver.Driver(), *(call.kernel for call in self.calls)])
        self.enter = driver.SIGNATURE(entry)
        calls, arguments, jobs = list[Any](), list[Any](), list[Any]()
        previous: Job | None = None
        for job in self.jobs:
            first_call = len(calls)
            for call in job.calls:
                rows = [self._argument(argument) for argument in call.arguments]
                if call.measures is not None:
                    rows.append(
                        (
                            self.slots.named(OWN_ADDRESS),
                            self.slots.size(8 * self.slots.size(call.measures)),
                            0,
                            0,
                        )
                    )
                calls.append((kernels[len(calls)], len(arguments), len(rows)))
                arguments += rows
            sizing = (
                self.slots.size(job.rows),
                self.slots.size(job.cost),
                self.memory.block_rows[job],
                job.row_multiple,
            )
            jobs.append(
                (*sizing, previous is None or previous.stage != job.stage, first_call, len(calls), 0, 0, 0)
            )
            previous = job
        self.call_table, self.job_table = table(calls, CallRow), table(jobs, JobRow)
        self.arguments = table(arguments, ArgumentRow)

    def _argument(self, argument: Argument) -> tuple[int, int, int, int]:
        buffer, private = argument.buffer, argument.buffer in self._private
        base = self.slots.size(0) if buffer is None else self.slots.named(buffer, _constant_address(buffer))
        return base, self.slots.size(argument.offset), 0 if private else argument.per_row, private


def table(rows: Sequence[Sequence[int]], record: type[Record]) -> Array:
    return np.array(rows, np.int64).reshape(-1, len(record))


def _constant_address(buffer: Buffer) -> int:
    return 0 if buffer.array is None else int(buffer.array.ctypes.data)
