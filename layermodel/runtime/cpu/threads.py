"""The process's pool of native worker threads. They hold no Python state, and sleep when idle."""

import contextlib
import ctypes
import math
import os
import threading
from pathlib import Path

import numpy as np

from layermodel.errors import ModelError
from layermodel.runtime.cpu.codegen import jit
from layermodel.runtime.cpu.layout import SEAT_WORDS, Seat
from layermodel.runtime.cpu.tasks import Worker

# CPython's own locks and threads need no GIL, and exist on every system.
_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_release_lock", ctypes.pythonapi))
_start = ctypes.PYFUNCTYPE(ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)
_never_free = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))

_pools: dict[int, int] = {}
_lock = threading.Lock()


def thread_count() -> int:
    """LAYERMODEL_THREADS, or else the cores that affinity and the container's quota allow."""
    if chosen := os.environ.get("LAYERMODEL_THREADS"):
        if not chosen.isdecimal() or not 0 < int(chosen) <= 1024:
            raise ModelError(f"LAYERMODEL_THREADS is {chosen!r}. Set it to a number from 1 to 1024.")
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, container_cores(Path("/sys/fs/cgroup")) or cores)


def container_cores(cgroup: Path) -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            quota, period = (int(word) for name in files for word in (cgroup / name).read_text().split())
            if quota > 0:
                return math.ceil(quota / period)
    return None


def pool_address(threads: int) -> int:
    """The seats of a pool of this many threads, the caller included. It starts on first use."""
    with _lock:
        if threads not in _pools:
            seats = np.zeros((threads, SEAT_WORDS), np.int64)
            _never_free(seats)  # the workers outlive the interpreter's clean-up
            _pools[threads] = seats.ctypes.data
            seats[:, Seat.pool], seats[:, Seat.number] = _pools[threads], range(threads)
            for field, function in ((Seat.acquire, _acquire), (Seat.release, _release)):
                seats[:, field] = ctypes.cast(function, ctypes.c_void_p).value or 0
            for number, seat in enumerate(seats):
                seat[Seat.lock] = _allocate_lock()
                _acquire(int(seat[Seat.lock]), 1)
                if number:
                    _start(*jit.addresses([Worker()]), seat.ctypes.data)
        return _pools[threads]


def _forget_pools() -> None:
    """A child has none of the workers. Plans made before the fork run on their caller alone."""
    global _lock
    _lock = threading.Lock()
    for address in _pools.values():
        ctypes.c_int64.from_address(address + Seat.taken * 8).value = 1
    _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pools)
