"""Encoded rows, served as batches.

Rows are dealt at random into parts of bounded size, whole groups at a time if need be. An epoch visits the
parts in a new order and shuffles each, so a file that is sorted by time or user is still mixed throughout.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from layermodel.data.background import ahead
from layermodel.data.batching import offsets_of, plan_batches, ranges
from layermodel.data.shelf import Shelf, return_free_memory
from layermodel.data.splitting import uniform
from layermodel.errors import ModelError
from layermodel.graph import Array

PART_BYTES = 1 << 25
_TARGETS = ("labels", "weight", "group", "row")


@dataclass(slots=True)
class Batch:
    """`features` are by the encoded record's field names. Arrays are views, and must not be changed."""

    features: dict[str, Array]
    labels: Array  # float32 [B, labels]
    weight: Array | None  # float32 [B]
    group: Array | None  # int64 [B]
    row: Array  # int64 [B]: positions in the source
    size: int  # of the whole batch, of which these rows may be one process's share

    def __len__(self) -> int:
        return len(self.row)


class Block:
    """Arrays of some rows. Those named `<list>:values...` hold the items of the list `<list>:lengths`."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self._lengths_of = {
            name: f"lists:{name.split(':')[1]}:lengths"
            for name in arrays
            if name.startswith("lists:") and not name.endswith(":lengths")
        }

    def __len__(self) -> int:
        return len(self.arrays["row"])

    @cached_property
    def offsets(self) -> dict[str, Array]:
        return {name: offsets_of(self.arrays[name]) for name in self._lengths_of.values()}

    def take(self, rows: Array) -> Block:
        items = {
            name: ranges(offsets[rows], self.arrays[name][rows]) for name, offsets in self.offsets.items()
        }
        picks = {name: items[lengths] for name, lengths in self._lengths_of.items()}
        return Block({name: array.take(picks.get(name, rows), 0) for name, array in self.arrays.items()})

    def slice(self, start: int, stop: int) -> dict[str, Array]:
        arrays = {name: array[start:stop] for name, array in self.arrays.items()}
        for name, lengths in self._lengths_of.items():
            offsets = self.offsets[lengths]
            arrays[name] = self.arrays[name][offsets[start] : offsets[stop]]
        return arrays


def _bytes_of(array: Array) -> Any:
    return array.reshape(-1).view(np.uint8).data


class Dataset:
    """Encoded rows. `counts` are training rows' uses of each table row."""

    def __init__(self, table_rows: int, expected_rows: int, mixed: bool, whole_groups: bool) -> None:
        self._expected_rows, self._mixed, self._whole_groups = expected_rows, mixed, whole_groups
        self._shelf = Shelf()
        self._parts: list[list[tuple[int, ...]]] = []  # pieces: the shelf number, then each array's length
        self._empty: dict[str, Array] = {}  # the arrays' names and types
        self._sizes: list[int] = []
        self._only_part: Block | None = None
        self._open_bytes = 0
        self.counts = np.zeros(table_rows * mixed, np.int64)
        self.checksum = 0

    def __len__(self) -> int:
        return sum(self._sizes)

    def add(self, block: Block) -> None:
        """Take more encoded rows."""
        if not len(block):
            return
        if self._mixed:
            self._tally(block.arrays)
        self._empty = {name: array[:0].copy() for name, array in block.arrays.items()}
        size = sum(array.nbytes for array in block.arrays.values())
        if self._mixed or self._whole_groups:
            count = len(self._parts) or 1 + size * self._expected_rows // len(block) // PART_BYTES
            keys = block.arrays["group" if self._whole_groups else "row"]
            owner = (uniform(keys, 0, 2) * count).astype(np.min_scalar_type(count))
            bounds = offsets_of(np.bincount(owner, minlength=count))
            block = block.take(np.argsort(owner, kind="stable")) if count > 1 else block
            pieces = {part: (bounds[part], bounds[part + 1]) for part in range(count)}
        else:
            self._open_bytes += size  # nothing is shuffled, so small parts do as well
            count = max(len(self._parts) + (self._open_bytes > PART_BYTES // 4), 1)
            self._open_bytes = self._open_bytes if count == len(self._parts) else size
            pieces = {count - 1: (0, len(block))}
        for _ in range(len(self._parts), count):
            self._parts.append([])
            self._sizes.append(0)
        for part, (start, stop) in pieces.items():
            if stop > start:
                arrays = block.slice(start, stop).values()
                data = b"".join(map(_bytes_of, arrays))
                self.checksum = zlib.crc32(data, self.checksum)
                self._parts[part].append((self._shelf.put(data), *map(len, arrays)))
                self._sizes[part] += int(stop - start)

    def count_batches(self, batch_size: int) -> int:
        """The batches in one epoch. With whole groups there may be fewer."""
        return sum(-(-size // batch_size) for size in self._sizes)

    def batches(
        self,
        batch_size: int,
        *,
        seed: int | None = None,
        epoch: int = 0,
        start: int = 0,
        rank: int = 0,
        processes: int = 1,
    ) -> Iterator[Batch]:
        """One epoch from its batch `start` on, shuffled if there is a seed. The last of each part is short.

        Process `rank` gathers only its share of each batch, which may be empty or split a group.
        """
        if batch_size < 1 or min(start, epoch, rank) < 0 or rank >= processes:
            raise ModelError(
                f"Batches need batch_size >= 1, start >= 0, epoch >= 0 and 0 <= rank < processes, but got "
                f"{batch_size}, {start}, {epoch}, and rank {rank} of {processes}."
            )
        order = [part for part, size in enumerate(self._sizes) if size]
        entropy = None if seed is None else [seed % (1 << 64), epoch]
        if entropy:
            np.random.default_rng(entropy).shuffle(order)
        while (
            order and not self._whole_groups and start >= (count := -(-self._sizes[order[0]] // batch_size))
        ):
            start, order = start - count, order[1:]
        arrange = partial(self._arranged, entropy, batch_size, rank, processes)
        for block, cuts, sizes in ahead(arrange, order, workers=1):
            for first, end, size in zip(cuts[start:], cuts[start + 1 :], sizes[start:]):
                arrays = block.slice(first, end)
                labels, weight, group, row = (arrays.pop(name, None) for name in _TARGETS)
                yield Batch(arrays, labels, weight, group, row, size)
            start = max(start - len(sizes), 0)

    def close(self) -> None:
        """Free the rows and their temporary file."""
        self._shelf.close()
        self._only_part = None

    def _arranged(
        self, entropy: list[int] | None, batch_size: int, rank: int, processes: int, part: int
    ) -> tuple[Block, list[int], list[int]]:
        """A process's rows of a part in this epoch's order, its cuts between batches, and their sizes."""
        block = self._only_part or self._loaded(part)
        if len(self._parts) == 1:
            self._only_part = block
        else:
            return_free_memory()
        random = np.random.default_rng([*entropy, 1 + part]) if entropy else None
        groups = None
        if self._whole_groups:
            _, first, group_of = np.unique(block.arrays["group"], return_index=True, return_inverse=True)
            groups = np.argsort(np.argsort(first))[group_of]
        plan = plan_batches(len(block), groups, batch_size, random, rank, processes)
        as_it_is = not random and groups is None and processes == 1
        return block if as_it_is else block.take(plan.order), plan.cuts.tolist(), plan.sizes.tolist()

    def _loaded(self, part: int) -> Block:
        pieces = np.array(self._parts[part])
        ends = pieces[:, 1:].cumsum(0)
        arrays = [
            np.empty((n, *like.shape[1:]), like.dtype) for n, like in zip(ends[-1], self._empty.values())
        ]
        for (number, *lengths), stops in zip(pieces.tolist(), ends.tolist()):
            targets = (array[stop - n : stop] for array, n, stop in zip(arrays, lengths, stops))
            self._shelf.read_into(number, map(_bytes_of, targets))
        return Block(dict(zip(self._empty, arrays)))

    def _tally(self, arrays: dict[str, Any]) -> None:
        for name, array in arrays.items():
            if name in ("ids", "number_ids") or (name.startswith("lists:") and array.dtype == np.int64):
                np.add.at(self.counts, array.ravel(), 1)
