"""Devices: copying to and from them, and recording work for replay. All CUDA-only calls are here."""

import gc
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import torch

from layermodel.errors import ModelError
from layermodel.graph import Array

Launch = Callable[[], object]
_capturing = threading.Lock()  # CUDA allows no second capture during one, and no wait for a whole device


class Device:
    """PyTorch's CPU device, standing in for a GPU. It never shares memory with NumPy."""

    def __init__(self, place: torch.device) -> None:
        self.place = place

    @property
    def runs_kernels(self) -> bool:
        return os.environ.get("TRITON_INTERPRET") == "1"

    @contextmanager
    def current(self) -> Iterator[None]:
        """Kernels that are launched in the block run here."""
        yield

    def empty_bytes(self, count: int) -> Array:
        # Fresh pages would be zeros, which hide a read of what was never written.
        return torch.full((count,), 0xFF, dtype=torch.uint8)

    def upload(self, array: Array, out: Array = None) -> Array:
        source = torch.from_numpy(np.require(array, requirements=["C", "A", "W"]))
        return source.to(self.place, copy=True) if out is None else out.copy_(source)

    def download(self, tensor: Array, out: Array = None) -> Array:
        """Waits for the work that came before."""
        if out is None:
            return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
        torch.from_numpy(out).copy_(tensor)
        return out

    def mailbox(self, dest: Array) -> tuple[Array, Launch]:
        """NumPy bytes, and a function that sends them to `dest`. Refill them only after a `download`."""
        box = self.empty_bytes(len(dest))
        return box.numpy(), partial(dest.copy_, box)

    def record(self, launches: Sequence[Launch]) -> Launch:
        """A function that repeats the launches, which have run before, on the same memory."""
        return partial(launch_all, tuple(launches))


class CudaDevice(Device):
    def __init__(self, place: torch.device) -> None:
        super().__init__(place)
        self._copying, self._recording = (torch.cuda.Stream(place) for _ in range(2))  # type: ignore[no-untyped-call]

    @property
    def runs_kernels(self) -> bool:
        return find_spec("triton") is not None  # PyTorch brings it along on Linux only

    @contextmanager
    def current(self) -> Iterator[None]:
        with torch.cuda.device(self.place):
            yield

    def empty_bytes(self, count: int) -> Array:
        return torch.empty(count, dtype=torch.uint8, device=self.place)

    def mailbox(self, dest: Array) -> tuple[Array, Launch]:
        """The bytes cross the bus while the last step's updates, which may read `dest`, are still running."""
        box, landing = torch.empty(len(dest), dtype=torch.uint8, pin_memory=True), torch.empty_like(dest)
        with _capturing:
            torch.cuda.synchronize(
                self.place
            )  # queued work may still use the memory that `landing` was given

        def send() -> None:
            with torch.cuda.stream(self._copying):
                landing.copy_(box, non_blocking=True)
            torch.cuda.current_stream(self.place).wait_stream(self._copying)
            dest.copy_(landing)

        return box.numpy(), send

    def record(self, launches: Sequence[Launch]) -> Launch:
        graph = torch.cuda.CUDAGraph()
        gc.collect()  # an old graph that was freed during the capture would spoil it
        with _capturing, torch.cuda.graph(graph, stream=self._recording, capture_error_mode="thread_local"):
            launch_all(launches)
        return graph.replay


def launch_all(launches: Sequence[Launch]) -> None:
    for launch in launches:
        launch()


@cache
def open_device(name: str, simulated: bool) -> Device:
    """The one object for `cuda:N`."""
    if simulated:
        return Device(torch.device("cpu"))
    place, count = torch.device(name), torch.cuda.device_count()
    if torch.version.cuda is None:
        raise ModelError(
            f"The net asks for {name}, but PyTorch {torch.__version__} was built without CUDA. Install a "
            "build that has it (on Linux: pip install --force-reinstall torch), or run on the CPU."
        )
    if place.index >= count:
        raise ModelError(
            f"The net asks for {name}, but PyTorch finds {count} CUDA devices. Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or run on the CPU."
        )
    return CudaDevice(place)
