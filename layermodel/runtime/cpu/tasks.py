"""Native code that works through a run's tasks, and the waiting and waking of threads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.runtime.cpu.codegen.builder import INT, WORD, Code, Num, Pointer
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.codegen.vector_math import minimum
from layermodel.runtime.cpu.layout import SEAT_WORDS, ArgumentRow, CallRow, Frame, JobRow, Record, Seat

_SPINS = 4000  # about 0.1 ms; a longer wait sleeps, so that a busy core costs only its share


def row(code: Code, table: Num, record: type[Record], index: Num) -> Pointer:
    return code.pointer(table) + index * (len(record) * WORD)


def word(record: Pointer, field: int) -> Pointer:
    return record + field * WORD


def seat(code: Code, pool: Num, number: Num | int) -> Pointer:
    return code.pointer(pool) + number * (SEAT_WORDS * WORD)


def wake(code: Code, other: Pointer) -> None:
    sleeping = word(other, Seat.sleeping)
    with code.when(sleeping.atomic_load().differs(0)), code.when(sleeping.atomic("xchg", 0).differs(0)):
        code.call_address(other[Seat.release], other[Seat.lock])


def wait(code: Code, own: Pointer, counter: Pointer, least: Num | int) -> None:
    code.call("wait", INT, own.address(), counter.address(), least)


def define_helpers(module: Any) -> None:
    """Adds `wait` and `work(frame, thread)` to a module."""
    helpers: list[tuple[str, Callable[..., None], int]] = [("wait", _wait, 3), ("work", _work, 2)]
    for name, emit, num_parameters in helpers:
        code = Code(module, name, num_parameters)
        code.function.linkage = "internal"
        emit(code, *code.parameters)
        code.finish(0)


def _wait(code: Code, own_address: Num, counter_address: Num, least: Num) -> None:
    own, counter = code.pointer(own_address), code.pointer(counter_address)
    with code.loop(0, _SPINS):
        code.finish_if(counter.atomic_load() >= least, 0)
        if target().is_x86:
            code.perform("llvm.x86.sse2.pause")
        elif target().triple.startswith(("aarch64", "arm64")):
            code.perform("llvm.aarch64.isb", code.number(15, np.int32))
    with code.repeat_while(lambda: counter.atomic_load() < least):
        word(own, Seat.sleeping).atomic("xchg", 1)
        # Whoever clears the flag owes the lock one release. If this thread clears it, none is owed.
        with code.when(counter.atomic_load() >= least):
            code.finish_if(word(own, Seat.sleeping).atomic("xchg", 0).differs(0), 0)
        code.call_address(own[Seat.acquire], own[Seat.lock], 1)


def _work(code: Code, frame_address: Num, thread: Num) -> None:
    """A task is claimed only once it can start, so a thread that is put to sleep holds up no other."""
    frame = code.pointer(frame_address)
    upcoming, done = word(frame, Frame.next_task), word(frame, Frame.done_tasks)
    values = code.stack_words(frame[Frame.most_arguments])
    number, task = code.variable(0), code.variable(0)

    def has_task() -> Num:
        task.set(upcoming.atomic_load())
        return task.get() < frame[Frame.tasks]

    def job() -> Pointer:
        return row(code, frame[Frame.jobs], JobRow, number.get())

    with code.when(frame[Frame.shared].equals(0)):
        with code.loop(0, frame[Frame.num_jobs]) as alone:
            number.set(alone)
            with code.loop(job()[JobRow.first_task], job()[JobRow.end_task]) as own_task:
                _run_task(code, frame, job(), own_task, thread, values)
        code.finish(0)
    with code.repeat_while(has_task):
        with code.repeat_while(lambda: task.get() >= job()[JobRow.end_task]):
            number.set(number.get() + 1)
        with code.when(done.atomic_load() < job()[JobRow.gate]):
            wait(code, seat(code, frame[Frame.pool], thread), done, job()[JobRow.gate])
        with code.when(upcoming.compare_and_set(task.get(), task.get() + 1)):
            _run_task(code, frame, job(), task.get(), thread, values)
            claimed = upcoming.atomic_load()  # read first: once the stage is done, others claim more
            all_claimed_are_done = done.atomic("add", 1) + 1 >= claimed
            with code.when(all_claimed_are_done), code.loop(0, frame[Frame.threads]) as other:
                wake(code, seat(code, frame[Frame.pool], other))


def _run_task(code: Code, frame: Pointer, job: Pointer, task: Num, thread: Num, values: Pointer) -> None:
    slots = code.pointer(frame[Frame.slots])
    rows, count, multiple = (
        slots[job[JobRow.rows]],
        job[JobRow.end_task] - job[JobRow.first_task],
        job[JobRow.row_multiple],
    )
    block = code.variable(rows)
    with code.when(count > 1):
        block.set((rows + count * multiple - 1) // (count * multiple) * multiple)
    start = (task - job[JobRow.first_task]) * block.get()
    private = thread * frame[Frame.private_bytes]
    values[0] = minimum(block.get(), rows - start)
    number = code.variable(job[JobRow.first_call])
    with (
        code.when(start < rows),
        code.repeat_while(
            lambda: (number.get() < job[JobRow.end_call]) & word(frame, Frame.failed).atomic_load().equals(0)
        ),
    ):
        call = row(code, frame[Frame.calls], CallRow, number.get())
        first = call[CallRow.first_argument]
        table = frame[Frame.arguments]
        with code.loop(0, call[CallRow.num_arguments]) as i:
            argument = row(code, table, ArgumentRow, first + i)
            fixed = slots[argument[ArgumentRow.base]] + slots[argument[ArgumentRow.offset]]
            values[i + 1] = (
                fixed + start * argument[ArgumentRow.per_row] + private * argument[ArgumentRow.private]
            )
        _count_cycles(code, frame, number.get(), -1)
        with code.when(code.call_address(call[CallRow.kernel], values.address()).differs(0), likely=False):
            word(frame, Frame.failed).atomic("xchg", 1)
        _count_cycles(code, frame, number.get(), 1)
        number.set(number.get() + 1)


def _count_cycles(code: Code, frame: Pointer, call: Num, sign: int) -> None:
    with code.when(frame[Frame.profile].differs(0), likely=False):
        (code.pointer(frame[Frame.profile]) + call * WORD).atomic("add", ticks(code) * sign)


def ticks(code: Code) -> Num:
    return code.call("llvm.readcyclecounter" if target().is_x86 else "llvm.readsteadycounter", INT)


@dataclass(frozen=True)
class Worker:
    """A pool thread's whole life. It takes its seat's address."""

    def emit(self, module: Any, name: str) -> None:
        define_helpers(module)
        code = Code(module, name, 1)
        own = code.pointer(code.parameters[0])
        with code.repeat_while(lambda: code.number(1, bool)):
            wait(code, own, word(own, Seat.offered), 1)
            with code.when(word(own, Seat.offered).atomic("xchg", 0).differs(0)):
                code.call("work", INT, own[Seat.frame], own[Seat.number])
                word(own, Seat.returned).atomic("xchg", 1)
                wake(code, seat(code, own[Seat.pool], 0))
        code.finish(0)
