"""Tracing a net for one request and many candidates, so that the request's side is computed once.

Two markers stand for values that are never built unless something needs them whole. `Repeated` is one
request's value, once per candidate. `Mixed` has some positions of axis 1 from the request and the others
from each candidate. Rules move row-wise work in front of the markers, and a last pass replaces those left.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.compiler.simplify import simplify
from layermodel.core.tracing import Tracer
from layermodel.core.wire import Message
from layermodel.errors import DataError, ModelError
from layermodel.graph import (
    PRIMITIVES,
    Array,
    Graph,
    Primitive,
    RuleSet,
    Shape,
    Size,
    Type,
    Value,
    rebuild,
    sizes,
)
from layermodel.graph.rewriting import Rule
from layermodel.ops.primitives.effects import REQUIRE
from layermodel.ops.primitives.elementwise import Elementwise
from layermodel.ops.primitives.indexing import GATHER
from layermodel.ops.primitives.reductions import ARGSORT, CUMSUM, MATMUL, REDUCE
from layermodel.ops.primitives.segments import REPEAT, SEGMENT_REDUCE
from layermodel.ops.primitives.shapes import BROADCAST, CONCAT, RESHAPE, SPLIT, TRANSPOSE
from layermodel.ops.primitives.strings import HASH, LOOKUP

Mask = tuple[bool, ...]  # for each position of axis 1, whether it is the request's


class Repeated(Primitive):
    @staticmethod
    def infer(x: Type, *, times: Size) -> Type:
        return Type(x.dtype, (times * x.shape[0], *x.shape[1:]))

    def fold(self, *known: Array, **attrs: Any) -> None:
        return None


class Mixed(Primitive):
    @staticmethod
    def infer(shared: Type, own: Type, *, mask: Mask) -> Type:
        return Type(own.dtype, (own.shape[0], len(mask), *own.shape[2:]))


REPEATED, MIXED = Repeated(), Mixed()  # not registered, since no executor meets them
hoist, lower = RuleSet(), RuleSet()


def trace_per_request(
    net: Message,
    types: Mapping[str, Type],
    outputs: Iterable[str],
    constants: Mapping[str, Array],
    state: Collection[str],
    *,
    shared: Collection[str],
    counted_by: Mapping[str, str | None],
) -> Graph:
    """As `trace`, but the `shared` inputs hold one row, which stands for that of every candidate.

    `counted_by` gives the lengths of each input that holds a list's items, and None for the others.
    """
    graph = Graph()
    inputs = {name: graph.add_input(name, type) for name, type in types.items()}
    counts: dict[tuple[bool, str | None], Size] = {(True, None): 1}
    for name, value in inputs.items():
        if name in shared and counted_by[name] is None and value.shape[:1] != (1,):
            raise DataError(f"The context must be one row, but {name!r} has the shape {list(value.shape)}.")
        sizes.unify(counts.setdefault((name in shared, counted_by[name]), value.shape[0]), value.shape[0])

    def read(name: str) -> Value:
        if name in constants:
            return ops.constant(constants[name])
        if name not in inputs:
            raise ModelError(f"Net {net.name!r} draws random numbers, so it has no order of candidates.")
        return REPEATED(inputs[name], times=counts[False, None]) if name in shared else inputs[name]

    tracer = Tracer(graph, read, net=net)
    for op in net.op:
        tracer.add(op)
    graph.outputs = {name: tracer.blob(name) for name in outputs}
    return rebuild(rebuild(simplify(graph), hoist), lower)


def _repeated(results: Iterable[Value], like: Value) -> tuple[Value, ...]:
    return tuple(REPEATED(result, times=like.attrs["times"]) for result in results)


def _all_repeated(*values: Value) -> bool:
    return all(value.op is REPEATED for value in values)


def _once(op: Primitive, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
    """The operation on the request's own values, repeated afterwards."""
    results = op.outputs(*(x.inputs[0] if x.op is REPEATED else x for x in inputs), **attrs)
    return _repeated(results, next(x for x in inputs if x.op is REPEATED))


def _same_for_all_rows(x: Value, ndim: int) -> bool:
    return x.op not in (REPEATED, MIXED) and (x.ndim < ndim or x.shape[0] == 1)


def _per_candidate(shape: Shape, times: Size) -> Shape | None:
    """One candidate's share of a shape whose first axis goes through the candidates in turn."""
    if not shape:
        return None
    share = (shape[0] // times, *shape[1:])
    return None if any(sizes.symbols(times) & sizes.symbols(size) for size in share) else share


def _is_one_row(x: Value) -> bool:
    return x.op is REPEATED and x.inputs[0].shape[0] == 1


def _mask(x: Value) -> Mask:
    return x.attrs["mask"] if x.op is MIXED else (_is_one_row(x),) * int(x.shape[1])


def _mixed(shared: Value, own: Value, mask: Iterable[bool]) -> Value:
    return MIXED(shared, own, mask=tuple(map(bool, mask)))


def _taken(x: Value, mask: Mask, axis: int) -> tuple[Value, Value]:
    """The request's and the candidates' positions of a value that is the same for all rows."""
    if axis < 0 or x.shape[axis] == 1:
        return x, x
    shared, own = (np.flatnonzero(np.array(mask) == side) for side in (True, False))
    if x.known is not None and x.known.dtype == x.dtype:
        return ops.constant(x.known.take(shared, axis)), ops.constant(x.known.take(own, axis))
    if x.op is TRANSPOSE:  # a large weight, whose parts must be constants to be packed ahead
        first, second = _taken(x.inputs[0], mask, x.attrs["axes"][axis])
        return TRANSPOSE(first, **x.attrs), TRANSPOSE(second, **x.attrs)
    return ops.gather(x, ops.constant(shared), axis), ops.gather(x, ops.constant(own), axis)


def _each_side(op: Primitive, x: Value, **attrs: Any) -> Value:
    return _mixed(op(x.inputs[0], **attrs), op(x.inputs[1], **attrs), _mask(x))


def _by_rows(op: Primitive, keeps_rows: Any) -> Rule:
    def rule(*inputs: Value, **attrs: Any) -> tuple[Value, ...] | None:
        return (
            _once(op, *inputs, **attrs) if _all_repeated(*inputs) and keeps_rows(inputs[0], attrs) else None
        )

    return rule


for _op, _keeps_rows in {
    ARGSORT: lambda x, attrs: x.ndim > 1,
    CONCAT: lambda x, attrs: attrs["axis"] > 0,
    CUMSUM: lambda x, attrs: attrs["axis"] > 0,
    HASH: lambda x, attrs: True,
    LOOKUP: lambda x, attrs: True,
    REDUCE: lambda x, attrs: 0 not in attrs["axes"],
    REQUIRE: lambda x, attrs: True,
    SEGMENT_REDUCE: lambda x, attrs: True,
    SPLIT: lambda x, attrs: attrs["axis"] > 0,
    TRANSPOSE: lambda x, attrs: attrs["axes"][0] == 0,
}.items():
    hoist(_op)(_by_rows(_op, _keeps_rows))


def _by_elements(op: Primitive) -> Rule:
    def rule(*operands: Value, **attrs: Any) -> Value | None:
        ndim = max(x.ndim for x in operands)
        varying = [x for x in operands if not _same_for_all_rows(x, ndim)] if ndim else []
        if not varying or any(x.ndim != ndim for x in varying):
            return None
        if _all_repeated(*varying):
            return _once(op, *operands, **attrs)[0]
        if not all(x.op is MIXED and _mask(x) == _mask(varying[0]) for x in varying):
            return None
        mask = _mask(varying[0])
        sides = [x.inputs if x in varying else _taken(x, mask, 1 + x.ndim - ndim) for x in operands]
        shared, own = (op(*side, **attrs) for side in zip(*sides))
        return _mixed(shared, own, mask)

    return rule


for _op in PRIMITIVES.values():
    if isinstance(_op, Elementwise):
        hoist(_op)(_by_elements(_op))


@hoist(RESHAPE)
def reshape_first(x: Value, *, shape: Shape) -> Value | None:
    if x.op is REPEATED and (share := _per_candidate(shape, x.attrs["times"])):
        return _once(RESHAPE, x, shape=share)[0]
    fixed = [size for size in (*x.shape[1:], *shape[1:]) if isinstance(size, int) and size]
    if x.op is not MIXED or len(shape) < 2 or len(fixed) != x.ndim + len(shape) - 2:
        return None
    by_element = np.repeat(_mask(x), math.prod(map(int, x.shape[2:]))).reshape(int(shape[1]), -1)
    if shape[0] != x.shape[0] or (by_element != by_element[:, :1]).any():
        return None
    shared, own = (ops.reshape(side, (side.shape[0], -1, *shape[2:])) for side in x.inputs)
    return _mixed(shared, own, by_element[:, 0])


@hoist(BROADCAST)
def broadcast_first(x: Value, *, shape: Shape) -> Value | None:
    share = _per_candidate(shape, x.attrs["times"]) if x.op is REPEATED and x.ndim == len(shape) else None
    return _once(BROADCAST, x, shape=share)[0] if share else None


@hoist(REPEAT)
def repeat_first(x: Value, lengths: Value, *, total: Size | None) -> Value | None:
    share = _per_candidate((total,), x.attrs["times"]) if total and _all_repeated(x, lengths) else None
    return _once(REPEAT, x, lengths, total=share[0])[0] if share else None


@hoist(GATHER)
def gather_first(x: Value, ids: Value, *, axis: int) -> Value | None:
    if x.op is MIXED and axis == 1 and ids.ndim == 1 and ids.known is not None and ids.known.dtype != object:
        return _picked(x, ids.known) if np.isin(ids.known, range(int(x.shape[1]))).all() else None
    rows_from, other = (ids, x) if axis == 0 else (x, ids)
    if other.op in (REPEATED, MIXED):
        return None
    if rows_from.op is REPEATED:
        return _once(GATHER, x, ids, axis=axis)[0]
    if ids.op is MIXED:
        return _mixed(ops.gather(x, ids.inputs[0]), ops.gather(x, ids.inputs[1]), _mask(ids))
    return None


@hoist(SPLIT)
def split_each_side(x: Value, *, parts: Shape, axis: int) -> tuple[Value, ...] | None:
    if x.op is not MIXED or axis == 0 or not all(isinstance(part, int) for part in parts):
        return None
    if axis > 1:
        pieces = (ops.split(side, parts, axis) for side in x.inputs)
        return tuple(_mixed(shared, own, _mask(x)) for shared, own in zip(*pieces))
    bounds = itertools.pairwise(itertools.accumulate(map(int, parts), initial=0))
    return tuple(_picked(x, np.arange(start, stop)) for start, stop in bounds)


def _picked(x: Value, positions: Array) -> Value:
    """The given positions of a mixed value's axis 1."""
    mask = np.array(_mask(x))
    chosen, place = mask[positions], np.where(mask, np.cumsum(mask), np.cumsum(~mask))[positions] - 1

    def of_side(side: Value, places: Array) -> Value:
        start = int(places[0]) if len(places) else 0
        if np.array_equal(places, np.arange(start, start + len(places))):
            return ops.slice_axis(side, 1, start, start + len(places))
        return ops.gather(side, ops.constant(places), 1)

    shared, own = of_side(x.inputs[0], place[chosen]), of_side(x.inputs[1], place[~chosen])
    if not chosen.any():
        return own
    return REPEATED(shared, times=x.shape[0]) if chosen.all() else _mixed(shared, own, chosen)


@hoist(CONCAT)
def join_each_side(*parts: Value, axis: int) -> Value | None:
    if axis != 1 or not all(isinstance(part.shape[1], int) for part in parts):
        return None
    shared = [part.inputs[0] for part in parts if part.op is MIXED or _is_one_row(part)]
    own = [part.inputs[1] if part.op is MIXED else part for part in parts if not _is_one_row(part)]
    if not shared or not own:
        return None
    return _mixed(ops.concat(shared, 1), ops.concat(own, 1), itertools.chain(*map(_mask, parts)))


def _by_columns(op: Primitive) -> Rule:
    def rule(*columns: Value, **attrs: Any) -> Value | None:
        mask = [_is_one_row(column) for column in columns]
        if all(mask) or not any(mask):
            return None
        sides = []
        for chosen in (mask, [not shared for shared in mask]):
            own = {
                n: tuple(itertools.compress(a, chosen)) if isinstance(a, tuple) else a
                for n, a in attrs.items()
            }
            sides.append(op(*itertools.compress(columns, chosen), **own))
        return _mixed(sides[0].inputs[0], sides[1], mask)

    return rule


for _op in (HASH, LOOKUP):
    hoist(_op)(_by_columns(_op))


@hoist(REDUCE)
def reduce_each_side(x: Value, *, kind: str, axes: tuple[int, ...]) -> Value | None:
    if x.op is not MIXED or 0 in axes:
        return None
    if 1 not in axes:
        return _each_side(REDUCE, x, kind=kind, axes=axes)
    combine = {"sum": ops.add, "prod": ops.multiply, "max": ops.maximum, "min": ops.minimum}[kind]
    return combine(*(REDUCE(side, kind=kind, axes=axes) for side in x.inputs))


@hoist(MATMUL)
def multiply_each_side(a: Value, b: Value) -> Value | None:
    """The request's share of a first layer is one row, which then acts as a bias."""
    if _all_repeated(a, b) and a.ndim == b.ndim > 2:
        return _once(MATMUL, a, b)[0]
    if b.ndim != 2 or b.op in (REPEATED, MIXED) or a.op not in (REPEATED, MIXED):
        return None
    if a.op is REPEATED:
        return _once(MATMUL, a, b)[0]
    shared, own = a.inputs
    if a.ndim > 2:
        return _mixed(shared @ b, own @ b, _mask(a))
    for_shared, for_own = _taken(b, _mask(a), 0)
    return own @ for_own + shared @ for_shared


@hoist(ops.add)
def add_biases_first(a: Value, b: Value) -> Value | None:
    """The layer's bias joins the request's share, so that each candidate gets one addition."""
    if a.op is not ops.add or a.ndim != 2 or not _same_for_all_rows(b, 2) or a.inputs[0].op is not MATMUL:
        return None
    return a.inputs[0] + (a.inputs[1] + b) if _same_for_all_rows(a.inputs[1], 2) else None


@lower(REPEATED)
def build_repeated(x: Value, *, times: Size) -> Value:
    if x.shape[0] == 1:
        return ops.broadcast_to(x, (times, *x.shape[1:]))
    return ops.reshape(ops.broadcast_to(x, (times, *x.shape)), (times * x.shape[0], *x.shape[1:]))


@lower(MIXED)
def build_mixed(shared: Value, own: Value, *, mask: Mask) -> Value:
    runs = [(side, len(list(run))) for side, run in itertools.groupby(mask)]
    pieces = {
        side: iter(ops.split(x, [length for of, length in runs if of == side], 1))
        for side, x in ((True, shared), (False, own))
    }
    parts = [next(pieces[side]) for side, _ in runs]
    return ops.concat([ops.broadcast_to(part, (own.shape[0], *part.shape[1:])) for part in parts], 1)
