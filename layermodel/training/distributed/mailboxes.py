"""Memory shared by the processes of one Linux machine, which spares a message two copies in a socket."""

import mmap
import os
import weakref
from pathlib import Path

import numpy as np

from layermodel.graph import Array
from layermodel.training.distributed.cluster import Cluster

_MOST_PROCESSES = 8  # each sums all the others' gradients itself, and keeps their files open


class Mailbox:
    """One process's outgoing bytes. The file has no name, so a killed job leaves nothing behind."""

    def __init__(self, descriptor: int, access: int) -> None:
        self.descriptor, self._access, self._memory = descriptor, access, np.empty(0, np.uint8)
        weakref.finalize(self, os.close, descriptor)

    def reserve(self, size: int) -> Array:
        """For the process that writes it."""
        if len(self._memory) < size:
            os.ftruncate(self.descriptor, size + size // 4)
        return self.view(size)

    def view(self, size: int) -> Array:
        if len(self._memory) < size:
            self._memory = np.frombuffer(mmap.mmap(self.descriptor, 0, access=self._access), np.uint8)
        return self._memory[:size]


def open_mailboxes(cluster: Cluster) -> list[Mailbox] | None:
    """One for each process; or None on all, if any cannot reach the others' memory."""
    own, address = None, None
    if cluster.size <= _MOST_PROCESSES and os.environ.get("LAYERMODEL_SHARED_MEMORY") != "0":
        try:
            # A process id means the same only on one running system, and in one namespace.
            system = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
            own = Mailbox(os.memfd_create("layermodel"), mmap.ACCESS_WRITE)
            address = system, f"/proc/{os.readlink('/proc/self')}/fd/{own.descriptor}"
        except (OSError, AttributeError):  # not Linux
            pass
    addresses = cluster.share(address)
    if own is None or not all(addresses) or len({system for system, _ in addresses}) > 1:
        return None
    try:
        boxes = [
            own if rank == cluster.rank else Mailbox(os.open(path, os.O_RDONLY), mmap.ACCESS_READ)
            for rank, (_, path) in enumerate(addresses)
        ]
    except OSError:
        boxes = []
    return boxes if all(cluster.share(bool(boxes))) else None
