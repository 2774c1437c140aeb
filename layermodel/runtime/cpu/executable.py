"""Runs a graph as native plans, with array implementations between them where a node has no kernel."""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from layermodel.compiler import native_ops
from layermodel.compiler.segments import VIEWS, partition
from layermodel.compiler.simplify import simplify
from layermodel.errors import LayerModelError
from layermodel.graph import Array, Graph, Node, Value
from layermodel.runtime import profile
from layermodel.runtime.array import ArrayExecutable
from layermodel.runtime.cpu.coverage import kernel_test, wide_symbol
from layermodel.runtime.cpu.frame import Frame
from layermodel.runtime.cpu.layout import Status
from layermodel.runtime.cpu.plan import Plan
from layermodel.runtime.cpu.timing import TimedArrayExecutable, timed_calls

Results = Mapping[str, Array]


class _Refused(LayerModelError):
    """A kernel's check failed."""


class NativeSegment:
    def __init__(self, graph: Graph, precision: str) -> None:
        self.graph, self.plan = graph, Plan(graph, precision)
        self._local = threading.local()

    @property
    def frame(self) -> Frame:
        if not hasattr(self._local, "frame"):
            self._local.frame = Frame(self.plan)
        frame: Frame = self._local.frame
        return frame

    def __call__(self, arrays: tuple[Array, ...]) -> Results | None:
        frame: Frame = getattr(self._local, "frame", None) or self.frame
        status = frame.enter(arrays)
        if not status:
            return frame.results
        if status == Status.TOO_SMALL:
            frame.grow()
            return self(arrays)
        if status == Status.FAILED:
            raise _Refused
        if status == Status.MISMATCH:
            return None
        frame.results.refresh()
        return frame.results


class CompiledExecutable:
    """Calling it runs the graph, or returns None if the arrays do not have the types it was traced for.

    `array_nodes` are the nodes that have no kernel.
    """

    def __init__(self, graph: Graph, precision: str) -> None:
        self._reference = graph
        self._graph = lowered = simplify(graph, native_ops.rewrite)
        if wide := wide_symbol(lowered):
            wide.at_most = _rounded_up(wide.hint or 0)
        parts = partition(lowered, kernel_test(lowered, wide))
        self.segments = [
            NativeSegment(p.graph, precision) if p.native else TimedArrayExecutable(p.graph) for p in parts
        ]
        self.array_nodes: list[Node] = [
            node
            for p in parts
            if not p.native
            for node in p.graph.nodes
            if node.inputs or node.op not in VIEWS
        ]
        self.run_kernels: Callable[[tuple[Array, ...]], Results | None] = self._run_segments
        if len(parts) == 1 and parts[0].graph is lowered:
            self.run_kernels = self.segments[0]
        else:
            inputs_only = Graph()
            inputs_only.inputs = lowered.inputs
            self._check_inputs = NativeSegment(inputs_only, precision)

    def __call__(self, arrays: tuple[Array, ...]) -> Results | None:
        try:
            return self._run_profiled(arrays) if profile.active else self.run_kernels(arrays)
        except LayerModelError:
            pass
        # Nothing has been written. The array executor finds the same fault, and can say what it is.
        return ArrayExecutable(self._reference)(arrays)

    def _run_profiled(self, arrays: tuple[Array, ...]) -> Results | None:
        with ExitStack() as timers:
            for segment in self.segments:
                if isinstance(segment, NativeSegment):
                    timers.enter_context(timed_calls(segment.frame, segment.plan.calls, profile.active[-1]))
            results = self.run_kernels(arrays)
        profile.active[-1].runs += results is not None
        return results

    def _run_segments(self, arrays: tuple[Array, ...]) -> Results | None:
        if self._check_inputs(arrays) is None:
            return None
        values: dict[Value, Array] = dict(zip(self._graph.inputs, arrays))
        outputs = {
            name: values[value].copy() for name, value in self._graph.outputs.items() if value in values
        }
        for segment in self.segments:
            results = segment(tuple([values[value] for value in segment.graph.inputs]))
            if results is None:
                raise _Refused
            values.update(zip(segment.graph.outputs.values(), results.values()))
        given: set[Value] = set()
        for name, value in self._graph.outputs.items():
            if name not in outputs:
                outputs[name] = values[value].copy() if value in given else values[value]
                given.add(value)
        return outputs


def _rounded_up(size: int) -> int:
    """To one of four capacities per doubling, so that few batch sizes need a plan of their own."""
    step = max(64, 1 << max(size.bit_length() - 3, 0))
    return max(size + -size % step, step)
