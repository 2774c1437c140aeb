"""The single-assignment dataflow graph, its types, and rewriting."""

from layermodel.graph.dataflow import PRIMITIVES, Graph, Node, Origin, Primitive, Value, current_graph
from layermodel.graph.rewriting import RuleSet, rebuild
from layermodel.graph.sizes import Dim, Shape, Size, Symbol
from layermodel.graph.types import Array, Type

__all__ = [
    "PRIMITIVES",
    "Array",
    "Dim",
    "Graph",
    "Node",
    "Origin",
    "Primitive",
    "RuleSet",
    "Shape",
    "Size",
    "Symbol",
    "Type",
    "Value",
    "current_graph",
    "rebuild",
]
