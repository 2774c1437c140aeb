"""Name and device scopes, which new blobs and operators pick up."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from layermodel.core.wire import CPU, CUDA, DeviceOptionProto, Message
from layermodel.errors import ArgumentError

_name_scope: ContextVar[str] = ContextVar("name_scope", default="")
_device_scope: ContextVar[Message] = ContextVar("device_scope", default=None)


@contextmanager
def NameScope(prefix: str, reset: bool = False) -> Iterator[None]:
    """Put `prefix/` in front of new blob names, after the present scope or, with `reset`, in its place."""
    if not isinstance(prefix, str):
        raise ArgumentError(f"A name scope is a string, not {prefix!r}.")
    token = _name_scope.set(("" if reset else _name_scope.get()) + (f"{prefix}/" if prefix else ""))
    try:
        yield
    finally:
        _name_scope.reset(token)


def CurrentNameScope() -> str:
    """The prefix that new blob names get: empty, or ending in `/`."""
    return _name_scope.get()


def ScopedName(name: str) -> str:
    """The name with the current name scope in front."""
    return _name_scope.get() + name


def DeviceOption(
    device_type: int = CPU,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
) -> Message:
    """Where an operator runs, such as `DeviceOption(core.CUDA, 1)`."""
    return DeviceOptionProto(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


@contextmanager
def DeviceScope(option: Message, node_name: str | None = None) -> Iterator[None]:
    """Run new operators on a device. The node name is inherited from the enclosing scope."""
    if option is not None and not isinstance(option, DeviceOptionProto):
        raise ArgumentError(f"A device scope takes a core.DeviceOption(...), not {option!r}.")
    scope, outer = DeviceOptionProto(), _device_scope.get()
    if outer is not None and outer.HasField("node_name"):
        scope.node_name = outer.node_name
    if option is not None:
        scope.MergeFrom(option)
    if node_name:
        scope.node_name = node_name
    token = _device_scope.set(scope)
    try:
        yield
    finally:
        _device_scope.reset(token)


def CurrentDeviceScope() -> Message:
    """The `DeviceOption` that new operators get, or None."""
    return _device_scope.get()


def device_name(option: Message) -> str:
    """`cpu` or `cuda:N`."""
    return f"cuda:{option.device_id}" if option.device_type == CUDA else "cpu"
