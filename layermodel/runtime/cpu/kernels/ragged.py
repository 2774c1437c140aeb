"""Kernels that index one batch's ragged data. Each is a single task; different features run side by side."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.compiler.native_ops import POSITION
from layermodel.graph.types import DType
from layermodel.runtime.cpu.codegen.builder import INT, Code, Num, Pointer
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.codegen.vector_math import minimum
from layermodel.runtime.cpu.kernels.body import FAILED

_MOST_ITEMS = np.iinfo(POSITION).max
_GOLDEN = 0x61C8864680B583EB
SLOTS_PER_ID = 8  # at most; the hash table is under a quarter full


class _Vector:
    """A contiguous vector, indexed by element."""

    def __init__(self, code: Code, address: Num, dtype: Any = POSITION) -> None:
        self.pointer = code.pointer(address)
        self.dtype: DType = np.dtype(dtype)

    def at(self, index: Num | int) -> Pointer:
        return self.pointer + index * self.dtype.itemsize

    def __getitem__(self, index: Num | int) -> Num:
        return self.at(index).load(self.dtype).to(INT)

    def __setitem__(self, index: Num | int, value: Num | int) -> None:
        self.at(index).store(self.pointer.code.number(value).to(self.dtype))

    def fill(self, start: Num | int, stop: Num, value: Num | int, spare: Num | int = 0) -> None:
        """The `spare` elements after `stop` may be overwritten too, which saves a loop over the last few."""
        code, lanes = self.pointer.code, target().lanes
        position, end = code.variable(start), minimum(stop, stop + spare - (lanes - 1))
        with code.repeat_while(lambda: position.get() < end):
            self.at(position.get()).store(code.number(value).to(self.dtype).splat(lanes))
            position.set(position.get() + lanes)
        with code.loop(position.get(), stop) as index:
            self[index] = value


def _start(module: Any, name: str) -> tuple[Code, Pointer]:
    code = Code(module, name, 1)
    return code, code.pointer(code.parameters[0])


@dataclass(frozen=True)
class Offsets:
    """Fails unless the lengths are 0 or more and add up. Arguments: 1, rows, total, lengths, offsets."""

    dtype: str

    def emit(self, module: Any, name: str) -> None:
        code, arguments = _start(module, name)
        rows, total = arguments[1], arguments[2]
        lengths, offsets = _Vector(code, arguments[3], self.dtype), _Vector(code, arguments[4])
        running, bits = code.variable(0), code.variable(rows | total)
        offsets[0] = 0
        with code.loop(0, rows) as row:
            length = lengths[row]
            bits.set(bits.get() | length)
            running.set(running.get() + length)
            offsets[row + 1] = running.get()
        code.finish((bits.get().below(_MOST_ITEMS + 1) & running.get().equals(total)).select(0, FAILED))


@dataclass(frozen=True)
class ItemRows:
    """Arguments: 1, rows, offsets, out."""

    def emit(self, module: Any, name: str) -> None:
        code, arguments = _start(module, name)
        offsets, out = _Vector(code, arguments[2]), _Vector(code, arguments[3])
        total = offsets[arguments[1]]
        with code.loop(0, arguments[1]) as row:
            stop = offsets[row + 1]
            out.fill(offsets[row], stop, row, spare=total - stop)
        code.finish(0)


@dataclass(frozen=True)
class RunningTotal:
    """Arguments: 1, count, x, out."""

    dtype: str

    def emit(self, module: Any, name: str) -> None:
        code, arguments = _start(module, name)
        x, out = _Vector(code, arguments[2], self.dtype), _Vector(code, arguments[3], self.dtype)
        total = code.variable(code.number(0, self.dtype))
        with code.loop(0, arguments[1]) as i:
            total.set(total.get() + x.at(i).load(self.dtype))
            out.at(i).store(total.get())
        code.finish(0)


@dataclass(frozen=True)
class GroupIds:
    """Groups equal ids with a hash table and a counting sort. If `limited`, fails for ids outside the limit.

    Arguments: 1, count, limit, ids, hash table, distinct, groups, order, offsets, the group count's slot.
    """

    dtype: str
    limited: bool

    def emit(self, module: Any, name: str) -> None:
        code, arguments = _start(module, name)
        count, limit = arguments[1], arguments[2]
        ids, distinct = _Vector(code, arguments[3], self.dtype), _Vector(code, arguments[5], self.dtype)
        table, groups, order, offsets = (_Vector(code, arguments[i]) for i in (4, 6, 7, 8))
        code.finish_if(count > _MOST_ITEMS, FAILED)
        most = (limit < count).select(limit, count) if self.limited else count
        shift = code.call("llvm.ctlz.i64", INT, most * (SLOTS_PER_ID // 2) | 1, code.number(0, bool))
        slots = code.number(1) << (64 - shift)
        table.fill(0, slots, -1)
        offsets.fill(0, most + 1, 0)
        found = code.variable(0)
        with code.loop(0, count) as position:
            key = ids[position]
            if self.limited:
                code.finish_if(~key.below(limit), FAILED)
            # Whether an id is new cannot be predicted, so nothing branches on it: the id is entered
            # as the next group beforehand, and an empty slot (-1) leads to that group.
            distinct[found.get()] = key
            slot = code.variable(((key * _GOLDEN).to(np.uint64) >> shift.to(np.uint64)).to(INT))
            group = code.variable(0)

            def taken_by_another() -> Num:
                entry = table[slot.get()]
                group.set(entry + ((entry >> 63) & (found.get() + 1)))
                return distinct[group.get()].differs(key)

            with code.repeat_while(taken_by_another):
                slot.set((slot.get() + 1) & (slots - 1))
            table[slot.get()] = groups[position] = group.get()
            found.set(found.get() + group.get().equals(found.get()).to(INT))
        with code.loop(0, count) as position:
            after = groups[position] + 1
            offsets[after] = offsets[after] + 1
        # Entry g + 1 becomes group g's start, and moves on to its end as the group's positions are placed.
        running = code.variable(0)
        with code.loop(1, found.get() + 1) as after:
            size = offsets[after]
            offsets[after] = running.get()
            running.set(running.get() + size)
        with code.loop(0, count) as position:
            after = groups[position] + 1
            place = offsets[after]
            offsets[after], order[place] = place + 1, position
        code.pointer(arguments[9])[0] = found.get()
        code.finish(0)
