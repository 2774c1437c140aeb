"""Exact top-k retrieval with a two-tower model."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from layermodel.data import Source
from layermodel.errors import DataError, ModelError
from layermodel.graph import Array
from layermodel.serving import Predictor
from layermodel.training import scoring
from layermodel.training.trainer import whole_number

_SCORES_AT_ONCE = 1 << 24


class Retrieved(NamedTuple):
    """[users, k], best first: positions among the items, and their scores. -1 and -inf fill a short list."""

    indices: Array
    scores: Array


def top_items(
    predictor: Predictor, users: Source, items: Source, k: int, exclude: Sequence[Iterable[int]] | None
) -> Retrieved:
    spec, _ = scoring.described(predictor.model)
    if predictor.model.metadata["model"] != "two_tower":
        raise ModelError(
            "Only the model two_tower retrieves. Score candidates with predict or Predictor.rank."
        )
    of_items = predictor.model.metadata["options"]["item"]
    of_users = [feature.name for feature in spec.served if feature.name not in of_items]
    queries = _vectors(predictor, users, of_items, "user_vector")
    vectors = _vectors(predictor, items, of_users, "item_vector")
    if exclude is not None and len(exclude) != len(queries):
        raise DataError(f"exclude has {len(exclude)} lists, but there are {len(queries)} users.")
    k = min(whole_number("k", k, 1), len(vectors))
    found = Retrieved(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
    together = max(_SCORES_AT_ONCE // max(len(vectors), 1), 1)
    for start in range(0, len(queries) if k else 0, together):
        scores = queries[start : start + together] @ vectors.T
        for row, positions in zip(scores, () if exclude is None else exclude[start : start + together]):
            barred = np.fromiter(positions, np.int64)
            if (outside := barred[(barred < 0) | (barred >= len(row))]).size:
                raise DataError(f"exclude holds {outside[0]}, which is no position among {len(row)} items.")
            row[barred] = -np.inf
        best = np.sort(np.argpartition(scores, -k, axis=1)[:, -k:], axis=1)
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), kind="stable"), 1)
        found.scores[start : start + together] = np.take_along_axis(scores, best, 1)
        found.indices[start : start + together] = best
    found.indices[found.scores == -np.inf] = -1
    return found


def _vectors(predictor: Predictor, rows: Source, other_side: Sequence[str], output: str) -> Array:
    """One tower's vectors. The other tower's columns do not reach them, and are left empty."""
    gaps = [None] * sum(len(chunk) for chunk in rows.chunks(rows.columns[:1]))
    return scoring.predict(predictor, rows.with_columns(dict.fromkeys(other_side, gaps)), output)
