"""Global constants: blobs that every init net creates and no net changes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from layermodel.core import BlobReference, CreateOperator, Net
from layermodel.core.wire import Message, array_to_tensor
from layermodel.errors import ArgumentError, ModelError
from layermodel.model.inference import BlobTypes

Fill = Callable[[BlobReference], Message]


class ModelConstants:
    """The part of `LayerModelHelper` that holds its constants."""

    def __init__(self, net: Net, types: BlobTypes) -> None:
        self.net, self.param_init_net, self._types = net, Net(f"{net.Name()}_init"), types
        self.global_constants: dict[str, BlobReference] = {}
        self.global_constant_initializers: dict[BlobReference, Message] = {}
        for name, value in ("ONE", 1.0), ("NAN", np.nan), ("ZERO", 0.0):
            self.add_global_constant(name, value)
        self.add_global_constant("ZERO_RANGE", [0, 0], np.int32)

    def add_global_constant(
        self,
        name: str,
        array: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        initializer: Fill | None = None,
    ) -> BlobReference:
        """A blob that holds `array`, or what the OperatorDef `initializer(blob)` fills it with.

        int32, int64, bool and str keep their type; anything else becomes float32.
        """
        if name in self.global_constants:
            raise ModelError(f"The constant {name!r} exists. Rename it, or use maybe_add_global_constant.")
        blob = self.net.NextBlob(name)  # an input field may have that name
        op = _fill(blob, array, dtype, initializer)
        self._types.follow([op])
        self.param_init_net.add_operator(op)
        self.net.AddExternalInput(blob)
        self.global_constants[name], self.global_constant_initializers[blob] = blob, op
        return blob

    def maybe_add_global_constant(
        self,
        name: str,
        array: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        initializer: Fill | None = None,
    ) -> BlobReference:
        """As `add_global_constant`, but a constant of that name and value is reused."""
        if name not in self.global_constants:
            return self.add_global_constant(name, array, dtype, initializer)
        blob = self.global_constants[name]
        if _meaning(_fill(blob, array, dtype, initializer)) != _meaning(
            self.global_constant_initializers[blob]
        ):
            raise ModelError(f"The constant {name!r} exists with another value. Choose another name.")
        return blob

    def create_init_net(self, name: str) -> Net:
        """A new net that creates the constants."""
        net = Net(name)
        for op in self.global_constant_initializers.values():
            net.add_operator(op)
        return net


def _fill(blob: BlobReference, array: Any, dtype: DTypeLike | None, initializer: Fill | None) -> Message:
    if (array is None) == (initializer is None):
        raise ArgumentError(f"The constant {str(blob)!r} needs either an array or an initializer.")
    if initializer is not None:
        return initializer(blob)
    array = np.asarray(array, dtype)
    if array.dtype not in (np.int32, np.int64) and array.dtype.kind not in "bSUO":
        array = array.astype(np.float32)
    return CreateOperator("TensorFill", [], blob, value=array_to_tensor(array))


def _meaning(op: Message) -> tuple[str, list[bytes]]:
    return op.type, sorted(argument.SerializeToString() for argument in op.arg)
