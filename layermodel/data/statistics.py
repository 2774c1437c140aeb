"""Vocabularies and number statistics, fitted on the training rows in bounded memory."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from layermodel.data.background import Spread, ahead
from layermodel.data.chunks import Numbered
from layermodel.data.features import Features
from layermodel.data.keys import KeyTable, Spans
from layermodel.data.limits import MAX_ROWS
from layermodel.data.specs import LIST_KINDS, DataSpec, FeatureSpec
from layermodel.data.splitting import uniform
from layermodel.data.values import UNKNOWN_ID
from layermodel.errors import DataError, ModelError
from layermodel.graph import Array
from layermodel.ops.primitives.strings import CodedStrings, Vocabulary, string_bytes
from layermodel.runtime import footprint

MIN_COUNT, MIN_EXACT_COUNT, DEFAULT_BUCKETS = 2, 10, 16
_SAMPLE_CELLS, _SAMPLE_ROWS = 1 << 23, 1 << 18
_BYTES_PER_ROW = 48  # its count and what follows from that, which are made before the net can be measured


def key_leaf(feature: FeatureSpec, leaves: Sequence[Array]) -> Array:
    return leaves[feature.kind in LIST_KINDS]


def _counted(keys: Array) -> tuple[Any, Array]:
    """The distinct keys, as Arrow's texts or NumPy's numbers, and how often each occurs."""
    if isinstance(keys, CodedStrings):
        counts = np.bincount(keys.codes, minlength=len(keys.distinct))
        return (
            (keys.distinct, counts)
            if counts.all()
            else (keys.distinct.filter(counts > 0), counts[counts > 0])
        )
    distinct, counts = np.unique(keys + 0, return_counts=True)  # adding 0 makes -0.0 and 0.0 one key
    if distinct.dtype.kind == "f":
        distinct[np.isnan(distinct)] = np.nan  # whatever its bits were
    return distinct, counts


class KeyCounter:
    """Counts keys exactly, and gives up once there are more than `limit` different ones."""

    def __init__(self, dtype: str, limit: int) -> None:
        self._dtype, self._limit, self.overflowed = dtype, limit, False
        self._table, self._counts = KeyTable(), np.zeros(0, np.int64)

    def add(self, keys: Any, counts: Array) -> None:
        if self.overflowed:
            return
        ids = self._table.add(Spans.of(keys))
        if len(self._table) > self._limit:
            self._table, self._counts, self.overflowed = KeyTable(), np.zeros(0, np.int64), True
            return
        if len(self._table) > len(self._counts):
            self._counts = np.pad(self._counts, (0, len(self._table) * 3 // 2 - len(self._counts)))
        np.add.at(self._counts, ids, counts)

    def vocabulary(self, min_count: int) -> Vocabulary | None:
        if self.overflowed:
            return None
        frequent = self._counts[: len(self._table)] >= min_count
        if self._dtype != "string":
            return Vocabulary.of(self._table.numbers(self._dtype)[frequent])
        keys = self._table.texts().filter(frequent)
        return Vocabulary(*map(np.array, string_bytes(keys.take(pc.sort_indices(keys)))))


def fit_features(
    spec: DataSpec,
    chunks: Iterable[Numbered],
    training: Callable[[Numbered], Numbered],
    rows: int,
    max_vocabulary: int,
    spread: Spread,
) -> Features:
    """`training` picks a chunk's training rows, of which there are about `rows` in all."""
    numbers = spec.of_kind("number", "bucketed")
    keyed = [feature for feature in spec.of_kind("category", *LIST_KINDS) if not feature.is_hashed]
    counters = {feature.table_name: KeyCounter(feature.dtype, max_vocabulary) for feature in keyed}
    share = min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(len(numbers), 1)) / rows

    def summarise(item: Numbered) -> tuple[list[Array], list[tuple[str, Any]]]:
        chunk, positions = training(item)
        sample = chunk.select([feature.name for feature in numbers])
        sample = sample.filter(uniform(positions, 0, 1) < share) if numbers else sample
        sampled = [
            column.leaves(f)[0] for f, column in zip(numbers, sample.columns(sample.table.column_names))
        ]
        counted = []
        for feature, column in zip(keyed, chunk.columns([feature.name for feature in keyed])):
            if not counters[feature.table_name].overflowed:
                keys = key_leaf(feature, column.leaves(feature))
                if keys.dtype == np.int64 and (keys == UNKNOWN_ID).any():
                    raise DataError(
                        f"{chunk.source}: column {feature.name!r} holds values that are not int64. "
                        "Set its dtype to 'string'."
                    )
                counted.append((feature.table_name, _counted(keys)))
        return sampled, counted

    parts = []
    for sampled, counted in spread(summarise, chunks):
        parts.append(sampled)
        for table, (keys, counts) in counted:
            counters[table].add(keys, counts)
    samples = {feature.name: np.concatenate(arrays) for feature, arrays in zip(numbers, zip(*parts))}
    min_counts = {feature.table_name: feature.min_count or MIN_COUNT for feature in keyed}
    found = ahead(lambda table: counters.pop(table).vocabulary(min_counts[table]), min_counts)
    vocabularies = {table: known for known, table in zip(found, min_counts) if known is not None}
    for feature in spec.of_kind("number"):
        distinct, counts = np.unique(samples[feature.name] + 0, return_counts=True)
        vocabularies[feature.name] = Vocabulary(distinct[counts >= (feature.min_count or MIN_EXACT_COUNT)])
    fitted = {
        f.name: _fitted(f, vocabularies, samples, max_vocabulary) for f in spec.features if f.kind != "cross"
    }
    for cross in spec.of_kind("cross"):
        buckets = cross.buckets or min(
            2 * math.prod(fitted[name].rows for name in cross.columns), max_vocabulary
        )
        fitted[cross.name] = replace(cross, buckets=buckets, rows=1 + buckets)
    spec = replace(spec, features=tuple(fitted[feature.name] for feature in spec.features))
    if (total := sum(map(len, spec.row_ranges.values()))) > MAX_ROWS:
        raise ModelError(
            f"The features need {total:,} table rows, and the limit is {MAX_ROWS:,}. Use fewer buckets."
        )
    if total * _BYTES_PER_ROW > (memory := footprint.memory_limit()):
        raise ModelError(
            f"The features have {total:,} table rows, which need over {total * _BYTES_PER_ROW / 1e9:,.1f} "
            f"GB, but this machine has {memory / 1e9:,.1f} GB. Use fewer buckets."
        )
    return Features(spec, vocabularies, samples)


def _fitted(
    feature: FeatureSpec, vocabularies: dict[str, Vocabulary], samples: dict[str, Array], max_vocabulary: int
) -> FeatureSpec:
    """Every table starts with an unknown row, which models also use to drop ids out."""
    if feature.kind == "vector":
        return feature
    if feature.kind == "bucketed":
        present = samples[feature.name][~np.isnan(samples[feature.name])]
        levels = np.linspace(0, 1, min(feature.buckets or DEFAULT_BUCKETS, len(present)) + 1)[1:-1]
        quantiles = np.unique(np.quantile(present, levels, method="lower")).tolist() if len(levels) else []
        boundaries = feature.boundaries or tuple(quantiles)
        return replace(feature, boundaries=boundaries, rows=len(boundaries) + 3)
    if feature.table_name in vocabularies:
        return replace(feature, rows=1 + len(vocabularies[feature.table_name]))
    if feature.dtype == "float32":
        raise ModelError(
            f"Feature {feature.name!r} holds too many fractions to be a category. Make it bucketed."
        )
    buckets = feature.buckets or max_vocabulary
    return replace(feature, buckets=buckets, rows=1 + buckets)
