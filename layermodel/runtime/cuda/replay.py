"""Runs a stretch of kernels: one copy in, one recorded launch, and one look at the failure flag."""

import threading
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from operator import is_

import numpy as np

from layermodel.graph import Array, Graph, sizes
from layermodel.runtime.array import Known
from layermodel.runtime.cuda.array import CheckFailed
from layermodel.runtime.cuda.devices import Device, Launch, launch_all
from layermodel.runtime.cuda.frame import Frame
from layermodel.runtime.cuda.kernels.arguments import FAILED, NOT_FAILED
from layermodel.runtime.cuda.plan import Plan
from layermodel.runtime.cuda.signature import evaluator
from layermodel.runtime.resident import Resident

MOST_RECORDINGS = 8
_MAILED, _COPIED = object(), object()  # how an input that has no lasting address gets one


def size_class(size: int) -> int:
    """The next of four steps per doubling, with an eighth to spare so that ragged batches stay in it."""
    size += size // 8
    step = 1 << max(size.bit_length() - 3, 0)
    return size + -size % step


class KernelSegment:
    def __init__(self, graph: Graph, device: Device, precision: str) -> None:
        self.graph, self._device, self._precision = graph, device, precision
        self.plan = plan = Plan(graph)
        self._constants = {b: device.upload(b.array) for b in plan.buffers if b.array is not None}
        used = set(plan.buffers)
        self._inputs = [(slot, view) for slot, view in enumerate(plan.inputs) if view.buffer in used]
        # A size that the run finds out is sent as its bound, which may be such a size itself.
        bounded = list(plan.slots)
        bounds = plan.bounds | {size + 1: most + 1 for size, most in plan.bounds.items()}  # of its offsets
        for _ in plan.bounds:
            bounded = [bounds.get(size, size) for size in bounded]
        self._slots, self._product_sizes = evaluator(bounded), evaluator(plan.product_sizes)
        self._found = [
            (symbol, plan.slots[size]) for size in plan.bounds if (symbol := sizes.lone_symbol(size))
        ]
        self._capacities = np.zeros(len(plan.slots), np.int64)
        self._homes: list[object] = []
        self.frame: Frame | None = None
        self.recordings: dict[Hashable, tuple[Launch, Launch]] = {}
        self._last_run: Hashable = None
        self._this_run: Hashable = None

    def prepare(self, arrays: Sequence[Array], known: Known) -> tuple[Iterable[Array], Launch]:
        """Check and compute everything. Returns the outputs, and a function that writes the state."""
        given = [arrays[slot] for slot, _ in self._inputs]
        slots = np.array(self._slots(known), np.int64)
        frame = self._frame_for(given, slots)
        frame.send(slots, [array for array, home in zip(given, self._homes) if home is _MAILED])
        for (_, view), array, home in zip(self._inputs, given, self._homes):
            if home is _COPIED:
                frame.tensor(view, known).copy_(array)
        read, write = self._launchers(frame, known)
        read()
        numbers = self._device.download(frame.numbers).tolist()
        if numbers[FAILED] != NOT_FAILED:
            raise CheckFailed
        known.update((symbol, numbers[slot]) for symbol, slot in self._found)
        return [frame.tensor(view, known) for view in self.plan.outputs], partial(self._commit, write)

    def _commit(self, write: Launch) -> None:
        write()
        self._last_run = self._this_run

    def _frame_for(self, given: list[Array], slots: Array) -> Frame:
        homes = [
            x.on(self._device) if type(x) is Resident else _MAILED if type(x) is np.ndarray else _COPIED
            for x in given
        ]
        if self.frame and all(map(is_, homes, self._homes)) and (slots <= self._capacities).all():
            return self.frame
        self.frame, self.recordings, self._last_run, self._homes = None, {}, None, homes
        self._capacities = np.maximum(
            self._capacities, np.array([size_class(n) for n in slots.tolist()], int)
        )
        views = [view for _, view in self._inputs]
        lasting = {
            v.buffer: x for v, x in zip(views, homes) if v.buffer and x is not _MAILED and x is not _COPIED
        }
        mailed = [view for view, home in zip(views, homes) if home is _MAILED]
        self.frame = Frame(self.plan, self._device, self._capacities, self._constants | lasting, mailed)
        return self.frame

    def _launchers(self, frame: Frame, known: Known) -> tuple[Launch, Launch]:
        """A step is recorded when it repeats the one before, which has compiled all that it needs."""
        key = tuple(self._product_sizes(known))
        self._this_run = key, threading.get_ident()
        if key in self.recordings:
            return self.recordings[key]
        read, write = (
            frame.launches(part, known, self._precision) for part in (self.plan.reads, self.plan.writes)
        )
        if self._last_run != self._this_run or len(self.recordings) == MOST_RECORDINGS:
            return partial(launch_all, read), partial(launch_all, write)
        self.recordings[key] = self._recorded(read), self._recorded(write)
        return self.recordings[key]

    def _recorded(self, launches: list[Launch]) -> Launch:
        return self._device.record(launches) if launches else lambda: None
