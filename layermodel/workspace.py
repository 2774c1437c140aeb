"""A store of named blobs and of the nets created on them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layermodel.core import Net, NetDef
from layermodel.core.blobs import Blob
from layermodel.core.tracing import input_names, trace
from layermodel.core.wire import Message
from layermodel.errors import ArgumentError, LayerModelError, ModelError, did_you_mean
from layermodel.graph import Array, Type, sizes
from layermodel.ops.data_types import DataType, data_type_for_dtype
from layermodel.ops.primitives.libraries import aligned_copy
from layermodel.runtime.program import Program, as_blob

_SMALL = 1 << 16  # bytes; below this, aligning a copy costs more than it saves


class _Unavailable(str):
    """Stands in for a blob that has no value, and says why."""


class _CreatedNet:
    def __init__(self, program: Program) -> None:
        self.program = program
        names = program.inputs
        self.read: Callable[[Mapping[str, Any]], tuple[Any, ...]] = (
            itemgetter(*names) if len(names) > 1 else lambda blobs: tuple(blobs[name] for name in names)
        )
        reason = f"was fused away in net {program.net.name!r}. List it in CreateNet(net, keep=[...])."
        dropped = set(program.written) - {*program.outputs, *names}
        self.dropped = dict.fromkeys(dropped, _Unavailable(reason))


class Workspace:
    """Blobs by name. The module's functions act on the current workspace."""

    def __init__(self) -> None:
        self._blobs: dict[str, Any] = {}
        self._nets: dict[str, _CreatedNet] = {}
        self._marked: _CreatedNet | None = None  # the net whose dropped blobs are all marked as such

    def feed_blob(self, name: Blob, value: ArrayLike) -> None:
        if type(value) is np.ndarray and value.nbytes < _SMALL and value.dtype.kind in "fiub":
            array = value.copy()
        else:
            array = aligned_copy(as_blob(value))
        key = str(name)
        self._blobs[key] = array
        if self._marked and key in self._marked.dropped:
            self._marked = None

    def fetch_blob(self, name: Blob) -> Array:
        return self.view_blob(name).copy()

    def view_blob(self, name: Blob) -> Array:
        """The blob's own array, not a copy. Running a net may change it."""
        value = self._blobs.get(str(name))
        if value is None:
            advice = did_you_mean(str(name), self._blobs) or " Feed it, or run the net that writes it."
            raise ModelError(f"The workspace has no blob {str(name)!r}.{advice}")
        if isinstance(value, _Unavailable):
            raise ModelError(f"Blob {str(name)!r} {value}")
        return value

    def has_blob(self, name: Blob) -> bool:
        return not isinstance(self._blobs.get(str(name), _Unavailable()), _Unavailable)

    def blob_names(self) -> list[str]:
        return sorted(filter(self.has_blob, self._blobs))

    def create_net(
        self,
        net: Net | Message,
        overwrite: bool = False,
        keep: Iterable[Blob] | None = None,
        precision: str = "float32",
    ) -> Program:
        program = Program(_as_net(net), keep, precision=precision)
        if program.net.name in self._nets and not overwrite:
            raise ModelError(f"Net {program.net.name!r} has been created. Pass overwrite=True to replace it.")
        self._check_inputs(program)
        self._nets[program.net.name] = _CreatedNet(program)
        return program

    def run_net(self, net: Net | Message | str, num_iter: int = 1) -> None:
        name = net.Name() if isinstance(net, Net) else net if isinstance(net, str) else net.name
        if name not in self._nets:
            raise ModelError(f"Net {name!r} has not been created. Call CreateNet first, or use RunNetOnce.")
        for _ in range(num_iter):
            self._run(self._nets[name])

    def run_net_once(self, net: Net | Message) -> None:
        self._run(_CreatedNet(Program(_as_net(net), executor="array")))

    def _run(self, created: _CreatedNet) -> None:
        program, blobs = created.program, self._blobs
        try:
            results = program.run(created.read(blobs))
        except (KeyError, LayerModelError):
            # A run that stops may have overwritten part of the last run's results.
            reason = _Unavailable(f"has no value, because the last run of net {program.net.name!r} failed.")
            blobs.update(dict.fromkeys(set(program.outputs) & set(blobs) - set(program.inputs), reason))
            self._check_inputs(program)
            raise
        if self._marked is not created:
            blobs.update(created.dropped)
            self._marked = created
        blobs.update(results)

    def _check_inputs(self, program: Program) -> None:
        for name in program.inputs:
            if name not in self._blobs:
                raise ModelError(
                    f"Net {program.net.name!r} reads the blob {name!r}, which does not exist. "
                    "Feed the inputs and run the init net first."
                ) from None
            self.view_blob(name)


class _Blobs(Mapping[str, Array]):
    """`workspace.blobs[name]` fetches, and assigning to it feeds."""

    def __getitem__(self, name: Blob) -> Array:
        return FetchBlob(name)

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
    return _current


def FeedBlob(name: Blob, arr: ArrayLike, device_option: Message = None) -> bool:
    """Store a copy of the array. Nets move it to the device that needs it."""
    _current.feed_blob(name, arr)
    return True


def FetchBlob(name: Blob) -> Array:
    """A copy of the blob."""
    return _current.fetch_blob(name)


def FetchBlobs(names: Iterable[Blob]) -> list[Array]:
    return [FetchBlob(name) for name in names]


def HasBlob(name: Blob) -> bool:
    return _current.has_blob(name)


def Blobs() -> list[str]:
    return _current.blob_names()


def CreateNet(
    net: Net | Message,
    overwrite: bool = False,
    *,
    keep: Iterable[Blob] | None = None,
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
    return RunOperatorsOnce([operator])


def RunOperatorsOnce(operators: Iterable[Message]) -> bool:
    return RunNetOnce(NetDef(name="operators", op=operators))


def ResetWorkspace() -> bool:
    """Drop the current workspace's blobs and nets."""
    global _current
    _current = _workspaces[_current_name] = Workspace()
    return True


def SwitchWorkspace(name: str, create_if_missing: bool = False) -> None:
    global _current, _current_name
    if name not in _workspaces and not create_if_missing:
        raise ModelError(f"There is no workspace {name!r}. Pass create_if_missing=True to make it.")
    _current_name, _current = name, _workspaces.setdefault(name, Workspace())


def CurrentWorkspace() -> str:
    return _current_name


def Workspaces() -> list[str]:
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
    given = {str(name): shape for name, shape in (blob_dimensions or {}).items()}
    types: dict[str, Type] = {}
    for net in map(_as_net, nets):
        proto, record = (net.Proto(), net.input_record()) if isinstance(net, Net) else (net, None)
        declared = {} if record is None else dict(zip(map(str, record.field_blobs()), record.field_types()))
        for name in input_names(proto):
            if name in given and name not in types:
                fallback = declared[name].base if name in declared else np.float32
                types[name] = Type(_current.view_blob(name).dtype if HasBlob(name) else fallback, given[name])
            elif name not in types:
                types[name] = Type(_current.view_blob(name).dtype, _current.view_blob(name).shape)
        graph = trace(proto, types, [name for op in proto.op for name in op.output])
        types |= {name: value.type for name, value in graph.outputs.items()}
    fixed = {name: type.shape for name, type in types.items() if not any(map(sizes.symbols, type.shape))}
    shapes = {name: [int(size) for size in shape] for name, shape in fixed.items()}
    return shapes, {name: data_type_for_dtype(type.dtype) for name, type in types.items()}


def _as_net(net: Net | Message) -> Net | Message:
    if isinstance(net, bytes):
        return NetDef.FromString(net)
    if not isinstance(net, Net | NetDef):
        raise ArgumentError(f"Expected a core.Net or a NetDef, not {net!r}.")
    return net
