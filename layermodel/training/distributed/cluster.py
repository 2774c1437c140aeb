"""The processes of a job, and the few calls of `torch.distributed` that join them."""

import atexit
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from layermodel import errors
from layermodel.errors import ClusterError, LayerModelError, ModelError
from layermodel.graph import Array
from layermodel.runtime.cpu.threads import thread_count
from layermodel.training.distributed.buffers import cut_rows
from layermodel.training.distributed.items import from_bytes, to_bytes
from layermodel.training.distributed.launch import position

TIMEOUT_SECONDS, _LONGEST_TIMEOUT = 600, 1_000_000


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
        self._through_gpu = "cpu:" not in self._group.get_backend_config()

    def all_to_all(self, sent: Array, received: Array, counts: Sequence[Sequence[int]] = ()) -> None:
        """`counts` are the rows from and the rows to each process; without them, all are equal."""
        into, source = map(self._torch.from_numpy, (received, sent))
        try:
            if self._through_gpu:
                on_gpu = self._torch.empty_like(into, device=self.gpu)
                self._group.all_to_all_single(on_gpu, source.to(self.gpu), *counts)
                into.copy_(on_gpu)
            else:
                self._group.all_to_all_single(into, source, *counts)
        except RuntimeError as error:
            raise self.lost(f"PyTorch said: {_first_line(error)}") from None

    def share(self, item: Any) -> list[Any]:
        """Each process's item, in order of rank. It is plain data, as `items.to_bytes` takes."""
        data, lengths = to_bytes(item), np.empty(self.size, np.int64)
        self.all_to_all(np.full(self.size, len(data), np.int64), lengths)
        lengths[self.rank], sent = 0, [len(data) * (rank != self.rank) for rank in range(self.size)]
        received = np.empty(lengths.sum(), np.uint8)
        copies = data if self.size == 2 else np.tile(data, self.size - 1)
        self.all_to_all(copies, received, (lengths.tolist(), sent))
        return [from_bytes(part if len(part) else data) for part in cut_rows(received, lengths.tolist())]

    def lost(self, detail: str) -> Exception:
        """The error for a process that is gone. No further call could agree on it with the others."""
        self._agreed = ClusterError(
            f"Process {self.rank} of {self.size} lost contact with another, which has ended or did not "
            "answer within LAYERMODEL_TIMEOUT. The last whole checkpoint, if there is one, is intact: "
            f"start the job again with --resume or resume=True. {detail}"
        )
        return self._agreed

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
        if backend == "nccl":
            from layermodel.runtime.cuda.devices import open_device

            open_device(self.gpu, False)  # refuses a GPU that is not there
            self._torch.cuda.set_device(self.gpu)
        timeout = timedelta(seconds=timeout_seconds())
        try:
            self._group.init_process_group(backend, timeout=timeout)
        except (RuntimeError, ValueError) as error:
            raise ClusterError(
                f"Process {self.rank} could not join the other {self.size - 1}: {_first_line(error)} Check "
                "that all were started, and that each reaches MASTER_ADDR."
            ) from None
        atexit.register(lambda: self._group.is_initialized() and self._group.destroy_process_group())


def timeout_seconds() -> int:
    seconds = os.environ.get("LAYERMODEL_TIMEOUT") or str(TIMEOUT_SECONDS)
    if not seconds.isdecimal() or not 0 < int(seconds) <= _LONGEST_TIMEOUT:
        raise ModelError(
            f"LAYERMODEL_TIMEOUT is {seconds!r}. Use whole seconds, from 1 to {_LONGEST_TIMEOUT:,}."
        )
    return int(seconds)


def described(error: Exception) -> list[str]:
    return [type(error).__name__, str(error)]


def restored(description: Sequence[str], prefix: str) -> Exception:
    """The error that `described` was given, as far as its class is one of ours."""
    kind: type[Exception] = getattr(errors, description[0], ClusterError)
    return kind(prefix + description[1])


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
