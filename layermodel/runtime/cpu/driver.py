"""The native entry point: checks the inputs, works out sizes and tasks, and runs them, without the GIL."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.runtime.cpu import tasks
from layermodel.runtime.cpu.codegen.builder import INT, WORD, Code, Num, Pointer
from layermodel.runtime.cpu.codegen.vector_math import maximum, minimum
from layermodel.runtime.cpu.layout import (
    OPERATIONS,
    Axis,
    Formula,
    Frame,
    Input,
    JobRow,
    Seat,
    Status,
    Watched,
)
from layermodel.runtime.cpu.tasks import row, seat, word

_SHORTEST_TASK = 6_000  # cycles
_WORTH_THREADS = 60_000
_ROWS_TO_SHARE = 16  # fewer rows are dominated by reading the weights, which each thread would repeat

# Arrays are read through NumPy's C ABI: asking Python for an address costs more than a small kernel.
_HEAD = object.__basicsize__
_OBJECT_TYPE, _TUPLE_SIZE, _TUPLE_ITEMS = _HEAD - WORD, _HEAD, tuple.__basicsize__
_DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = (_HEAD + WORD * field for field in (0, 1, 2, 5, 6))
_KIND, _BYTE_ORDER, _ITEMSIZE = _HEAD + WORD, _HEAD + WORD + 2, _HEAD + 3 * WORD
READABLE, WRITABLE = 0x101, 0x501  # contiguous and aligned; and writeable

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)


@dataclass(frozen=True)
class Driver:
    """Takes a frame's address and a tuple of arrays, and returns a `Status`."""

    object_layout: tuple[int, int] = (
        _HEAD,
        _TUPLE_ITEMS,
    )  # so that each Python build has its own cache entry

    def emit(self, module: Any, name: str) -> None:
        tasks.define_helpers(module)
        code = Code(module, name, 2)
        frame = code.pointer(code.parameters[0])
        slots = code.pointer(frame[Frame.slots])
        _bind(code, frame, slots, code.pointer(code.parameters[1]))
        with code.loop(0, frame[Frame.num_capacities]) as i:
            size = row(code, frame[Frame.capacities], Watched, i)
            code.finish_if(slots[size[Watched.slot]] > size[Watched.amount], Status.TOO_SMALL)
        _run(code, frame, _count_tasks(code, frame, slots))
        code.finish_if(frame[Frame.failed].differs(0), Status.FAILED)
        status = code.variable(Status.DONE)
        with code.loop(0, frame[Frame.num_output_sizes]) as i:
            size = row(code, frame[Frame.output_sizes], Watched, i)
            with code.when(slots[size[Watched.slot]].differs(size[Watched.amount])):
                size[Watched.amount] = slots[size[Watched.slot]]
                status.set(Status.RESIZED)
        code.finish(status.get())


def _bind(code: Code, frame: Pointer, slots: Pointer, arrays: Pointer) -> None:
    def field(record: Pointer, offset: int, dtype: Any = INT) -> Num:
        return (record + offset).load(dtype).to(INT)

    def array(index: Num) -> Pointer:
        return code.pointer((arrays + _TUPLE_ITEMS)[index])

    def require(condition: Num) -> None:
        code.finish_if(~condition, Status.MISMATCH)

    require(field(arrays, _OBJECT_TYPE).equals(frame[Frame.tuple_type]))
    require(field(arrays, _TUPLE_SIZE).equals(frame[Frame.num_inputs]))
    with code.loop(0, frame[Frame.num_inputs]) as i:
        wanted, given = row(code, frame[Frame.inputs], Input, i), array(i)
        require(field(given, _OBJECT_TYPE).equals(frame[Frame.array_type]))
        dtype = code.pointer(field(given, _DTYPE))
        require(
            field(dtype, _KIND, np.uint8).equals(wanted[Input.kind])
            & field(dtype, _BYTE_ORDER, np.uint8).differs(ord(">"))
            & field(dtype, _ITEMSIZE).equals(wanted[Input.itemsize])
            & field(given, _NDIM, np.int32).equals(wanted[Input.ndim])
            & (field(given, _FLAGS, np.int32) & wanted[Input.flags]).equals(wanted[Input.flags])
        )
        slots[wanted[Input.slot]] = field(given, _DATA)
    for defining in (True, False):
        with code.loop(0, frame[Frame.num_axes]) as i:
            axis = row(code, frame[Frame.axes], Axis, i)
            size = code.pointer(field(array(axis[Axis.input]), _SHAPE))[axis[Axis.axis]]
            if defining:
                slots[axis[Axis.slot]] = axis[Axis.defines].differs(0).select(size, slots[axis[Axis.slot]])
            else:
                require(size.equals(slots[axis[Axis.slot]]) & (size <= axis[Axis.at_most]))
        if defining:
            _apply_formulas(code, frame, slots)
    with code.loop(0, frame[Frame.num_capacities]) as i:
        require(slots[row(code, frame[Frame.capacities], Watched, i)[Watched.slot]] >= 0)


def _apply_formulas(code: Code, frame: Pointer, slots: Pointer) -> None:
    with code.loop(0, frame[Frame.num_formulas]) as i:
        formula = row(code, frame[Frame.formulas], Formula, i)
        a, b = slots[formula[Formula.left]], slots[formula[Formula.right]]
        for number, operation in enumerate(OPERATIONS):
            with code.when(formula[Formula.operation].equals(number)):
                if operation == "floordiv":
                    code.finish_if(b <= 0, Status.MISMATCH)
                    result = a // b - (a % b < 0).to(INT)
                else:
                    result = {"add": Num.__add__, "mul": Num.__mul__, "min": minimum, "max": maximum}[
                        operation
                    ](a, b)
                slots[formula[Formula.slot]] = result


def _count_tasks(code: Code, frame: Pointer, slots: Pointer) -> Num:
    """Returns the run's rough cost. Rows never interact within a job, so any cut gives the same bits."""
    total, gate, cycles, threads = code.variable(0), code.variable(0), code.variable(0), frame[Frame.threads]
    with code.loop(0, frame[Frame.num_jobs]) as i:
        job = row(code, frame[Frame.jobs], JobRow, i)
        rows, block = slots[job[JobRow.rows]], job[JobRow.block_rows]
        cost = rows * slots[job[JobRow.cost]]
        count = code.variable((rows > 0).to(INT))
        with code.when((rows > 1) & ((rows > block) | (cost > 2 * _SHORTEST_TASK))):
            needed = (rows + block - 1) // block
            worthwhile = minimum(cost // _SHORTEST_TASK, rows // minimum(block, _ROWS_TO_SHARE))
            count.set(maximum(needed, minimum((needed + threads - 1) // threads * threads, worthwhile)))
        gate.set(job[JobRow.starts_stage].differs(0).select(total.get(), gate.get()))
        job[JobRow.gate], job[JobRow.first_task] = gate.get(), total.get()
        total.set(total.get() + count.get())
        job[JobRow.end_task] = total.get()
        cycles.set(cycles.get() + cost)
    frame[Frame.tasks] = total.get()
    return cycles.get()


def _run(code: Code, frame: Pointer, cycles: Num) -> None:
    pool, threads = frame[Frame.pool], frame[Frame.threads]
    frame[Frame.next_task] = frame[Frame.done_tasks] = frame[Frame.failed] = frame[Frame.shared] = 0
    with code.when((threads > 1) & (cycles > _WORTH_THREADS)):  # if another caller has the pool, go alone
        frame[Frame.shared] = word(seat(code, pool, 0), Seat.taken).compare_and_set(0, 1).to(INT)
    helpers = frame[Frame.shared].differs(0).select(threads, 0)
    with code.loop(1, helpers) as number:
        helper = seat(code, pool, number)
        helper[Seat.frame], helper[Seat.returned] = frame.address(), 0
        word(helper, Seat.offered).atomic("xchg", 1)
        tasks.wake(code, helper)
    code.call("work", INT, frame.address(), 0)
    with code.loop(1, helpers) as number:
        helper = seat(code, pool, number)
        with code.when(word(helper, Seat.offered).atomic("xchg", 0).equals(0)):  # it took up the offer
            tasks.wait(code, seat(code, pool, 0), word(helper, Seat.returned), 1)
    with code.when(helpers > 0):
        word(seat(code, pool, 0), Seat.taken).atomic("xchg", 0)
