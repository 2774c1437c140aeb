"""Nets as graphs of operators and tensors, to search and edit."""

from layermodel.nomnigraph.module import NNModule
from layermodel.nomnigraph.nodes import Annotation, Edge, NeuralNetData, NeuralNetOperator, NodeRef
from layermodel.nomnigraph.patterns import Graph, NNMatchGraph, NNSubgraph, render
from layermodel.nomnigraph.transformations import transpose_network

Data, Operator = NeuralNetData, NeuralNetOperator

__all__ = [
    "Annotation",
    "Data",
    "Edge",
    "Graph",
    "NNMatchGraph",
    "NNModule",
    "NNSubgraph",
    "NeuralNetData",
    "NeuralNetOperator",
    "NodeRef",
    "Operator",
    "render",
    "transpose_network",
]
