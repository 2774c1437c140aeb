"""Layers that keep rows of the training batches."""

from typing import Any

import numpy as np

from layermodel.core import BlobReference, Net
from layermodel.core.wire import array_to_tensor
from layermodel.layers._common import create_counter
from layermodel.model import LayerModelHelper, ModelLayer, NoOptim
from layermodel.schema import Scalar, Struct


class _Collector(ModelLayer):
    """Training fills the buffer. The other nets show it as it stands, since they change no state."""

    def _create_buffer(self, field: str, data: Scalar, num_to_collect: int) -> None:
        self.num_to_collect = self.expect_positive("num_to_collect", num_to_collect)
        empty = np.zeros((0, *self.expect_scalar(data)), data.field_type().base)
        self.buffer = self._create_state(field, empty)
        self.num_visited = create_counter(self, "num_visited")
        self.mutex = self.create_param("mutex", None, ("CreateMutex",), NoOptim)
        self.output_schema = Struct(
            (field, Scalar(data.field_type(), self.buffer, data.metadata)),
            ("num_visited", Scalar(np.int64, self.num_visited)),
            ("mutex", Scalar(blob=self.mutex)),
        )

    def _create_state(self, name: str, start: Any) -> BlobReference:
        return self.create_param(name, None, ("TensorFill", {"value": array_to_tensor(start)}), NoOptim)

    def add_ops(self, net: Net) -> None:
        net.AddExternalInput(*self.output_schema.field_blobs())


class LastNWindowCollector(_Collector):
    """Keep the latest `num_to_collect` training rows in a ring.

    Returns a Struct of `last_n`, `num_visited` and `mutex`. Only the train net adds rows.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        num_to_collect: int,
        name: str = "last_n_window_collector",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._create_buffer("last_n", input_record, num_to_collect)
        self.next = self._create_state("next", np.zeros((), np.int32))

    def add_train_ops(self, net: Net) -> None:
        net.LastNWindowCollector(
            [self.buffer, self.next, self.input_record(), self.mutex, self.num_visited],
            [self.buffer, self.next, self.num_visited],
            num_to_collect=self.num_to_collect,
        )


class ReservoirSampling(_Collector):
    """Keep a uniform sample of `num_to_collect` training rows.

    The input Struct has `data`, and may have `object_id`, which keeps an object from being held twice.
    Returns a Struct of `reservoir`, `num_visited` and `mutex`. Only the train net adds rows.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        num_to_collect: int,
        name: str = "reservoir_sampling",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.expect_fields(input_record, ["data"], ["object_id"])
        self._create_buffer("reservoir", self.input_record.data, num_to_collect)
        self.objects = []
        if "object_id" in input_record:
            self.objects.append(self._create_state("object_to_pos", np.zeros((0, 2), np.int64)))
            self.objects.append(self._create_state("pos_to_object", np.zeros(0, np.int64)))

    def add_train_ops(self, net: Net) -> None:
        by_object = [self.input_record.object_id(), *self.objects] if self.objects else []
        net.ReservoirSampling(
            [self.buffer, self.num_visited, self.input_record.data(), self.mutex, *by_object],
            [self.buffer, self.num_visited, *self.objects],
            num_to_collect=self.num_to_collect,
        )
