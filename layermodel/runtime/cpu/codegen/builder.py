"""A small typed language over llvmlite's IR builder. Numbers are scalars or vectors, and mix freely."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from layermodel.graph.types import DType
from layermodel.ops.primitives.libraries import CACHE_LINE
from layermodel.runtime.cpu.codegen.target import target

BOOL, INT, FLOAT = np.dtype(np.bool_), np.dtype(np.int64), np.dtype(np.float32)
WORD = 8
_BYTE, _I32, _POINTER = ir.IntType(8), ir.IntType(32), ir.PointerType()
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}


def ir_type(dtype: DType, lanes: int = 1) -> Any:
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    element = _FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(bits)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _binary(
    signed: str, unsigned: str = "", real: str = "", swap: bool = False
) -> Callable[[Num, Like], Num]:
    def apply(self: Num, other: Like) -> Num:
        a, b = self.code.matched(*((other, self) if swap else (self, other)))
        name = {"f": real, "i": signed}.get(a.dtype.kind, unsigned or signed)
        return a.like(getattr(self.code.ir, name)(a.value, b.value))

    return apply


def _comparison(symbol: str) -> Callable[[Num, Like], Num]:
    def apply(self: Num, other: Like) -> Num:
        a, b = self.code.matched(self, other)
        real = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": real, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return Num(self.code, getattr(self.code.ir, name)(symbol, a.value, b.value), BOOL, a.lanes)

    return apply


class Num:
    """A number, or a vector of `lanes` numbers, in the code being built. Integer `//` and `%` truncate."""

    def __init__(self, code: Code, value: Any, dtype: DType, lanes: int = 1) -> None:
        self.code, self.value, self.dtype, self.lanes = code, value, dtype, lanes

    __add__ = __radd__ = _binary("add", real="fadd")
    __mul__ = __rmul__ = _binary("mul", real="fmul")
    __sub__, __rsub__ = _binary("sub", real="fsub"), _binary("sub", real="fsub", swap=True)
    __truediv__, __rtruediv__ = _binary("", real="fdiv"), _binary("", real="fdiv", swap=True)
    __floordiv__, __mod__ = _binary("sdiv", "udiv"), _binary("srem", "urem", "frem")
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Num:
        return self.like(self.code.ir.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Num:
        return self ^ (1 if self.dtype == BOOL else -1)

    def like(self, value: Any) -> Num:
        return Num(self.code, value, self.dtype, self.lanes)

    def to(self, dtype: DTypeLike) -> Num:
        """Convert the value. Floats are truncated; those out of range give some integer, never undefined."""
        old, new, build = self.dtype, np.dtype(dtype), self.code.ir
        if new == BOOL and old != BOOL:
            return self.differs(0)
        wanted = ir_type(new, self.lanes)
        if wanted == self.value.type:
            return Num(self.code, self.value, new, self.lanes)
        wider = old == BOOL or new.itemsize > old.itemsize
        if old.kind == "f" and new.kind != "f":
            whole = np.dtype(np.int32) if new.itemsize < 4 else new
            name = "llvm.fptosi.sat" if whole.kind == "i" else "llvm.fptoui.sat"
            return self.code.call(f"{name}.{suffix(whole, self.lanes)}.{self.suffix}", whole, self).to(new)
        if old.kind == "f":
            convert = build.fpext if wider else build.fptrunc
        elif new.kind == "f":
            convert = build.sitofp if old.kind == "i" else build.uitofp
        else:
            convert = build.trunc if not wider else build.sext if old.kind == "i" else build.zext
        return Num(self.code, convert(self.value, wanted), new, self.lanes)

    def bits_as(self, dtype: DTypeLike) -> Num:
        new = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // new.itemsize
        return Num(self.code, self.code.ir.bitcast(self.value, ir_type(new, lanes)), new, lanes)

    def below(self, limit: Like) -> Num:
        """0 <= self < limit, in one comparison."""
        a, b = self.code.matched(self.to(INT), limit)
        return a.to(np.uint64) < b.to(np.uint64)

    def select(self, if_true: Like, if_false: Like) -> Num:
        a, b = self.code.matched(if_true, if_false, lanes=self.lanes)
        return a.like(self.code.ir.select(self.value, a.value, b.value))

    def splat(self, lanes: int) -> Num:
        if self.lanes == lanes:
            return self
        one = self.code.ir.insert_element(ir.Constant(ir_type(self.dtype, lanes), None), self.value, _I32(0))
        vector = Num(self.code, one, self.dtype, lanes)
        return vector.shuffle(vector, [0] * lanes)

    def shuffle(self, other: Num, picks: Sequence[int]) -> Num:
        mask = ir.Constant(ir.VectorType(_I32, len(picks)), list(picks))
        return Num(
            self.code, self.code.ir.shuffle_vector(self.value, other.value, mask), self.dtype, len(picks)
        )

    def lane(self, index: int) -> Num:
        value = self.value if self.lanes == 1 else self.code.ir.extract_element(self.value, _I32(index))
        return Num(self.code, value, self.dtype)

    def as_bits(self) -> Num:
        """A vector of booleans as one integer, the first lane lowest."""
        bits = self.code.ir.bitcast(self.value, ir.IntType(self.lanes))
        return Num(self.code, self.code.ir.zext(bits, ir_type(INT)), INT)

    def any(self) -> Num:
        return self.as_bits().differs(0)

    def lowest_bit(self) -> Num:
        """The position of the lowest set bit, of which there must be one."""
        return self.code.call(f"llvm.cttz.{self.suffix}", self.dtype, self, self.code.number(1, BOOL))

    def intrinsic(self, name: str, *others: Like) -> Num:
        """An LLVM intrinsic whose operands and result have one type."""
        operands = self.code.matched(self, *others)
        return self.code.call(f"llvm.{name}.{operands[0].suffix}", self.dtype, *operands)

    @property
    def suffix(self) -> str:
        return suffix(self.dtype, self.lanes)


class _FirstLanes(Num):
    """A mask that is known to hold the first `count` lanes."""

    count: int


type Like = Num | float


def suffix(dtype: DType, lanes: int) -> str:
    return f"{f'v{lanes}' if lanes > 1 else ''}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


class Pointer:
    """An address. Adding to it counts bytes; indexing it counts int64 words."""

    def __init__(self, code: Code, value: Any) -> None:
        self.code, self.value = code, value

    def __add__(self, offset: Num | int) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        steps = self.code.number(offset).to(INT)
        return Pointer(self.code, self.code.ir.gep(self.value, [steps.value], source_etype=_BYTE))

    def __getitem__(self, index: Num | int) -> Num:
        return (self + index * WORD).load(INT)

    def __setitem__(self, index: Num | int, value: Like) -> None:
        (self + index * WORD).store(self.code.number(value))

    def load(self, dtype: DTypeLike, lanes: int = 1, mask: Num | None = None) -> Num:
        """Lanes outside the mask are not read, and are zero."""
        stored, code = _stored(np.dtype(dtype)), self.code
        if mask is None or lanes == 1:
            value = code.ir.load(self.value, typ=ir_type(stored, lanes), align=stored.itemsize)
            return Num(code, value, stored, lanes).to(dtype)
        zero = code.number(0, stored, lanes)
        return code.call(f"llvm.masked.load.{zero.suffix}.p0", stored, self, _I32(1), mask, zero).to(dtype)

    def store(self, value: Num, mask: Num | None = None) -> None:
        value = value.to(_stored(value.dtype))
        if mask is None or value.lanes == 1:
            self.code.ir.store(value.value, self.value, align=value.dtype.itemsize)
        elif isinstance(mask, _FirstLanes) and not target().has_fast_masks:
            first = 0
            while first < mask.count:
                count = 1 << ((mask.count - first).bit_length() - 1)
                piece = value.shuffle(value, range(first, first + count)) if count > 1 else value.lane(first)
                (self + first * value.dtype.itemsize).store(piece)
                first += count
        else:
            self.code.perform(f"llvm.masked.store.{value.suffix}.p0", value, self, _I32(1), mask)

    def gather(self, offsets: Num, dtype: DType, mask: Num | None) -> Num:
        zero = self.code.number(0, _stored(dtype), offsets.lanes)
        name = f"llvm.masked.gather.{zero.suffix}.v{zero.lanes}p0"
        return self.code.call(name, zero.dtype, *self._spread(offsets, mask), zero).to(dtype)

    def scatter(self, offsets: Num, value: Num, mask: Num | None) -> None:
        value = value.to(_stored(value.dtype)).splat(offsets.lanes)
        name = f"llvm.masked.scatter.{value.suffix}.v{value.lanes}p0"
        self.code.perform(name, value, *self._spread(offsets, mask))

    def _spread(self, offsets: Num, mask: Num | None) -> tuple[Any, ...]:
        pointers = self.code.ir.gep(self.value, [offsets.value], source_etype=_BYTE)
        pointers.type = ir.VectorType(_POINTER, offsets.lanes)  # llvmlite does not infer a vector of pointers
        return pointers, _I32(1), mask or self.code.number(1, BOOL, offsets.lanes)

    def prefetch(self, locality: int = 3) -> None:
        """Locality 3 asks for the nearest cache, 2 for the next. A bad address does no harm."""
        self.code.perform("llvm.prefetch.p0", self, _I32(0), _I32(locality), _I32(1))

    def atomic(self, operation: str, value: Like) -> Num:
        """`xchg` or `add` on an int64 word. Returns what it held."""
        old = self.code.ir.atomic_rmw(operation, self.value, self.code.number(value).value, "seq_cst")
        return Num(self.code, old, INT)

    def atomic_load(self) -> Num:
        return Num(self.code, self.code.ir.load_atomic(self.value, "seq_cst", WORD, typ=ir_type(INT)), INT)

    def compare_and_set(self, old: Like, new: Like) -> Num:
        pair = self.code.ir.cmpxchg(
            self.value, self.code.number(old).value, self.code.number(new).value, "seq_cst"
        )
        return Num(self.code, self.code.ir.extract_value(pair, 1), BOOL)

    def settled(self) -> Pointer:
        """The same address, worked out into one register. Intel splits a load that adds two from its use."""
        kind = ir.FunctionType(_POINTER, [_POINTER])
        return Pointer(self.code, self.code.ir.asm(kind, "", "=r,0", [self.value], side_effect=False))

    def address(self) -> Num:
        return Num(self.code, self.code.ir.ptrtoint(self.value, ir_type(INT)), INT)


def _stored(dtype: DType) -> DType:
    return np.dtype(np.uint8) if dtype == BOOL else dtype


class Variable:
    """A number that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, code: Code, first: Num) -> None:
        self._first = first
        with code.ir.goto_entry_block():
            self._slot = code.ir.alloca(first.value.type)
        self.set(first)

    def get(self) -> Num:
        return self._first.like(self._first.code.ir.load(self._slot))

    def set(self, value: Like) -> None:
        first = self._first
        first.code.ir.store(first.code.number(value, first.dtype).splat(first.lanes).value, self._slot)


class Code:
    """One function under construction. It takes int64 parameters and returns an int64."""

    def __init__(self, module: Any, name: str, num_parameters: int) -> None:
        self.module = module
        self.function = ir.Function(
            module, ir.FunctionType(ir_type(INT), [ir_type(INT)] * num_parameters), name
        )
        self.ir = ir.IRBuilder(self.function.append_basic_block())
        body = self.function.append_basic_block()
        self.ir.branch(body)
        self.ir.position_at_end(body)
        self.parameters = [Num(self, value, INT) for value in self.function.args]

    def number(self, value: Like, dtype: DTypeLike = INT, lanes: int = 1) -> Num:
        if isinstance(value, Num):
            return value
        dtype = np.dtype(dtype)
        item = float(value) if dtype.kind == "f" else int(value)
        return Num(self, ir.Constant(ir_type(dtype), item), dtype).splat(lanes)

    def lane_numbers(self, lanes: int, dtype: DTypeLike = INT, step: int = 1) -> Num:
        items = [lane * step for lane in range(lanes)]
        return Num(self, ir.Constant(ir_type(np.dtype(dtype), lanes), items), np.dtype(dtype), lanes)

    def first_lanes(self, count: Num | int, lanes: int) -> Num:
        """A mask of the first `count` lanes."""
        mask = self.lane_numbers(lanes, np.int32) < self.number(count).to(np.int32)
        if isinstance(count, int):
            mask = _FirstLanes(self, mask.value, BOOL, lanes)
            mask.count = count
        return mask

    def matched(self, *operands: Like, lanes: int = 1) -> list[Num]:
        """The operands with one type and one number of lanes."""
        numbers = [x for x in operands if isinstance(x, Num)]
        lanes = max([lanes, *(x.lanes for x in numbers)])
        return [self.number(x, numbers[0].dtype if numbers else INT).splat(lanes) for x in operands]

    def variable(self, first: Like) -> Variable:
        return Variable(self, self.number(first))

    def pointer(self, address: Num) -> Pointer:
        return Pointer(self, self.ir.inttoptr(address.value, _POINTER))

    def stack_words(self, count: Num) -> Pointer:
        return self.pointer(Pointer(self, self.ir.alloca(ir_type(INT), count.value)).address())

    def stack_lines(self, count: int) -> Pointer:
        with self.ir.goto_entry_block():
            lines = self.ir.alloca(ir.ArrayType(_BYTE, count * CACHE_LINE))
        lines.align = CACHE_LINE
        return self.pointer(Pointer(self, lines).address())

    def call(self, name: str, result: DType, *operands: Any, lanes: int = 0) -> Num:
        """Call an intrinsic, or a function of C or this module. `lanes` defaults to the operands'."""
        lanes = lanes or max([1, *(x.lanes for x in operands if isinstance(x, Num))])
        return Num(self, self._call(name, ir_type(result, lanes), operands), result, lanes)

    def perform(self, name: str, *operands: Any) -> None:
        """Call an intrinsic that returns nothing."""
        self._call(name, ir.VoidType(), operands)

    def _call(self, name: str, returns: Any, operands: Sequence[Any]) -> Any:
        operands = [self.number(x) if isinstance(x, int) else x for x in operands]
        values = [x.value if isinstance(x, Num | Pointer) else x for x in operands]
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(returns, [value.type for value in values]), name)
        return self.ir.call(self.module.globals[name], values)

    def call_address(self, address: Num, *operands: Like) -> Num:
        signature = ir.FunctionType(ir_type(INT), [ir_type(INT)] * len(operands))
        function = self.ir.inttoptr(address.value, signature.as_pointer())
        return Num(self, self.ir.call(function, [self.number(x).value for x in operands]), INT)

    @contextmanager
    def when(self, condition: Num, likely: bool | None = None) -> Iterator[None]:
        with self.ir.if_then(condition.value, likely):
            yield

    @contextmanager
    def repeat_while(self, condition: Callable[[], Num]) -> Iterator[None]:
        test, body, end = (self.function.append_basic_block() for _ in range(3))
        self.ir.branch(test)
        self.ir.position_at_end(test)
        self.ir.cbranch(condition().value, body, end)
        self.ir.position_at_end(body)
        yield
        self.ir.branch(test)
        self.ir.position_at_end(end)

    @contextmanager
    def loop(self, start: Num | int, stop: Num | int, step: int = 1) -> Iterator[Num]:
        index = self.variable(start)
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield index.get()
            return
        with self.repeat_while(lambda: index.get() < stop):
            yield index.get()
            index.set(index.get() + step)

    def finish(self, status: Like) -> None:
        self.ir.ret(self.number(status).value)

    def finish_if(self, condition: Num, status: Like) -> None:
        with self.when(condition, likely=False):
            self.finish(status)
