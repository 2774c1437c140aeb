"""Matrix products and their generalisation."""

from collections.abc import Sequence

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import sizes
from layermodel.ops import Value, operator
from layermodel.ops.operators.onnx.common import allow_stretching, broadcast

Labelled = tuple[Value, list[str]]


@operator()
def OnnxMatMul(a: Value, b: Value) -> Value:
    """The matrix product of the last two axes, as `numpy.matmul`."""
    left, right = ops.expand_dims(a, 0) if a.ndim == 1 else a, ops.expand_dims(b, 1) if b.ndim == 1 else b
    allow_stretching(left.shape[:-2], right.shape[:-2])
    return ops.squeeze(left @ right, *(axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1))


@operator()
def OnnxGemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    """alpha times the product of a with the matrix b, plus beta times c."""
    if b.ndim != 2:
        raise DataError(f"The second factor must be a matrix, not {b.type}.")
    left = ops.transpose(a) if transA and a.ndim > 1 else a
    product = OnnxMatMul(left, ops.transpose(b) if transB else b) * alpha
    return product if c is None or beta == 0 else ops.add(*broadcast(product, c * beta))


@operator()
def OnnxEinsum(x: Value, *others: Value, equation: str) -> Value:
    """A sum of products in Einstein's notation, as `numpy.einsum`."""
    terms, arrow, result = equation.replace(" ", "").partition("->")
    operands = (x, *others)
    if terms.count(",") != len(others):
        raise DataError(f"The equation {equation!r} does not have {len(operands)} operands.")
    labels = [_labels(term, operand.ndim) for term, operand in zip(terms.split(","), operands)]
    used = [label for term in labels for label in term]
    if not arrow:
        result = "..." + "".join(
            sorted(label for label in used if label.isalpha() and used.count(label) == 1)
        )
    unnamed = len({label for label in used if not label.isalpha()}) if "..." in result else 0
    wanted = _labels(result, len(result.replace("...", "")) + unnamed)
    if len(set(wanted).intersection(used)) != len(wanted):
        raise DataError(f"The result of {equation!r} must name axes of the operands, each once.")
    total, *rest = map(_without_repeats, operands, labels)
    for position, operand in enumerate(rest):
        total = _contract(
            total, operand, {*wanted, *(label for _, term in rest[position + 1 :] for label in term)}
        )
    return _arranged(total, wanted)


def _labels(term: str, ndim: int) -> list[str]:
    """The axes that an ellipsis stands for are numbered from its end."""
    before, dots, after = term.partition("...")
    unnamed = ndim - len(before + after)
    if unnamed < 0 or (unnamed and not dots) or not all(map(str.isalpha, before + after)):
        raise DataError(f"The term {term!r} does not describe a tensor with {ndim} axes.")
    return [*before, *map(str, range(unnamed, 0, -1)), *after]


def _without_repeats(x: Value, labels: list[str]) -> Labelled:
    """A label that appears twice picks the diagonal."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            pair = first, labels.index(label, first + 1)
            others = [axis for axis in range(x.ndim) if axis not in pair]
            size = sizes.unify(x.shape[pair[0]], x.shape[pair[1]])
            flat = ops.reshape(
                ops.transpose(x, [*others, *pair]), [*(x.shape[i] for i in others), size * size]
            )
            x, labels = (
                ops.gather(flat, ops.arange(size) * (size + 1), -1),
                [*(labels[i] for i in others), label],
            )
    return x, labels


def _arranged(operand: Labelled, wanted: Sequence[str]) -> Value:
    """The axes in the wanted order, with the others summed."""
    x, labels = operand
    kept = [label for label in labels if label in wanted]
    x = ops.reduce_sum(x, [axis for axis, label in enumerate(labels) if label not in wanted])
    return ops.transpose(x, map(kept.index, wanted))


def _contract(left: Labelled, right: Labelled, needed: set[str]) -> Labelled:
    shared = [label for label in left[1] if label in right[1]]
    batch, inner = [n for n in shared if n in needed], [n for n in shared if n not in needed]
    rows, columns = ([n for n in labels if n in needed and n not in shared] for _, labels in (left, right))
    a, b = _arranged(left, [*batch, *rows, *inner]), _arranged(right, [*batch, *inner, *columns])
    row_sizes, column_sizes = a.shape[len(batch) : a.ndim - len(inner)], b.shape[len(shared) :]
    depths = a.shape[a.ndim - len(inner) :], b.shape[len(batch) : len(shared)]
    # Without shared axes the leading rows stay apart, which keeps the batch axis first for the compiler.
    height = (sizes.count(row_sizes),) if batch or not rows else row_sizes
    a = ops.reshape(a, (*a.shape[: len(batch)], *height, sizes.count(depths[0])))
    b = ops.reshape(b, (*b.shape[: len(batch)], sizes.count(depths[1]), sizes.count(column_sizes)))
    product = OnnxMatMul(a, b)
    return ops.reshape(
        product, (*product.shape[: len(batch)], *row_sizes, *column_sizes)
    ), batch + rows + columns
