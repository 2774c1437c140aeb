"""Convolution and pooling of any rank, as a gather of windows followed by a product or a reduction.

Images are [batch, *spatial, channels]. The spatial sizes are fixed when a net is traced.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from layermodel import ops
from layermodel.errors import DataError, ModelError
from layermodel.graph import Array, Size, Value, sizes

MAX_TAPS = 1 << 27  # their positions then take 1 GiB


@dataclass(frozen=True)
class Window:
    """How a window slides: one number per spatial axis, and for `pads` all the starts and then all the ends.

    With `ceil`, a last window that sticks out beyond the padding counts too.
    """

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    ceil: bool = False

    def __post_init__(self) -> None:
        rank = len(self.kernel)
        if (len(self.strides), len(self.dilations), len(self.pads)) != (rank, rank, 2 * rank):
            raise ModelError(f"{self} needs one stride, one dilation and two pads for each kernel size.")
        if min([*self.kernel, *self.strides, *self.dilations], default=0) < 1 or min(self.pads) < 0:
            raise ModelError(f"{self} needs sizes, strides and dilations from 1 up, and pads from 0 up.")

    def padded_to_same(self, spatial: Sequence[Size], more_at_start: bool = False) -> "Window":
        """With the pads that give ceil(size / stride) outputs. An odd one goes to the end by default."""
        totals = [
            max(0, (-(-int(size) // stride) - 1) * stride + (kernel - 1) * dilation + 1 - int(size))
            for size, kernel, stride, dilation in zip(spatial, self.kernel, self.strides, self.dilations)
        ]
        starts = [(total + more_at_start) // 2 for total in totals]
        return replace(self, pads=[*starts, *(total - start for total, start in zip(totals, starts))])

    def taps(self, spatial: Sequence[Size]) -> tuple[Array, Array]:
        """Two arrays [*output, kernel size]: what each tap reads, and whether it is within the padded image.

        A tap reads a position of the flattened image, or the one after the last if it is outside.
        """
        rank, extent = len(self.kernel), [int(size) for size in spatial]
        if len(extent) != rank:
            raise DataError(f"A kernel of {list(self.kernel)} does not fit spatial sizes of {extent}.")
        if math.prod(self.kernel) * math.prod(map(self._count, range(rank), extent)) > MAX_TAPS:
            raise DataError(f"{self} reads more than {MAX_TAPS} cells of each channel. Use smaller images.")
        flat, inside, padded = np.zeros((), np.int64), np.ones((), bool), np.ones((), bool)
        for axis, size in enumerate(extent):
            shape = [1] * (2 * rank)
            positions = self._positions(axis, size)
            shape[axis], shape[rank + axis] = positions.shape
            positions = positions.reshape(shape)
            flat, inside = flat * size + positions, inside & (positions >= 0) & (positions < size)
            padded = padded & (positions < size + self.pads[rank + axis])
        shape = [*flat.shape[:rank], math.prod(self.kernel)]
        return np.where(inside, flat, math.prod(extent)).reshape(shape), padded.reshape(shape)

    def _positions(self, axis: int, size: int) -> Array:
        offsets = np.arange(self.kernel[axis]) * self.dilations[axis]
        return np.arange(self._count(axis, size))[:, None] * self.strides[axis] + offsets - self.pads[axis]

    def _count(self, axis: int, size: int) -> int:
        before, after, stride = self.pads[axis], self.pads[len(self.kernel) + axis], self.strides[axis]
        room = before + size + after - (self.kernel[axis] - 1) * self.dilations[axis] - 1
        count = room // stride + 1
        if self.ceil and room % stride and count * stride < before + size:
            count += 1
        if count < 1:
            raise DataError(f"{self} is larger than the image, which has size {size} on spatial axis {axis}.")
        return count


def gather_windows(x: Value, window: Window, fill: float = 0) -> Value:
    """[batch, *spatial, channels] -> [batch, *output, kernel size, channels], with `fill` for the padding."""
    batch, *spatial, channels = x.shape
    taps, _ = window.taps(spatial)
    area = int(sizes.count(spatial))
    flat = ops.reshape(x, (batch, area, channels))
    if taps.shape[-1] == 1 and np.array_equal(taps.ravel(), np.arange(area)):
        return ops.reshape(x, (batch, *taps.shape, channels))
    if taps.max() == area:
        flat = ops.concat([flat, ops.full((batch, 1, channels), fill, x.dtype)], 1)
    return ops.gather(flat, ops.constant(taps), 1)


def convolve(x: Value, filters: Value, window: Window, groups: int = 1) -> Value:
    """The cross-correlation with filters [M, *kernel, channels / groups], giving [batch, *output, M]."""
    count, depth = int(filters.shape[0]), int(filters.shape[-1])
    fits = tuple(map(int, filters.shape[1:-1])) == tuple(window.kernel) and int(x.shape[-1]) == depth * groups
    if not fits or count % groups:
        raise DataError(
            f"{count} filters of size {list(filters.shape[1:-1])} and depth {depth} do not fit a kernel of"
            f" {list(window.kernel)} on {x.shape[-1]} channels in {groups} groups."
        )
    patches = gather_windows(x, window)
    batch, *output, taps, _ = patches.shape
    if groups == 1:
        rows = ops.reshape(patches, (batch, sizes.count(output), taps * depth))
        product = rows @ ops.transpose(ops.reshape(filters, (count, taps * depth)))
    elif depth == 1:  # a product per group would leave the kernel's tiles empty
        cells = ops.reshape(patches, (batch, sizes.count(output), taps, groups, 1))
        weights = ops.transpose(ops.reshape(filters, (groups, count // groups, taps)), (2, 0, 1))
        product = ops.reduce_sum(cells * weights, 2)
    else:
        parts = zip(ops.split(x, [depth] * groups, -1), ops.split(filters, [count // groups] * groups, 0))
        return ops.concat([convolve(*part, window) for part in parts], -1)
    return ops.reshape(product, (batch, *output, count))


def max_pool(x: Value, window: Window) -> Value:
    lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return ops.reduce_max(gather_windows(x, window, lowest), -2)


def average_pool(x: Value, window: Window, count_pads: bool = False) -> Value:
    taps, padded = window.taps(x.shape[1:-1])
    counted = padded if count_pads else taps < int(sizes.count(x.shape[1:-1]))
    counts = np.maximum(counted.sum(-1, keepdims=True), 1)
    return ops.reduce_sum(gather_windows(x, window), -2) / ops.constant(counts, x.dtype)
