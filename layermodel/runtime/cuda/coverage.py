"""Which nodes a device can run. The others go to the CPU."""

import numpy as np

from layermodel.graph import Node
from layermodel.ops.primitives import effects, elementwise, indexing, reductions, segments, shapes, sources
from layermodel.ops.primitives.random import RANDOM
from layermodel.ops.primitives.reductions import MATMUL

_FAMILIES = {m.__name__ for m in (effects, elementwise, indexing, reductions, segments, shapes, sources)}
# PyTorch has next to no arithmetic on wider unsigned integers.
_DTYPES = frozenset(map(np.dtype, ("?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8")))


def runs_on_device(node: Node) -> bool:
    """Strings, hashing and Python functions stay on the CPU."""
    values = (*node.inputs, *node.outputs)
    if any(value.dtype not in _DTYPES for value in values):
        return False
    if node.op is MATMUL:
        return values[0].dtype.kind == "f"  # CUDA has no integer product
    if node.op is indexing.UNIQUE:
        return values[0].dtype.kind != "f"  # NumPy merges NaNs, and PyTorch does not
    return node.op is RANDOM or type(node.op).__module__ in _FAMILIES
