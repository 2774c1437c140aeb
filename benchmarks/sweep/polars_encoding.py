"""The preprocessing of a flat click log in Polars: vocabularies, ids of exact numbers, and scaling."""

from typing import NamedTuple

import numpy as np
import polars as pl

LABEL = "click"


class Encoding(NamedTuple):
    """`vocabularies` hold each column's frequent values, the categories first; `scaling` is by number."""

    vocabularies: dict[str, pl.Series]
    scaling: dict[str, tuple[float, float]]

    @classmethod
    def fit(cls, frame):
        numbers = [name for name, kind in frame.schema.items() if kind.is_numeric() and name != LABEL]
        least = {name: 2 for name, kind in frame.schema.items() if kind == pl.String} | dict.fromkeys(
            numbers, 10
        )
        counted = pl.collect_all(
            frame.lazy().group_by(name).len().filter(pl.col("len") >= n) for name, n in least.items()
        )
        logs = frame.select(_signed_log(name) for name in numbers)
        return cls(
            {x.columns[0]: x.to_series() for x in counted}, {x.name: (x.mean(), x.std()) for x in logs}
        )

    @property
    def bounds(self):
        """Each column's unknown row in the joint table, and the table's end."""
        return np.cumsum([0, *(len(values) + 1 for values in self.vocabularies.values())])

    def encoder(self):
        """A function from a frame to its standardised numbers and its ids."""
        numbers = [(_signed_log(name) - mean) / deviation for name, (mean, deviation) in self.scaling.items()]
        ids = [
            (_position(name, values).cast(pl.Int64) + (start + 1)).fill_null(start)
            for (name, values), start in zip(self.vocabularies.items(), self.bounds.tolist())
        ]
        numbers = [number.cast(pl.Float32) for number in numbers]
        return lambda frame: [frame.select(x).to_numpy(order="c", writable=True) for x in (numbers, ids)]


def _signed_log(name):
    return pl.col(name).abs().log1p() * pl.col(name).sign()


def _position(name, values):
    if values.dtype == pl.String:
        return pl.col(name).cast(pl.Enum(values), strict=False).to_physical()
    return pl.col(name).replace_strict(values, pl.int_range(len(values), eager=True), default=None)
