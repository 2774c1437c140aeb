"""Made-up input batches, so that an export can check itself although no training row is kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from layermodel.core.wire import arguments_of
from layermodel.graph import Array, Graph
from layermodel.graph.dataflow import ancestors
from layermodel.graph.types import STRING
from layermodel.ops.primitives.strings import LOOKUP
from layermodel.serving.leaves import Leaf
from layermodel.serving.rows import gaps_of

if TYPE_CHECKING:
    from layermodel.serving.saved_model import SavedModel

# Each batch's rows, and the limit of ids that declare none. With a limit of 1, every list has one item.
_BATCHES = ((61, 1000), (7, 3), (2, 1), (1, 1))
_LARGEST_LOG = 88  # of a float32
_WORDS = np.array(["", "a", "never seen", "café", "0", "日本語"], STRING)


def made_up_batches(model: SavedModel, graph_for: Callable[[list[Array]], Graph]) -> list[list[Array]]:
    """Batches from varied to tame; a net may refuse the varied ones. None if an input has no type.

    They mix the vocabularies' own keys with unseen values, empty lists and, for raw columns, gaps.
    """
    if not all(leaf.is_typed for leaf in model.input_leaves):
        return []
    random = np.random.default_rng(0)
    usual = _usual_values(model, graph_for(_batch(model, 2, 1, {}, random)), random)
    return [_batch(model, rows, limit, usual, random) for rows, limit in _BATCHES]


def _usual_values(model: SavedModel, graph: Graph, random: np.random.Generator) -> dict[str, Array]:
    """By blob, values like those of training, as far as the vocabularies and the scaling tell.

    Numbers far from them would saturate the model, where faults go unseen and rounding is magnified.
    """
    found: dict[str, list[Array]] = {}
    for node in graph.nodes:
        for column, vocabulary in zip(node.inputs, node.attrs["vocabularies"] if node.op is LOOKUP else ()):
            sources = [v for v in ancestors(column) if v.node is None and v.dtype == vocabulary.dtype]
            if sources and len(vocabulary):
                found.setdefault(sources[0].name, []).append(random.choice(vocabulary.keys(), 256))
    for op in model.net.op:
        if op.type == "Standardize" and all(name in model.parameters for name in op.input[:2]):
            means, scales = (model.parameters[name] for name in op.input[:2])
            for blob, mean, scale, log in zip(op.input[2:], means, scales, arguments_of(op)["log"]):
                x = mean + random.uniform(-1.5, 1.5, 256) / (scale or 1)
                x = np.sign(x) * np.expm1(np.minimum(np.abs(x), _LARGEST_LOG)) if log else x
                found.setdefault(blob, []).append(x)
    return {blob: np.concatenate(parts) for blob, parts in found.items()}


def _batch(
    model: SavedModel, rows: int, limit: int, usual: Mapping[str, Array], random: np.random.Generator
) -> list[Array]:
    leaves, gaps = model.input_leaves, gaps_of(model)
    are_lengths = {leaf.lengths for leaf in leaves}
    arrays: dict[str, Array] = {}
    for leaf in leaves:
        shape = (int(arrays[leaf.lengths].sum()) if leaf.lengths else rows, *leaf.dtype.shape)
        if leaf.blob in are_lengths:
            values = random.integers(0, 5, shape) if limit > 1 else np.ones(shape)
        else:
            values = _values(leaf, shape, limit, random)
            if leaf.blob in usual:
                unseen = (random.random(shape) < 0.3) & (leaf.dtype.base.kind != "f")
                values = np.where(unseen, values, random.choice(usual[leaf.blob], shape))
            if leaf.blob in gaps:
                missing = np.isin(values, gaps[leaf.blob].values) | (random.random(shape) < 0.1)
                values[missing] = gaps[leaf.blob].marker
        arrays[leaf.blob] = values.astype(leaf.dtype.base)
    return [arrays[leaf.blob] for leaf in leaves]


def _values(leaf: Leaf, shape: tuple[int, ...], limit: int, random: np.random.Generator) -> Array:
    match leaf.dtype.base.kind:
        case "f":
            return random.standard_normal(shape) if limit > 1 else random.uniform(0.1, 0.9, shape)
        case "O":
            return random.choice(_WORDS, shape)
        case "b":
            return random.random(shape) < 0.5
    return random.integers(0, leaf.metadata.categorical_limit or limit, shape)
