"""One run of `Trainer.fit`: steps, checks, averaging, early stopping and checkpoints."""

import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Collection, Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from layermodel.data.shelf import return_free_memory, set_aside
from layermodel.errors import ModelError, NonFiniteError, did_you_mean
from layermodel.graph import Array
from layermodel.serving.storage import PathLike
from layermodel.training.bound_net import BoundNet
from layermodel.training.checkpoint import Checkpoint, copy_into
from layermodel.training.measures import Metrics
from layermodel.training.metrics import shortfall
from layermodel.training.progress import Callback, Check, Progress
from layermodel.training.rows import Batch, Rows

LOSS = "trainer/loss"
_LEAST_PATIENT_STEPS = 256  # on few rows, four checks are too short to cross a plateau
TICK_SECONDS = 0.1
_MOST_TIME_ON_CHECKPOINTS = 0.1


@dataclass
class Loop:
    step: BoundNet
    rows: Rows
    validate: Callable[[MutableMapping[str, Array]], Metrics] | None
    now: Checkpoint  # all that changes as the run goes on
    trained: Collection[str]  # the blobs that a step writes
    weights: Collection[str]  # those of them that prediction reads
    seed: int
    batch_size: int
    check_every: int
    patience: int | None
    averaging: float
    callbacks: Sequence[Callback]
    folder: PathLike | None
    checkpoint_seconds: float
    interrupted: bool = False

    def run(self) -> Progress:
        progress = self.now.progress
        self._save_at = time.monotonic() + self.checkpoint_seconds
        with ExitStack() as stack:
            for callback in self.callbacks:
                callback.on_start(progress)
                stack.callback(callback.on_end, progress)
            stack.callback(self.step.sync)
            stack.enter_context(self._deferring_interrupts())
            while progress.epoch < progress.epochs and not progress.stopped:
                self._run_epoch()
            if progress.loss_rows:
                self._check()
            self._save()
        return_free_memory()  # the best weights now come back from their files
        for name, array in (self.now.best or self.now.average).items():
            copy_into(self.now.state, name, array)
        return progress

    def _run_epoch(self) -> None:
        progress, step, self._tick_at = self.now.progress, self.step, 0.0
        for size, batch in self._batches():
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
            if self._tick_is_due():
                self._tick()
            if progress.stopped:
                return
        if not progress.epoch_has_loss:
            warnings.warn(
                f"The loss was 0 throughout epoch {progress.epoch + 1}, so nothing was learnt. Check that "
                "rows have weight and, for a ranking loss, that some group holds two different labels.",
                stacklevel=1,
            )
        progress.epoch, progress.batch, progress.epoch_has_loss = progress.epoch + 1, 0, False

    def _batches(self) -> Iterator[Batch]:
        return self.rows.batches(self.batch_size, self.seed, self.now.progress.epoch, self.now.progress.batch)

    def _tick_is_due(self) -> bool:
        return time.monotonic() >= self._tick_at or self.interrupted

    def _decide(self) -> tuple[bool, bool]:
        """Whether a checkpoint is due, and whether the run was interrupted."""
        return time.monotonic() >= self._save_at, self.interrupted

    def _tick(self) -> None:
        for callback in self.callbacks:
            callback.on_progress(self.now.progress)
        due, interrupted = self._decide()
        if due or interrupted:
            self._save()
        if interrupted:
            raise KeyboardInterrupt
        self._tick_at = min(time.monotonic() + TICK_SECONDS, self._save_at)

    def _check(self) -> None:
        self.step.sync()
        progress = self.now.progress
        number = len(progress.checks) + 1
        if self.averaging:
            self._update_average(min(self.averaging, (number - 1) / (number + 1)))
        candidate = self.now.state | self.now.average
        metrics = self.validate(candidate) if self.validate else {}
        epoch = progress.examples / progress.rows
        check = Check(progress.step, epoch, progress.loss_total / progress.loss_rows, metrics)
        progress.checks.append(check)
        progress.loss_total, progress.loss_rows = 0.0, 0
        if metrics and self._is_best(check):
            progress.best_index = number - 1
            for name in self.weights:
                self.now.best[name] = set_aside(candidate[name])
        if progress.best_index is not None:
            patience = self.patience or max(4, number // 4, _LEAST_PATIENT_STEPS // self.check_every)
            progress.stopped |= number - 1 - progress.best_index >= patience
        for callback in self.callbacks:
            callback.on_check(progress, check)

    def _is_best(self, check: Check) -> bool:
        name = self.now.progress.monitor = monitored(self.now.progress.monitor, check.metrics)
        if math.isnan(value := check.metrics[name]):
            warnings.warn(
                f"The validation {name} is {value.note or 'NaN'}, so training cannot stop early.",
                stacklevel=1,
            )
            return False
        best = self.now.progress.best
        return best is None or shortfall(name, value) < shortfall(name, best.metrics[name])

    def _update_average(self, keep: float) -> None:
        for name in self.weights:
            weight, mean = self.now.state[name], self.now.average.get(name)
            if mean is None or mean.shape != weight.shape or weight.dtype.kind != "f":
                copy_into(self.now.average, name, weight)
            else:  # in place, since a table may fill much of the memory
                mean -= weight
                mean *= keep
                mean += weight

    def _save(self) -> None:
        began = time.monotonic()
        if self.folder is not None:
            self.step.sync()
            self.now.write(self.folder, self.trained)
        ended = time.monotonic()
        least = (ended - began) / _MOST_TIME_ON_CHECKPOINTS if self.checkpoint_seconds else 0
        self._save_at = ended + max(self.checkpoint_seconds, least)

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
