"""Turns a graph into launches: the CPU's fusion and lowering, then equal, independent calls side by side."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from layermodel.compiler.schedule import Access, Argument, Call, dependencies, estimate
from layermodel.compiler.views import Buffer, View
from layermodel.graph import Dim, Graph, Node, Size
from layermodel.runtime.cpu.kernels import ragged as cpu_ragged
from layermodel.runtime.cpu.kernels.body import Address, Body, Operand, Step
from layermodel.runtime.cpu.kernels.loop import Loop
from layermodel.runtime.cpu.kernels.transpose import Transpose
from layermodel.runtime.cpu.loop_calls import BodyBuilder
from layermodel.runtime.cpu.lowering import lower
from layermodel.runtime.cpu.storage import Storage
from layermodel.runtime.cuda.kernels import ragged
from layermodel.runtime.cuda.kernels.arguments import FIRST_SIZE, Kernel
from layermodel.runtime.cuda.kernels.loop import loop_kernel
from layermodel.runtime.cuda.libraries import matrix_axes

_WORD = 8
_HASH_TABLE = 3  # the argument of GroupIds that only the CPU needs


@dataclass(eq=False)
class Product:
    """A matrix product, which the device's own library works out."""

    a: View
    b: View
    out: View


class Batch(NamedTuple):
    kernel: Kernel | Product
    calls: list[Call]


class Plan:
    """`reads` check and compute; `writes` then update the state.

    `slots` gives each symbolic size its place in the buffer `numbers`. `bounds` has the sizes that a run
    finds out, each with one that it cannot exceed.
    """

    def __init__(self, graph: Graph) -> None:
        storage = lower(graph, fits_epilogue=lambda product, group: False, product_call=_product_call)
        self.inputs, self.outputs = storage.inputs, list(storage.outputs.values())
        batches = _batches(storage.calls)
        self.reads = [batch for batch in batches if not batch.calls[0].writes_state]
        self.writes = [batch for batch in batches if batch.calls[0].writes_state]
        calls = [call for batch in batches for call in batch.calls]
        self.bounds = {call.measures: call.arguments[0].offset for call in calls if call.measures is not None}
        used: list[View | Argument] = [
            *self.outputs,
            *(argument for call in calls for argument in call.arguments),
        ]
        self.buffers = list(dict.fromkeys(item.buffer for item in used if item.buffer))
        needed: list[Size] = [
            size for call in calls for size in (call.rows, *(x.offset for x in call.arguments))
        ]
        needed += [buffer.rows for buffer in self.buffers]
        symbolic = dict.fromkeys(size for size in needed if isinstance(size, Dim))
        self.slots: dict[Size, int] = {size: slot for slot, size in enumerate(symbolic, FIRST_SIZE)}
        self.numbers = Buffer(FIRST_SIZE + len(self.slots), _WORD)
        for call in calls:
            if call.measures is not None:
                call.arguments.append(Argument(self.numbers, _WORD * self.slots[call.measures]))
        products = [batch.kernel for batch in batches if isinstance(batch.kernel, Product)]
        exact = (size for p in products for view in (p.a, p.b, p.out) for size in (view.offset, *view.shape))
        self.product_sizes = list(dict.fromkeys(size for size in exact if isinstance(size, Dim)))


def _product_call(storage: Storage, node: Node, epilogue: BodyBuilder) -> Call:
    (a, b), out = map(storage.plain, node.inputs), storage.destination(node.outputs[0])
    product = Product(*map(View.transposed, (a, b, out), matrix_axes(node)))
    arguments = [Argument(view.buffer, view.offset) for view in (a, b, out)]
    return Call(product, 1, arguments, [Access(a), Access(b)], [Access(out)], 0, storage.origin)


def _batches(calls: list[Call]) -> list[Batch]:
    """Each call joins the earliest wave that it can, where all tables' like steps meet."""
    wave: dict[Call, int] = {}
    groups: dict[tuple[int, bool, Kernel | Product], Batch] = {}
    for call, after in dependencies(calls).items():
        wave[call] = max((wave[x] + 1 for x in after if x.writes_state == call.writes_state), default=0)
        kernel, arguments = _translated(call)
        batch = groups.setdefault((wave[call], call.writes_state, kernel), Batch(kernel, []))
        batch.calls.append(replace(call, arguments=arguments))
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _translated(call: Call) -> tuple[Kernel | Product, list[Argument]]:
    kernel, arguments = call.kernel, list(call.arguments)
    match kernel:
        case Loop():
            return loop_kernel(kernel, call.rows == 1), arguments
        case Transpose():
            return loop_kernel(_copying_loop(kernel), False), [Argument(None), *arguments]
        case cpu_ragged.Offsets() | cpu_ragged.RunningTotal():
            return ragged.Scan(kernel.dtype, isinstance(kernel, cpu_ragged.Offsets)), arguments
        case cpu_ragged.ItemRows():
            return ragged.ItemRows(), arguments
        case cpu_ragged.GroupIds():
            count, limit = (estimate(argument.offset) for argument in arguments[:2])
            narrow = kernel.dtype != "int64" or (kernel.limited and limit < 1 << 31)
            arguments[_HASH_TABLE] = Argument(None)
            return ragged.GroupIds(kernel.dtype, kernel.limited, narrow, count.bit_length() // 3), arguments
        case Product():
            return kernel, arguments
    raise NotImplementedError(f"The kernel {type(kernel).__name__} has no form for the GPU.")


def _copying_loop(kernel: Transpose) -> Loop:
    source = Operand("int32", (kernel.x_strides[0], 4, kernel.x_strides[1]))
    dest = Operand("int32", (*kernel.out_strides, 4))
    steps = Step("load", "int32", (), Address(0)), Step("store", "int32", (0,), Address(1))
    return Loop(Body((source, dest), steps), (None, kernel.height, kernel.width), None)
