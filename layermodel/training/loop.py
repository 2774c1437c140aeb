"""One run of `Trainer.fit`: steps, checks, averaging, early stopping and checkpoints."""

import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Collection, Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layermodel.errors import ModelError, NonFiniteError, did_you_mean
from layermodel.graph import Array
from layermodel.ops.primitives.libraries import aligned_copy
from layermodel.serving.storage import PathLike
from layermodel.training.bound_net import BoundNet
from layermodel.training.checkpoint import Checkpoint
from layermodel.training.measures import Metrics
from layermodel.training.metrics import shortfall
from layermodel.training.progress import Callback, Check, Progress
from layermodel.training.rows import Rows

LOSS = "trainer/loss"
_TICK_SECONDS = 0.1
_MOST_TIME_ON_CHECKPOINTS = 0.1


@dataclass
class Loop:
    step: BoundNet
    rows: Rows
    validate: Callable[[MutableMapping[str, Array]], Metrics] | None
    state: dict[str, Array]
    trained: Collection[str]  # the blobs that a step writes
    weights: Collection[str]  # those of them that prediction reads
    progress: Progress
    seed: int
    batch_size: int
    check_every: int
    patience: int | None
    averaging: float
    callbacks: Sequence[Callback]
    folder: PathLike | None
    checkpoint_seconds: float
    course: dict[str, Any]
    average: dict[str, Array] = field(default_factory=dict)
    best: dict[str, Array] = field(default_factory=dict)
    interrupted: bool = False

    def restore(self, stored: Checkpoint) -> None:
        for name in stored.state:
            _copy_into(self.state, name, stored.state[name])
        self.average = {name: aligned_copy(array) for name, array in stored.average.items()}
        self.best = {name: aligned_copy(array) for name, array in stored.best.items()}
        stored.progress.epochs = self.progress.epochs
        self.progress = stored.progress

    def run(self) -> Progress:
        progress = self.progress
        self._save_at = time.monotonic() + self.checkpoint_seconds
        with ExitStack() as stack:
            for callback in self.callbacks:
                callback.on_start(progress)
                stack.callback(callback.on_end, progress)
            stack.enter_context(self._deferring_interrupts())
            while progress.epoch < progress.epochs and not progress.stopped:
                self._run_epoch()
            if progress.loss_rows:
                self._check()
            self._save()
        for name, array in (self.best or self.average).items():
            _copy_into(self.state, name, array)
        return progress

    def _run_epoch(self) -> None:
        progress, step, clock, tick = self.progress, self.step, time.monotonic, 0.0
        for size, batch in self.rows.batches(self.batch_size, self.seed, progress.epoch, progress.batch):
            try:
                loss = step(batch)[LOSS].item()
            except NonFiniteError as error:
                raise NonFiniteError(
                    f"Step {progress.step + 1} (epoch {progress.epoch + 1}): {error}"
                ) from None
            progress.step += 1
            progress.batch += 1
            progress.examples += size
            progress.loss_total += loss * size
            progress.loss_rows += size
            progress.epoch_has_loss |= loss != 0
            if progress.step % self.check_every == 0:
                self._check()
            if clock() >= tick or self.interrupted:
                self._tick()
                tick = min(clock() + _TICK_SECONDS, self._save_at)
            if progress.stopped:
                return
        if not progress.epoch_has_loss:
            warnings.warn(
                f"The loss was 0 throughout epoch {progress.epoch + 1}, so nothing was learnt. Check that "
                "rows have weight and, for a ranking loss, that some group holds two different labels.",
                stacklevel=1,
            )
        progress.epoch, progress.batch, progress.epoch_has_loss = progress.epoch + 1, 0, False

    def _tick(self) -> None:
        for callback in self.callbacks:
            callback.on_progress(self.progress)
        if self.interrupted or time.monotonic() >= self._save_at:
            self._save()
        if self.interrupted:
            raise KeyboardInterrupt

    def _check(self) -> None:
        progress = self.progress
        number = len(progress.checks) + 1
        if self.averaging:
            self._update_average(min(self.averaging, (number - 1) / (number + 1)))
        candidate = self.state | self.average
        metrics = self.validate(candidate) if self.validate else {}
        epoch = progress.examples / progress.rows
        check = Check(progress.step, epoch, progress.loss_total / progress.loss_rows, metrics)
        progress.checks.append(check)
        progress.loss_total, progress.loss_rows = 0.0, 0
        if metrics and self._is_best(check):
            progress.best_index = number - 1
            for name in self.weights:
                _copy_into(self.best, name, candidate[name])
        if progress.best_index is not None:
            patience = max(4, number // 4) if self.patience is None else self.patience
            progress.stopped |= number - 1 - progress.best_index >= patience
        for callback in self.callbacks:
            callback.on_check(progress, check)

    def _is_best(self, check: Check) -> bool:
        name = self.progress.monitor = monitored(self.progress.monitor, check.metrics)
        if math.isnan(value := check.metrics[name]):
            warnings.warn(
                f"The validation {name} is {value.note or 'NaN'}, so training cannot stop early.",
                stacklevel=1,
            )
            return False
        best = self.progress.best
        return best is None or shortfall(name, value) < shortfall(name, best.metrics[name])

    def _update_average(self, keep: float) -> None:
        for name in self.weights:
            now, mean = self.state[name], self.average.get(name)
            if mean is None or mean.shape != now.shape or now.dtype.kind != "f":
                _copy_into(self.average, name, now)
            else:  # in place, since a table may fill much of the memory
                mean -= now
                mean *= keep
                mean += now

    def _save(self) -> None:
        began = time.monotonic()
        if self.folder is not None:
            checkpoint = Checkpoint(self.course, self.progress, self.state, self.average, self.best)
            checkpoint.write(self.folder, self.trained)
        now = time.monotonic()
        least = (now - began) / _MOST_TIME_ON_CHECKPOINTS if self.checkpoint_seconds else 0
        self._save_at = now + max(self.checkpoint_seconds, least)

    @contextmanager
    def _deferring_interrupts(self) -> Iterator[None]:
        """Ctrl-C takes effect between two steps, where the state is whole. A second one does not wait."""
        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return

        def note(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.interrupted:
            raise KeyboardInterrupt


def monitored(name: str | None, metrics: Metrics) -> str:
    if name is not None and name not in metrics:
        advice = did_you_mean(name, metrics) or f" Use one of: {', '.join(metrics)}."
        raise ModelError(f"There is no metric {name!r} to monitor.{advice}")
    return name or next(iter(metrics))


def _copy_into(arrays: dict[str, Array], name: str, source: Array) -> None:
    if name in arrays and arrays[name].shape == source.shape and arrays[name].dtype == source.dtype:
        np.copyto(arrays[name], source)
    else:
        arrays[name] = aligned_copy(source)
