"""Kernels over raw bytes: finding the cells of delimited text, and numbering distinct keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.runtime.cpu.codegen.builder import BOOL, INT, WORD, Code, Num, Pointer, ir_type

SCANNED = 64  # bytes that are searched at once, and the fewest that a text may have
_BATCH = 32  # keys whose slots are fetched together
_QUOTE, _NEWLINE = ord('"'), ord("\n")
_BITS = np.dtype(np.uint64)
_MIX = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class FindCells:
    """Cell c of row r lies between the positions marks[c, r] and marks[c + 1, r], with any quotes around it.

    Arguments: text that ends with a newline, its size, the separator, the width, int32 marks
    [width + 1, lines + 1], lines + 1. An empty line is a row of empty cells. Returns 0 if another line has
    not `width` cells, or if a quoted cell holds a newline or goes on after its quotes.
    """

    def emit(self, module: Any, name: str) -> None:
        code = Code(module, name, 6)
        address, size, separator, width, marks, stride = code.parameters
        text, separator = code.pointer(address), separator.to(np.uint8)
        row, column, start, inside = (code.variable(0) for _ in range(4))
        reopens_at = code.variable(-1)  # a doubled quote closes the quotes and opens them again

        def mark(at_column: Num | int, position: Num) -> None:
            (code.pointer(marks) + (stride * at_column + row.get()) * 4).store(position.to(np.int32))

        mark(0, code.number(-1))
        with _special_bytes(code, text, size, separator) as at:
            byte, quoted = (text + at).load(np.uint8), inside.get().to(BOOL)
            with code.when(byte.equals(separator) & ~quoted):
                column.set(column.get() + 1)
                code.finish_if(column.get() >= width, 0)
                mark(column.get(), at)
                start.set(at + 1)
            with code.when(byte.equals(_NEWLINE)):
                is_empty = column.get().equals(0) & at.equals(start.get())
                code.finish_if(quoted | (column.get().differs(width - 1) & ~is_empty), 0)
                with code.loop(column.get(), width) as left:
                    mark(left + 1, at)
                row.set(row.get() + 1)
                mark(0, at)
                column.set(0)
                start.set(at + 1)
            with code.when(byte.equals(_QUOTE)):
                with code.when(quoted):
                    after = (text + at + 1).load(np.uint8)
                    code.finish_if(~_is_special(after, separator), 0)
                    reopens_at.set(at + 1)
                inside.set((~quoted & (at.equals(start.get()) | at.equals(reopens_at.get()))).to(INT))
        code.finish(1)


def _is_special(byte: Num, separator: Num) -> Num:
    return byte.equals(separator) | byte.equals(_NEWLINE) | byte.equals(_QUOTE)


@contextmanager
def _special_bytes(code: Code, text: Pointer, size: Num, separator: Num) -> Iterator[Num]:
    """A loop over the positions of separators, newlines and quotes."""
    with code.loop(0, size, SCANNED) as base:
        first = base.intrinsic("smin", size - SCANNED)  # the last load overlaps the one before it
        found = _is_special((text + first).load(np.uint8, SCANNED), separator)
        left = code.variable(Num(code, code.ir.bitcast(found.value, ir_type(_BITS)), _BITS) >> base - first)
        with code.repeat_while(lambda: left.get().differs(0)):
            bits = left.get()
            left.set(bits & bits - 1)
            yield base + code.call("llvm.cttz.i64", INT, bits, code.number(1, BOOL))


@dataclass(frozen=True)
class NumberKeys:
    """Looks keys up in a hash table with linear probing, whose slots hold 32 bits of a hash and an id + 1.

    Key i lies in the text from starts[i] + gap up to ends[i], which are of `position_type`. A key that the
    table lacks is appended to its keys if `adds` is set, and else gets the id -1. The caller leaves room for
    all, and a word more. Arguments: text, its size, starts, ends, gap, count, int32 ids; slots, their count
    (a power of 2), the table's bytes, their int64 offsets, its size; adds. Returns the new size.
    """

    position_type: str

    def emit(self, module: Any, name: str) -> None:
        code, kind = Code(module, name, 13), np.dtype(self.position_type)
        text_size, gap, count, slot_count, first_size, adds = (
            code.parameters[i] for i in (1, 4, 5, 8, 11, 12)
        )
        text, starts, ends, ids, slots, keys, offsets = (
            code.pointer(code.parameters[i]) for i in (0, 2, 3, 6, 7, 9, 10)
        )
        size, last_slot = code.variable(first_size), slot_count - 1
        tags, heads = (code.stack_words(code.number(_BATCH)) for _ in range(2))

        def key(i: Num) -> _Key:
            start, end = ((bounds + i * kind.itemsize).load(kind).to(INT) for bounds in (starts, ends))
            length = (end - start - gap).intrinsic("smax", 0)
            return _Key(code, text + (start + gap), length, text + text_size)

        with code.loop(0, count, _BATCH) as base:
            stop = (base + _BATCH).intrinsic("smin", count)
            with code.loop(base, stop) as i:
                key((i + _BATCH).intrinsic("smin", count - 1)).start.prefetch()
                wanted = key(i)
                heads[i - base] = head = wanted.word(0)
                tags[i - base] = tag = wanted.hash(head)
                (slots + (tag & last_slot) * WORD).prefetch()
            with code.loop(base, stop) as i:
                wanted, tag, head = key(i), tags[i - base], heads[i - base]
                slot, found = code.variable(tag & last_slot), code.variable(-1)
                with code.repeat_while(lambda: (found.get() < 0) & slots[slot.get()].differs(0)):
                    entry = slots[slot.get()]
                    id = (entry & 0xFFFFFFFF) - 1
                    with code.when((entry >> 32).equals(tag), likely=True):
                        known = keys + offsets[id], offsets[id + 1] - offsets[id]
                        found.set(wanted.equals(head, *known).select(id, -1))
                    slot.set(slot.get() + 1 & last_slot)
                with code.when((found.get() < 0) & adds.to(BOOL), likely=False):
                    id = size.get()
                    with code.loop(0, wanted.length, WORD) as at:
                        (keys + offsets[id] + at).store(wanted.word(at))
                    offsets[id + 1] = offsets[id] + wanted.length
                    slots[slot.get()] = tag << 32 | id + 1
                    found.set(id)
                    size.set(id + 1)
                (ids + i * 4).store(found.get().to(np.int32))
        code.finish(size.get())


@dataclass
class _Key:
    """Bytes that are read a word at a time, but never past `limit`. Most keys are all in their `head`."""

    code: Code
    start: Pointer
    length: Num
    limit: Pointer

    def word(self, at: Num | int) -> Num:
        """With 0 past the key's end."""
        code, source, word = self.code, self.start + at, self.code.variable(0)
        with code.ir.if_else((source.address() + WORD <= self.limit.address()).value, True) as branches:
            with branches[0]:
                word.set(self._cut(source.load(INT), at))
            with branches[1], code.loop(0, (self.length - at).intrinsic("smin", WORD)) as i:
                word.set(word.get() | (source + i).load(np.uint8).to(INT) << i * 8)
        return word.get()

    def hash(self, head: Num) -> Num:
        """32 bits, as a signed number."""
        state = self.code.variable(_mixed(head) + self.length)
        with self._tail() as at:
            state.set(_mixed(state.get() ^ self.word(at)))
        return state.get() * _MIX >> 32

    def equals(self, head: Num, other: Pointer, length: Num) -> Num:
        difference = self.code.variable(self._cut(other.load(INT), 0) ^ head | length ^ self.length)
        with self._tail() as at, self.code.when(difference.get().equals(0)):
            difference.set(self._cut((other + at).load(INT), at) ^ self.word(at))
        return difference.get().equals(0)

    def _cut(self, word: Num, at: Num | int) -> Num:
        left = self.length - at
        return (left < WORD).select(word & ~(self.code.number(-1) << left * 8), word)

    @contextmanager
    def _tail(self) -> Iterator[Num]:
        with self.code.when(self.length > WORD, likely=False), self.code.loop(WORD, self.length, WORD) as at:
            yield at


def _mixed(word: Num) -> Num:
    product = word.to(_BITS) * _MIX
    return (product ^ product >> 32).to(INT)
