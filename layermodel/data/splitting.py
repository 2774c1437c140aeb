"""Which rows are held out for validation. The choice does not depend on how rows are chunked."""

import numpy as np

from layermodel.data.chunks import Chunk
from layermodel.data.shelf import Spool
from layermodel.data.specs import DataSpec
from layermodel.data.targets import read_groups, read_label, read_times
from layermodel.errors import DataError
from layermodel.graph import Array

_SAMPLE = 1 << 20  # rows from which the cut is placed


def uniform(keys: Array, seed: int, purpose: int) -> Array:
    """A number in [0, 1) that is a function of each int64 key and looks random (SplitMix64)."""
    x = (keys.view(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x ^= np.random.SeedSequence([seed % (1 << 64), purpose]).generate_state(1, np.uint64)[0]
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
    return ((x ^ x >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


class ValidationSplit:
    """The latest rows if there is a time, else whole groups, else one share of each class at random."""

    def __init__(self, spool: Spool, spec: DataSpec, share: float, seed: int) -> None:
        self._spec, self._seed = spec, seed
        step = max(spool.rows // _SAMPLE, 1)
        parts = [[array[rows % step == 0] for array in self._keys(chunk, rows)] for chunk, rows in spool]
        keys, strata = map(np.concatenate, zip(*parts))
        self._cuts = np.full(max(len(spec.labels[0].classes) if spec.labels else 1, 2), np.inf)
        for stratum in np.unique(strata):
            ordered = np.sort(keys[strata == stratum])
            later = ordered[ordered > ordered[0]]  # the first key always stays for training
            if len(later):
                self._cuts[stratum] = later[-min(max(round(share * len(ordered)), 1), len(later))]
        if np.isinf(self._cuts).all():
            column = spec.time or spec.group
            cause = f"all rows have the same {column!r}" if column else f"there are only {spool.rows} rows"
            raise DataError(f"No rows can be held out for validation, as {cause}. Give validation rows.")

    def held_out(self, chunk: Chunk, rows: Array) -> Array:
        keys, strata = self._keys(chunk, rows)
        return keys >= self._cuts[strata]

    def _keys(self, chunk: Chunk, rows: Array) -> tuple[Array, Array]:
        spec, strata = self._spec, np.zeros(len(rows), np.int64)
        if spec.time is not None:
            return read_times(chunk, spec.time), strata
        if spec.group is not None:
            return uniform(read_groups(chunk, spec.group), self._seed, 0), strata
        if spec.labels and spec.labels[0].kind != "number":
            strata = read_label(chunk, spec.labels[0]).astype(np.int64)
        return uniform(rows, self._seed, 0), strata
