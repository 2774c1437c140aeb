"""Variables and lookup tables, which TensorFlow fills by running nodes before the first request."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np

from layermodel.errors import FormatError
from layermodel.graph import Array
from layermodel.graph.types import STRING
from layermodel.interop.tensorflow.messages import dtype_of, text_of
from layermodel.interop.tensorflow.nodes import Graph, Node, all_sources
from layermodel.interop.tensorflow.variables import Variables

_VARIABLES = {"VarHandleOp", "Variable", "VariableV2"}
_ASSIGNMENTS = {"Assign", "AssignVariableOp"}
_FROM_TENSORS = {"InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2"}
_FROM_FILE = {"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"}
_FINDS = {"LookupTableFind", "LookupTableFindV2"}
_SIZES = {"LookupTableSize", "LookupTableSizeV2"}
_LINE_NUMBER, _WHOLE_LINE = -1, -2


def restore(graph: Graph, restore_op: str, variables: Variables) -> list[Node]:
    """Turn the variables that `restore_op` would fill into constants. Gives the nodes that it would run."""
    nodes = list(graph.in_order([restore_op], all_sources))
    for node in nodes:
        if node.op == "RestoreV2":
            names, parts = (_strings(graph, node, tensor) for tensor in node.expect_inputs(3)[1:])
            stored = [partial(variables.read, name, part) for name, part in zip(names, parts)]
            node.op, node.attrs = "IdentityN", {}
            node.inputs = [graph.new(f"{node.name}/stored", "Const", value=read).output() for read in stored]
    values = {}
    for node in nodes:
        if node.op in _ASSIGNMENTS:
            variable, source = (_source(graph, tensor) for tensor in node.expect_inputs(2))
            values[_resource_key(variable)] = source.value
    for node in graph.nodes.values():
        if node.op in _VARIABLES and (value := values.get(_resource_key(node))):
            node.value = value
    return nodes


def bind_tables(graph: Graph, restoring: list[Node], assets: Mapping[str, Callable[[], Path]]) -> None:
    """Give each lookup the keys and values of its table, in place of the table. `assets` are by node."""
    files: dict[str, Callable[[], Path]] = dict(assets)
    for node in graph.nodes.values():
        if node.op in _VARIABLES and node.value is None:
            node.problem = "a variable without a stored value: freeze the graph, or load its SavedModel"
        elif assets and node.op in _ASSIGNMENTS:  # TensorFlow 2 keeps an asset's path in a variable
            variable, source = (_source(graph, tensor).name for tensor in node.expect_inputs(2))
            files |= {variable: assets[source]} if source in assets else {}
    fillers = {
        _resource_key(_source(graph, node.inputs[0])): node
        for node in (*graph.nodes.values(), *restoring)
        if (node.op in _FROM_TENSORS or node.op in _FROM_FILE) and node.inputs
    }

    @cache
    def contents(table: Node) -> list[str]:
        filler = fillers.get(_resource_key(table))
        if filler is None or "Dense" in table.op:  # a dense table is stored with its empty slots
            return []
        if filler.op in _FROM_TENSORS:
            return [graph.origin(tensor) for tensor in filler.expect_inputs(3)[1:]]
        file = files.get(_source(graph, filler.expect_inputs(2)[1]).name)
        if file is None:
            return []
        readers = {side: cache(partial(_column, file, filler, table, side)) for side in ("key", "value")}
        return [
            graph.new(f"{table.name}/{side}s", "Const", value=read).output() for side, read in readers.items()
        ]

    for node in list(graph.nodes.values()):
        if (node.op in _FINDS or node.op in _SIZES) and node.inputs:
            table, *others = node.inputs
            filled = contents(_source(graph, table))
            node.inputs, node.after = [*filled, *others], [*node.after, table]
            node.problem = "" if filled else "a table whose contents the model's own files do not hold"


def _source(graph: Graph, tensor: str) -> Node:
    return graph.producer(graph.origin(tensor))


def _resource_key(node: Node) -> tuple[str, str]:
    """Nodes that name the same resource share it."""
    return node.attr("container", "s", ""), node.attr("shared_name", "s", "") or node.name


def _strings(graph: Graph, reader: Node, tensor: str) -> list[str]:
    value = _source(graph, tensor).value
    if value is None or value().dtype != STRING:
        raise reader.damaged(f"{tensor!r} is no constant list of names")
    return list(value().flat)


def _column(file: Callable[[], Path], filler: Node, table: Node, side: str) -> Array:
    """The keys or the values in a vocabulary file. As in TensorFlow, a key is its exact bytes."""
    lines = text_of(file().read_bytes()).replace("\r", "").removesuffix("\n").split("\n")
    index, dtype = filler.attr(f"{side}_index", "i"), dtype_of(table.attr(f"{side}_dtype", "type"))
    count = filler.attr("vocab_size", "i", -1)
    if count > len(lines):
        raise FormatError(f"{file()} has {len(lines)} lines, but the model expects {count}.")
    lines = lines[:count] if count >= 0 else lines
    if index == _LINE_NUMBER:
        return (np.arange(len(lines)) + filler.attr("offset", "i", 0)).astype(dtype)
    try:
        if index != _WHOLE_LINE:
            lines = [line.split(filler.attr("delimiter", "s", "\t"))[index] for line in lines]
        return np.array(lines, dtype)
    except (IndexError, OverflowError, ValueError) as error:
        raise FormatError(
            f"{file()} is damaged: not every line has a {side} of type {dtype} ({error})."
        ) from None
