"""Turns each group of fused nodes into kernel calls."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from layermodel.compiler import native_ops
from layermodel.compiler.fusion import REDUCTIONS, Group, fuse, loop_shape
from layermodel.compiler.native_ops import CHECK, GROUP_IDS, POOL, POSITION
from layermodel.compiler.schedule import Access, Argument, Call
from layermodel.compiler.segments import VIEWS
from layermodel.compiler.simplify import number
from layermodel.compiler.views import Buffer, View, allocate, constant_view, counter
from layermodel.graph import Graph, Node, Size, Type, Value
from layermodel.ops.primitives.effects import ASSIGN, ASSIGN_ROWS, WRITES
from layermodel.ops.primitives.elementwise import CAST
from layermodel.ops.primitives.indexing import GATHER, SCATTER_ADD
from layermodel.ops.primitives.shapes import CONCAT
from layermodel.runtime.cpu import product_calls
from layermodel.runtime.cpu.kernels import ragged
from layermodel.runtime.cpu.loop_calls import BodyBuilder, loop_call, reduction_call
from layermodel.runtime.cpu.storage import Storage

# Only these are compiled in. Other constants are read from memory, so that more layers share a kernel.
_COMMON_NUMBERS = frozenset({*range(-1, 257), 0.5, np.inf, -np.inf})

ProductCall = Callable[[Storage, Node, BodyBuilder], Call]


def lower(
    graph: Graph,
    fits_epilogue: Callable[[Node, Group], bool] = product_calls.fits_epilogue,
    product_call: ProductCall = product_calls.product_call,
    layout: type[Storage] = Storage,
) -> Storage:
    """Matrix products are left to the two functions, since each device and precision has its own way."""
    storage = layout(graph)
    groups = fuse(graph, fits_epilogue)
    for group in groups:
        last = group.nodes[-1]
        storage.origin = (group.product or last).origin
        if group.writes_state:
            continue
        if last.op in VIEWS or last.op is CONCAT:
            storage.add_views(last)
        elif last.op in native_ops.PRODUCTS:
            _lower_loop(storage, Group([], list(last.outputs), last), product_call)
        elif last.op in REDUCTIONS:
            _lower_reduction(storage, group)
        elif last.op is SCATTER_ADD:
            _lower_scatter(storage, last)
        elif loop_shape(last) is not None:
            _lower_loop(storage, group, product_call)
        else:
            _lower_index(storage, last)
    for name, value in graph.outputs.items():
        storage.copy(storage.views[value], storage.outputs[name])
    _lower_writes(storage, [group for group in groups if group.writes_state])
    return storage


def _add_steps(
    builder: BodyBuilder, nodes: Sequence[Node], views: dict[Value, View], steps: dict[Value, int]
) -> None:
    """Add the nodes' maths to the body. Afterwards `steps` has each value that they read or make."""
    for node in nodes:
        for value in (
            node.inputs[-1:] if node.op in WRITES else node.inputs[:1] if node.op is POOL else node.inputs
        ):
            if value not in steps:
                common = number(value) in _COMMON_NUMBERS and value.dtype != np.float16
                steps[value] = (
                    builder.step("constant", value.dtype, detail=number(value))
                    if common
                    else builder.load(views[value])
                )
        if node.op is CHECK:
            builder.step("check", node.inputs[0].dtype, steps[node.inputs[0]])
        elif node.op not in (*WRITES, *REDUCTIONS):
            name = "cast" if node.op is CAST else node.op.name
            steps[node.outputs[0]] = builder.step(
                name, node.outputs[0].dtype, *(steps[v] for v in node.inputs)
            )


def _lower_loop(storage: Storage, group: Group, product_call: ProductCall) -> None:
    product = group.product
    builder = BodyBuilder(product.outputs[0].shape if product else loop_shape(group.nodes[0]) or ())
    steps = {product.outputs[0]: builder.step("product", product.outputs[0].dtype)} if product else {}
    _add_steps(builder, group.nodes, storage.views, steps)
    for value in group.results:
        builder.store(storage.destination(value), steps[value])
    call = product_call(storage, product, builder) if product else loop_call(builder, storage.origin)
    storage.add(call, *group.results)


def _lower_reduction(storage: Storage, group: Group) -> None:
    node = group.nodes[-1]
    source, out = node.inputs[0], node.outputs[0]
    reduced = (0,) if node.op is POOL else node.attrs["axes"]
    order = [*(axis for axis in range(source.ndim) if axis not in reduced), *reduced]
    # The loop's first axis is its rows: the pooled rows, the first kept axis, or else a single one.
    rows = out.shape[:1] if node.op is POOL else () if out.ndim else (1,)
    shape = (*rows, *(source.shape[axis] for axis in order))
    builder = BodyBuilder(shape, lambda view: view.broadcast(source.shape).transposed(order).broadcast(shape))
    steps: dict[Value, int] = {}
    _add_steps(builder, group.nodes, storage.views, steps)
    offsets = storage.contiguous(node.inputs[1]) if node.op is POOL else None
    dest = storage.destination(out)
    storage.add(
        reduction_call(
            builder, storage.origin, node.attrs["kind"], steps[source], dest, len(reduced), offsets
        ),
        out,
    )


def _lower_scatter(storage: Storage, node: Node) -> None:
    (x, ids), out, axis = node.inputs, node.outputs[0], node.attrs["axis"]
    zeros = storage.copy(constant_view(np.zeros((), out.dtype)), storage.destination(out))
    builder = BodyBuilder(x.shape if axis else (1, *x.shape))  # rows may collide, so one task takes them all
    dest = zeros.gathered(axis, storage.views[ids], storage.is_proven(ids, out.shape[axis]))
    builder.store(dest, builder.load(storage.views[x]), "add_to")
    storage.add(loop_call(builder, storage.origin), out)


def _lower_index(storage: Storage, node: Node) -> None:
    source, out = node.inputs[0], node.outputs[0]
    count, dtype = source.shape[0], source.dtype.name
    dests = [storage.destination(value) for value in node.outputs]
    kernel: Hashable
    numbers: list[Size]
    if node.op is native_ops.OFFSETS:
        kernel, numbers, cost = ragged.Offsets(dtype), [count, node.attrs["total"]], 2 * count
    elif node.op is native_ops.ITEM_ROWS:
        kernel, numbers, cost = ragged.ItemRows(), [count - 1], 3 * count
        storage.id_limits[out] = count - 1
    elif node.op is GROUP_IDS:
        limits = [
            user.inputs[0].shape[user.attrs.get("axis", 0)]
            for user in storage.users[out]
            if user.op in (GATHER, ASSIGN_ROWS) and user.inputs[1] is out
        ]
        limit = min((size for size in limits if isinstance(size, int)), default=None)
        kernel, numbers, cost = ragged.GroupIds(dtype, limit is not None), [count, limit or 0], 16 * count
        dests.insert(0, allocate(Type(POSITION, [ragged.SLOTS_PER_ID * count + 2])))
        storage.id_limits |= {node.outputs[2]: count} | ({} if limit is None else {out: limit})
    else:
        kernel, numbers, cost = ragged.RunningTotal(dtype), [count], 2 * count
    view = storage.contiguous(source)
    arguments = [
        *(Argument(None, size) for size in numbers),
        *(Argument(v.buffer, v.offset) for v in (view, *dests)),
    ]
    call = Call(kernel, 1, arguments, [Access(view)], [Access(dest) for dest in dests], cost, storage.origin)
    call.may_fail = node.op in (native_ops.OFFSETS, GROUP_IDS)
    call.measures = out.shape[0] if node.op is GROUP_IDS else None
    storage.add(call, *node.outputs)


def _lower_writes(storage: Storage, groups: list[Group]) -> None:
    """A loop may read state in place only where it writes it. What else it reads of state is copied first."""
    times_written = Counter(
        storage.views[n.inputs[0]].buffer for g in groups for n in g.nodes if n.op in WRITES
    )
    calls = []
    for group in groups:
        storage.origin = group.nodes[-1].origin
        targets = {
            node: _write_target(storage, node, times_written) for node in group.nodes if node.op in WRITES
        }
        in_place = [
            view for view, one_to_one in targets.values() if one_to_one and times_written[view.buffer] == 1
        ]
        views = {}
        for value in {
            value: None
            for node in group.nodes
            for value in (node.inputs[-1:] if node.op in WRITES else node.inputs)
        }:
            if view := storage.views.get(value):
                safe = view in in_place or _is_settled(view, times_written)
                views[value] = view if safe else storage.copy(view, allocate(value.type))
        builder, steps = BodyBuilder(loop_shape(group.nodes[0]) or ()), dict[Value, int]()
        _add_steps(builder, group.nodes, views, steps)
        for node, (view, one_to_one) in targets.items():
            builder.store(view, steps[node.inputs[-1]], one_to_one=one_to_one)
        calls.append(replace(loop_call(builder, storage.origin), writes_state=True))
    storage.calls += calls


def _is_settled(view: View, written: Counter[Buffer | None]) -> bool:
    """Whether reading the view can neither fail nor see a write."""
    return all(part.buffer not in written and all(x.proven for x in part.lookups) for part in view.parts())


def _write_target(storage: Storage, node: Node, written: Counter[Buffer | None]) -> tuple[View, bool]:
    """The elements that a node writes, and whether no two of them are the same."""
    state = storage.views[node.inputs[0]]
    if node.op is ASSIGN:
        return state, True
    ids = node.inputs[1]
    view, rows = storage.views[ids], state.shape[0]
    if not (storage.is_proven(ids, rows) and _is_settled(view, written)):
        checked = counter(0, (rows,), (1,)).gathered(0, view, proven=False)
        view = storage.copy(checked, allocate(Type(np.int64, ids.shape)))
    return state.gathered(0, view, proven=True), ids.op is GROUP_IDS and ids.index == 0
