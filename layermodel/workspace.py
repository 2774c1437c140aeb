"""A store of named blobs and of the nets created on them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layermodel.core import BlobReference, Net, NetDef, TensorProto
from layermodel.core.blobs import Blob
from layermodel.core.tracing import trace
from layermodel.core.wire import Message, input_names, tensor_to_array
from layermodel.errors import ArgumentError, DataError, LayerModelError, ModelError, did_you_mean
from layermodel.graph import Array, Type, sizes
from layermodel.graph.dataflow import ancestors
from layermodel.ops.data_types import DataType, data_type_for_dtype
from layermodel.ops.primitives.libraries import aligned_copy
from layermodel.ops.primitives.sources import NeedsContents
from layermodel.runtime.program import Program, as_blob

_SMALL = 1 << 16  # bytes; below this, aligning a copy costs more than it saves
_NUMBER_TYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))


class _CreatedNet:
    def __init__(self, program: Program) -> None:
        self.program = program
        names = program.inputs
        self.read: Callable[[Mapping[str, Any]], tuple[Any, ...]] = (
            itemgetter(*names) if len(names) > 1 else lambda blobs: tuple(blobs[name] for name in names)
        )
        reason = f"was fused away in net {program.net.name!r}. List it in CreateNet(net, keep=[...])."
        self.dropped = dict.fromkeys(set(program.written) - {*program.outputs, *names}, reason)
        self.results: Mapping[str, Array] = {}


class Workspace:
    """Blobs by name. The module's functions act on the current workspace."""

    def __init__(self) -> None:
        self._blobs: dict[str, Array] = {}
        self._why_missing: dict[str, str] = {}
        self._nets: dict[str, _CreatedNet] = {}
        self._marked: _CreatedNet | None = None  # the net whose dropped blobs are known to be absent

    def feed_blob(self, name: Blob, value: ArrayLike) -> None:
        key = name._name if type(name) is BlobReference else str(name)  # spares a call on the hot path
        if type(value) is np.ndarray and value.nbytes < _SMALL and value.dtype in _NUMBER_TYPES:
            self._blobs[key] = value.copy()
        else:
            self._blobs[key] = aligned_copy(_as_array(key, value))
        if self._marked and key in self._marked.dropped:
            self._marked = None

    def fetch_blob(self, name: Blob) -> Array:
        return self.view_blob(name).copy()

    def view_blob(self, name: Blob) -> Array:
        """The blob's own array, not a copy. Running a net may change it."""
        key = str(name)
        if key in self._blobs:
            return self._blobs[key]
        if key in self._why_missing:
            raise ModelError(f"Blob {key!r} {self._why_missing[key]}")
        advice = did_you_mean(key, self._blobs) or " Feed it, or run the net that writes it."
        raise ModelError(f"The workspace has no blob {key!r}.{advice}")

    def has_blob(self, name: Blob) -> bool:
        return str(name) in self._blobs

    def blob_names(self) -> list[str]:
        return sorted(self._blobs)

    def create_net(
        self,
        net: Net | Message,
        overwrite: bool = False,
        keep: Blob | Iterable[Blob] | None = None,
        precision: str = "float32",
    ) -> Program:
        program = Program(_as_net(net), [keep] if isinstance(keep, Blob) else keep, precision=precision)
        if program.net.name in self._nets and not overwrite:
            raise ModelError(f"Net {program.net.name!r} has been created. Pass overwrite=True to replace it.")
        self._check_inputs(program)
        self._nets[program.net.name] = _CreatedNet(program)
        return program

    def run_net(self, net: Net | Message | str, num_iter: int = 1) -> None:
        name = net if isinstance(net, str) else net.Name() if isinstance(net, Net) else str(_as_net(net).name)
        created = self._nets.get(name)
        if created is None:
            raise ModelError(f"Net {name!r} has not been created. Call CreateNet first, or use RunNetOnce.")
        for _ in range(num_iter):
            self._run(created)

    def run_net_once(self, net: Net | Message) -> None:
        self._run(_CreatedNet(Program(_as_net(net), executor="array")))

    def _run(self, created: _CreatedNet) -> None:
        program, blobs = created.program, self._blobs
        try:
            arrays = created.read(blobs)
        except KeyError:
            self._check_inputs(program)
            raise
        try:
            created.results = program.run(arrays)
        except BaseException:
            # The last run's results lie in buffers that this one may have overwritten in part.
            spoilt = {name for name, array in created.results.items() if blobs.get(name) is array}
            reason = f"has no value, because the last run of net {program.net.name!r} failed."
            self._drop(dict.fromkeys(spoilt.difference(program.inputs), reason))
            raise
        if self._marked is not created:
            self._drop(created.dropped)
            self._marked = created
        blobs.update(created.results)

    def _drop(self, reasons: dict[str, str]) -> None:
        self._why_missing.update(reasons)
        for name in reasons.keys() & self._blobs.keys():
            del self._blobs[name]

    def _check_inputs(self, program: Program) -> None:
        for name in program.inputs:
            if name not in self._blobs:
                why = self._why_missing.get(
                    name, "does not exist. Feed the inputs and run the init net first."
                )
                raise ModelError(f"Net {program.net.name!r} reads the blob {name!r}, which {why}") from None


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
    at_hand = set(Blobs()) - set(given)
    for net in map(_as_net, nets):
        proto, record = (net.Proto(), net.input_record()) if isinstance(net, Net) else (net, None)
        leaves = [] if record is None else record.all_scalars()
        declared = {str(leaf()): leaf.dtype for leaf in leaves if leaf.dtype != np.void}
        for name in input_names(proto):
            if name in given and name not in types:
                fallback = declared[name].base if name in declared else np.float32
                types[name] = Type(_current.view_blob(name).dtype if HasBlob(name) else fallback, given[name])
            elif name not in types:
                types[name] = Type(_current.view_blob(name).dtype, _current.view_blob(name).shape)
        types |= _output_types(proto, types, at_hand)
        at_hand -= {name for op in proto.op for name in op.output}
    fixed = {name: type.shape for name, type in types.items() if not any(map(sizes.symbols, type.shape))}
    shapes = {name: [int(size) for size in shape] for name, shape in fixed.items()}
    return shapes, {name: data_type_for_dtype(type.dtype) for name, type in types.items()}


def _output_types(net: Message, types: Mapping[str, Type], at_hand: set[str]) -> dict[str, Type]:
    """A shape may be given as a blob, so the contents of those `at_hand` are looked up where needed."""
    constants: dict[str, Array] = {}
    while True:
        try:
            graph = trace(net, types, [name for op in net.op for name in op.output], constants)
            return {name: value.type for name, value in graph.outputs.items()}
        except NeedsContents as need:
            sources = {value.name for value in ancestors(need.value) if value.node is None} & at_hand
            if not sources:
                raise
            constants |= {name: _current.view_blob(name) for name in sources}


def _as_array(name: str, value: Any) -> Array:
    try:
        array = as_blob(tensor_to_array(value) if isinstance(value, TensorProto) else value)
        data_type_for_dtype(array.dtype)
    except (TypeError, ValueError) as error:
        raise DataError(f"Blob {name!r} cannot hold {value!r:.200}: {error}") from None
    if array.dtype == object and not isinstance(value, np.ndarray):
        for item in array.flat:
            if not isinstance(item, str | bytes) and (item is not None or not array.ndim):
                raise DataError(
                    f"Blob {name!r} cannot hold {item!r:.200}. Feed an array of numbers or strings."
                )
    return array


def _as_net(net: Net | Message) -> Net | Message:
    if isinstance(net, bytes):
        return NetDef.FromString(net)
    if not isinstance(net, Net | NetDef):
        raise ArgumentError(f"Expected a core.Net or a NetDef, not {net!r}.")
    return net
