"""How the zoo's models are optimised and regularised."""

from dataclasses import dataclass
from typing import Any

from layermodel.errors import ModelError
from layermodel.optimizers import AdagradOptimizer, AdamOptimizer

SCHEDULES = ("constant", "linear", "cosine")


@dataclass(frozen=True)
class Recipe:
    """AdamW for dense layers and row-wise Adagrad for tables, on losses that are summed over the batch.

    `embedding_decay` is the L2 coefficient that each row of a table meets once per epoch. In training an id
    seen n times becomes the unknown id with the probability `id_dropout + 4 / (4 + n)`; 0 turns that off.
    A `schedule` other than "constant" takes the rates to 0 in `steps` steps.
    """

    learning_rate: float = 0.005
    weight_decay: float = 0.2
    embedding_rate: float = 0.1
    embedding_decay: float = 5.0
    id_dropout: float = 0.05
    schedule: str = "constant"
    steps: int = 1

    def __post_init__(self) -> None:
        if self.schedule not in SCHEDULES:
            raise ModelError(
                f"The schedule {self.schedule!r} is unknown. Use one of: {', '.join(SCHEDULES)}."
            )

    def dense_optimizer(self) -> AdamOptimizer:
        """AdamW, for all but the tables."""
        rate = self.learning_rate
        return AdamOptimizer(rate, weight_decay=self.weight_decay, **self._policy(rate))

    def table_optimizer(self, speed: float = 1) -> AdagradOptimizer:
        """Row-wise Adagrad at `speed` times `embedding_rate`."""
        rate = self.embedding_rate * speed
        return AdagradOptimizer(rate, epsilon=0, rowWise=True, initial_accumulator=0.01, **self._policy(rate))

    def _policy(self, rate: float) -> dict[str, Any]:
        if self.schedule == "constant" or not rate:
            return {}
        if self.schedule == "linear":
            return {"policy": "poly", "max_iter": self.steps + 1, "power": 1}
        return {"policy": "cosine", "max_lr": rate, "min_lr": 0, "period": self.steps + 1}
