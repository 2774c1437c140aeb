"""Rules that do row-wise work on a request's value before it is repeated for each candidate."""

from collections.abc import Iterable
from typing import Any

from layermodel.compiler.per_request.markers import (
    ELEMENTWISE,
    REPEATED,
    row_operands,
)
from layermodel.core.tracing import Tracer
from layermodel.core.wire import Message
from layermodel.graph import (
    Primitive,
    RuleSet,
    Shape,
    Size,
    Value,
    sizes,
)
from layermodel.graph.rewriting import Rule
from layermodel.ops.primitives.effects import REQUIRE
from layermodel.ops.primitives.indexing import GATHER
from layermodel.ops.primitives.reductions import ARGSORT, CUMSUM, MATMUL, REDUCE
from layermodel.ops.primitives.segments import REPEAT, SEGMENT_REDUCE
from layermodel.ops.primitives.shapes import BROADCAST, CONCAT, RESHAPE, SPLIT, TRANSPOSE
from layermodel.ops.primitives.strings import HASH, LOOKUP

# Each row's results depend on that row alone, which no rule could tell from their positions in the batch.
_BY_ROWS = {"ItemPositions", "KeepLast", "LengthsLastItems", "MergeIdLists"}

hoist = RuleSet()


def add_operator(tracer: Tracer, op: Message) -> None:
    """As `tracer.add`, but an operator on the request's lists is given the request's one row."""
    inputs = {name: tracer.blob(name) for name in op.input} if op.type in _BY_ROWS else {}
    if not inputs or not _all_repeated(*inputs.values()):
        tracer.add(op)
        return
    tracer.blobs |= {name: x.inputs[0] for name, x in inputs.items()}
    results = tracer.add(op)
    with tracer.graph.building():
        tracer.blobs |= inputs | dict(zip(op.output, _repeated(results, inputs[op.input[0]])))


def _repeated(results: Iterable[Value], like: Value) -> tuple[Value, ...]:
    return tuple(REPEATED(result, times=like.attrs["times"]) for result in results)


def _all_repeated(*values: Value) -> bool:
    return all(value.op is REPEATED for value in values)


def _once(op: Primitive, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
    """The operation on the request's own values, repeated afterwards."""
    results = op.outputs(*(x.inputs[0] if x.op is REPEATED else x for x in inputs), **attrs)
    return _repeated(results, next(x for x in inputs if x.op is REPEATED))


def _per_candidate(shape: Shape, times: Size) -> Shape | None:
    """One candidate's share of a shape whose first axis goes through the candidates in turn."""
    if not shape:
        return None
    share = (shape[0] // times, *shape[1:])
    return None if any(sizes.symbols(times) & sizes.symbols(size) for size in share) else share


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
        varying = row_operands(operands)
        return _once(op, *operands, **attrs)[0] if varying and _all_repeated(*varying) else None

    return rule


for _op in ELEMENTWISE:
    hoist(_op)(_by_elements(_op))


@hoist(RESHAPE)
def reshape_first(x: Value, *, shape: Shape) -> Value | None:
    share = _per_candidate(shape, x.attrs["times"]) if x.op is REPEATED else None
    return _once(RESHAPE, x, shape=share)[0] if share else None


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
    rows_from, other = (ids, x) if axis == 0 else (x, ids)
    return (
        _once(GATHER, x, ids, axis=axis)[0] if rows_from.op is REPEATED and other.op is not REPEATED else None
    )


@hoist(MATMUL)
def multiply_first(a: Value, b: Value) -> Value | None:
    by_weights = a.op is REPEATED and b.ndim == 2 and b.op is not REPEATED
    by_rows = _all_repeated(a, b) and a.ndim == b.ndim > 2
    return _once(MATMUL, a, b)[0] if by_weights or by_rows else None
