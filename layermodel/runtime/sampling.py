"""Working out values while a net is being traced, for Python operators, whose types only a call shows."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from layermodel.graph import Array, Graph, Value, current_graph
from layermodel.ops.primitives.python import samples_from
from layermodel.runtime.array import ArrayExecutable


def sampling(arrays: Mapping[str, Array]) -> AbstractContextManager[None]:
    """Let the trace in this block run what it has built so far on these inputs."""

    def sample(values: Sequence[Value]) -> list[Array] | None:
        graph, part = current_graph(), Graph()
        if any(value.name not in arrays for value in graph.inputs):  # the body of a loop or a branch
            return None
        part.inputs, part.nodes = graph.inputs, graph.nodes
        part.outputs = {str(position): value for position, value in enumerate(values)}
        part.prune()
        results = ArrayExecutable(part)([arrays[value.name] for value in graph.inputs])
        return None if results is None else list(results.values())

    return samples_from(sample)
