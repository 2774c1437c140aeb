"""What the report finds out by scoring a sample of the validation rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.data import open_source
from layermodel.graph import Array
from layermodel.serving import Predictor
from layermodel.training import scoring
from layermodel.training.measures import Metrics
from layermodel.training.metrics import shortfall
from layermodel.training.rows import ArrayRows

_BINS = 10
# Importance scores all rows again for each column, so a wide table gets fewer rows.
_SHUFFLED_CELLS, _LEAST_SHUFFLED = 80_000, 250
_SEGMENT_COLUMNS, _SEGMENT_VALUES, _LEAST_SEGMENT = 6, 8, 30


@dataclass(frozen=True)
class Segment:
    value: str
    rows: int
    metrics: Metrics


class Analysis:
    """The sample is an Arrow table of raw rows with their labels."""

    def __init__(self, predictor: Predictor, sample: Any) -> None:
        self._predictor, (self._spec, self._tasks) = predictor, scoring.described(predictor.model)
        self._chunks = list(open_source(sample).chunks())
        self._arrays, self.rows = predictor.convert(sample), len(sample)
        self.shuffled_rows = min(max(_SHUFFLED_CELLS // len(self._spec.served), _LEAST_SHUFFLED), self.rows)
        targets = [scoring.targets_of(chunk, self._spec) for chunk in self._chunks]
        self._targets = {name: np.concatenate([part[name] for part in targets]) for name in targets[0]}
        self._columns = self._scored(self._arrays) | self._targets
        self.metrics = scoring.measure(self._tasks, self._columns)

    def calibration(self) -> Iterator[tuple[str, Array, Array]]:
        """For each task that predicts a mean, the mean score and label in each tenth of the rows by score."""
        scores = self._columns["score"].reshape(self.rows, -1)
        weights = self._targets.get("targets:weight", np.ones(self.rows))
        counted, starts = np.flatnonzero(weights), np.cumsum([0, *(task.width for task in self._tasks)])
        for i, task in enumerate(self._tasks):
            if task.loss not in ("binary", "regression", "multiclass") or not len(counted):
                continue
            score, label = scores[:, starts[i]], self._targets["targets:labels"][:, i]
            if task.loss == "multiclass":  # the confidence in the likeliest class, against being right
                classes = scores[:, starts[i] : starts[i + 1]]
                score, label = classes.max(1), classes.argmax(1) == label
            bins = np.array_split(counted[np.argsort(score[counted])], min(_BINS, len(counted)))
            means = np.array(
                [[np.average(x[rows], weights=weights[rows]) for rows in bins] for x in (score, label)]
            )
            yield task.name, means[0], means[1]

    def importance(self) -> dict[str, float]:
        """How much worse the first metric gets when each column is shuffled between rows; largest first."""
        order = np.random.default_rng(0).permutation(self.rows)[: self.shuffled_rows]
        rows, inputs = np.sort(order), ArrayRows(self._predictor.model.inputs, self._arrays)
        in_place, shuffled, found = inputs.take(rows), inputs.take(order), {}
        targets = {key: column[rows] for key, column in self._targets.items()}

        def measured(arrays: list[Array]) -> Metrics:
            return scoring.measure(self._tasks, self._scored(arrays) | targets)

        name, base = next(iter(measured(in_place).items()))
        for feature in self._spec.served:
            own = [leaf.column == feature.name for leaf in self._spec.inputs]
            arrays = [moved if mine else kept for mine, moved, kept in zip(own, shuffled, in_place)]
            found[feature.name] = shortfall(name, measured(arrays)[name]) - shortfall(name, base)
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def segments(self, columns: list[str]) -> dict[str, list[Segment]]:
        """Metrics for the commonest values of the first few of these columns that have common values."""
        found: dict[str, list[Segment]] = {}
        for name in columns:
            if self._spec[name].kind not in ("category", "number") or len(found) == _SEGMENT_COLUMNS:
                continue
            cells = [cell for chunk in self._chunks for cell in chunk.text(name)]
            common = [
                pair for pair in Counter(cells).most_common(_SEGMENT_VALUES) if pair[1] >= _LEAST_SEGMENT
            ]
            if len(common) > 1 and 2 * sum(count for _, count in common) >= self.rows:
                found[name] = [
                    Segment(value, count, self._of(np.array(cells, object) == value))
                    for value, count in common
                ]
        return found

    def _scored(self, arrays: list[Array]) -> dict[str, Array]:
        return dict(self._predictor.run(arrays).items())

    def _of(self, rows: Array) -> Metrics:
        return scoring.measure(self._tasks, {name: column[rows] for name, column in self._columns.items()})
