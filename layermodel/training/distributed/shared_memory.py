"""Memory that the processes of one Linux machine share, and pipes through which they point to it."""

import ctypes
import mmap
import os
import select
import struct
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from layermodel.graph import Array
from layermodel.training.distributed.buffers import padded
from layermodel.training.distributed.cluster import Cluster, timeout_seconds

_MOST_PROCESSES = 16  # each keeps a few files open for every other
_SPIN_SECONDS = 3e-4  # a few times what it takes to wake a process that sleeps
_CLOSE_ON_EXEC = 1
_NOTE = struct.Struct("qq")  # where a parcel starts and ends in its sender's file


class SharedMemory:
    """Each process writes a file that the others map, and has a pipe to each of them.

    The files have no names, so a killed job leaves nothing behind. Its pipes close, which ends any wait.
    """

    def __init__(self, cluster: Cluster) -> None:
        """All processes call this at once. `members` are the ranks on this machine, or none."""
        self._cluster, self._timeout, self._size = cluster, timeout_seconds(), 0
        self._descriptors: list[int] = []
        weakref.finalize(self, _close, self._descriptors)
        systems = cluster.share(system := _system())
        members = [rank for rank, other in enumerate(systems) if system and other == system]
        members, address, reached = members if len(members) <= _MOST_PROCESSES else [], None, False
        with suppress(OSError):
            address = self._create(members) if members else None
        addresses = cluster.share(address)
        if all(addresses[rank] for rank in members):
            with suppress(OSError):
                self._connect({rank: addresses[rank] for rank in members})
                reached = True
        self.members = members if all(cluster.share(reached)) else []
        self._maps = dict.fromkeys(self.members, np.empty(0, np.uint8))

    def allocate(self, size: int) -> range:
        """New bytes of this process's file. They take memory only once they are written."""
        start, self._size = self._size, self._size + padded(size)
        os.ftruncate(self._files[self._cluster.rank], self._size)
        return range(start, self._size)

    def own(self, start: int, stop: int) -> Array:
        return self._view(self._cluster.rank, start, stop)

    def send(self, rank: int, start: int, stop: int) -> None:
        """Point a process to some of this one's bytes."""
        os.write(self._to[rank], _NOTE.pack(start, stop))

    def receive(self, rank: int) -> Array:
        """The next bytes that a process points this one to."""
        pipe, sleep_at = select.poll(), time.monotonic() + _SPIN_SECONDS
        pipe.register(self._from[rank], select.POLLIN)
        while not pipe.poll(0):
            if time.monotonic() > sleep_at and not pipe.poll(1000 * self._timeout):
                raise self._cluster.lost(f"Timed out after waiting {self._timeout} s for process {rank}.")
        if not (note := os.read(self._from[rank], _NOTE.size)):
            raise self._cluster.lost(f"Process {rank} has left the job.")
        return self._view(rank, *_NOTE.unpack(note))

    def _create(self, members: list[int]) -> list[Any]:
        """This process's id, its file, and the end of its pipe for each member."""
        # Some builds of Python, such as conda-forge's, lack os.memfd_create.
        if (file := ctypes.CDLL(None).memfd_create(b"layermodel", _CLOSE_ON_EXEC)) < 0:
            raise OSError("No file could be made in memory.")
        ends, starts = zip(*(os.pipe() for _ in members))
        self._descriptors += [file, *ends, *starts]
        self._to = dict(zip(members, starts))
        return [os.readlink("/proc/self"), file, dict(zip(members, ends))]

    def _connect(self, addresses: Mapping[int, list[Any]]) -> None:
        own, self._files, self._from = self._cluster.rank, dict[int, int](), dict[int, int]()
        for rank, (process, file, pipes) in addresses.items():
            self._files[rank] = file if rank == own else self._open(process, file)
            self._from[rank] = self._open(process, pipes[own])

    def _open(self, process: str, descriptor: int) -> int:
        self._descriptors.append(os.open(f"/proc/{process}/fd/{descriptor}", os.O_RDONLY | os.O_NONBLOCK))
        return self._descriptors[-1]

    def _view(self, rank: int, start: int, stop: int) -> Array:
        if len(self._maps[rank]) < stop:
            access = mmap.ACCESS_WRITE if rank == self._cluster.rank else mmap.ACCESS_READ
            self._maps[rank] = np.frombuffer(mmap.mmap(self._files[rank], 0, access=access), np.uint8)
        return self._maps[rank][start:stop]


def _system() -> str | None:
    """A process id means the same only on one running system, and in one namespace."""
    if os.environ.get("LAYERMODEL_SHARED_MEMORY") != "0":
        with suppress(OSError):  # not Linux
            return Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    return None


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
