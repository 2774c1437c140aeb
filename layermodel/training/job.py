"""The steps of a `Trainer` that depend on whether it has the work to itself."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from layermodel.core import Net
from layermodel.data.background import ahead
from layermodel.graph import Array
from layermodel.model import LayerModelHelper
from layermodel.runtime.program import Program
from layermodel.training.bound_net import BoundNet
from layermodel.training.checkpoint import Checkpoint
from layermodel.training.distributed import is_shared
from layermodel.training.loop import Loop
from layermodel.training.progress import Progress
from layermodel.training.rows import Rows
from layermodel.training.warm_start import RowPairs, WarmStart, warm_start


class Job:
    """One process on its own. `distributed.job.SharedJob` is one of several."""

    def spread[In, Out](self, work: Callable[[In], Out], items: Iterable[In]) -> Iterator[Out]:
        """`map(work, items)`, for the steps of `prepare` that take each chunk of rows on its own."""
        return ahead(work, items)

    def initial(self, model: LayerModelHelper, init_net: Net, nets: Sequence[Net]) -> dict[str, Array]:
        """The parameters for `nets`, of which the first is the train net."""
        return dict(Program(init_net, executor="array").run(()))

    def bind(
        self,
        net: Net,
        keep: Sequence[str],
        rows: Rows,
        state: MutableMapping[str, Array],
        fixed: Collection[str],
        precision: str,
    ) -> BoundNet:
        return BoundNet(net, keep, rows.fields, state, fixed, precision)

    def checkpoint(self, course: dict[str, Any], progress: Progress, state: dict[str, Array]) -> Checkpoint:
        return Checkpoint(course, progress, state)

    def loop(self, **settings: Any) -> Loop:
        return Loop(**settings)

    def warm_start(
        self,
        state: MutableMapping[str, Array],
        learned: Collection[str],
        old: Mapping[str, Array],
        rows: Mapping[str, RowPairs],
    ) -> WarmStart:
        return warm_start(state, learned, old, rows)

    def whole(self, state: Mapping[str, Array], net: Net) -> Mapping[str, Array]:
        """The parameters, with all rows of those that the net reads."""
        return state

    def once(self, work: Callable[[], None]) -> None:
        """Do something that only one process should, such as saving."""
        work()


def current_job(device: str = "cpu") -> Job:
    if not is_shared():
        return Job()
    from layermodel.training.distributed.job import SharedJob

    return SharedJob(device)
