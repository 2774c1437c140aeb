"""References to blobs, the named arrays that operators read and write."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from layermodel.core.scope import ScopedName
from layermodel.errors import ArgumentError
from layermodel.ops import OPERATORS

if TYPE_CHECKING:
    from layermodel.core.net import Net


class BlobReference:
    """A blob's full name, equal to that string. `ref.Relu()` adds an operator to its net."""

    def __init__(self, name: str | bytes | BlobReference, net: Net | None = None) -> None:
        self._name = name.decode() if isinstance(name, bytes) else str(name)
        self._net = net

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"BlobReference({self._name!r})"

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | BlobReference) and self._name == str(other)

    def __add__(self, suffix: str) -> BlobReference:
        return BlobReference(self._name + suffix, self._net)

    def __radd__(self, prefix: str) -> BlobReference:
        return BlobReference(prefix + self._name, self._net)

    def Net(self) -> Net | None:
        """The net that made this reference, if any."""
        return self._net

    def GetNameScope(self) -> str:
        """The name up to and including its last `/`."""
        return self._name[: self._name.rfind("/") + 1]

    def GetUnscopedName(self) -> str:
        """The name after its last `/`."""
        return self._name.rpartition("/")[2]

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type not in OPERATORS or self._net is None:
            raise AttributeError(
                f"A blob reference has no {op_type!r}, unless that is an operator of its net."
            )
        add = getattr(self._net, op_type)
        return lambda inputs=(), *args, **kwargs: add([self, *blob_list(inputs)], *args, **kwargs)


Blob = str | BlobReference


class GradientSlice(NamedTuple):
    """A table's sparse gradient: `values[i]` belongs to row `indices[i]`. Ids may repeat."""

    indices: BlobReference
    values: BlobReference


def ScopedBlobReference(name: str, net: Net | None = None) -> BlobReference:
    """A reference to the name in the current name scope."""
    return BlobReference(ScopedName(name), net)


def auto_names(base: str) -> Iterator[str]:
    """The names to try in turn: `base`, `base_auto_0`, `base_auto_1` and so on."""
    return itertools.chain([base], (f"{base}_auto_{number}" for number in itertools.count()))


def blob_list(blobs: Any) -> list[BlobReference]:
    """One blob, a list of them or a record, as references. Plain strings get the current name scope."""
    if isinstance(blobs, BlobReference):
        return [blobs]
    if blobs is None:
        return []
    if isinstance(blobs, str):
        return [ScopedBlobReference(blobs)]
    if hasattr(type(blobs), "field_blobs"):
        blobs = blobs.field_blobs()
    if not isinstance(blobs, list | tuple) or any(item is None for item in blobs):
        raise ArgumentError(f"Blobs are given as names or references, not as {blobs!r:.200}.")
    return [blob for item in blobs for blob in blob_list(item)]
