"""PyTorch's forms of what the array API lacks."""

import torch

from layermodel.compiler.native_ops import MATMUL_BY_GROUP, MATMUL_OVER_ROWS
from layermodel.graph import Node
from layermodel.ops.primitives import libraries

_REDUCTIONS = {"max": "amax", "min": "amin", "prod": "prod"}

libraries.erf.register(torch.Tensor, torch.erf)


@libraries.scatter_add.register
def scatter_add(values: torch.Tensor, ids: torch.Tensor, size: int) -> torch.Tensor:
    return values.new_zeros((size, *values.shape[1:])).index_add_(0, ids.long(), values)


@libraries.segment_reduce.register
def segment_reduce(values: torch.Tensor, lengths: torch.Tensor, kind: str) -> torch.Tensor:
    rows = torch.repeat_interleave(lengths.long(), output_size=len(values))
    if kind == "sum":
        return scatter_add(values, rows, len(lengths))
    spread = rows.reshape(len(values), *[1] * (values.ndim - 1)).expand_as(values)
    result = values.new_zeros((len(lengths), *values.shape[1:]))
    return result.scatter_reduce_(0, spread, values, _REDUCTIONS[kind], include_self=False)


@libraries.unique_in_order.register
def unique_in_order(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values, inverse = torch.unique(x, return_inverse=True)
    positions = torch.arange(len(x), device=x.device)
    first = positions.new_full((len(values),), len(x)).scatter_reduce_(0, inverse, positions, "amin")
    order = torch.argsort(first)
    return values[order], torch.argsort(order)[inverse]


def matrix_axes(node: Node) -> list[list[int]]:
    """The orders of axes that make plain stacks of matrices of a product's operands and its result."""
    a, b, out = (list(range(value.ndim)) for value in (*node.inputs, *node.outputs))
    rows_within = [*out[1:-1], 0, out[-1]]
    if node.op is MATMUL_OVER_ROWS:
        return [[*a[1:], 0], rows_within, out]
    return [rows_within, b, rows_within] if node.op is MATMUL_BY_GROUP else [a, b, out]


def product(a: torch.Tensor, b: torch.Tensor, precision: str) -> torch.Tensor:
    """In bfloat16, float32 operands and the result are rounded; the sums within are float32."""
    if precision == "bfloat16" and a.dtype == torch.float32:
        return torch.matmul(a.bfloat16(), b.bfloat16()).float()
    return torch.matmul(a, b)
