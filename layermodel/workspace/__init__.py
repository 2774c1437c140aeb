"""Feeding and fetching blobs and running nets, in the current one of the named workspaces."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import ArrayLike

from layermodel.core import DataType, Net, NetDef
from layermodel.core.blobs import Blob
from layermodel.core.wire import Message
from layermodel.errors import LayerModelError, ModelError
from layermodel.graph import Array
from layermodel.workspace.inference import infer_shapes_and_types
from layermodel.workspace.store import Workspace as Workspace
from layermodel.workspace.store import resident_copy


class _Blobs(Mapping[str, Array]):
    """`workspace.blobs[name]` fetches, and assigning to it feeds."""

    def __getitem__(self, name: Blob) -> Array:
        return FetchBlob(name)

    def get(self, name: Blob, default: Any = None) -> Array:
        return FetchBlob(name) if HasBlob(name) else default

    def __setitem__(self, name: Blob, value: ArrayLike) -> None:
        FeedBlob(name, value)

    def __contains__(self, name: object) -> bool:
        return HasBlob(str(name))

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Blobs())


blobs = _Blobs()
_current_name = "default"
_current = Workspace()
_workspaces = {_current_name: _current}


def current() -> Workspace:
    """The workspace that this module's functions act on."""
    return _current


def FeedBlob(name: Blob, arr: ArrayLike, device_option: Message = None) -> bool:
    """Store a copy of the array. Nets move it to the device that needs it."""
    _current.feed_blob(name, arr)
    return True


def ResidentArray(arr: ArrayLike) -> Array:
    """A copy of an array that is fed many times. `FeedBlob` shares it, and it crosses to a GPU only once."""
    return resident_copy(arr)


def FetchBlob(name: Blob) -> Array:
    """A copy of the blob."""
    return _current.fetch_blob(name)


def FetchBlobs(names: Iterable[Blob]) -> list[Array]:
    """A copy of each blob."""
    return [FetchBlob(name) for name in names]


def HasBlob(name: Blob) -> bool:
    """Whether the blob can be fetched."""
    return _current.has_blob(name)


def Blobs() -> list[str]:
    """The blobs' names, sorted."""
    return _current.blob_names()


def CreateNet(
    net: Net | Message,
    overwrite: bool = False,
    *,
    keep: Blob | Iterable[Blob] | None = None,
    precision: str = "float32",
) -> bool:
    """Prepare a net for `RunNet`. Its inputs must exist.

    With `keep`, only those blobs, the net's declared outputs, its losses and all state stay fetchable,
    which lets the compiler fuse the rest.
    """
    _current.create_net(net, overwrite, keep, precision)
    return True


def RunNet(name: Net | Message | str, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """Run a created net. With `allow_fail`, a refused run returns False instead of raising."""
    try:
        _current.run_net(name, num_iter)
    except LayerModelError:
        if allow_fail:
            return False
        raise
    return True


def RunNetOnce(net: Net | Message) -> bool:
    """Run a net without compiling it."""
    _current.run_net_once(net)
    return True


def RunOperatorOnce(operator: Message) -> bool:
    """Run one operator without compiling it."""
    return RunOperatorsOnce([operator])


def RunOperatorsOnce(operators: Iterable[Message]) -> bool:
    """Run operators in order, without compiling them."""
    return RunNetOnce(NetDef(name="operators", op=operators))


def ResetWorkspace() -> bool:
    """Drop the current workspace's blobs and nets."""
    global _current
    _current = _workspaces[_current_name] = Workspace()
    return True


def SwitchWorkspace(name: str, create_if_missing: bool = False) -> None:
    """Make another workspace the current one."""
    global _current, _current_name
    if name not in _workspaces and not create_if_missing:
        raise ModelError(f"There is no workspace {name!r}. Pass create_if_missing=True to make it.")
    _current_name, _current = name, _workspaces.setdefault(name, Workspace())


def CurrentWorkspace() -> str:
    """The current workspace's name."""
    return _current_name


def Workspaces() -> list[str]:
    """The names of all workspaces."""
    return list(_workspaces)


@contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    """Work in another workspace, made if need be, for the length of a block."""
    before = _current_name
    SwitchWorkspace(workspace_name, True)
    try:
        yield
    finally:
        SwitchWorkspace(before)


def GlobalInit(argv: Sequence[str] = ()) -> bool:
    """Accepted for Caffe2 programs. There is nothing to set up."""
    return True


def InferShapesAndTypes(
    nets: Iterable[Net | Message], blob_dimensions: Mapping[Any, Sequence[int]] | None = None
) -> tuple[dict[str, list[int]], dict[str, DataType]]:
    """Each blob's shape and element type, without running anything.

    Inputs come from `blob_dimensions` (float32, unless the workspace or the net's input record says
    otherwise), else from the workspace. Blobs whose size depends on data are left out of the shapes.
    """
    return infer_shapes_and_types(_current, nets, blob_dimensions or {})
