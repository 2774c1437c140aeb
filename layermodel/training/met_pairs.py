"""The items that validation's users met in training.

Where users meet an item once, those are no rivals of the item that they meet next. A loss that counts them
rises as the model learns them, and would stop training long before its retrieval is at its best.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layermodel.data import Dataset, Features
from layermodel.data.batching import ranges
from layermodel.graph import Array

_MOST_REPEATED = 0.01  # share of the validation rows
_BLOCK = 1 << 16


@dataclass(frozen=True)
class MetPairs:
    """`pairs` are sorted, with a user's table row in the upper 32 bits and an item's in the lower."""

    user_column: int
    item_column: int
    pairs: Array

    @staticmethod
    def find(features: Features, item: Sequence[str], train: Dataset, valid: Dataset) -> MetPairs | None:
        """None if validation repeats training's pairs. The user is the other side's largest category."""
        others = [name for name in features.id_names if name not in item]
        if not others:
            return None
        names = max(others, key=features.distinct), item[0]
        columns = [features.id_names.index(name) for name in names]
        unknown = [features.row_range(name).start for name in names]

        def known_pairs(rows: Dataset) -> Iterator[Array]:
            for batch in rows.batches(_BLOCK):
                ids = batch.features["ids"][:, columns].astype(np.int64)
                yield ids[(ids != unknown).all(1)]

        held, wanted = np.concatenate(list(known_pairs(valid))), np.zeros((features.rows, 2), bool)
        wanted[held, [0, 1]] = True
        met = np.unique(
            np.concatenate([_packed(ids[wanted[ids, [0, 1]].all(1)]) for ids in known_pairs(train)])
        )
        if not len(met) or np.isin(_packed(held), met).mean() > _MOST_REPEATED:
            return None
        return MetPairs(columns[0], columns[1], met)

    def among(self, ids: Array, candidates: Array) -> tuple[Array, Array]:
        """Positions in `ids` and in `candidates`, both rows of encoded ids, whose user has met the item."""
        users, items = ids[:, self.user_column].astype(np.int64), candidates[:, self.item_column]
        first, end = (np.searchsorted(self.pairs, users + step << 32) for step in (0, 1))
        met, order = self.pairs[ranges(first, end - first)] & 0xFFFFFFFF, np.argsort(items)
        places = order[np.searchsorted(items[order], met).clip(max=len(items) - 1)]
        rows, found = np.repeat(np.arange(len(ids)), end - first), items[places] == met
        return rows[found], places[found]


def _packed(ids: Array) -> Array:
    return ids[:, 0] << 32 | ids[:, 1]
