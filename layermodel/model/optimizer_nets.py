"""What all the optimizers of one net share: its step counter, its rates and its parameters' types."""

from collections import Counter
from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from layermodel.core import BlobReference, DataType, Net
from layermodel.core.blobs import Blob
from layermodel.core.tracing import Tracer
from layermodel.core.wire import Message
from layermodel.errors import LayerModelError, ModelError
from layermodel.graph import Graph, Type, Value
from layermodel.ops.policies import multiplier

STEP_COUNTER = "optimizer_iteration"


class NetNotes:
    """Kept beside a net so that adding an update takes the same time however long the net is."""

    def __init__(self, proto: Message) -> None:
        self.rates: dict[Hashable, str] = {}
        self.instances: Counter[str] = Counter()
        self.first_step: int | None = None  # of the counter that this net creates
        self.counts_steps = False
        self._proto, self._indexed = proto, 0
        self._writers: dict[str, Message] = {}

    def type_of(self, blob: Blob) -> Type | None:
        """The type that this net creates a blob with, if that can be told without running it."""
        for op in self._proto.op[self._indexed :]:
            for name in op.output:
                if name not in op.input:
                    self._writers[name] = op
        self._indexed = len(self._proto.op)
        started: set[str] = set()

        def read(name: str) -> Value:
            if name == tracer.random_step:
                return Value(Type(np.int64, [1]))
            if name not in self._writers or name in started:
                raise ModelError(f"The net does not create {name!r}.")
            started.add(name)
            tracer.add(self._writers[name])
            return tracer.blobs[name]

        tracer = Tracer(Graph(), read)
        try:
            return tracer.blob(str(blob)).type
        except LayerModelError:
            return None


_notes: WeakKeyDictionary[Net, NetNotes] = WeakKeyDictionary()


def notes_on(net: Net) -> NetNotes:
    if net not in _notes:
        _notes[net] = NetNotes(net.Proto())
    return _notes[net]


def step_counter(net: Net, init_net: Net, start: int = 0) -> BlobReference:
    """The int64 [1] blob that counts the net's steps. It is advanced before its first use in a run."""
    check_first_step(start)
    counter, created = BlobReference(STEP_COUNTER), notes_on(init_net)
    if start and created.first_step and start != created.first_step:
        raise ModelError(
            f"One optimizer has iter_val={created.first_step} and another {start}, but a net has one step "
            "counter. Give them the same value."
        )
    if not init_net.BlobIsDefined(counter) or (start and not created.first_step):
        init_net.ConstantFill([], counter, shape=[1], value=int(start), dtype=DataType.INT64)
        created.first_step = start
    if not notes_on(net).counts_steps:
        if not any(STEP_COUNTER in op.output for op in net.Proto().op):
            net.Iter(counter, counter)
        notes_on(net).counts_steps = True
    return counter


def check_first_step(start: Any) -> None:
    if not isinstance(start, Integral) or int(start) < 0:
        raise ModelError(f"iter_val is {start!r}. It must be a whole number of steps, 0 or more.")


def check_policy(policy: str, options: Mapping[str, Any]) -> None:
    """Refuse a bad policy where the user wrote it, not when the net first runs."""
    with Graph().building():
        multiplier(policy, Value(Type(np.float64, ())), 1, options)
