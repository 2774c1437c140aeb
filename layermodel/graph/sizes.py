"""Symbolic sizes: polynomials over quantities that are known only at run time.

Type rules call `unify` where two sizes must agree. That ties their symbols together, so a traced graph
states exactly which input sizes it accepts, and executors check those before they run.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral

from layermodel.errors import DataError

type _Terms = dict[tuple[Symbol, ...], int]

FORMULAS: dict[str, Callable[[int, int], int]] = {"floordiv": operator.floordiv, "min": min, "max": max}
_serials = itertools.count()
last_tie = -1  # changes whenever a symbol is tied, and so tells whether a resolved size is still current


class DependsOnData(DataError):
    """A size is needed while tracing, but only a batch can settle it."""


class Symbol:
    """One unknown size.

    `hint` is its value in the batch being traced; sizes that depend on data have none. A symbol with a
    `formula` is a function of two other sizes that is no polynomial.
    """

    __slots__ = ("at_most", "formula", "hint", "name", "serial", "tied_to")

    def __init__(self, name: str, hint: int | None = None, formula: tuple[str, Size, Size] | None = None):
        self.name, self.hint, self.formula = name, hint, formula
        self.serial = next(_serials)
        self.tied_to: Size | None = None
        self.at_most: int | None = None  # a batch with a larger value is traced afresh

    def tie(self, size: Size | None) -> None:
        global last_tie
        self.tied_to, last_tie = size, next(_serials)

    def __repr__(self) -> str:
        return self.name


class Dim:
    """A size that is not a constant. Arithmetic gives a plain int whenever the symbols cancel."""

    __slots__ = ("current_at", "terms")

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms
        self.current_at = -2  # the `last_tie` at which none of its symbols was tied

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim | Integral):
            return NotImplemented  # a value then takes over, and a float is refused rather than truncated
        terms = dict(_terms(self))
        for product, factor in _terms(other).items():
            terms[product] = terms.get(product, 0) + factor
        return _size(terms)

    def __mul__(self, other: Size) -> Size:
        if type(other) is int:
            return _size({product: factor * other for product, factor in _terms(self).items()})
        if not isinstance(other, int | Dim | Integral):
            return NotImplemented  # a value then takes over, and a float is refused rather than truncated
        terms: _Terms = {}
        for (left, a), (right, b) in itertools.product(_terms(self).items(), _terms(other).items()):
            product = tuple(sorted(left + right, key=lambda symbol: symbol.serial))
            terms[product] = terms.get(product, 0) + a * b
        return _size(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __eq__(self, other: object) -> bool:
        """Whether the two are equal for every batch."""
        return self is other or isinstance(other, (int, Dim)) and _terms(self) == _terms(other)

    def __hash__(self) -> int:
        size = resolve(self)
        return hash(frozenset(size.terms.items())) if isinstance(size, Dim) else hash(size)

    def __int__(self) -> int:
        """Fix the size at its present value; a batch with another value is traced afresh."""
        value = hint(self)
        if value is None:
            raise DependsOnData(f"The size {self} must be known in advance here, but it depends on the data.")
        for symbol in symbols(self):
            symbol.tie(symbol.hint)
        return value

    def __repr__(self) -> str:
        parts = [
            "*".join(map(str, product if factor == 1 and product else (factor, *product)))
            for product, factor in _terms(self).items()
        ]
        return " + ".join(parts) or "0"


type Size = int | Dim
type Shape = tuple[Size, ...]


def unknown(name: str, hint: int | None = None) -> Dim:
    """A new size, unrelated to any other."""
    return Dim({(Symbol(name, hint),): 1})


def resolve(size: Size) -> Size:
    """The size with all that `unify` has learnt filled in."""
    if not isinstance(size, Dim) or size.current_at == last_tie:
        return size
    checked_at = last_tie
    if not any(_is_stale(symbol) for product in size.terms for symbol in product):
        size.current_at = checked_at
        return size
    if len(size.terms) == 1 and len(product := next(iter(size.terms))) == 1 and size.terms[product] == 1:
        return _resolve_symbol(product[0])
    total: Size = 0
    for product, factor in size.terms.items():
        total += factor * count(map(_resolve_symbol, product))
    return total


def count(shape: Iterable[Size]) -> Size:
    """The number of elements."""
    total: Size = 1
    for size in shape:
        total = total * size
    return total


def minimum(a: Size, b: Size) -> Size:
    gap = resolve(a - b)
    return (b if gap > 0 else a) if isinstance(gap, int) else _apply("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    gap = resolve(a - b)
    return (a if gap > 0 else b) if isinstance(gap, int) else _apply("max", a, b)


def lone_symbol(size: Size) -> Symbol | None:
    """The symbol, if the size is just one free symbol."""
    match list(_terms(size).items()):
        case [((symbol,), 1)] if symbol.formula is None:
            return symbol
    return None


def symbols(size: Size) -> set[Symbol]:
    """The free symbols that the size depends on."""
    found: set[Symbol] = set()
    for symbol in itertools.chain.from_iterable(_terms(size)):
        found |= symbols(symbol.formula[1]) | symbols(symbol.formula[2]) if symbol.formula else {symbol}
    return found


def evaluate(size: Size, known: Mapping[Symbol, int]) -> int:
    if isinstance(size, int):
        return size

    def value(symbol: Symbol) -> int:
        if symbol.formula is None:
            return known[symbol]
        name, a, b = symbol.formula
        return FORMULAS[name](evaluate(a, known), evaluate(b, known))

    return sum(factor * math.prod(map(value, product)) for product, factor in _terms(size).items())


def hint(size: Size) -> int | None:
    """The size's value in the batch being traced, if that is known."""
    free = symbols(size)
    hints = {symbol: symbol.hint for symbol in free if symbol.hint is not None}
    return evaluate(size, hints) if len(hints) == len(free) else None


def upper_bound(size: Size) -> int | None:
    """Of a size that grows with its symbols."""
    if isinstance(size, int):
        return size
    free = symbols(size)
    bounds = {symbol: symbol.at_most for symbol in free if symbol.at_most is not None}
    return evaluate(size, bounds) if len(bounds) == len(free) else None


def unify(a: Size, b: Size) -> Size:
    """Require two sizes to be equal, and return that size."""
    a, b = resolve(a), resolve(b)
    if a == b:
        return a
    hint_a, hint_b = hint(a), hint(b)
    if hint_a is not None and hint_b is not None and hint_a != hint_b:
        raise DataError(f"Sizes must agree, but {_describe(a)} and {_describe(b)}.")
    # A symbol may only be expressed by sizes that are known no later than itself.
    options = [(symbol, other) for size, other in ((a, b), (b, a)) if (symbol := lone_symbol(size))]
    for symbol, other in sorted(options, key=lambda option: -option[0].serial):
        free = symbols(other)
        known_in_time = symbol.hint is not None and hint(other) is not None
        if symbol not in free and (known_in_time or all(s.serial < symbol.serial for s in free)):
            symbol.tie(other)
            return other
    int(a)
    return int(b)


def _describe(size: Size) -> str:
    return f"{size} is {hint(size)}" if isinstance(size, Dim) else f"the model has {size}"


def _terms(size: Size) -> _Terms:
    size = resolve(size)
    if isinstance(size, Dim):
        return size.terms
    return {(): int(size)} if size else {}


def _size(terms: _Terms) -> Size:
    terms = {product: factor for product, factor in terms.items() if factor}
    return Dim(terms) if any(terms) else terms.get((), 0)


def _is_stale(symbol: Symbol) -> bool:
    if symbol.formula:
        return any(resolve(size) is not size for size in symbol.formula[1:])
    return symbol.tied_to is not None


def _resolve_symbol(symbol: Symbol) -> Size:
    if symbol.formula and _is_stale(symbol):
        name, a, b = symbol.formula
        return {"floordiv": _divide, "min": minimum, "max": maximum}[name](resolve(a), resolve(b))
    return Dim({(symbol,): 1}) if symbol.tied_to is None else resolve(symbol.tied_to)


class _Formula(Symbol):
    """Equal formulas are one symbol, so that sizes worked out twice still compare equal."""

    __slots__ = ("key",)

    def __init__(self, name: str, a: Size, b: Size) -> None:
        super().__init__(f"{name}({a}, {b})", formula=(name, a, b))
        self.key = (name, frozenset(_terms(a).items()), frozenset(_terms(b).items()))
        self.serial = hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Formula) and self.key == other.key

    def __hash__(self) -> int:
        return self.serial


def _apply(name: str, a: Size, b: Size) -> Size:
    return Dim({(_Formula(name, resolve(a), resolve(b)),): 1})


def _divide(a: Size, b: Size) -> Size:
    a, b = resolve(a), resolve(b)
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if a == b:
        return 1
    if len(_terms(b)) != 1:
        return _apply("floordiv", a, b)
    ((divisor, scale),) = _terms(b).items()
    quotient: _Terms = {}
    for product, factor in _terms(a).items():
        rest = list(product)
        if (factor % scale and (product or divisor)) or any(
            rest.count(s) < divisor.count(s) for s in divisor
        ):
            return _apply("floordiv", a, b)
        for symbol in divisor:
            rest.remove(symbol)
        quotient[tuple(rest)] = factor // scale
    return _size(quotient)
