"""Runs one process's stages and the rounds between them. A refusal anywhere is a refusal everywhere."""

from collections.abc import Callable, Collection, Sequence
from typing import NoReturn

import numpy as np

from layermodel.compiler.collectives.stages import cut
from layermodel.compiler.simplify import simplify
from layermodel.errors import DataError, LayerModelError
from layermodel.graph import Array, Graph, Value
from layermodel.runtime.array import ArrayExecutable, Known, accepts
from layermodel.runtime.program import Executable, Results
from layermodel.training.distributed.cluster import Cluster, described, restored
from layermodel.training.distributed.posts import open_posts
from layermodel.training.distributed.rounds import Round


class SharedStep:
    """Call it on every process at once, with one array per input of the graph that `distribute` gave."""

    def __init__(
        self, graph: Graph, private: Collection[str], cluster: Cluster, build: Callable[[Graph], Executable]
    ) -> None:
        self._graph, self._cluster = graph, cluster
        self.stages = cut(graph, private)
        self._executables: list[Executable] = [
            build(simplify(stage.graph)) if stage.graph.nodes or stage.graph.outputs else lambda arrays: {}
            for stage in self.stages
        ]
        new_post = open_posts(cluster)
        self._rounds = [Round(stage.collectives, cluster, new_post) for stage in self.stages[:-1]]

    def __call__(self, arrays: Sequence[Array]) -> Results:
        values = dict(zip(self._graph.inputs, arrays))
        for number, exchange in enumerate(self._rounds):
            if self._run_stage(number, values) is None:
                exchange.refuse()
                self._refuse(number, values)
            if not exchange.run(values):
                self._refuse(None, values)
        results = self._run_stage(len(self._rounds), values)
        if results is None:
            self._refuse(len(self._rounds), values)
        return results

    def _run_stage(self, number: int, values: dict[Value, Array]) -> Results | None:
        graph = self.stages[number].graph
        try:
            results = self._executables[number](tuple([values[value] for value in graph.inputs]))
        except LayerModelError:
            return None
        if results is not None:
            values.update((value, results[name]) for name, value in graph.outputs.items())
        return results

    def _refuse(self, failed: int | None, values: dict[Value, Array]) -> NoReturn:
        """All raise one error. A NaN reaches every process, so it is that of the first to have sent one."""
        own = None
        if failed is not None:
            own = [self._first_to_send_nan(failed, values), self._cluster.rank, *self._fault(failed, values)]
        _, rank, *error = min(filter(None, self._cluster.share(own)))
        raise restored(error, f"In process {rank}'s share of the batch: ")

    def _first_to_send_nan(self, failed: int, values: dict[Value, Array]) -> int:
        for number, stage in enumerate(self.stages[:failed]):
            sent = (values[node.inputs[0]] for node in stage.collectives)
            if any(array.dtype.kind == "f" and not np.isfinite(array).all() for array in sent):
                return number
        return failed

    def _fault(self, failed: int, values: dict[Value, Array]) -> list[str]:
        """Repeat the stages so far as one graph, with what was received as given, to trace the fault back."""
        ran = {node for stage in self.stages[: failed + 1] for node in stage.graph.nodes}
        received = [x for stage in self.stages[:failed] for node in stage.collectives for x in node.outputs]
        replay, known = Graph(), Known()
        replay.inputs = [*self._graph.inputs, *(value for value in received if value in values)]
        replay.nodes = [node for node in self._graph.nodes if node in ran]
        arrays = [np.asarray(values[value]) for value in replay.inputs]
        try:
            if not accepts(replay, arrays, known):
                raise DataError("Fields that the model combines row by row have different numbers of rows.")
            ArrayExecutable(replay).run(arrays, known, write=False)
        except LayerModelError as error:
            return described(error)
        return described(DataError("A check failed, so nothing was updated."))
