"""Sends a step's NumPy inputs to a device through pinned memory."""

from collections.abc import Sequence
from operator import le

import numpy as np
import torch

from layermodel.graph import Array
from layermodel.runtime.cuda.devices import Device

_ALIGNMENT = 256
_LARGE = 1 << 19  # bytes; such an array is staged by several threads, and crosses while the next one is


def size_class(size: int) -> int:
    """The next of four steps per doubling, with an eighth to spare so that ragged batches stay in it."""
    size += size // 8 + 1
    step = 1 << max(size.bit_length() - 3, 0)
    return size + -size % step


class Mailbox:
    """Room for arrays of these types and counts of elements. Refill it only once the last copy has ended."""

    def __init__(self, device: Device, dtypes: Sequence[np.dtype], counts: Sequence[int]) -> None:
        self.counts = counts
        rooms = [count * dtype.itemsize for count, dtype in zip(counts, dtypes)]
        starts, end, small_end = {}, 0, 0
        for slot in sorted(range(len(rooms)), key=rooms.__getitem__):
            starts[slot], end = end, end + rooms[slot] + -rooms[slot] % _ALIGNMENT
            small_end = end if rooms[slot] < _LARGE else small_end
        self._pinned, self._landing = device.pinned_bytes(end), device.empty_bytes(end)
        self._small = self._landing[:small_end], self._pinned[:small_end]
        self._boxes = [
            (
                np.ndarray(count, dtype, self._pinned.numpy(), starts[slot]),
                starts[slot],
                starts[slot] < small_end,
            )
            for slot, (count, dtype) in enumerate(zip(counts, dtypes))
        ]
        self.addresses = [self._landing.data_ptr() + start for _, start, _ in self._boxes]

    def fits(self, arrays: Sequence[Array]) -> bool:
        return all(map(le, [array.size for array in arrays], self.counts))

    def send(self, arrays: Sequence[Array]) -> None:
        for (box, start, is_small), array in zip(self._boxes, arrays):
            if is_small:
                box[: array.size] = array.ravel()
            else:
                span, source = slice(start, start + array.nbytes), np.require(array, requirements=["C", "W"])
                self._pinned[span].copy_(torch.from_numpy(source.reshape(-1).view(np.uint8)))
                self._landing[span].copy_(self._pinned[span], non_blocking=True)
        self._small[0].copy_(self._small[1], non_blocking=True)
