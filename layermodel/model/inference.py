"""The types of a model's blobs, found by tracing each operator as it is added."""

from collections.abc import Iterable

import numpy as np

from layermodel.core.tracing import PRIVATE_RANDOM_STEP, Tracer
from layermodel.core.wire import Message
from layermodel.errors import LayerModelError
from layermodel.graph import Graph, Type, Value, sizes
from layermodel.ops.primitives.sources import NeedsContents
from layermodel.schema import Field


class _Untyped(Exception):
    """An operator reads a blob of unknown type."""


class BlobTypes:
    """Follows a net. An operator that can run on no batch is an error; one that may, leaves blobs untyped."""

    def __init__(self) -> None:
        self._graph = Graph()
        self._tracer = Tracer(self._graph, self._read)
        self.declare(PRIVATE_RANDOM_STEP, Type(np.int64, [1]))

    def get(self, blob: object) -> Type | None:
        value = self._tracer.blobs.get(str(blob))
        return None if value is None else value.type

    def declare(self, blob: object, type: Type) -> None:
        self._tracer.blobs[str(blob)] = self._graph.add_input(str(blob), type)

    def declare_untraced(self, record: Field) -> None:
        """Take the record's word for the types of the blobs that tracing knows nothing about."""
        for blob, dtype in zip(record.field_blobs(), record.field_types()):
            if self.get(blob) is None and dtype.base.kind != "V":
                rows = sizes.unknown("rows")
                self.declare(blob, Type(dtype.base, (rows, *dtype.shape)))

    def follow(self, ops: Iterable[Message]) -> None:
        for op in ops:
            try:
                self._tracer.add(op)
            except (_Untyped, LayerModelError) as error:
                # A Python function's results have no type until it has run.
                if op.type != "Python" and not _depends_on_the_batch(error):
                    raise
                self.forget(set(op.output) - set(op.input))

    def forget(self, blobs: Iterable[str]) -> None:
        for blob in blobs:
            self._tracer.blobs.pop(blob, None)

    def complete(self, record: Field) -> None:
        """Give each untyped leaf the type of one row of its blob, if that is the same for every batch."""
        for scalar in record.all_scalars():
            type = self.get(scalar()) if scalar.field_type().base.kind == "V" else None
            if type and all(isinstance(size, int) for size in type.shape[1:]):
                scalar.set_type(np.dtype((type.dtype, type.shape[1:])))

    def _read(self, name: str) -> Value:
        raise _Untyped


def filled_type(op: Message) -> Type | None:
    """The type of what a fill operator makes."""
    types = BlobTypes()
    types.follow([op])
    return types.get(op.output[0])


def _depends_on_the_batch(error: BaseException | None) -> bool:
    """Type rules reword the errors that they meet, so the earlier ones count too."""
    while error is not None:
        if isinstance(error, _Untyped | NeedsContents | sizes.DependsOnData):
            return True
        error = error.__context__
    return False
