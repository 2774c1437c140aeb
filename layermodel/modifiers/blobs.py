"""Finds the blobs that a modifier names, and their devices."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from layermodel.core import BlobReference, Net
from layermodel.core.blobs import Blob
from layermodel.core.wire import Message
from layermodel.model.devices import on_device


def each_on_its_device(
    net: Net, blobs: Iterable[Blob], blob_to_device: Mapping[Any, Message] | None
) -> Iterator[tuple[BlobReference, AbstractContextManager[None]]]:
    """Each blob, which the net must have, with the scope to add its operators in."""
    for blob in map(net.GetBlobRef, blobs):
        yield blob, on_device((blob_to_device or {}).get(blob))


def as_list(blobs: Blob | Iterable[Blob]) -> list[Blob]:
    """One name is not a list of its letters."""
    return [blobs] if isinstance(blobs, str | BlobReference) else list(blobs)
