"""Where a training run stands, and the hooks that watch it."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from layermodel.training.metrics import Metric


@dataclass(frozen=True)
class Check:
    """One look at the model during training. `metrics` are those of the validation rows, if there are any."""

    step: int
    epoch: float
    train_loss: float
    metrics: dict[str, Metric]


@dataclass
class Progress:
    """The position of a run. `Trainer.fit` returns it, and a checkpoint stores it."""

    epochs: int  # the most that will run
    rows: int  # per epoch
    monitor: str | None = None  # the metric that picks the best check
    epoch: int = 0  # finished so far
    batch: int = 0  # finished in this epoch
    step: int = 0
    examples: int = 0
    checks: list[Check] = field(default_factory=list)
    best_index: int | None = None
    stopped: bool = False  # set it to end the run
    loss_total: float = 0.0  # over the rows since the last check
    loss_rows: int = 0
    epoch_has_loss: bool = False

    @property
    def best(self) -> Check | None:
        """The check whose weights the trainer keeps."""
        return None if self.best_index is None else self.checks[self.best_index]

    def to_json(self) -> dict[str, Any]:
        """As plain data, for a checkpoint."""
        checks = [vars(check) | {"metrics": metrics_to_json(check.metrics)} for check in self.checks]
        return asdict(self) | {"checks": checks}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Progress":
        """The progress that `to_json` was given."""
        checks = [Check(**item | {"metrics": metrics_from_json(item["metrics"])}) for item in data["checks"]]
        return replace(Progress(**data), checks=checks)


class Callback:
    """Override any of these and pass the object to `fit`. Setting `progress.stopped` ends the run."""

    def on_start(self, progress: Progress) -> None:
        """Before the first step, of a resumed run too."""

    def on_progress(self, progress: Progress) -> None:
        """Between steps, about ten times a second."""

    def on_check(self, progress: Progress, check: Check) -> None:
        """After each check."""

    def on_end(self, progress: Progress) -> None:
        """When the run ends, for whatever reason."""


def json_number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def metrics_to_json(metrics: dict[str, Metric]) -> dict[str, Any]:
    return {name: {"value": json_number(metric), "note": metric.note} for name, metric in metrics.items()}


def metrics_from_json(data: dict[str, Any]) -> dict[str, Metric]:
    return {
        name: Metric(math.nan if item["value"] is None else item["value"], item["note"])
        for name, item in data.items()
    }
