"""Runs a stretch of kernels: one copy in, one recorded launch, and one look at the failure flag."""

from collections.abc import Iterable, Sequence
from functools import partial
from operator import le

import numpy as np

from layermodel.graph import Array, Graph, sizes
from layermodel.runtime.array import Known
from layermodel.runtime.cuda.array import CheckFailed
from layermodel.runtime.cuda.devices import Device
from layermodel.runtime.cuda.frame import Frame
from layermodel.runtime.cuda.kernels.arguments import VECTOR
from layermodel.runtime.cuda.mailbox import Mailbox, size_class
from layermodel.runtime.cuda.plan import FAILED, Plan
from layermodel.runtime.cuda.signature import evaluator, picker
from layermodel.runtime.cuda.tasks import Launch
from layermodel.runtime.resident import Resident


class KernelSegment:
    """The GPU waits while `start` runs, so all that can be done later is."""

    def __init__(self, graph: Graph, device: Device, precision: str, to_host: bool = False) -> None:
        self.graph, self._device = graph, device
        self.plan = plan = Plan(graph, precision, to_host)
        self._constants = {b: device.upload(b.array) for b in plan.buffers if b.array is not None}
        self._used = picker(plan.used_inputs)
        # A size that the run finds out is sent as its bound, which may be such a size itself.
        bounded = list(plan.slots)
        bounds = plan.bounds | {size + 1: most + 1 for size, most in plan.bounds.items()}  # of its offsets
        for _ in plan.bounds:
            bounded = [bounds.get(size, size) for size in bounded]
        self._sizes = evaluator(bounded)
        self._found = [
            (symbol, plan.slots[size]) for size in plan.bounds if (symbol := sizes.lone_symbol(size))
        ]
        found = {symbol for symbol, _ in self._found}
        self._late = [any(sizes.symbols(size) & found for size in view.shape) for view in plan.outputs]
        if to_host and not any(self._late):
            self._found = []
        # A refused batch may read the first row of an input that has none.
        self._no_rows = device.empty_bytes(
            max((b.stride for b in plan.address_slots if b), default=0) + VECTOR
        )
        self._mailed: list[int] = []
        self._mailbox = Mailbox(device, [], [])
        self._mark, self._wait = device.marker()
        self.frame: Frame | None = None
        self.is_recorded = False

    def prepare(self, arrays: Sequence[Array], known: Known) -> tuple[Iterable[Array], Launch]:
        """Check and compute everything. Returns the outputs, and a function that writes the state."""
        self.start(arrays, known)
        return self.finish(known), self.write

    def start(self, arrays: Sequence[Array], known: Known) -> None:
        """Queue the checks and computing. `write` may follow at once: if a check fails it does nothing."""
        device, given, needed = self._device, self._used(arrays), self._sizes(known)
        addresses = [x.address if type(x) is Resident and x.device is device else 0 for x in given]
        if 0 in addresses:
            self._bring(given, addresses)
        if self.frame is None or not all(map(le, needed, self.frame.capacities)):
            self._grow(needed)
        elif not self.is_recorded:  # a step that runs only once is not worth it
            self._read, self.write = device.record(self.frame.reads), device.record(self.frame.writes)
            self.is_recorded = True
        assert self.frame is not None
        self.frame.post(*needed, *addresses)
        self._read()
        self._mark()

    def finish(self, known: Known) -> list[Array]:
        assert self.frame is not None
        frame, outputs = self.frame, self.plan.outputs
        early = [None if late else frame.output(view, known) for view, late in zip(outputs, self._late)]
        self._wait()
        if frame.report[FAILED]:
            raise CheckFailed
        if self._found:
            numbers = frame.report.tolist()
            known.update((symbol, numbers[slot]) for symbol, slot in self._found)
        return [frame.output(view, known) if x is None else x for view, x in zip(outputs, early)]

    def _bring(self, given: Sequence[Array], addresses: list[int]) -> None:
        """Fill in the addresses that are missing."""
        mailed, self._tensors = [], []
        for slot in [slot for slot, address in enumerate(addresses) if not address]:
            x = given[slot]
            if type(x) is np.ndarray and x.size:
                mailed.append(slot)
                continue
            x = x.on(self._device) if type(x) is Resident else x
            x = self._no_rows if 0 in x.shape else x.contiguous()
            self._tensors.append(x.clone() if x.data_ptr() % VECTOR else x)
            addresses[slot] = self._tensors[-1].data_ptr()
        if arrays := [given[slot] for slot in mailed]:
            if mailed != self._mailed or not self._mailbox.fits(arrays):
                before = dict(zip(self._mailed, self._mailbox.counts))
                counts = [max(size_class(x.size), before.get(slot, 0)) for slot, x in zip(mailed, arrays)]
                self._mailed, self._mailbox = mailed, Mailbox(self._device, [x.dtype for x in arrays], counts)
            self._mailbox.send(arrays)
            for slot, address in zip(mailed, self._mailbox.addresses):
                addresses[slot] = address

    def _grow(self, needed: list[int]) -> None:
        before = self.frame.capacities if self.frame else [0] * len(needed)
        self.frame, self.is_recorded = None, False
        self._read = self.write = lambda: None  # frees the old frame before the new one is made
        frame = Frame(
            self.plan, self._device, list(map(max, map(size_class, needed), before)), self._constants
        )
        if self._device.compiles_kernels:
            with self._device.current():
                frame.compile()
        self.frame = frame
        self._read, self.write = (partial(self._device.run, tasks) for tasks in (frame.reads, frame.writes))
