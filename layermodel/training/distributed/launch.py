"""Whether this process is one of several, found out without importing PyTorch."""

import os
import sys


def position() -> tuple[int, int]:
    """The rank and the number of processes: those of PyTorch's process group, or else of `torchrun`."""
    group = sys.modules.get("torch.distributed")
    if group is not None and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def is_shared() -> bool:
    """Whether training is shared with other processes."""
    return position()[1] > 1


def is_first_process() -> bool:
    """Whether this process is the one that prints and saves. A process on its own is."""
    return position()[0] == 0
