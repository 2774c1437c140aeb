"""How tags and device scopes decide where a layer runs."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

from layermodel.core import CPU, CUDA, DeviceOption, DeviceScope
from layermodel.core.wire import Message
from layermodel.model.tags import Tags


def device_for(tags: Collection[str], scope: Message) -> Message:
    """The device option of a layer's operators. Without a device type, they run where their net does."""
    if Tags.CPU_ONLY not in tags and Tags.PREFER_GPU not in tags:
        return scope
    option = DeviceOption(CPU)
    if scope is not None:
        option.CopyFrom(scope)
    if Tags.PREFER_GPU not in tags:
        option.device_type, option.device_id = CPU, 0
    elif option.device_type != CUDA:
        option.ClearField("device_type")
    return option


def on_device(option: Message) -> AbstractContextManager[None]:
    """A device scope, or for None a block that leaves the present one in force."""
    return nullcontext() if option is None else DeviceScope(option)
