"""Modifiers that watch blobs while a net runs."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.core import BlobReference, DataType, Net
from layermodel.core.backward import Gradient
from layermodel.core.blobs import Blob
from layermodel.core.fields import Scalar
from layermodel.core.wire import Message
from layermodel.errors import ArgumentError, ModelError
from layermodel.model.modifier import NetModifier
from layermodel.modifiers.blobs import as_list, each_on_its_device
from layermodel.ops.operators.monitoring import check_buckets


@dataclass(eq=False)
class Monitor(NetModifier):
    """Measures each blob into the float32 blob `<blob><suffix>`, and shows that on standard error."""

    blobs: Sequence[Blob]
    logging_frequency: int

    def __post_init__(self) -> None:
        self._require(self.logging_frequency >= 1, "logging_frequency", "1 or more")

    @abstractmethod
    def field_name_suffix(self) -> str:
        """What is appended to a blob's name to name its measurement."""

    def modify_net(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Gradient] | None = None,
        blob_to_device: Mapping[Any, Message] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        for blob, device in each_on_its_device(net, as_list(self.blobs), blob_to_device):
            name = f"{blob}{self.field_name_suffix()}"
            result = net.NextBlob(name)
            with device:
                self._measure(net, init_net, blob, result)
                net.Print(result, [], every_n=self.logging_frequency, label=name)
            if modify_output_record:
                net.AppendOutputRecordField(name, Scalar(np.float32, result))

    @abstractmethod
    def _measure(
        self, net: Net, init_net: Net | None, blob: BlobReference, result: BlobReference
    ) -> None: ...

    def _require(self, condition: bool, name: str, wanted: str) -> None:
        if not condition:
            raise ModelError(
                f"{type(self).__name__}: {name} is {getattr(self, name)!r}. It must be {wanted}."
            )


@dataclass(eq=False)
class ComputeNormForBlobs(Monitor):
    """Shows sum |x|^p of each blob, as [1], once in `logging_frequency` runs. No root is taken.

    `compute_averaged_norm` takes the mean instead, and `row_index` measures one row of a matrix.
    """

    p: int = 2
    compute_averaged_norm: bool = False
    row_index: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.p in (1, 2), "p", "1 or 2")
        self._require(self.row_index is None or self.row_index >= 0, "row_index", "0 or more")

    def field_name_suffix(self) -> str:
        row = "" if self.row_index is None else f"_row_{self.row_index}"
        return f"{row}{'_averaged' if self.compute_averaged_norm else ''}_l{self.p}_norm"

    def _measure(self, net: Net, init_net: Net | None, blob: BlobReference, result: BlobReference) -> None:
        if self.row_index is not None:
            blob = net.Slice(blob, starts=[self.row_index, 0], ends=[self.row_index + 1, -1])
        net.LpNorm(net.Cast(blob, to=DataType.FLOAT), result, p=self.p, average=self.compute_averaged_norm)


class ComputeStatisticsForBlobs(Monitor):
    """Shows each blob's [min, max, mean, sample standard deviation] once in `logging_frequency` runs."""

    def field_name_suffix(self) -> str:
        return "_summary"

    def _measure(self, net: Net, init_net: Net | None, blob: BlobReference, result: BlobReference) -> None:
        net.Summarize(blob, result)


@dataclass(eq=False)
class ComputeHistogramForBlobs(Monitor):
    """Shows the share of each blob's elements in num_buckets + 2 buckets, once in `logging_frequency` runs.

    The first is below `lower_bound`, the last at or above `upper_bound`, and the others are equal and closed
    on the left. With `accumulate` the shares cover all runs so far; the counts are in `<blob>_acc_hist`.
    """

    num_buckets: int = 30
    lower_bound: float = 0.0
    upper_bound: float = 1.0
    accumulate: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_buckets(self.lower_bound, self.upper_bound, self.num_buckets)

    def field_name_suffix(self) -> str:
        return "_acc_normalized_hist" if self.accumulate else "_curr_normalized_hist"

    def _measure(self, net: Net, init_net: Net | None, blob: BlobReference, result: BlobReference) -> None:
        totals = []
        if self.accumulate:
            if init_net is None:
                raise ArgumentError(
                    "A histogram with accumulate=True keeps counts. Pass init_net to create them."
                )
            totals = [net.NextBlob(f"{blob}_acc_hist")]
            init_net.ConstantFill([], totals, shape=[self.num_buckets + 2], value=0, dtype=DataType.INT64)
        counts = [net.NextBlob(f"{blob}_curr_hist"), *totals]
        bounds = {"lower_bound": self.lower_bound, "upper_bound": self.upper_bound}
        net.AccumulateHistogram([blob, *totals], counts, num_buckets=self.num_buckets, **bounds)
        net.NormalizeL1(net.Cast(counts[-1], to=DataType.FLOAT), result)


@dataclass(eq=False)
class GetEntryFromBlobs(Monitor):
    """Shows the entry [i1, i2] of each matrix, or with i2 = -1 row i1, once in `logging_frequency` runs."""

    i1: int = 0
    i2: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.i1 >= 0, "i1", "0 or more")
        self._require(self.i2 >= -1, "i2", "0 or more, or -1 for the whole row")

    def field_name_suffix(self) -> str:
        return f"_{self.i1}_{'all' if self.i2 == -1 else self.i2}"

    def _measure(self, net: Net, init_net: Net | None, blob: BlobReference, result: BlobReference) -> None:
        start, end = (0, -1) if self.i2 == -1 else (self.i2, self.i2 + 1)
        entry = net.Slice(blob, starts=[self.i1, start], ends=[self.i1 + 1, end])
        net.Cast(entry, result, to=DataType.FLOAT)
