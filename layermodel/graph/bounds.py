"""Comparing symbolic sizes, from the fact that no symbol is negative."""

from layermodel.graph import sizes
from layermodel.graph.sizes import Size


def is_at_least(size: Size, bound: int) -> bool:
    """Whether that holds for every batch."""
    gap = sizes.resolve(size - bound)
    if isinstance(gap, int):
        return gap >= 0

    def is_natural(symbol: sizes.Symbol) -> bool:
        if symbol.formula is None:
            return True
        return (any if symbol.formula[0] == "max" else all)(is_at_least(n, 0) for n in symbol.formula[1:])

    return all(factor > 0 and all(map(is_natural, product)) for product, factor in gap.terms.items())


def larger(a: Size, b: Size) -> Size:
    return a if is_at_least(a - b, 0) else b if is_at_least(b - a, 0) else sizes.maximum(a, b)


def smaller(a: Size, b: Size) -> Size:
    return b if is_at_least(a - b, 0) else a if is_at_least(b - a, 0) else sizes.minimum(a, b)


def not_below_zero(size: Size) -> Size:
    return larger(size, 0)
