"""The training loop on several processes. What depends on a clock, a signal or a callback is agreed on."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from layermodel.graph import Array
from layermodel.training.callbacks import ProgressBar, TensorBoard
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.distributed.exchange import exchange
from layermodel.training.distributed.posts import open_posts
from layermodel.training.distributed.shares import Share
from layermodel.training.loop import TICK_SECONDS, Loop
from layermodel.training.rows import Batch


@dataclass
class SharedLoop(Loop):
    """Losses and metrics are equal everywhere, so checks and early stopping need nothing further."""

    cluster: Cluster = field(kw_only=True)

    def __post_init__(self) -> None:
        if self.cluster.rank:
            self.callbacks = [x for x in self.callbacks if not isinstance(x, ProgressBar | TensorBoard)]
        self._last_tick, self._tick_step = (time.monotonic(), self.now.progress.step), 0
        self._post = open_posts(self.cluster)()

    def _batches(self) -> Iterator[Batch]:
        progress, cluster = self.now.progress, self.cluster
        for rows, arrays in self.rows.batches(
            self.batch_size, self.seed, progress.epoch, progress.batch, cluster.rank, cluster.size
        ):
            yield rows, Share(arrays)

    def _tick_is_due(self) -> bool:
        return self.now.progress.step >= self._tick_step

    def _decide(self) -> tuple[bool, bool]:
        """Also fixes the step of the next tick, by the pace since the last one."""
        progress, now, (then, step) = self.now.progress, time.monotonic(), self._last_tick
        steps = min(TICK_SECONDS, self._save_at - now) * (progress.step - step) / max(now - then, 1e-6)
        save, interrupt, stop, paces = self._votes(*super()._decide(), bool(progress.stopped), steps).T
        self._last_tick, self._tick_step = (now, progress.step), progress.step + int(min(paces))
        progress.stopped = any(stop)
        return any(save), any(interrupt)

    def _check(self) -> None:
        super()._check()
        self.now.progress.stopped = any(self._votes(bool(self.now.progress.stopped))[:, 0])

    def _votes(self, *own: float) -> Array:
        """Each process's numbers, as a row."""
        row = np.array(own, np.float64)
        rows = exchange(self._post, self.cluster.rank, [row], [[[row]]] * self.cluster.size)
        return np.reshape(rows or [], (self.cluster.size, -1))
