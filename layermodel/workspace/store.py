"""One workspace: its blobs, and the nets created on them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layermodel.core import BlobReference, Net, NetDef, TensorProto
from layermodel.core.blobs import Blob
from layermodel.core.wire import Message, tensor_to_array
from layermodel.errors import ArgumentError, DataError, ModelError, did_you_mean
from layermodel.graph import Array
from layermodel.ops.data_types import data_type_for_dtype
from layermodel.ops.primitives.libraries import aligned_copy
from layermodel.runtime.program import Program, as_blob
from layermodel.runtime.resident import Resident, Residents

_SMALL = 1 << 16  # bytes; below this, aligning a copy costs more than it saves
_NUMBER_TYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))


class _CreatedNet:
    def __init__(self, program: Program) -> None:
        self.program = program
        names = program.inputs
        self.read, self.read_lasting = _reader(names), _reader(program.lasting)
        reason = f"was fused away in net {program.net.name!r}. List it in CreateNet(net, keep=[...])."
        self.dropped = dict.fromkeys(set(program.written) - {*program.outputs, *names}, reason)
        self.results: Mapping[str, Array] = {}


class Workspace:
    """Blobs by name. The module's functions act on the current workspace."""

    def __init__(self) -> None:
        self._blobs: dict[str, Array] = {}  # those that a GPU has read are residents
        self._residents = Residents()
        self._why_missing: dict[str, str] = {}
        self._nets: dict[str, _CreatedNet] = {}
        self._marked: _CreatedNet | None = None  # the net whose dropped blobs are known to be absent

    def feed_blob(self, name: Blob, value: ArrayLike) -> None:
        key = name._name if type(name) is BlobReference else str(name)  # spares a call on the hot path
        if type(value) is np.ndarray and value.nbytes < _SMALL and value.dtype in _NUMBER_TYPES:
            self._blobs[key] = value.copy()
        elif type(value) is Resident:
            self._blobs[key] = value
        else:
            self._blobs[key] = aligned_copy(_as_array(key, value))
        if self._marked and key in self._marked.dropped:
            self._marked = None

    def fetch_blob(self, name: Blob) -> Array:
        return self._stored(name).copy()

    def view_blob(self, name: Blob) -> Array:
        """The blob's own array, not a copy. Running a net may change it, or on a GPU leave it behind."""
        return np.asarray(self._stored(name))

    def _stored(self, name: Blob) -> Array:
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
        program = Program(as_net(net), [keep] if isinstance(keep, Blob) else keep, precision=precision)
        if program.net.name in self._nets and not overwrite:
            raise ModelError(f"Net {program.net.name!r} has been created. Pass overwrite=True to replace it.")
        self._check_inputs(program)
        self._nets[program.net.name] = _CreatedNet(program)
        return program

    def run_net(self, net: Net | Message | str, num_iter: int = 1) -> None:
        name = net if isinstance(net, str) else net.Name() if isinstance(net, Net) else str(as_net(net).name)
        created = self._nets.get(name)
        if created is None:
            raise ModelError(f"Net {name!r} has not been created. Call CreateNet first, or use RunNetOnce.")
        for _ in range(num_iter):
            self._run(created)

    def run_net_once(self, net: Net | Message) -> None:
        self._run(_CreatedNet(Program(as_net(net), executor="array")))

    def _run(self, created: _CreatedNet) -> None:
        program, blobs = created.program, self._blobs
        try:
            if program.lasting and np.ndarray in map(type, created.read_lasting(blobs)):
                blobs.update({name: self._residents.hold(name, blobs[name]) for name in program.lasting})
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


def resident_copy(value: ArrayLike) -> Resident:
    return Resident(aligned_copy(_as_array("resident", value)))


def _reader(names: Sequence[str]) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
    return itemgetter(*names) if len(names) > 1 else lambda blobs: tuple(blobs[name] for name in names)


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


def as_net(net: Net | Message) -> Net | Message:
    if isinstance(net, bytes):
        return NetDef.FromString(net)
    if not isinstance(net, Net | NetDef):
        raise ArgumentError(f"Expected a core.Net or a NetDef, not {net!r}.")
    return net
