"""The body of a generated loop or epilogue: loads, element-wise maths, checks and stores."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from layermodel.ops.primitives.libraries import CACHE_LINE
from layermodel.runtime.cpu.codegen.builder import BOOL, INT, Code, Num, Pointer
from layermodel.runtime.cpu.codegen.vector_math import FUNCTIONS

FAILED = 1
SINKS = ("store", "add_to", "check")
_MOST_PREFETCHED_LINES = 8  # the processor follows a longer row by itself

Place = Sequence[Num | int]  # a coordinate per axis of the loop


class Operand(NamedTuple):
    """Bytes per step of each axis. A counter has no memory: its "address" is its value."""

    dtype: str
    strides: tuple[int, ...]
    is_counter: bool = False


class Address(NamedTuple):
    operand: int
    index_strides: tuple[int, ...] = ()
    far: bool = False  # indexed rows are unlikely to be in cache


class Step(NamedTuple):
    """One of:

    - a name in `FUNCTIONS`, or `cast`, of earlier steps;
    - `constant`, with the number as `detail`; `product`, the tile that an epilogue finishes;
    - `index` of (id, limit), which stops the kernel unless 0 <= id < limit;
    - `load` at (indices), or `store` or `add_to` of (value, indices), with an `Address` as `detail`;
    - `check` of a condition.
    """

    op: str
    dtype: str
    inputs: tuple[int, ...] = ()
    detail: Any = None


class Body(NamedTuple):
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]


class Lanes(NamedTuple):
    """A vector's worth of consecutive positions along one axis."""

    axis: int
    width: int
    mask: Num | None = None


ONE_LANE = Lanes(0, 1)


class Emitter:
    """Emits a body at any place in a loop nest. What is the same in all lanes stays scalar."""

    def __init__(self, code: Code, body: Body, arguments: Pointer, lanes: int) -> None:
        self.code, self.body = code, body
        self._bases = [arguments[i] for i in range(len(body.operands))]
        self._pointers = [code.pointer(base) for base in self._bases]
        self._failed = code.variable(code.number(0, BOOL, lanes))
        self._invariant: dict[int, Num] = {}
        for number, step in enumerate(body.steps):
            moves = step.op == "load" and any(body.operands[step.detail.operand].strides)
            if (
                step.op not in (*SINKS, "product")
                and not moves
                and all(i in self._invariant for i in step.inputs)
            ):
                self._invariant[number] = self._value(
                    step, [self._invariant[i] for i in step.inputs], (), ONE_LANE
                )

    def at(self, place: Place, lanes: Lanes, product: Num | None = None) -> Callable[[int], Num]:
        """The value of a step at this place, emitted when first asked for."""
        values = dict(self._invariant)

        def value(number: int) -> Num:
            if number not in values:
                step = self.body.steps[number]
                inputs = [value(i) for i in step.inputs]
                values[number] = (
                    product if product and step.op == "product" else self._value(step, inputs, place, lanes)
                )
            return values[number]

        return value

    def run(self, place: Place, lanes: Lanes, product: Num | None = None) -> None:
        """All loads come before any store, so a body may update its operands in place."""
        value = self.at(place, lanes, product)
        for number, step in enumerate(self.body.steps):
            if step.op not in SINKS:
                value(number)
        for step in self.body.steps:
            if step.op == "check":
                bad = ~value(step.inputs[0])
                self._failed.set(self._failed.get() | (bad & lanes.mask if lanes.mask else bad))
            elif step.op in SINKS:
                result, *indices = map(value, step.inputs)
                if step.op == "add_to":
                    result = result + self.load(step.detail, indices, place, lanes)
                self.store(step.detail, indices, place, lanes, result)

    def store(self, address: Address, indices: Sequence[Num], place: Place, lanes: Lanes, value: Num) -> None:
        pointer, spread = self._locate(address, indices, place, lanes)
        if spread is None:
            pointer.store(value.splat(lanes.width), lanes.mask)
        elif mask := self._every_other(address, indices, lanes):
            value = value.splat(lanes.width)
            pointer.store(value.shuffle(value, [lane // 2 for lane in range(mask.lanes)]), mask)
        else:
            pointer.scatter(spread, value, lanes.mask)

    @property
    def far_loads(self) -> list[Step]:
        return [step for step in self.body.steps if step.op == "load" and step.detail.far]

    def prefetch(self, place: Place, row_bytes: Callable[[Operand], int]) -> None:
        """Ask for the table rows that the body will read at this place. Their ids are not checked."""
        value = self.at(place, ONE_LANE)
        for step in self.far_loads:
            sources = [
                self.body.steps[i].inputs[0] if self.body.steps[i].op == "index" else i for i in step.inputs
            ]
            pointer, _ = self._locate(step.detail, [value(i).to(INT) for i in sources], place, ONE_LANE)
            size = min(
                row_bytes(self.body.operands[step.detail.operand]), _MOST_PREFETCHED_LINES * CACHE_LINE
            )
            straddles = size > 4 and any(
                stride % CACHE_LINE and CACHE_LINE % stride for stride in step.detail.index_strides if stride
            )
            for offset in [*range(0, size, CACHE_LINE), *[size - 1] * straddles]:
                (pointer + offset).prefetch()

    def status(self) -> Num:
        return self._failed.get().any().select(FAILED, 0)

    def _value(self, step: Step, inputs: list[Num], place: Place, lanes: Lanes) -> Num:
        match step.op:
            case "constant":
                return self.code.number(step.detail, step.dtype)
            case "cast":
                return inputs[0].to(step.dtype)
            case "load":
                return self.load(step.detail, inputs, place, lanes)
            case "index":
                bad = ~inputs[0].below(inputs[1])
                self.code.finish_if((bad & lanes.mask if lanes.mask and bad.lanes > 1 else bad).any(), FAILED)
                return inputs[0].to(INT)
        return FUNCTIONS[step.op][0](*inputs)

    def load(self, address: Address, indices: Sequence[Num], place: Place, lanes: Lanes) -> Num:
        operand = self.body.operands[address.operand]
        dtype = np.dtype(operand.dtype)
        if operand.is_counter:
            offset, spread = self._offsets(address, indices, place, lanes)
            value = self._bases[address.operand] + offset
            return value if spread is None else value + spread
        if all(index.lanes == 1 for index in indices) and (
            lanes.width == 1 or not operand.strides[lanes.axis]
        ):
            lanes = ONE_LANE
        pointer, spread = self._locate(address, indices, place, lanes)
        if spread is None:
            return pointer.load(dtype, lanes.width, lanes.mask)
        if mask := self._every_other(address, indices, lanes):
            both = pointer.load(dtype, mask.lanes, mask)
            return both.shuffle(both, range(0, mask.lanes, 2))
        return pointer.gather(spread, dtype, lanes.mask)

    def _every_other(self, address: Address, indices: Sequence[Num], lanes: Lanes) -> Num | None:
        """For one half of interleaved pairs, such as FTRL's state: the mask of a twice as wide vector."""
        operand = self.body.operands[address.operand]
        if operand.strides[lanes.axis] != 2 * np.dtype(operand.dtype).itemsize or any(
            x.lanes > 1 for x in indices
        ):
            return None
        used, unused = (
            lanes.mask or self.code.number(1, BOOL, lanes.width),
            self.code.number(0, BOOL, lanes.width),
        )
        return used.shuffle(unused, [lane // 2 + lane % 2 * lanes.width for lane in range(2 * lanes.width)])

    def _locate(
        self, address: Address, indices: Sequence[Num], place: Place, lanes: Lanes
    ) -> tuple[Pointer, Num | None]:
        """The first lane's address, and each lane's distance from it unless they are adjacent."""
        operand = self.body.operands[address.operand]
        offset, spread = self._offsets(address, indices, place, lanes)
        adjacent = lanes.width == 1 or operand.strides[lanes.axis] == np.dtype(operand.dtype).itemsize
        if adjacent and all(index.lanes == 1 for index in indices):
            return self._pointers[address.operand] + offset, None
        return self._pointers[address.operand] + offset, spread or self.code.number(0, INT, lanes.width)

    def _offsets(
        self, address: Address, indices: Sequence[Num], place: Place, lanes: Lanes
    ) -> tuple[Num | int, Num | None]:
        strides = self.body.operands[address.operand].strides
        terms = [coordinate * stride for coordinate, stride in zip(place, strides) if stride]
        terms += [index.to(INT) * stride for index, stride in zip(indices, address.index_strides)]
        if lanes.width > 1 and strides[lanes.axis]:
            terms.append(self.code.lane_numbers(lanes.width, step=strides[lanes.axis]))
        varying = [term for term in terms if isinstance(term, Num) and term.lanes > 1]
        same = [term for term in terms if isinstance(term, int) or term.lanes == 1]
        return sum(same, 0), sum(varying[1:], varying[0]) if varying else None
