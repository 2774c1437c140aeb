"""Orders kernel calls into stages of independent jobs.

A job runs a chain of calls on one block of rows after another. So the whole forward and backward pass of
a block stays in one core's cache, and threads meet only between stages, a few times per step.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from layermodel.compiler.views import OWN_ROW, Buffer, View
from layermodel.graph import Origin, Size, sizes


class Argument(NamedTuple):
    """The address of `buffer` (if any) + `offset` + `per_row` * the block's first row."""

    buffer: Buffer | None
    offset: Size = 0
    per_row: int = 0


class Access(NamedTuple):
    view: View
    rows: Hashable = None  # the `row_source` of the call's rows, if they map to the buffer's one to one

    @property
    def by_row(self) -> bool:
        return self.rows == OWN_ROW


@dataclass(eq=False)
class Call:
    """A kernel to run on `rows` rows, in blocks. It gets the block's row count, then the arguments."""

    kernel: Any
    rows: Size
    arguments: list[Argument]
    reads: list[Access]
    writes: list[Access]
    cost: Size  # rough cycles per row
    origin: Origin
    may_fail: bool = False
    writes_state: bool = False
    row_multiple: int = 1  # blocks of a multiple of this waste nothing
    needs_even_blocks: bool = False
    wants_rows: int = 1  # smaller blocks reuse too little of what they load
    measures: Size | None = None  # a size that the call finds out; its slot's address is the last argument


@dataclass(eq=False)
class Job:
    rows: Size
    stage: int
    calls: list[Call] = field(default_factory=list)

    @property
    def cost(self) -> Size:
        return sum((call.cost for call in self.calls), 0)

    @property
    def row_multiple(self) -> int:
        """That of the costliest call, made even if any call needs that."""
        multiple = max(self.calls, key=lambda call: estimate(call.cost)).row_multiple
        return math.lcm(multiple, 1 + any(call.needs_even_blocks for call in self.calls))


def schedule(calls: Sequence[Call]) -> list[Job]:
    """Jobs by stage, the longest of each first. `calls` are in a valid order, with writes to state last."""
    after = dependencies(calls)
    stage: dict[Call, int] = {}
    checked = 0  # the first stage after every call that can refuse the batch
    for call in calls:
        earliest = [stage[other] + (not local) for other, local in after[call].items()]
        stage[call] = max([checked if call.writes_state else 0, *earliest])
        if call.may_fail:
            checked = max(checked, stage[call] + 1)

    followers: dict[Call, dict[Call, bool]] = {call: {} for call in calls}
    for call in calls:
        for other, local in after[call].items():
            followers[other][call] = local
    # A call moves to its readers' job where it can, so that its result stays in cache.
    for call in reversed(calls):
        if followers[call] and not call.may_fail:
            latest = min(stage[other] - (not local) for other, local in followers[call].items())
            if any(local and stage[other] == latest for other, local in followers[call].items()):
                stage[call] = latest

    jobs: dict[Call, Job] = {}
    for first in calls:
        job, pending = Job(first.rows, stage[first]), [first]
        while pending:
            call = pending.pop()
            if call not in jobs and stage[call] == job.stage:
                jobs[call] = job
                pending += [*after[call], *followers[call]]
        jobs[first].calls.append(first)
    return sorted(dict.fromkeys(jobs.values()), key=lambda job: (job.stage, -estimate(job.rows * job.cost)))


def estimate(size: Size) -> int:
    """A typical value: that of the traced batch, with a guess for sizes that depend on data."""
    return sizes.evaluate(size, {symbol: symbol.hint or 1024 for symbol in sizes.symbols(size)})


def dependencies(calls: Sequence[Call]) -> dict[Call, dict[Call, bool]]:
    """The calls that each must follow, and whether following them block by block is enough."""
    after: dict[Call, dict[Call, bool]] = {}
    touched: dict[Buffer | None, list[tuple[Call, Access]]] = {}
    measured = {call.measures: call for call in calls if call.measures is not None}
    for call in calls:
        edges = [
            (
                writer,
                read.by_row and all(w.by_row for w in writer.writes if w.view.buffer is read.view.buffer),
            )
            for read in call.reads
            for writer in read.view.writers
            if writer in after  # or else it has run already, on constants
        ]
        for size in (call.rows, *(argument.offset for argument in call.arguments)):
            if not isinstance(size, int) and measured.get(size, call) is not call:
                edges.append((measured[size], False))
        for write in call.writes if call.writes_state else ():
            for other, access in touched.get(write.view.buffer, ()):
                edges.append((other, write.rows is not None and access.rows == write.rows))
        after[call] = {}
        for other, by_row in edges:
            local = other.rows == call.rows and (by_row or call.rows == 1)
            after[call][other] = after[call].get(other, True) and local
        for access in (*call.reads, *call.writes):
            touched.setdefault(access.view.buffer, []).append((call, access))
    return after
