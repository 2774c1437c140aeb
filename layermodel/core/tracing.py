"""From a net to a dataflow graph: each operator is expanded into primitives, and each gradient derived."""

import hashlib
import re
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from layermodel import ops
from layermodel.core.backward import ForwardKey, GradientCall, forward_key
from layermodel.core.scope import device_name
from layermodel.core.wire import Message, arguments_of
from layermodel.errors import LayerModelError, ModelError
from layermodel.graph import Array, Graph, Node, Origin, Type, Value
from layermodel.ops.autodiff import densify, differentiate
from layermodel.ops.primitives.effects import ASSIGN, require_finite
from layermodel.ops.primitives.random import keys_from
from layermodel.ops.primitives.sources import NeedsContents

# The input that counts runs for random numbers, in a net that does not name a blob for it.
PRIVATE_RANDOM_STEP = "<random step>"
_STEP_STRIDE = 0x61C8864680B583EB  # odd, so that no two steps share a key


@dataclass
class _Expansion:
    inputs: list[Value]
    outputs: list[Value]
    nodes: list[Node]


class Tracer:
    """Adds operators to a graph one by one. `blobs` holds each blob's latest value.

    `read` supplies a blob that is read before any operator writes it. `differentiated` lists the
    operators whose gradient operators will follow.
    """

    def __init__(
        self,
        graph: Graph,
        read: Callable[[str], Value],
        differentiated: Collection[ForwardKey] = (),
        net: Message = None,
    ) -> None:
        self.graph, self._read, self._differentiated = graph, read, differentiated
        self.blobs: dict[str, Value] = {}
        self.gradients: list[tuple[Value, Value, Origin]] = []  # of each use of a blob
        self._expansions: dict[ForwardKey, list[_Expansion]] = {}
        self._net_device = net.device_option if net else None
        self.random_step = (arguments_of(net).get("random_step") if net else None) or PRIVATE_RANDOM_STEP
        self.draws_random_numbers = False
        self.random_device = "cpu"  # steps are counted where the numbers are drawn
        self._draws: Counter[tuple[str, ...]] = Counter()

    def blob(self, name: str) -> Value:
        if name not in self.blobs:
            with self.graph.building():
                self.blobs[name] = self._read(name)
        return self.blobs[name]

    def add(self, op: Message) -> list[Value]:
        """Expand one operator and return its outputs."""
        placed = op.device_option.HasField("device_type") or self._net_device is None
        device = device_name(op.device_option if placed else self._net_device)
        self.graph.origin = Origin(op.type, op.name, op.debug_info, device)
        call = GradientCall.parse(op)
        inputs = [self.blob(name) for name in op.input]
        try:
            with self.graph.building():
                outputs = self._backward(call, inputs) if call else self._forward(op, inputs)
        except NeedsContents:
            raise
        except LayerModelError as error:
            read = ", ".join(f"{name!r} ({value.type})" for name, value in zip(op.input, inputs))
            error.args = (f"{self.graph.origin}: {error}" + (f" It reads {read}." if read else ""),)
            raise
        for name, value in zip(op.output, outputs):
            value.name = value.name or name
            self.blobs[name] = value
        return outputs

    def _forward(self, op: Message, inputs: list[Value]) -> list[Value]:
        key = forward_key(op)
        if key in self._differentiated:  # one value passed twice still needs two gradients
            inputs = [ops.identity(value) for value in inputs]
        start = len(self.graph.nodes)
        with keys_from(lambda: self._random_key(op)):
            outputs = ops.get_operator(op.type).expand(inputs, arguments_of(op), len(op.output))
        if key in self._differentiated:
            self._expansions.setdefault(key, []).append(_Expansion(inputs, outputs, self.graph.nodes[start:]))
        return outputs

    def _backward(self, call: GradientCall, inputs: list[Value]) -> list[Value]:
        candidates = self._expansions.get(call.forward, [])
        if len(candidates) <= call.later_twins:
            raise ModelError("Its forward operator must come earlier in the same net, with the same blobs.")
        forward = candidates[-1 - call.later_twins]
        seeds: dict[Value, Value] = {}
        for position, grad in zip(call.of_outputs, inputs[-len(call.of_outputs) :]):
            output = forward.outputs[position]
            grad = ops.broadcast_to(grad, output.shape)
            seeds[output] = seeds[output] + grad if output in seeds else grad
        sources = [forward.inputs[position] for position in call.of_inputs]
        results: list[Value] = []
        for position, source, result in zip(
            call.of_inputs, sources, differentiate(forward.nodes, seeds, sources)
        ):
            if source.dtype.kind in "bO" and position not in call.sparse:  # its parts must still add up
                results.append(ops.full(source.shape, 0, np.float32))
            elif position not in call.sparse:
                results.append(densify(result, source))
            elif isinstance(result, ops.Rows):
                results.extend(result)
            else:
                results.extend((ops.arange(source.shape[0]), densify(result, source)))
            self.gradients.append((source.inputs[0], results[-1], self.graph.origin))
        return results

    def _random_key(self, op: Message) -> Value:
        self.draws_random_numbers, self.random_device = True, self.graph.origin.device
        seeded = [
            d for d in (op.device_option, self._net_device) if d is not None and d.HasField("random_seed")
        ]
        seed = seeded[0].random_seed if seeded else secrets.randbits(64)
        # An output left unnamed is `<net>/<operator>`, and a net built again has a number after its name.
        net_number = rf"_\d+(?=/{re.escape(op.type)}(_auto_\d+)?$)"
        outputs = tuple(re.sub(net_number, "", name) for name in op.output)
        draw = self._draws[outputs]
        self._draws[outputs] += 1
        digest = hashlib.blake2b(repr((seed, list(outputs), draw)).encode(), digest_size=8).digest()
        return ops.reshape(self.blob(self.random_step), ()) * _STEP_STRIDE + int.from_bytes(
            digest, signed=True
        )


def trace(
    net: Message,
    types: Mapping[str, Type],
    outputs: Iterable[str],
    constants: Mapping[str, Array] | None = None,
    state: Collection[str] = (),
) -> Graph:
    """The graph that computes the blobs `outputs` from inputs of the given types and from constants.

    An input that the net overwrites is an output too. If it is in `state` and keeps its type, it is
    assigned in place instead. The graph's inputs are `types`, then `PRIVATE_RANDOM_STEP` if needed.
    """
    graph = Graph()
    inputs = {name: graph.add_input(name, type) for name, type in types.items()}

    def read(name: str) -> Value:
        if constants and name in constants:
            value = ops.constant(constants[name])
            value.name = name
            return value
        if name == PRIVATE_RANDOM_STEP:
            inputs[name] = graph.add_input(name, Type(np.int64, [1]))
        if name not in inputs:
            raise ModelError(f"Net {net.name!r} reads the blob {name!r}, which has no value.")
        return inputs[name]

    differentiated = {call.forward for op in net.op if (call := GradientCall.parse(op))}
    tracer = Tracer(graph, read, differentiated, net)
    for op in net.op:
        tracer.add(op)
    with graph.building():
        graph.origin = Origin("RandomStep", device=tracer.random_device)
        if tracer.draws_random_numbers:
            tracer.blobs[tracer.random_step] += 1
        written = {
            name: inputs[name] for name in inputs if tracer.blobs.get(name, inputs[name]) is not inputs[name]
        }
        _guard_against_divergence(tracer, arguments_of(net).get("losses", []), set(written.values()))
        graph.outputs = {name: tracer.blob(name) for name in (*outputs, *written)}
        for name, old in written.items():
            new = graph.outputs[name]
            if (name in state or name == PRIVATE_RANDOM_STEP) and new.type == old.type:
                graph.origin = new.node.origin if new.node else Origin("Copy")
                ASSIGN.outputs(old, graph.outputs.pop(name))
    return graph


def _guard_against_divergence(tracer: Tracer, losses: list[str], written: set[Value]) -> None:
    """A saturating activation can hide an infinite feature from the loss, so gradients are checked too."""
    if not written:
        return
    for name in losses:
        loss = tracer.blob(name)
        tracer.graph.origin = loss.node.origin if loss.node else Origin("Loss")
        require_finite(loss, f"The loss {name!r}")
    for parameter, gradient, origin in tracer.gradients:
        if parameter in written:
            tracer.graph.origin = origin
            require_finite(gradient, f"The gradient of {parameter.name!r}")
