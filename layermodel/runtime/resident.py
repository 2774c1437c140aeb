"""Blobs that stay on a device between runs, and still read right on the CPU."""

from typing import Any, Protocol

import numpy as np

from layermodel.graph import Array


class Memory(Protocol):
    """A device, as far as copying goes."""

    def upload(self, array: Array, out: Array = None) -> Array: ...

    def download(self, tensor: Array, out: Array = None) -> Array: ...


class Resident:
    """A NumPy array and its copies on devices. A copy is brought up to date when it is asked for.

    It is no subclass of NumPy's array, so that nothing can reach old values through it: `np.asarray` and
    every CPU executor get the newest ones. Unless `device` is None, its copy at `address` is up to date.
    """

    def __init__(self, array: Array) -> None:
        self.shape, self.dtype, self.ndim, self.size = array.shape, array.dtype, array.ndim, array.size
        self._tensors: dict[Memory, Array] = {}
        self.replace(array)

    def replace(self, array: Array) -> None:
        """Take new contents of the same type. The copies keep their addresses."""
        self._array, self.writable = array, array.flags.writeable
        self._fresh: set[Memory | None] = {None}  # None is the CPU
        self.device: Memory | None = None
        self.address = 0

    def read(self) -> Array:
        """The NumPy array, which the caller must not change."""
        if None not in self._fresh:
            device = next(filter(None, self._fresh))
            device.download(self._tensors[device], self._array)
            self._fresh.add(None)
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """The NumPy array, which the caller may change until the next run."""
        array = self.read()
        if not copy:
            self._fresh, self.device = {None}, None
        return np.array(array, dtype, copy=copy)

    def copy(self) -> Array:
        return self.read().copy()

    def on(self, device: Memory) -> Array:
        """The device's tensor. After changing it, call `written_on`."""
        if device not in self._fresh:
            self._tensors[device] = device.upload(self.read(), self._tensors.get(device))
            self._fresh.add(device)
        self.device, self.address = device, self._tensors[device].data_ptr()
        return self._tensors[device]

    def written_on(self, device: Memory) -> None:
        self._fresh = {device}
        if self.device is not device:
            self.device = None


class Residents:
    """One owner's residents, by name. A blob that is fed again keeps its place on the device."""

    def __init__(self) -> None:
        self._by_name: dict[str, Resident] = {}

    def hold(self, name: str, array: Array) -> Resident:
        """The resident that stands for the array from now on."""
        if type(array) is Resident:
            return array
        resident = self._by_name.get(name)
        if resident and (resident.shape, resident.dtype) == (array.shape, array.dtype):
            resident.replace(array)
        else:
            resident = self._by_name[name] = Resident(array)
        return resident

    def hand_back(self) -> None:
        """Bring the arrays that were given to `hold` up to date. They may change until the next run."""
        for resident in self._by_name.values():
            np.asarray(resident)
