"""The compiled CPU executor."""

from layermodel.graph import Graph
from layermodel.runtime.array import ArrayExecutable


def build(graph: Graph, precision: str) -> ArrayExecutable:
    return ArrayExecutable(graph)
