"""Turns a graph into launches: the CPU's fusion and lowering, then equal, independent calls side by side."""

from dataclasses import dataclass, field, replace
from functools import partial

from layermodel.compiler.schedule import Argument, Call, dependencies, estimate
from layermodel.compiler.views import Buffer, View, allocate
from layermodel.graph import Dim, Graph, Size, Type
from layermodel.runtime.cpu.kernels import ragged as cpu_ragged
from layermodel.runtime.cpu.kernels.body import Address, Body, Operand, Step
from layermodel.runtime.cpu.kernels.loop import Loop
from layermodel.runtime.cpu.kernels.transpose import Transpose
from layermodel.runtime.cpu.lowering import lower
from layermodel.runtime.cpu.storage import Storage
from layermodel.runtime.cuda.kernels import grouping, ragged
from layermodel.runtime.cuda.kernels.arguments import VECTOR, Kernel
from layermodel.runtime.cuda.kernels.loop import loop_kernel
from layermodel.runtime.cuda.kernels.product import Product, product_call, product_kernel
from layermodel.runtime.cuda.ordering import unordered_groups

FAILED, ZERO, FIRST_SIZE = range(3)
_WORD = 8
_HASH_TABLE, _GROUP_OF_EACH = 3, 5  # arguments of GroupIds
_LONGEST_EPILOGUE = 12  # operations; each takes a tile of registers


@dataclass(eq=False)
class Batch:
    kernel: Kernel
    calls: list[Call] = field(default_factory=list)
    after: dict["Batch", None] = field(default_factory=dict)


class _Layout(Storage):
    def padded(self, type: Type) -> View:
        """Weights' gradients stay dense, so that one kernel checks them all and one applies them."""
        view = allocate(type)
        assert view.buffer is not None
        if isinstance(view.buffer.rows, int) or view.buffer.stride < VECTOR:
            return view
        view.buffer.stride += -view.buffer.stride % VECTOR
        return replace(view, strides=(view.buffer.stride, *view.strides[1:]))


class Plan:
    """`reads` check and compute; `writes` then update the state. The outputs may be written `to_host`.

    The buffer `numbers` has all that changes from step to step: the failure flag, a slot for each symbolic
    size, and one for each input's address. `bounds` has the sizes that a run finds out, each with one that
    it cannot exceed.
    """

    def __init__(self, graph: Graph, precision: str, to_host: bool) -> None:
        storage = lower(
            graph,
            lambda product, group: len(group.nodes) <= _LONGEST_EPILOGUE,
            partial(product_call, bfloat16=precision == "bfloat16"),
            _Layout,
        )
        self.inputs, self.outputs = storage.inputs, list(storage.outputs.values())
        if to_host:
            self.outputs = [storage.copy(storage.views[x], allocate(x.type)) for x in graph.outputs.values()]
        self.on_host = {view.buffer for view in self.outputs if to_host}
        batches = _batches(storage.calls, unordered_groups(graph))
        self.reads = [batch for batch in batches if not batch.calls[0].writes_state]
        self.writes = [batch for batch in batches if batch.calls[0].writes_state]
        calls = [call for batch in batches for call in batch.calls]
        self.bounds = {call.measures: call.arguments[0].offset for call in calls if call.measures is not None}
        used: list[View | Argument] = [*self.outputs, *(x for call in calls for x in call.arguments)]
        buffers = dict.fromkeys(item.buffer for item in used if item.buffer)
        self.used_inputs = [slot for slot, view in enumerate(self.inputs) if view.buffer in buffers]
        given = [self.inputs[slot].buffer for slot in self.used_inputs]
        self.buffers = [buffer for buffer in buffers if buffer not in given]
        needed: list[Size] = [
            size for call in calls for size in (call.rows, *(x.offset for x in call.arguments))
        ]
        needed += [buffer.rows for buffer in self.buffers]
        symbolic = dict.fromkeys(size for size in needed if isinstance(size, Dim))
        self.slots: dict[Size, int] = {size: slot for slot, size in enumerate(symbolic, FIRST_SIZE)}
        self.address_slots = {buffer: slot for slot, buffer in enumerate(given, FIRST_SIZE + len(self.slots))}
        self.numbers = Buffer(FIRST_SIZE + len(self.slots) + len(given), _WORD)
        for call in calls:
            if call.measures is not None:
                call.arguments.append(Argument(self.numbers, _WORD * self.slots[call.measures]))


def _batches(calls: list[Call], unordered: set[Size]) -> list[Batch]:
    """Each call joins the earliest wave that it can, where all tables' like steps meet. Checks come last."""
    wave: dict[Call, int] = {}
    batch_of: dict[Call, Batch] = {}
    groups: dict[tuple[int, bool, Kernel], Batch] = {}
    for call, earlier in dependencies(calls).items():
        after = [other for other in earlier if other.writes_state == call.writes_state]
        wave[call] = max((wave[other] + 1 for other in after), default=0) if call.writes else len(calls)
        kernel, translated = _translated(call, unordered)
        batch = batch_of[call] = groups.setdefault((wave[call], call.writes_state, kernel), Batch(kernel))
        batch.calls.append(translated)
        batch.after |= dict.fromkeys(batch_of[other] for other in after)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _translated(call: Call, unordered: set[Size]) -> tuple[Kernel, Call]:
    kernel, call = call.kernel, replace(call, arguments=list(call.arguments))
    match kernel:
        case Loop():
            if isinstance(call.rows, int):  # so that weights of all shapes share a kernel
                call.rows, kernel = call.rows * kernel.row_elements, replace(kernel, row_elements=1)
            return loop_kernel(kernel, call), call
        case Product():
            return product_kernel(kernel, call), call
        case Transpose():
            call.arguments.insert(0, Argument(None))
            return loop_kernel(_copying_loop(kernel), call), call
        case cpu_ragged.Offsets() | cpu_ragged.RunningTotal():
            return ragged.Scan(kernel.dtype, isinstance(kernel, cpu_ragged.Offsets)), call
        case cpu_ragged.ItemRows():
            call.arguments.append(Argument(None, call.writes[0].view.shape[0]))
            return ragged.ItemRows(), call
        case cpu_ragged.GroupIds():
            in_order = call.measures not in unordered
            for unused in (_HASH_TABLE,) if in_order else (_HASH_TABLE, _GROUP_OF_EACH):
                call.arguments[unused] = Argument(None)
            magnitude = estimate(call.arguments[0].offset).bit_length() // 3
            return grouping.GroupIds(kernel.dtype, kernel.limited, in_order, magnitude), call
    raise NotImplementedError(f"The kernel {type(kernel).__name__} has no form for the GPU.")


def _copying_loop(kernel: Transpose) -> Loop:
    source = Operand("int32", (kernel.x_strides[0], 4, kernel.x_strides[1]))
    dest = Operand("int32", (*kernel.out_strides, 4))
    steps = Step("load", "int32", (), Address(0)), Step("store", "int32", (0,), Address(1))
    return Loop(Body((source, dest), steps), (None, kernel.height, kernel.width), None)
