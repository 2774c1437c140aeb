"""The processes of a job, and the few calls of `torch.distributed` that join them."""

import atexit
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from layermodel import errors
from layermodel.errors import ClusterError, LayerModelError, ModelError
from layermodel.graph import Array
from layermodel.runtime.cpu.threads import thread_count
from layermodel.training.distributed.launch import position

TIMEOUT_SECONDS = 600
_OPERATIONS = {"sum": "SUM", "prod": "PRODUCT", "max": "MAX", "min": "MIN"}


class Cluster:
    """Joins the job, unless the script has. Every process must make the same calls in the same order."""

    def __init__(self, device: str) -> None:
        if find_spec("torch") is None:
            raise ModelError("Training on several processes needs PyTorch: pip install 'layermodel[torch]'.")
        self._torch, self._group = import_module("torch"), import_module("torch.distributed")
        self.rank, self.size = position()
        self.gpu = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        self._agreed: Exception | None = None
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        os.environ.setdefault("LAYERMODEL_THREADS", str(max(thread_count() // neighbours, 1)))
        if not self._group.is_initialized():
            self._join("nccl" if device == "cuda" else "gloo")
        self._through_gpu = self._group.get_backend() == "nccl"

    def all_to_all(self, sent: Array, received: Array, counts: Sequence[Sequence[int]] = ()) -> None:
        """`counts` are the rows from and the rows to each process; without them, all are equal."""
        with self._tensors(received, sent) as tensors:
            self._group.all_to_all_single(*tensors, *counts)

    def all_reduce(self, array: Array, kind: str) -> None:
        """In place. The array must be contiguous, since Gloo silently corrupts a strided one."""
        with self._tensors(array) as (tensor,):
            self._group.all_reduce(tensor, getattr(self._group.ReduceOp, _OPERATIONS[kind]))

    def share(self, item: Any) -> list[Any]:
        """Each process's item, in order of rank. Items travel as JSON, so nothing is unpickled."""
        data = np.frombuffer(json.dumps(item).encode(), np.uint8)
        lengths = np.empty(self.size, np.int64)
        self.all_to_all(np.full(self.size, len(data), np.int64), lengths)
        received = np.empty(lengths.sum(), np.uint8)
        self.all_to_all(np.tile(data, self.size), received, (lengths.tolist(), [len(data)] * self.size))
        return [json.loads(part.tobytes()) for part in np.split(received, np.cumsum(lengths)[:-1])]

    def together(self, work: Callable[[], Any]) -> list[Any]:
        """Each process's result of `work`. If it is refused anywhere, it is everywhere."""
        try:
            outcome, own = {"result": work()}, None
        except (LayerModelError, OSError) as error:
            if error is self._agreed:
                raise
            outcome, own = {"error": described(error)}, error
        outcomes = self.share(outcome)
        for rank, other in enumerate(outcomes):
            if "error" in other:
                self._agreed = own or restored(other["error"], f"Process {rank}: ")
                raise self._agreed
        return [other["result"] for other in outcomes]

    def on_first(self, work: Callable[[], Any]) -> Any:
        """Only the first process does the work. The others wait for its result."""
        return self.together(work if self.rank == 0 else lambda: None)[0]

    def require_same(self, what: str, item: Any) -> None:
        items = self.share(item)
        if differing := [rank for rank, other in enumerate(items) if other != items[0]]:
            raise ClusterError(
                f"Process {differing[0]} has other {what} than process 0. Give all processes the same model, "
                "settings and rows; each takes its own share of every batch."
            )

    def _join(self, backend: str) -> None:
        seconds = os.environ.get("LAYERMODEL_TIMEOUT") or str(TIMEOUT_SECONDS)
        if not seconds.isdecimal() or not int(seconds):
            raise ModelError(f"LAYERMODEL_TIMEOUT is {seconds!r}. Set it to a whole number of seconds.")
        if backend == "nccl":
            from layermodel.runtime.cuda.devices import open_device

            open_device(self.gpu, False)  # refuses a GPU that is not there
            self._torch.cuda.set_device(self.gpu)
        try:
            self._group.init_process_group(backend, timeout=timedelta(seconds=int(seconds)))
        except (RuntimeError, ValueError) as error:
            raise ClusterError(
                f"Process {self.rank} could not join the other {self.size - 1}: {_first_line(error)} Check "
                "that all were started, and that each reaches MASTER_ADDR."
            ) from None
        atexit.register(lambda: self._group.is_initialized() and self._group.destroy_process_group())

    @contextmanager
    def _tensors(self, *arrays: Array) -> Iterator[list[Any]]:
        """The arrays as tensors. The first is the one that a call writes."""
        tensors = [self._torch.from_numpy(array) for array in arrays]
        moved = [tensor.to(self.gpu) for tensor in tensors] if self._through_gpu else tensors
        try:
            yield moved
            if self._through_gpu:
                tensors[0].copy_(moved[0])
        except RuntimeError as error:
            self._agreed = ClusterError(
                f"Process {self.rank} of {self.size} lost contact with another, which has ended or did not "
                "answer within LAYERMODEL_TIMEOUT. The last whole checkpoint, if there is one, is intact: "
                f"start the job again with --resume or resume=True. PyTorch said: {_first_line(error)}"
            )
            raise self._agreed from None


def described(error: Exception) -> list[str]:
    return [type(error).__name__, str(error)]


def restored(description: Sequence[str], prefix: str) -> Exception:
    """The error that `described` was given, as far as its class is one of ours."""
    kind: type[Exception] = getattr(errors, description[0], ClusterError)
    return kind(prefix + description[1])


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
