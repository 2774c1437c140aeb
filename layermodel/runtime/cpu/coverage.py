"""Which nodes have a kernel. The others run their array implementations."""

from collections.abc import Callable

from layermodel.compiler import native_ops
from layermodel.compiler.segments import VIEWS, symbolic_sizes
from layermodel.graph import Graph, Node, Value, sizes
from layermodel.ops.primitives.effects import WRITES
from layermodel.ops.primitives.elementwise import CAST
from layermodel.ops.primitives.indexing import SCATTER_ADD
from layermodel.ops.primitives.reductions import CUMSUM, REDUCE
from layermodel.ops.primitives.shapes import CONCAT, SPLIT
from layermodel.runtime.cpu.codegen.builder import FLOAT
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.codegen.vector_math import FUNCTIONS

_MOVES = (*VIEWS, *WRITES, CAST, CONCAT)
_OTHERS = (
    REDUCE,
    SCATTER_ADD,
    native_ops.CHECK,
    native_ops.GROUP_IDS,
    native_ops.ITEM_ROWS,
    native_ops.OFFSETS,
    native_ops.POOL,
)


def kernel_test(graph: Graph) -> Callable[[Node], bool]:
    measured = {
        sizes.lone_symbol(node.outputs[0].shape[0]) for node in graph.nodes if node.op is native_ops.GROUP_IDS
    }

    def has_kernel(node: Node) -> bool:
        values = (*node.inputs, *node.outputs)
        if not all(map(_has_fixed_rows, values)):
            return False
        if any(0 in value.shape for value in (node.inputs if node.op is SPLIT else values)):
            return False
        # Sizes are worked out before a run, so none may be a formula of what the run finds.
        if any(
            not sizes.lone_symbol(size) and sizes.symbols(size) & measured for size in symbolic_sizes(node)
        ):
            return False
        if any(value.dtype == "float16" for value in values):
            return node.op in _MOVES and (target().has("f16c") or not target().is_x86)
        if node.op in native_ops.PRODUCTS:
            return node.outputs[0].dtype == FLOAT
        if node.op is CUMSUM:
            return node.outputs[0].ndim == 1
        return node.op in _MOVES or node.op in _OTHERS or node.op.name in FUNCTIONS

    return has_kernel


def _has_fixed_rows(value: Value) -> bool:
    return (
        value.dtype.kind in "fiub"
        and value.dtype.itemsize <= 8
        and all(isinstance(n, int) for n in value.shape[1:])
    )
