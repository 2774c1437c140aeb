"""Finds the blobs that a modifier names, and their devices."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

from layermodel.core import BlobReference, DeviceScope, Net
from layermodel.core.blobs import Blob
from layermodel.core.wire import Message


def each_on_its_device(
    net: Net, blobs: Iterable[Blob], blob_to_device: Mapping[Any, Message] | None
) -> Iterator[tuple[BlobReference, Any]]:
    """Each blob, which the net must have, with the scope to add its operators in."""
    for blob in map(net.GetBlobRef, blobs):
        device = (blob_to_device or {}).get(blob)
        yield blob, nullcontext() if device is None else DeviceScope(device)


def as_list(blobs: Blob | Iterable[Blob]) -> list[Blob]:
    """One name is not a list of its letters."""
    return [blobs] if isinstance(blobs, str | BlobReference) else list(blobs)
