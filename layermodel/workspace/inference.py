"""Working out the shapes and types of blobs without running their nets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from layermodel.core import Net
from layermodel.core.tracing import trace
from layermodel.core.wire import Message, input_names
from layermodel.graph import Array, Type, sizes
from layermodel.graph.dataflow import ancestors
from layermodel.ops.data_types import DataType, data_type_for_dtype
from layermodel.ops.primitives.sources import NeedsContents
from layermodel.workspace.store import Workspace, as_net


def infer_shapes_and_types(
    store: Workspace, nets: Iterable[Net | Message], blob_dimensions: Mapping[Any, Sequence[int]]
) -> tuple[dict[str, list[int]], dict[str, DataType]]:
    given = {str(name): shape for name, shape in blob_dimensions.items()}
    types: dict[str, Type] = {}
    at_hand = set(store.blob_names()) - set(given)
    for net in map(as_net, nets):
        proto, record = (net.Proto(), net.input_record()) if isinstance(net, Net) else (net, None)
        leaves = [] if record is None else record.all_scalars()
        declared = {str(leaf()): leaf.dtype for leaf in leaves if leaf.dtype != np.void}
        for name in input_names(proto):
            if name in given and name not in types:
                fallback = declared[name].base if name in declared else np.float32
                types[name] = Type(
                    store.view_blob(name).dtype if store.has_blob(name) else fallback, given[name]
                )
            elif name not in types:
                types[name] = Type(store.view_blob(name).dtype, store.view_blob(name).shape)
        types |= _output_types(store, proto, types, at_hand)
        at_hand -= {name for op in proto.op for name in op.output}
    fixed = {name: type.shape for name, type in types.items() if not any(map(sizes.symbols, type.shape))}
    shapes = {name: [int(size) for size in shape] for name, shape in fixed.items()}
    return shapes, {name: data_type_for_dtype(type.dtype) for name, type in types.items()}


def _output_types(
    store: Workspace, net: Message, types: Mapping[str, Type], at_hand: set[str]
) -> dict[str, Type]:
    """A shape may be given as a blob, so the contents of those `at_hand` are looked up where needed."""
    constants: dict[str, Array] = {}
    while True:
        try:
            graph = trace(net, types, [name for op in net.op for name in op.output], constants)
            return {name: value.type for name, value in graph.outputs.items()}
        except NeedsContents as need:
            sources = {value.name for value in ancestors(need.value) if value.node is None} & at_hand
            if not sources:
                raise
            constants |= {name: store.view_blob(name) for name in sources}
