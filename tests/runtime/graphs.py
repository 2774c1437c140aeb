"""Compiles a function of values, with each input's first axis left symbolic."""

from layermodel.compiler.simplify import simplify
from layermodel.graph import Graph, Type, sizes
from layermodel.runtime.array import ArrayExecutable
from layermodel.runtime.cpu.executable import CompiledExecutable


def executables(function, *arrays, fixed=(), precision="float32"):
    """The compiled and the array executable. Inputs at the positions `fixed` keep their shape."""
    graph = Graph()
    for i, array in enumerate(arrays):
        rows = len(array) if i in fixed else sizes.unknown(f"rows{i}", len(array))
        graph.add_input(f"x{i}", Type(array.dtype, (rows, *array.shape[1:])))
    with graph.building():
        result = function(*graph.inputs)
    graph.outputs = {
        str(i): value for i, value in enumerate(result if isinstance(result, list) else [result])
    }
    graph = simplify(graph)
    return CompiledExecutable(graph, precision), ArrayExecutable(graph)


def both(function, *arrays, **options):
    """Pairs of results: from kernels alone, and from array code."""
    compiled, reference = executables(function, *arrays, **options)
    assert compiled.array_nodes == []
    return list(zip(compiled.run_kernels(arrays).values(), reference(arrays).values(), strict=True))
