"""What can be learnt from a saved model's vocabularies: how much is unknown, and which rows carry over."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from layermodel.data.chunks import Chunk
from layermodel.data.features import Features
from layermodel.data.names import field_name, folded
from layermodel.data.specs import LIST_KINDS, DataSpec, FeatureSpec
from layermodel.data.statistics import key_leaf
from layermodel.data.values import MISSING_ID
from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.layers.features.categories import vocabulary_blobs
from layermodel.ops.primitives.strings import Vocabulary

_GAPS: dict[str, list[Array]] = {"string": [""], "int64": [MISSING_ID], "float32": [np.nan]}


def _stored_vocabulary(feature: FeatureSpec, tensors: Mapping[str, Array]) -> Vocabulary | None:
    """None for a hashed feature, and for one that the saved net does not read."""
    arrays = [tensors[blob] for blob in vocabulary_blobs(field_name(feature.table_name)) if blob in tensors]
    return Vocabulary(*arrays) if arrays and feature.has_vocabulary else None


class UnknownCounter:
    """Counts the values that fall in the unknown row. Missing values count as neither known nor unknown."""

    def __init__(self, spec: DataSpec, tensors: Mapping[str, Array]) -> None:
        keyed = [feature for feature in spec.served if feature.kind in ("category", *LIST_KINDS)]
        self._vocabularies = {
            f: found for f in keyed if (found := _stored_vocabulary(f, tensors)) is not None
        }
        self._unknown: Counter[str] = Counter()
        self._present: Counter[str] = Counter()

    def add(self, chunk: Chunk) -> None:
        """Count a chunk's values."""
        for feature, vocabulary in self._vocabularies.items():
            keys = key_leaf(feature, chunk.column(feature.name).leaves(feature))
            present = Vocabulary.of(_GAPS[feature.dtype]).ids(keys) == 0
            self._present[feature.name] += int(present.sum())
            self._unknown[feature.name] += int((present & (vocabulary.ids(keys) == 0)).sum())

    def shares(self) -> dict[str, float]:
        """By feature, the share of the values counted that were unknown."""
        return {name: self._unknown[name] / max(count, 1) for name, count in self._present.items()}


def matching_rows(
    old_spec: DataSpec, old_tensors: Mapping[str, Array], features: Features
) -> tuple[Array, Array]:
    """The rows of an earlier model's table, and the rows of the new one that stand for the same values."""
    earlier = {folded(feature.table_name): feature for feature in old_spec.features if feature.rows}
    pairs = [(np.zeros(0, np.int64), np.zeros(0, np.int64))]
    for new in {feature.table_name: feature for feature in features.spec.features if feature.rows}.values():
        old = earlier.get(folded(new.table_name))
        if old is None:
            continue
        for option in ("dtype", "is_hashed", "boundaries", *["buckets"] * new.is_hashed):
            if getattr(old, option) != getattr(new, option):
                raise ModelError(
                    f"Feature {new.name!r} had {option} = {getattr(old, option)!r} and now has "
                    f"{getattr(new, option)!r}, so its rows cannot carry over. Give it its earlier settings."
                )
        old_ids = new_ids = np.arange(new.rows)
        if new.has_vocabulary:
            vocabulary = _stored_vocabulary(old, old_tensors)
            if vocabulary is None:
                continue
            found = np.append(0, vocabulary.ids(features.vocabularies[new.table_name].keys()))
            new_ids = np.append(0, np.flatnonzero(found))
            old_ids = found[new_ids]
        pairs.append(
            (
                old_ids + old_spec.row_ranges[old.table_name].start,
                new_ids + features.row_range(new.name).start,
            )
        )
    old_rows, new_rows = map(np.concatenate, zip(*pairs))
    return old_rows, new_rows
