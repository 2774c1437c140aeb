"""Devices: copying to and from them, and recording work for replay. All CUDA-only calls are here."""

import gc
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import torch

from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.runtime.cuda.tasks import Launch, Task, lanes, latest_first, launch_all

_capturing = threading.Lock()  # CUDA allows no second capture during one, and no wait for a whole device
_STREAMS = 6


class Device:
    """PyTorch's CPU device, standing in for a GPU. It never shares memory with NumPy."""

    compiles_kernels = False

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

    def pinned_bytes(self, count: int) -> Array:
        """Memory of the CPU that kernels can read and write."""
        return self.empty_bytes(count)

    def marker(self) -> tuple[Launch, Launch]:
        """A function that marks the work queued so far, and one that waits for it."""
        return lambda: None, lambda: None

    def run(self, tasks: Sequence[Task]) -> None:
        with self.current():
            for task in tasks:
                launch_all(task.launches)

    def record(self, tasks: Sequence[Task]) -> Launch:
        """A function that repeats the tasks, which have run before, on the same memory.

        Here each runs as late as it may, so that a missing dependency shows.
        """
        return partial(self.run, latest_first(tasks))


class CudaDevice(Device):
    compiles_kernels = True

    def __init__(self, place: torch.device) -> None:
        super().__init__(place)
        self._streams = [torch.cuda.Stream(place) for _ in range(_STREAMS)]  # type: ignore[no-untyped-call]

    @property
    def runs_kernels(self) -> bool:
        """PyTorch brings Triton along on Linux only."""
        return find_spec("triton") is not None and torch.cuda.get_device_capability(self.place) >= (8, 0)

    @contextmanager
    def current(self) -> Iterator[None]:
        with torch.cuda.device(self.place):
            yield

    def empty_bytes(self, count: int) -> Array:
        return torch.empty(count, dtype=torch.uint8, device=self.place)

    def pinned_bytes(self, count: int) -> Array:
        return torch.empty(count, dtype=torch.uint8, pin_memory=True)

    def marker(self) -> tuple[Launch, Launch]:
        event = torch.cuda.Event()  # type: ignore[no-untyped-call]
        return lambda: event.record(torch.cuda.current_stream(self.place)), event.synchronize

    def record(self, tasks: Sequence[Task]) -> Launch:
        """Tasks that do not wait for each other become branches of a CUDA graph, and run side by side."""
        if not tasks:
            return lambda: None
        graph, (main, *others) = torch.cuda.CUDAGraph(), self._streams
        gc.collect()  # an old graph that was freed during the capture would spoil it
        with (
            _capturing,
            self.current(),
            torch.cuda.graph(graph, stream=main, capture_error_mode="thread_local"),
        ):
            for stream in others:
                stream.wait_stream(main)
            done: dict[Task, torch.Event] = {}
            for task, lane, awaited in lanes(tasks, len(self._streams)):
                with torch.cuda.stream(stream := self._streams[lane]):
                    for earlier in awaited:
                        stream.wait_event(done[earlier])
                    launch_all(task.launches)
                    done[task] = stream.record_event()
            for stream in others:
                main.wait_stream(stream)
        return graph.replay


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
