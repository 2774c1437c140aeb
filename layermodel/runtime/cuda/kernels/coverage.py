"""Which nodes have a kernel on a GPU: those that have one on the CPU, with a few exceptions."""

from collections.abc import Callable

from layermodel.graph import Graph, Node
from layermodel.ops.primitives import elementwise, indexing, reductions
from layermodel.runtime.cpu import coverage
from layermodel.runtime.cuda.kernels.maths import FUNCTIONS


def kernel_test(graph: Graph) -> Callable[[Node], bool]:
    on_cpu = coverage.kernel_test(graph)

    def has_kernel(node: Node) -> bool:
        if not on_cpu(node):
            return False
        if node.op is reductions.REDUCE:
            return bool(node.attrs["kind"] != "prod")
        if node.op is indexing.SCATTER_ADD:
            return node.outputs[0].dtype.itemsize >= 4  # narrower types have no atomic addition
        if node.op is elementwise.remainder:
            return node.outputs[0].dtype.kind != "f"  # Triton's is inexact
        if isinstance(node.op, elementwise.Elementwise):
            return node.op is elementwise.CAST or node.op.name in FUNCTIONS
        return True

    return has_kernel
