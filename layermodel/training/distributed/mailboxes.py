"""Parcels through memory that the processes of one Linux machine share, announced through pipes.

That spares a parcel two copies in a socket, and a wait the hand-over between PyTorch's threads.
"""

import itertools
import mmap
import os
import select
import struct
import time
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from layermodel.graph import Array
from layermodel.training.distributed.cluster import Cluster, timeout_seconds
from layermodel.training.distributed.exchange import cut_rows

_MOST_PROCESSES = 8  # each keeps files of all the others open
_SPIN_SECONDS = 3e-4  # a few times what it takes to wake a process that sleeps
_NOTE = struct.Struct("qq")  # where a parcel starts and ends in its mailbox


class Mailboxes:
    """Each process has a file for its outgoing parcels, which the others map, and a pipe to each of them.

    The files have no names, so a killed job leaves nothing behind. Its pipes close, which ends any wait.
    Two files take turns, since a process packs its next parcels while others may still read its last.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._timeout, self._turn = cluster, timeout_seconds(), 0
        self._descriptors: list[int] = []
        weakref.finalize(self, _close, self._descriptors)
        self._maps = [[np.empty(0, np.uint8)] * 2 for _ in range(cluster.size)]

    def connect(self) -> bool:
        """Whether all processes reach each other's memory."""
        cluster, address = self._cluster, None
        if cluster.size <= _MOST_PROCESSES and os.environ.get("LAYERMODEL_SHARED_MEMORY") != "0":
            try:
                address = self._create()
            except (OSError, AttributeError):  # not Linux
                address = None
        addresses = cluster.share(address)
        if not all(addresses) or len({system for system, *_ in addresses}) > 1:
            return False
        try:
            self._files = [
                self._own_files if rank == cluster.rank else [self._open(process, file) for file in files]
                for rank, (_, process, files, _) in enumerate(addresses)
            ]
            self._from = [self._open(process, pipes[cluster.rank]) for _, process, _, pipes in addresses]
            reached = True
        except OSError:
            reached = False
        return all(cluster.share(reached))

    def reserve(self, sizes: list[int]) -> list[Array]:
        self._turn, self._sizes, size = 1 - self._turn, sizes, sum(sizes)
        if len(self._maps[self._cluster.rank][self._turn]) < size:
            os.ftruncate(self._own_files[self._turn], size + size // 4)
        return cut_rows(self._mapped(self._cluster.rank, size), sizes)

    def deliver(self) -> list[Array]:
        for pipe, span in zip(self._to, itertools.pairwise(itertools.accumulate(self._sizes, initial=0))):
            os.write(pipe, _NOTE.pack(*span))
        spans = map(self._wait, range(self._cluster.size))
        return [self._mapped(rank, stop)[start:stop] for rank, (start, stop) in enumerate(spans)]

    def _create(self) -> list[object]:
        """The system, on which alone a process id has its meaning; that id; and what the others open."""
        system = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
        self._own_files = [os.memfd_create("layermodel") for _ in range(2)]
        self._descriptors += self._own_files
        ends, self._to = zip(*(os.pipe() for _ in range(self._cluster.size)))
        self._descriptors += [*ends, *self._to]
        return [system, os.readlink("/proc/self"), self._own_files, list(ends)]

    def _open(self, process: str, descriptor: int) -> int:
        self._descriptors.append(os.open(f"/proc/{process}/fd/{descriptor}", os.O_RDONLY | os.O_NONBLOCK))
        return self._descriptors[-1]

    def _mapped(self, rank: int, size: int) -> Array:
        maps = self._maps[rank]
        if len(maps[self._turn]) < size:
            access = mmap.ACCESS_WRITE if rank == self._cluster.rank else mmap.ACCESS_READ
            memory = mmap.mmap(self._files[rank][self._turn], 0, access=access)
            maps[self._turn] = np.frombuffer(memory, np.uint8)
        return maps[self._turn]

    def _wait(self, rank: int) -> Sequence[int]:
        pipe, sleep_at = select.poll(), time.monotonic() + _SPIN_SECONDS
        pipe.register(self._from[rank], select.POLLIN)
        while not pipe.poll(0):
            if time.monotonic() > sleep_at and not pipe.poll(1000 * self._timeout):
                raise self._cluster.lost(f"Timed out after waiting {self._timeout} s for process {rank}.")
        if not (note := os.read(self._from[rank], _NOTE.size)):
            raise self._cluster.lost(f"Process {rank} has left the job.")
        return _NOTE.unpack(note)


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
