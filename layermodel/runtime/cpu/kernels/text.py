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
        size, tags, last_slot = (
            code.variable(first_size),
            code.stack_words(code.number(_BATCH)),
            slot_count - 1,
        )

        def key(i: Num) -> _Key:
            start, end = ((bounds + i * kind.itemsize).load(kind).to(INT) for bounds in (starts, ends))
            return _Key(
                code, text + (start + gap), (end - start - gap).intrinsic("smax", 0), text + text_size
            )

        with code.loop(0, count, _BATCH) as base:
            stop = (base + _BATCH).intrinsic("smin", count)
            with code.loop(base, stop) as i:
                key((i + _BATCH).intrinsic("smin", count - 1)).start.prefetch()
                tags[i - base] = tag = key(i).hash()
                (slots + (tag & last_slot) * WORD).prefetch()
            with code.loop(base, stop) as i:
                wanted, tag = key(i), tags[i - base]
                slot, found = code.variable(tag & last_slot), code.variable(-1)
                with code.repeat_while(lambda: (found.get() < 0) & slots[slot.get()].differs(0)):
                    entry = slots[slot.get()]
                    id = (entry & 0xFFFFFFFF) - 1
                    with (
                        code.when((entry >> 32).equals(tag), likely=True),
                        code.when((offsets[id + 1] - offsets[id]).equals(wanted.length), likely=True),
                    ):
                        found.set(wanted.stands_at(keys + offsets[id]).select(id, -1))
                    slot.set(slot.get() + 1 & last_slot)
                with code.when((found.get() < 0) & adds.to(BOOL)):
                    id = size.get()
                    wanted.copy_to(keys + offsets[id])
                    offsets[id + 1], slots[slot.get()] = offsets[id] + wanted.length, tag << 32 | id + 1
                    found.set(id)
                    size.set(id + 1)
                (ids + i * 4).store(found.get().to(np.int32))
        code.finish(size.get())


@dataclass
class _Key:
    """Bytes that are read a word at a time, but never past `limit`."""

    code: Code
    start: Pointer
    length: Num
    limit: Pointer

    def hash(self) -> Num:
        """32 bits, as a signed number."""
        state = self.code.variable(self.length.to(_BITS) * _MIX)
        with self._words() as (_, word, _):
            mixed = (state.get() ^ word) * _MIX
            state.set(mixed ^ mixed >> 32)
        return (state.get() * _MIX).to(INT) >> 32

    def stands_at(self, other: Pointer) -> Num:
        difference = self.code.variable(0)
        with self._words() as (at, word, mask):
            difference.set(difference.get() | (other + at).load(INT) & mask ^ word)
        return difference.get().equals(0)

    def copy_to(self, other: Pointer) -> None:
        with self._words() as (at, word, _):
            (other + at).store(word)

    @contextmanager
    def _words(self) -> Iterator[tuple[Num, Num, Num]]:
        """A loop over each word's offset, its bytes with 0 past the key's end, and their mask."""
        code = self.code
        with code.loop(0, self.length, WORD) as at:
            used, source = (self.length - at).intrinsic("smin", WORD), self.start + at
            mask, word = code.number(-1).to(_BITS) >> (WORD - used) * 8, code.variable(0)
            with code.ir.if_else((source.address() + WORD <= self.limit.address()).value, True) as branches:
                with branches[0]:
                    word.set(source.load(INT) & mask)
                with branches[1], code.loop(0, used) as i:
                    word.set(word.get() | (source + i).load(np.uint8).to(INT) << i * 8)
            yield at, word.get(), mask
