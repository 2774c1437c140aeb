"""Ready-made callbacks: a progress bar and TensorBoard logs."""

import math
import os
import time

from layermodel.errors import ModelError
from layermodel.training.progress import Callback, Check, Progress


def describe_check(check: Check) -> str:
    shown = "".join(f"  {name} {value:.4f}" for name, value in list(check.metrics.items())[:2])
    return f"train loss {check.train_loss:.4f}" + (f"  valid:{shown}" if shown else "")


class ProgressBar(Callback):
    """A bar with examples per second on standard error; where that is no terminal, a line per check."""

    def on_start(self, progress: Progress) -> None:
        from rich import progress as bars
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = bars.Progress(
            bars.TextColumn("epoch {task.fields[epoch]}"),
            bars.BarColumn(bar_width=16),
            bars.TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=progress.rows, epoch=progress.epoch + 1)
        self._began: tuple[float, int] | None = None
        self._bar.start()

    def on_progress(self, progress: Progress) -> None:
        latest = describe_check(progress.checks[-1]) if progress.checks else ""
        epoch, done = divmod(max(progress.examples - 1, 0), progress.rows)
        text = f"{self._speed(progress)}{latest}"
        self._bar.update(self._task, completed=done + 1, description=text, epoch=epoch + 1, refresh=True)

    def on_check(self, progress: Progress, check: Check) -> None:
        if not self._console.is_terminal:
            line = f"epoch {check.epoch:5.1f}  {self._speed(progress)}{describe_check(check)}"
            self._console.print(line, soft_wrap=True)

    def on_end(self, progress: Progress) -> None:
        if self._console.is_terminal:
            self.on_progress(progress)
            self._bar.stop()

    def _speed(self, progress: Progress) -> str:
        """Counted from the first report on, so that compiling is left out."""
        self._began = began, examples = self._began or (time.perf_counter(), progress.examples)
        if progress.examples == examples:
            return ""
        return f"{(progress.examples - examples) / (time.perf_counter() - began):,.0f} examples/s  "


class TensorBoard(Callback):
    """Writes each check's training loss and metrics to a folder that TensorBoard reads."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = os.path.expanduser(folder)

    def on_start(self, progress: Progress) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise ModelError("TensorBoard logs need tensorboardX: pip install 'layermodel[viz]'.") from None
        self._writer = SummaryWriter(self.folder, purge_step=progress.step + 1)

    def on_check(self, progress: Progress, check: Check) -> None:
        self._writer.add_scalar("train/loss", check.train_loss, check.step)
        for name, value in check.metrics.items():
            if not math.isnan(value):
                self._writer.add_scalar(f"valid/{name.replace('@', '_at_')}", float(value), check.step)

    def on_end(self, progress: Progress) -> None:
        self._writer.close()
