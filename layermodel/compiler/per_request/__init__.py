"""Tracing a net for one request and many candidates, so that the request's side is computed once.

Two markers stand for values that are never built unless something needs them whole. `Repeated` is one
request's value, once per candidate. `Mixed` has some positions of axis 1 from the request and the others
from each candidate. Rules move row-wise work in front of the markers, and a last pass replaces those left.
"""

from collections.abc import Collection, Iterable, Mapping

from layermodel import ops
from layermodel.compiler.per_request import low_rank, mixed, products, repeated
from layermodel.compiler.per_request.markers import REPEATED, lower
from layermodel.compiler.simplify import rewrite, simplify
from layermodel.core.tracing import Tracer
from layermodel.core.wire import Message
from layermodel.errors import DataError, ModelError
from layermodel.graph import Array, Graph, RuleSet, Size, Type, Value, rebuild, sizes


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
    graph = rebuild(Graph(), RuleSet(repeated.hoist, rewrite))  # rewrites each node as it is traced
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
        repeated.add_operator(tracer, op)
    graph.outputs = {name: tracer.blob(name) for name in outputs}
    rules = RuleSet(repeated.hoist, mixed.hoist, products.hoist, low_rank.hoist, rewrite)
    return rebuild(rebuild(simplify(graph), rules), lower)
