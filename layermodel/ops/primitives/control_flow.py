"""Branches and loops. A body is a graph whose last inputs are the outer values that it reads."""

import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from layermodel.errors import DataError, ModelError
from layermodel.graph import Array, Graph, Primitive, Size, Symbol, Type, Value, current_graph, sizes
from layermodel.ops.primitives import shapes
from layermodel.ops.primitives.base import Grads, Namespace, register
from layermodel.ops.primitives.elementwise import as_value
from layermodel.ops.primitives.random import RANDOM
from layermodel.ops.primitives.sources import NeedsContents, constant

Body = Callable[..., Sequence[Value]]
Run = Callable[..., list[Array]]

UNROLL_LIMIT = 256  # a loop known to take no more steps is written out, so it compiles and has a gradient
_copies: ContextVar[int] = ContextVar("copies", default=1)  # that the enclosing loops make of a body


def _no_gradient(*values: Any, **attrs: Any) -> Grads:
    raise ModelError(
        "Gradients do not pass through a branch that depends on the data, nor through a loop whose number "
        f"of steps varies or is above {UNROLL_LIMIT}. Freeze that part of the model, or fix the sizes."
    )


class If(Primitive):
    gradient = staticmethod(_no_gradient)

    @staticmethod
    def infer(*inputs: Type, bodies: tuple[Graph, Graph], types: tuple[Type, ...]) -> tuple[Type, ...]:
        return types

    @staticmethod
    def compute(xp: Namespace, condition: Array, *outer: Array, bodies: tuple[Run, Run], types: Any) -> Any:
        return tuple(bodies[not bool(condition)](*outer))

    def fold(self, *known: Array, **attrs: Any) -> None:
        return None


class Loop(Primitive):
    """The body takes the step's number and the carried values, of which the first says whether to go on.

    It gives the carried values, and then values that are stacked. `empty` are their shapes after no step.
    """

    gradient = staticmethod(_no_gradient)

    @staticmethod
    def infer(*inputs: Type, types: tuple[Type, ...], **attrs: Any) -> tuple[Type, ...]:
        return types

    @staticmethod
    def compute(
        xp: Namespace, limit: Array, *inputs: Array, body: Run, types: tuple[Type, ...], empty: Any
    ) -> tuple[Array, ...]:
        count = len(types) - len(empty)
        carried, outer, steps = list(inputs[:count]), inputs[count:], []
        for step in range(int(limit)):
            if not bool(carried[0]):
                break
            results = body(xp.asarray(step, dtype=xp.int64), *carried, *outer)
            carried = results[:count]
            steps.append(results[count:])
        if not steps:
            nothing = (xp.asarray(np.zeros(shape, t.dtype)) for shape, t in zip(empty, types[count:]))
            return (*carried, *nothing)
        if len({tuple(tuple(x.shape) for x in results) for results in steps}) > 1:
            raise DataError("A loop's steps give results of different shapes, which cannot be stacked.")
        return (*carried, *(xp.stack(parts) for parts in zip(*steps)))

    def fold(self, *known: Array, **attrs: Any) -> None:
        return None


IF, LOOP = register(If), register(Loop)


def branch(condition: Value, if_true: Body, if_false: Body) -> Sequence[Value]:
    """The results of one of two functions without arguments. Only that one runs."""
    condition = shapes.reshape(condition, ())
    if condition.known is not None:
        return if_true() if condition.known else if_false()
    first_inner = _next_serial()
    # Where the side that is not taken does not fit, the net is traced for the condition that it meets.
    try:
        bodies = _traced(if_true, []), _traced(if_false, [])
    except DataError as error:
        raise NeedsContents(condition) from error
    types = []
    for a, b in zip(*(body.outputs.values() for body in bodies), strict=True):
        if (a.dtype, a.ndim) != (b.dtype, b.ndim):
            raise NeedsContents(condition)
        shape = [n if n == m and _is_outer(n, first_inner) else _unknown() for n, m in zip(a.shape, b.shape)]
        types.append(Type(a.dtype, shape))
    return IF.outputs(condition, *_close(*bodies), bodies=bodies, types=tuple(types))


def loop(body: Body, limit: Value | Size, go_on: Value, carried: Sequence[Value]) -> Sequence[Value]:
    """Repeat `go_on, *carried, *results = body(step, go_on, *carried)` while `go_on`, at most `limit` times.

    Gives the last carried values, and then each of the results with the steps as a new first axis.
    """

    def step(number: Value, *state: Value) -> list[Value]:
        more, *rest = body(number, *state)
        return [shapes.reshape(more, ()), *rest]

    if isinstance(limit, Value):
        limit = shapes.reshape(limit, ())
        limit = limit if limit.known is None else limit.known.item()
    state = [shapes.reshape(go_on, ()), *carried]
    unrolled = None
    if isinstance(limit, int) and limit * _copies.get() <= UNROLL_LIMIT:
        token = _copies.set(limit * _copies.get())
        try:
            unrolled = _unrolled(step, limit, state)
        finally:
            _copies.reset(token)
    return (unrolled or _rolled(step, limit, state))[1:]


def _unrolled(body: Body, limit: int, state: list[Value]) -> list[Value] | None:
    count, steps = len(state), []
    for number in range(limit):
        if state[0].known is None:
            return None
        if not state[0].known:
            break
        results = body(constant(number, np.int64), *state)
        state = list(results[:count])
        steps.append(results[count:])
    return [*state, *map(_stacked, zip(*steps))] if steps else None


def _stacked(parts: Sequence[Value]) -> Value:
    """Kernels need the batch axis first, and the transposition often cancels against a later one."""
    return shapes.move_axis(shapes.stack(parts, min(parts[0].ndim, 1)), min(parts[0].ndim, 1), 0)


def _rolled(body: Body, limit: Value | Size, state: list[Value]) -> list[Value]:
    count, first_inner = len(state), _next_serial()
    types = [x.type for x in state]
    while True:  # sizes that a step changes are made free, until no more change
        graph = _traced(body, [Type(np.int64, ()), *types])
        outputs = list(graph.outputs.values())
        state = [_empty_like(x, after) for x, after in zip(state, outputs)]
        wider = [_widened(*types, first_inner) for types in zip(state, types, outputs)]
        if wider == types:
            break
        types = wider
    if any(node.op is RANDOM for node in graph.nodes):
        raise ModelError("A loop whose number of steps varies cannot draw random numbers.")

    def outside(x: Value | Type, otherwise: Callable[[], Size] = _unknown) -> list[Size]:
        return [size if _is_outer(size, first_inner) else otherwise() for size in x.shape]

    never_stops = _is_true(state[0]) and (outputs[0] is graph.inputs[1] or _is_true(outputs[0]))
    steps = sizes.maximum(limit, 0) if isinstance(limit, int) else limit
    steps = steps if never_stops and not isinstance(steps, Value) else sizes.unknown("steps")
    types = [Type(x.dtype, outside(x)) for x in types]
    types += [Type(x.dtype, [steps, *outside(x)]) for x in outputs[count:]]
    empty = tuple((0, *outside(x, int)) for x in outputs[count:])
    inputs = [as_value(limit, np.int64), *state, *_close(graph)]
    return list(LOOP.outputs(*inputs, body=graph, types=tuple(types), empty=empty))


def _is_true(x: Value) -> bool:
    return x.known is not None and bool(x.known)


def _empty_like(start: Value, after: Value) -> Value:
    """A list that starts empty gets its type from what a step adds."""
    if start.shape == (0,) and (start.dtype, start.ndim) != (after.dtype, after.ndim):
        return shapes.full((0, *after.shape[1:]), 0, after.dtype)
    return start


def _widened(start: Value, before: Type, after: Value, first_inner: int) -> Type:
    if (start.dtype, start.ndim) != (after.dtype, after.ndim):
        raise DataError(f"A loop turns {start.type} into {after.type}. Type and rank must stay the same.")
    shape = before.shape if before.ndim == start.ndim else start.shape
    pairs = zip(shape, after.shape)
    return Type(start.dtype, [_unknown() if n != m and _is_outer(n, first_inner) else n for n, m in pairs])


def _traced(function: Body, types: Sequence[Type]) -> Graph:
    graph = Graph()
    graph.origin = current_graph().origin
    with graph.building():
        results = function(*(graph.add_input("", type) for type in types))
    graph.outputs = {str(position): value for position, value in enumerate(results)}
    graph.prune()
    return graph


def _close(*bodies: Graph) -> list[Value]:
    """Make the outer values that any of the bodies reads further inputs of each."""
    outer: dict[Value, None] = {}
    for body in bodies:
        own = {*body.inputs, *(value for node in body.nodes for value in node.outputs)}
        read = itertools.chain(*(node.inputs for node in body.nodes), body.outputs.values())
        outer.update((value, None) for value in read if value not in own)
    for body in bodies:
        body.inputs += outer
    return list(outer)


def _next_serial() -> int:
    return Symbol("").serial


def _is_outer(size: Size, first_inner: int) -> bool:
    return all(symbol.serial < first_inner for symbol in sizes.symbols(size))


def _unknown() -> Size:
    return sizes.unknown("varying")
