"""A model's inputs and outputs as flat lists of named arrays."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any
from urllib.parse import unquote

import numpy as np

from layermodel.core import BlobReference
from layermodel.core.fields import Field, List, Metadata, Scalar, Struct
from layermodel.errors import ArgumentError, DataError, did_you_mean
from layermodel.graph import Array
from layermodel.graph.types import DType

type Batch = Sequence[Array] | Mapping[Any, Array]  # one array per input leaf
ROWS_AT_ONCE = 1024  # keeps the buffers small, however long the table


@dataclass(frozen=True)
class Leaf:
    """One array of a record. `lengths` is the blob that says how many of its items each row has."""

    name: str
    path: str
    blob: str
    dtype: DType  # with the shape of one item; void if the net does not declare it
    lengths: str | None
    metadata: Metadata
    default: Array | None = field(default=None, compare=False)  # makes the input optional

    @property
    def is_typed(self) -> bool:
        return self.dtype.base.kind != "V"

    @property
    def is_request_only(self) -> bool:
        specs = self.metadata.feature_specs
        return bool(specs and specs.feature_is_request_only)

    @property
    def aliases(self) -> tuple[str, ...]:
        """The last is TensorFlow's short name for an operation's first result."""
        return self.name, self.path, self.blob, self.blob.removesuffix(":0")


def leaves_of(record: Field) -> list[Leaf]:
    counted_by: dict[int, str] = {}

    def visit(node: Field, lengths: str | None) -> None:
        if isinstance(node, Struct):
            for child in node:
                visit(child, lengths)
        elif isinstance(node, List):
            visit(node.lengths, lengths)
            visit(node["values"], str(node.lengths()))
        elif lengths:
            counted_by[id(node)] = lengths

    visit(record, None)
    return [
        Leaf(
            unquote(path) or str(s()),
            path,
            str(s()),
            s.dtype,
            counted_by.get(id(s)),
            s.metadata or Metadata(),
        )
        for path, s in zip(record.field_names(), record.all_scalars())
    ]


def field_name(name: str) -> str:
    """A name that a Struct takes as one field, and that `Leaf.name` turns back."""
    return "%6Cengths" if name == "lengths" else name.replace("%", "%25").replace(":", "%3A")


def flat_record(blobs: Iterable[str]) -> Struct:
    """Untyped leaves named after their blobs, for a net that has no records."""
    return Struct(*((field_name(blob), Scalar(blob=BlobReference(blob))) for blob in dict.fromkeys(blobs)))


def in_order(leaves: Sequence[Leaf], batch: Batch) -> list[Array]:
    """One array per leaf, from a list of them or from a dict by field or blob name."""
    if isinstance(batch, Mapping):
        return [_find(leaf, batch, leaves) for leaf in leaves]
    if isinstance(batch, np.ndarray | str) or not isinstance(batch, Sequence):
        raise ArgumentError(
            f"Expected a list or dict with one array per input, not a {type(batch).__name__}. "
            "For raw rows, use predict."
        )
    defaults = [leaf.default for leaf in leaves[len(batch) :] if leaf.default is not None]
    if len(batch) + len(defaults) != len(leaves):
        names = ", ".join(leaf.name for leaf in leaves)
        raise DataError(f"The model takes {len(leaves)} arrays, not {len(batch)}: {names}.")
    return [*batch, *defaults]


def in_batches(leaves: Sequence[Leaf], arrays: Sequence[Array], rows: int) -> Iterator[list[Array]]:
    """The arrays, cut into batches of so many rows."""
    bounds: dict[str | None, Array] = {None: np.append(np.arange(0, len(arrays[0]), rows), len(arrays[0]))}
    are_lengths = {leaf.lengths for leaf in leaves}
    for leaf, array in zip(leaves, arrays):
        if leaf.blob in are_lengths:
            bounds[leaf.blob] = np.append(0, np.cumsum(array))[bounds[leaf.lengths]]
    for i in range(len(bounds[None]) - 1):
        yield [array[slice(*bounds[leaf.lengths][i : i + 2])] for leaf, array in zip(leaves, arrays)]


def picker(keys: Sequence[Any]) -> Callable[[Any], tuple[Array, ...]]:
    """Like `itemgetter`, but it always returns a tuple."""
    return itemgetter(*keys) if len(keys) > 1 else lambda items: tuple([items[key] for key in keys])


def _find(leaf: Leaf, batch: Mapping[Any, Array], leaves: Sequence[Leaf]) -> Array:
    for name in leaf.aliases:
        if name in batch:
            return batch[name]
    unknown = set(map(str, batch)).difference(*(other.aliases for other in leaves))
    misspelt = did_you_mean(leaf.name, unknown)
    if leaf.default is None or misspelt:
        raise DataError(f"The input {leaf.name!r} is missing.{misspelt or ' Give one array per input.'}")
    return leaf.default
