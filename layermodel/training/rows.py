"""The rows that a trainer reads, batch by batch: arrays in memory, or an encoded data set."""

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from layermodel import schema
from layermodel.data import Dataset
from layermodel.data.batching import offsets_of, plan_batches, ranges
from layermodel.errors import ArgumentError, DataError, did_you_mean
from layermodel.graph import Array
from layermodel.runtime.program import as_blob

Batch = tuple[int, Sequence[Array]]  # the number of rows, and one array per field
_BLOCK_ROWS = 1 << 16  # rows are gathered in blocks, so that a batch is only a slice


class Rows(Protocol):
    fields: list[str]  # the blob of each array of a batch

    def __len__(self) -> int: ...

    def batches(
        self,
        batch_size: int,
        seed: int | None = None,
        epoch: int = 0,
        start: int = 0,
        rank: int = 0,
        processes: int = 1,
    ) -> Iterator[Batch]:
        """The epoch's batches from number `start` on; shuffled if there is a seed.

        The arrays hold only the share of process `rank`, while the number of rows is that of the whole batch.
        """

    def fingerprint(self) -> str:
        """Equal for equal rows."""


class ArrayRows:
    """One array per leaf of `record`. Rows with one value of the blob `group` stay in one batch."""

    def __init__(self, record: schema.Field, arrays: Sequence[Array], group: str | None = None) -> None:
        self._record = record
        self._arrays = dict(zip(record.field_names(), arrays))
        self.fields = [str(blob) for blob in record.field_blobs()]
        self._starts: dict[str, Array] = {}
        self._rows = len(arrays[0])
        self._check(record, "", self._rows, f"{record.field_names()[0]!r} has")
        self._groups = None
        if group is not None:
            self._groups = np.unique(arrays[self.fields.index(group)].ravel(), return_inverse=True)[1]

    def __len__(self) -> int:
        return self._rows

    def batches(
        self,
        batch_size: int,
        seed: int | None = None,
        epoch: int = 0,
        start: int = 0,
        rank: int = 0,
        processes: int = 1,
    ) -> Iterator[Batch]:
        random = None if seed is None else np.random.default_rng([seed, epoch])
        order, cuts, sizes = plan_batches(self._rows, self._groups, batch_size, random, rank, processes)
        together = max(_BLOCK_ROWS // batch_size, 1)
        for first in range(start, len(cuts) - 1, together):
            block = cuts[first : first + together + 1]
            leaves = list(self._take(self._record, "", order[block[0] : block[-1]], block - block[0]))
            for i, rows in enumerate(sizes[first : first + together].tolist()):
                yield rows, [array[bounds[i] : bounds[i + 1]] for array, bounds in leaves]

    def take(self, rows: Array) -> list[Array]:
        return [array for array, _ in self._take(self._record, "", rows, np.zeros(0, np.int64))]

    def fingerprint(self) -> str:
        parts = (repr(a.tolist()).encode() if a.dtype == object else a for a in self._arrays.values())
        return " ".join(f"{zlib.crc32(part):x}" for part in parts)

    def _check(self, field: schema.Field, path: str, rows: int, reason: str) -> None:
        if isinstance(field, schema.Scalar):
            if len(self._arrays[path]) != rows:
                raise DataError(f"Field {path!r} has {len(self._arrays[path])} rows, but {reason} {rows}.")
            return
        for name, child in _children(field, path):
            self._check(child, name, rows, reason)
            if isinstance(field, schema.List) and child is field.lengths:
                lengths = self._arrays[name].astype(np.int64)
                if lengths.min(initial=0) < 0:
                    raise DataError(f"Field {name!r} holds {lengths.min()}. Lengths are 0 or more.")
                self._starts[name] = np.cumsum(lengths) - lengths
                rows, reason = int(lengths.sum()), f"{name!r} adds up to"

    def _take(
        self, field: schema.Field, path: str, rows: Array, cuts: Array
    ) -> Iterator[tuple[Array, list[int]]]:
        """Each leaf's share of the rows, and where the cuts between rows fall in it."""
        if isinstance(field, schema.Scalar):
            yield self._arrays[path].take(rows, 0), cuts.tolist()
            return
        for name, child in _children(field, path):
            yield from self._take(child, name, rows, cuts)
            if name in self._starts:
                lengths = self._arrays[name][rows]
                rows, cuts = ranges(self._starts[name][rows], lengths), offsets_of(lengths)[cuts]


def _children(field: Any, path: str) -> list[tuple[str, schema.Field]]:
    return [(f"{path}:{name}" if path else name, child) for name, child in field.get_children()]


def leaf_arrays(record: schema.Field, data: Any) -> list[Array]:
    """One array per leaf of the record, from a record of arrays or from columns by field name."""
    if isinstance(data, schema.Field):
        data = dict(zip(data.field_names(), data.field_blobs()))
    names = (
        data if isinstance(data, Mapping) else getattr(data, "column_names", getattr(data, "columns", None))
    )
    if names is None:
        raise ArgumentError(
            f"The data is a {type(data).__name__}. Give a dict or data frame with the fields "
            f"{', '.join(record.field_names())}."
        )
    offered = [str(name) for name in names]
    return [
        _converted(path, _column(data, offered, path), dtype)
        for path, dtype in zip(record.field_names(), record.field_types())
    ]


def _column(data: Any, offered: list[str], path: str) -> Any:
    if path in offered:
        return data[path]
    whole, _, part = path.rpartition(":")
    if whole not in offered or part not in ("lengths", "values"):
        raise DataError(f"The data has no field {path!r}.{did_you_mean(path, offered)}")
    lists = data[whole].to_pylist() if hasattr(data[whole], "to_pylist") else data[whole]
    try:
        return list(map(len, lists)) if part == "lengths" else list(itertools.chain.from_iterable(lists))
    except TypeError:
        raise DataError(f"Field {whole!r} must hold a list in each row; use [] for none.") from None


def _converted(path: str, column: Any, declared: np.dtype[Any]) -> Array:
    try:
        array = np.asarray(column)
        if array.dtype == object and declared.shape and len(array):
            array = np.stack(list(array))
    except ValueError:
        raise DataError(f"The rows of field {path!r} differ in shape. Each must be {declared}.") from None
    if array.ndim == 0:
        raise DataError(f"Field {path!r} is the single value {column!r}. Give one per row.")
    if declared.shape == (1,) and array.ndim == 1:
        array = array[:, None]
    target = declared.base
    if target.kind not in "fiub":
        return as_blob(array)
    if array.size and (array.dtype.kind not in "fiub" or (array.dtype.kind == "f" and target.kind != "f")):
        raise DataError(
            f"Field {path!r} must be {target}, but is {array.dtype}, starting with {array.flat[0]!r}."
        )
    converted = array.astype(target, copy=False)
    if target.kind != "f" and array.dtype != target and (lost := array[converted != array]).size:
        raise DataError(f"Field {path!r} holds {lost[0]}, which does not fit its type {target}.")
    return as_blob(converted)


class EncodedRows:
    """A `Dataset`, as the fields of `encoded` and those of `targets`: `labels`, `weight` and `group`."""

    def __init__(self, dataset: Dataset, encoded: schema.Struct, targets: schema.Struct) -> None:
        self._dataset, self._features, self._targets = dataset, encoded.field_names(), targets.field_names()
        self.fields = [str(blob) for record in (encoded, targets) for blob in record.field_blobs()]
        if unknown := [name for name in self._targets if name not in ("labels", "weight", "group")]:
            raise DataError(f"A Dataset has the targets labels, weight and group, but no {unknown[0]!r}.")

    def __len__(self) -> int:
        return len(self._dataset)

    def batches(
        self,
        batch_size: int,
        seed: int | None = None,
        epoch: int = 0,
        start: int = 0,
        rank: int = 0,
        processes: int = 1,
    ) -> Iterator[Batch]:
        for batch in self._dataset.batches(
            batch_size, seed=seed, epoch=epoch, start=start, rank=rank, processes=processes
        ):
            features = batch.features
            yield (
                batch.size,
                [*map(features.__getitem__, self._features), *(getattr(batch, x) for x in self._targets)],
            )

    def fingerprint(self) -> str:
        return f"{self._dataset.checksum:x}"
