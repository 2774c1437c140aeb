"""Which nodes have a kernel. The others run their array implementations."""

from collections.abc import Callable

from layermodel.compiler import native_ops
from layermodel.compiler.native_ops import CHECK, GROUP_IDS, ITEM_ROWS, MATMUL_OVER_ROWS, OFFSETS, POOL
from layermodel.compiler.segments import VIEWS, symbolic_sizes
from layermodel.graph import Graph, Node, Size, Symbol, Value, sizes
from layermodel.ops.primitives.effects import WRITES
from layermodel.ops.primitives.elementwise import CAST
from layermodel.ops.primitives.indexing import SCATTER_ADD
from layermodel.ops.primitives.reductions import CUMSUM, MATMUL, REDUCE
from layermodel.ops.primitives.shapes import BROADCAST, CONCAT, RESHAPE, SPLIT, TRANSPOSE
from layermodel.runtime.cpu.codegen.builder import FLOAT
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.codegen.vector_math import FUNCTIONS

_MOVES = (*VIEWS, *WRITES, CAST, CONCAT)
_ON_OFFSETS = (OFFSETS, ITEM_ROWS, POOL)
_OTHERS = (REDUCE, SCATTER_ADD, CHECK, GROUP_IDS, *_ON_OFFSETS)
_ON_WIDE_VALUES = (BROADCAST, CAST, CHECK, MATMUL, MATMUL_OVER_ROWS, REDUCE, RESHAPE, TRANSPOSE)


def kernel_test(graph: Graph, wide: Symbol | None = None) -> Callable[[Node], bool]:
    """Only the first size of a value may be symbolic, unless it is a matrix with `wide` columns."""
    source: dict[Symbol | None, Node | None] = {None: None}  # where each symbol first appears
    for value in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
        for size in value.shape:
            source.setdefault(sizes.lone_symbol(size), value.node)
    measured = {symbol for symbol, node in source.items() if node and node.op is GROUP_IDS}

    def has_kernel(node: Node) -> bool:
        values = (*node.inputs, *node.outputs)
        if not all(value.dtype.kind in "fiub" and value.dtype.itemsize <= 8 for value in values):
            return False
        if any(map(_is_wide, values)) and not _takes_wide_values(node, wide):
            return False
        if any(0 in value.shape for value in (node.inputs if node.op is SPLIT else values)):
            return False
        # Sizes are worked out before a run, so none may be a formula of what the run finds. The number of
        # offsets is one, but no kernel is told it.
        for size in symbolic_sizes(node):
            if (
                not sizes.lone_symbol(size)
                and sizes.symbols(size) & measured
                and not _counts_offsets(node, size)
            ):
                return False
        if any(value.dtype == "float16" for value in values):
            # Processors convert float16 to and from float32 only; LLVM would call a library for the rest.
            converts = node.op is not CAST or any(value.dtype == FLOAT for value in values)
            return node.op in _MOVES and converts and (target().has("f16c") or not target().is_x86)
        if node.op in native_ops.PRODUCTS:
            return node.outputs[0].dtype == FLOAT
        if node.op is GROUP_IDS:  # a count that is tied to another size needs the array executor's check
            return source[sizes.lone_symbol(node.outputs[0].shape[0])] is node
        if node.op is CUMSUM:
            return node.outputs[0].ndim == 1
        return node.op in _MOVES or node.op in _OTHERS or node.op.name in FUNCTIONS

    return has_kernel


def wide_symbol(graph: Graph) -> Symbol | None:
    """The batch size, if matrices such as in-batch logits have that many columns and all else has kernels.

    Such a matrix has rows of a fixed capacity, so it cannot enter or leave a plan.
    """
    value = next((value for node in graph.nodes for value in node.outputs if _is_wide(value)), None)
    symbol = None if value is None else sizes.lone_symbol(value.shape[-1])
    if symbol is None or symbol.hint is None or any(map(_is_wide, [*graph.inputs, *graph.outputs.values()])):
        return None
    return symbol if all(map(kernel_test(graph, symbol), graph.nodes)) else None


def _is_wide(value: Value) -> bool:
    return not all(isinstance(size, int) for size in value.shape[1:])


def _takes_wide_values(node: Node, wide: Symbol | None) -> bool:
    values = (*node.inputs, *node.outputs)
    if wide is None or any(value.ndim > 2 for value in values):
        return False
    if any(sizes.lone_symbol(size) is not wide for size in symbolic_sizes(node)):
        return False
    if node.op is RESHAPE:
        before, after = ([size for size in value.shape if size != 1] for value in values)
        return before == after
    return node.op in _ON_WIDE_VALUES or node.op.name in FUNCTIONS


def _counts_offsets(node: Node, size: Size) -> bool:
    if node.op not in _ON_OFFSETS or not sizes.lone_symbol(size - 1):
        return False
    offsets = node.outputs[0] if node.op is OFFSETS else node.inputs[-1]
    others = [value.shape[0] for value in (*node.inputs, *node.outputs) if value is not offsets]
    return size not in (*others, *node.attrs.values())
