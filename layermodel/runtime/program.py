"""`Program`: a net made ready to run. The workspace, `Trainer` and `Predictor` are thin users of it."""

import gc
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module

import numpy as np

from layermodel.compiler.simplify import simplify
from layermodel.core import CUDA, Net, NetDef
from layermodel.core.blobs import Blob
from layermodel.core.tracing import PRIVATE_RANDOM_STEP, trace
from layermodel.core.wire import Message, input_names
from layermodel.errors import DataError, ModelError, did_you_mean
from layermodel.graph import Array, Graph, Size, Type, sizes
from layermodel.graph.dataflow import ancestors
from layermodel.graph.types import STRING, DType
from layermodel.ops.primitives.sources import NeedsContents
from layermodel.runtime.array import ArrayExecutable, accepts
from layermodel.runtime.footprint import check_fits_in_memory
from layermodel.runtime.resident import Resident
from layermodel.runtime.sampling import sampling

Results = Mapping[str, Array]
Executable = Callable[[tuple[Array, ...]], Results | None]

# Each module has `build(graph, precision)`, which returns an Executable.
EXECUTORS = {"array": None, "compiled": "layermodel.runtime.cpu", "torch": "layermodel.runtime.cuda"}
PRECISIONS = ("float32", "bfloat16")
TINY = 1024  # a net whose inputs and parameters have fewer elements is not worth compiling
TINY_RUNS = 25  # unless it runs this often
_VARIANTS_KEPT = 16
_WIDTHS_COMPILED = 8  # kernels need a fixed size on later axes, so each of the first few gets its own plan


class Program:
    """Runs a net on arrays, tracing and compiling it for each new combination of types that it meets.

    `keep` lists the blobs to return beside the net's declared outputs and losses; None returns all.
    `fields` are the inputs whose first axis changes from batch to batch, by default those of the net's
    input record. Other inputs that the net overwrites are state, and are updated in place. `constants`
    are inputs that never change. `executor` is one of `EXECUTORS`; LAYERMODEL_EXECUTOR overrides it.

    `tracer` stands in for `tracing.trace`, to rewrite the graph before it is compiled.

    If the net runs on a GPU, `lasting` names the inputs that are best given as `Resident`s, which stay there.

    Threads may share a program as long as the net has no state.
    """

    def __init__(
        self,
        net: Net | Message,
        keep: Iterable[Blob] | None = None,
        *,
        precision: str = "float32",
        fields: Iterable[Blob] | None = None,
        constants: Mapping[str, Array] | None = None,
        executor: str | None = None,
        tracer: Callable[..., Graph] = trace,
    ) -> None:
        self.net = NetDef()
        self.net.CopyFrom(net.Proto() if isinstance(net, Net) else net)
        self.precision = _choice("precision", precision, PRECISIONS)
        executor = os.environ.get("LAYERMODEL_EXECUTOR") or executor
        self._executor = executor and _choice("executor", executor, EXECUTORS)
        self._tracer = tracer
        self._constants = dict(constants or {})
        self.inputs = tuple(name for name in input_names(self.net) if name not in self._constants)
        self.written = tuple(dict.fromkeys(name for op in self.net.op for name in op.output))
        self.outputs = self.written if keep is None else self._kept(keep)
        record = net.input_record() if isinstance(net, Net) else None
        self._declared: dict[str, DType] = {}
        if record is not None:
            self._declared = dict(zip(map(str, record.field_blobs()), record.field_types()))
        self._fields = set(self._declared if fields is None else map(str, fields))
        options = (self.net.device_option, *(op.device_option for op in self.net.op))
        on_gpu = self._executor == "torch" or any(option.device_type == CUDA for option in options)
        self.lasting = tuple(name for name in self.inputs if on_gpu and name not in self._fields)
        self._shapes_seen: dict[tuple[str, int, int], set[int]] = {}
        self._variants: list[_Variant] = []
        self._latest: Executable = lambda arrays: None
        self._random_step = np.zeros(1, np.int64)
        self._lock = threading.Lock()

    def run(self, arrays: tuple[Array, ...]) -> Results:
        """Run once on one array per name in `inputs`.

        The results may be views of the program's buffers, valid until this thread runs it again.
        """
        results = self._latest(arrays)
        if results is None:
            given, arrays = arrays, self._normalised(arrays)
            with self._lock:
                variant = self._variant_for(arrays)
                self._latest = variant.executable
            if variant.on_gpu:
                arrays = tuple(x if type(x) is Resident else array for x, array in zip(given, arrays))
            results = variant.executable(arrays)
            if results is None:
                self._trace(self._normalised(arrays))  # names the operator if the batch is too short for it
                raise DataError("The net updates its parameters in place, so their arrays must be writable.")
        return results

    def executable_for(self, arrays: Sequence[Array]) -> object:
        """The executor's own object for such arrays, built but not run."""
        with self._lock:
            return self._variant_for(self._normalised(arrays)).built

    def graph_for(self, arrays: Sequence[Array]) -> Graph:
        """The simplified graph for arrays of these types, with the fields' row counts left symbolic."""
        return self._trace(self._normalised(arrays))[0]

    def _kept(self, keep: Iterable[Blob]) -> tuple[str, ...]:
        names, present = [str(blob) for blob in keep], {*self.written, *self.inputs, *self._constants}
        for name in names:
            if name not in present:
                raise ModelError(f"keep names {name!r}, which the net lacks.{did_you_mean(name, present)}")
        losses = [
            name for arg in self.net.arg if arg.name == "losses" for name in map(bytes.decode, arg.strings)
        ]
        return tuple(dict.fromkeys([*self.net.external_output, *losses, *names]))

    def _normalised(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        if len(arrays) != len(self.inputs):
            raise DataError(f"The net takes {len(self.inputs)} arrays, not {len(arrays)}: {self.inputs}.")
        return tuple(map(as_blob, arrays))

    def _variant_for(self, arrays: tuple[Array, ...]) -> "_Variant":
        tiny = sum(array.size for array in (*arrays, *self._constants.values())) < TINY
        tiny = tiny and not any(variant.tiny_runs >= TINY_RUNS for variant in self._variants)
        for variant in self._variants:
            if variant.accepts(arrays) and (tiny or not variant.only_if_tiny):
                return variant
        with _without_collecting_garbage():
            variant = self._new_variant(arrays, tiny)
        self._variants = [variant, *self._variants[: _VARIANTS_KEPT - 1]]
        return variant

    def _new_variant(self, arrays: tuple[Array, ...], tiny: bool) -> "_Variant":
        graph, baked = self._trace(arrays)
        check_fits_in_memory(graph)
        on_gpu = any(node.origin.device != "cpu" for node in graph.nodes)
        executor = "torch" if on_gpu else self._executor or ("array" if tiny else "compiled")
        module = EXECUTORS[executor]
        options = (self._executor != "array", self._executor == "torch") if executor == "torch" else ()
        built = (
            import_module(module).build(graph, self.precision, *options) if module else ArrayExecutable(graph)
        )
        private = (
            (self._random_step,) if graph.inputs and graph.inputs[-1].name == PRIVATE_RANDOM_STEP else ()
        )
        replaced = [name for name in self.inputs if name in graph.outputs and name in self.written]
        variant = _Variant(graph, built, baked, private, replaced, executor == "array" and not self._executor)
        variant.on_gpu = executor == "torch"
        return variant

    def _trace(self, arrays: tuple[Array, ...]) -> tuple[Graph, dict[int, Array]]:
        """The graph, and the inputs, by position, whose contents it was specialised for."""
        for name, array in zip(self.inputs, arrays):
            if name in self._declared:
                _check_field(name, array, self._declared[name])
        baked: dict[int, Array] = {}
        symbolic = True
        while True:
            types = {
                n: self._type(n, a) if symbolic else Type(a.dtype, a.shape)
                for n, a in zip(self.inputs, arrays)
            }
            constants = self._constants | {self.inputs[position]: array for position, array in baked.items()}
            state = {name for name in self.inputs if name not in self._fields and name not in constants}
            try:
                with sampling(dict(zip(self.inputs, arrays)) | {PRIVATE_RANDOM_STEP: self._random_step}):
                    graph = self._tracer(self.net, types, self.outputs, constants, state)
                return simplify(graph), baked
            except NeedsContents as need:
                sources = {value.name for value in ancestors(need.value) if value.node is None}
                more = {i: arrays[i].copy() for i, name in enumerate(self.inputs) if name in sources}
                if not more and not symbolic:
                    raise
                baked, symbolic = baked | more, symbolic and bool(more)

    def _type(self, name: str, array: Array) -> Type:
        """A size is symbolic if it counts a field's rows, or once it has changed often enough."""
        shape: list[Size] = []
        for axis, size in enumerate(array.shape):
            seen = self._shapes_seen.setdefault((name, array.ndim, axis), set())
            most = _WIDTHS_COMPILED if axis else 1
            if len(seen) <= most:
                seen.add(size)
            varies = (axis == 0 and name in self._fields) or (len(seen) > most and size != 1)
            label = f"the row count of {name!r}" if axis == 0 else f"axis {axis} of {name!r}"
            shape.append(sizes.unknown(label, size) if varies else size)
        return Type(array.dtype, shape)


class _Variant:
    """One trace of a net. `executable` is the executor's own object, unless the trace needs more."""

    on_gpu = False
    tiny_runs = 0

    def __init__(
        self,
        graph: Graph,
        built: Executable,
        baked: dict[int, Array],
        private: tuple[Array, ...],
        replaced: list[str],
        only_if_tiny: bool,
    ) -> None:
        self.graph, self.built, self.only_if_tiny = graph, built, only_if_tiny
        self._baked, self._private, self._replaced = baked, private, replaced
        self.executable: Executable = self._run if baked or private or replaced or only_if_tiny else built

    def accepts(self, arrays: tuple[Array, ...]) -> bool:
        return accepts(self.graph, arrays + self._private, {}) and self._same_contents(arrays)

    def _same_contents(self, arrays: tuple[Array, ...]) -> bool:
        return all(_contents(arrays[i]) == _contents(array) for i, array in self._baked.items())

    def _run(self, arrays: tuple[Array, ...]) -> Results | None:
        if not self._same_contents(arrays):
            return None
        if self.only_if_tiny:
            if self.tiny_runs >= TINY_RUNS or sum(map(np.size, arrays)) >= TINY:
                return None
            self.tiny_runs += 1
        results = self.built(arrays + self._private)
        if results is None or not self._replaced:
            return results
        # These come back as inputs, so they must not lie in buffers that the next run writes.
        new = [name for name in self._replaced if not any(results[name] is array for array in arrays)]
        return {**results, **{name: results[name].copy() for name in new}}


def _contents(array: Array) -> object:
    array = np.asarray(array)
    return array.tolist() if array.dtype == STRING else array.tobytes()


@contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """Compiling makes many objects that live on, and the collector would walk them all again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def as_blob(value: object) -> Array:
    """An array as executors take it: contiguous, aligned, in the machine's byte order, strings as objects."""
    array = np.asarray(value)
    dtype = STRING if array.dtype.kind in "SUT" else np.dtype(array.dtype.newbyteorder("=").str)
    return np.require(array, dtype, ["C", "A", "E"]) if array.ndim else np.asarray(array, dtype)


def _check_field(name: str, array: Array, declared: DType) -> None:
    base = STRING if declared.base.kind in "SU" else declared.base
    if base.kind == "V":
        return
    if array.dtype != base:
        first = f", starting with {array.flat[0]}" if array.size else ""
        raise DataError(
            f"Field {name!r} must be {base}, but is {array.dtype}{first}. Convert it with astype."
        )
    one_number = {declared.shape, array.shape[1:]} <= {(), (1,)}
    if array.shape[1:] != declared.shape and not one_number:
        wanted = ", ".join(map(str, ("rows", *declared.shape)))
        raise DataError(f"Field {name!r} must have the shape [{wanted}], but has {list(array.shape)}.")


def _choice(what: str, value: str, allowed: Iterable[str]) -> str:
    if value not in allowed:
        raise ModelError(f"The {what} {value!r} is unknown. Use one of: {', '.join(allowed)}.")
    return value
