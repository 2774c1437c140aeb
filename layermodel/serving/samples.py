"""Made-up input batches, so that an export can check itself although no training row is kept."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from layermodel.graph import Array
from layermodel.graph.types import STRING
from layermodel.serving.leaves import Leaf

if TYPE_CHECKING:
    from layermodel.serving.saved_model import SavedModel

_WORDS = np.array(["", "a", "never seen", "café", "0", "日本語"], STRING)


def made_up_batches(model: SavedModel) -> list[list[Array]]:
    """Batches from varied to tame; a net may refuse the varied ones. None if an input has no type."""
    if not all(leaf.is_typed for leaf in model.input_leaves):
        return []
    random = np.random.default_rng(0)
    return [_batch(model, rows, spread, {}, random) for rows, spread in ((61, 1000), (7, 3), (2, 1), (1, 1))]


def _batch(
    model: SavedModel, rows: int, spread: int, known: Mapping[str, Array], random: np.random.Generator
) -> list[Array]:
    """Ids without a declared limit lie below `spread`; if that is 1, every list has one item."""
    leaves = model.input_leaves
    are_lengths = {leaf.lengths for leaf in leaves}
    arrays: dict[str, Array] = {}
    for leaf in leaves:
        shape = (int(arrays[leaf.lengths].sum()) if leaf.lengths else rows, *leaf.dtype.shape)
        if leaf.blob in are_lengths:
            values = random.integers(0, 5, shape) if spread > 1 else np.ones(shape)
        else:
            values = _values(leaf, shape, spread, random)
        arrays[leaf.blob] = values.astype(leaf.dtype.base)
    return [arrays[leaf.blob] for leaf in leaves]


def _values(leaf: Leaf, shape: tuple[int, ...], spread: int, random: np.random.Generator) -> Array:
    match leaf.dtype.base.kind:
        case "f":
            return random.standard_normal(shape) if spread > 1 else random.uniform(0.1, 0.9, shape)
        case "O":
            return random.choice(_WORDS, shape)
        case "b":
            return random.random(shape) < 0.5
    return random.integers(0, leaf.metadata.categorical_limit or spread, shape)
