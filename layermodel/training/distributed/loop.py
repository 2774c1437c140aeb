"""The training loop on several processes. What depends on a clock, a signal or a callback is agreed on."""

import time
from dataclasses import dataclass, field

from layermodel.training.callbacks import ProgressBar, TensorBoard
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.loop import TICK_SECONDS, Loop


@dataclass
class SharedLoop(Loop):
    """Losses and metrics are equal everywhere, so checks and early stopping need nothing further."""

    cluster: Cluster = field(kw_only=True)

    def __post_init__(self) -> None:
        if self.cluster.rank:
            self.callbacks = [x for x in self.callbacks if not isinstance(x, ProgressBar | TensorBoard)]
        self._last_tick, self._tick_step = (time.monotonic(), self.now.progress.step), 0

    def _tick_is_due(self) -> bool:
        return self.now.progress.step >= self._tick_step

    def _decide(self) -> tuple[bool, bool]:
        """Also fixes the step of the next tick, by the pace since the last one."""
        progress, now, (then, step) = self.now.progress, time.monotonic(), self._last_tick
        steps = min(TICK_SECONDS, self._save_at - now) * (progress.step - step) / max(now - then, 1e-6)
        save, interrupt, stop, paces = zip(
            *self.cluster.share([*super()._decide(), bool(progress.stopped), steps])
        )
        self._last_tick, self._tick_step = (now, progress.step), progress.step + int(min(paces))
        progress.stopped = any(stop)
        return any(save), any(interrupt)

    def _check(self) -> None:
        super()._check()
        self.now.progress.stopped = any(self.cluster.share(bool(self.now.progress.stopped)))
