"""RNN, GRU and LSTM: a cell for each, and the loop over steps and directions that they share.

x is [steps, batch, inputs], and the weights' first axis is the direction. The outputs are the hidden states
[steps, directions, batch, hidden], which are zero past a sequence's length, and then the last states.
With `layout=1` the batch axis comes first in all of these.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError, ModelError
from layermodel.ops import Value, operator
from layermodel.ops.operators.activations import Elu, LeakyRelu
from layermodel.ops.operators.onnx.common import with_gaps
from layermodel.ops.operators.onnx.functions import OnnxHardSigmoid, OnnxThresholdedRelu
from layermodel.ops.primitives.control_flow import loop

Activation = Callable[[Value], Value]
Direction = Literal["forward", "reverse", "bidirectional"]
_SHARED = ("activations", "activation_alpha", "activation_beta", "clip", "hidden_size", "layout")

# Each with the parameters that it takes from `activation_alpha` and `activation_beta`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "elu": (Elu, ("alpha",)),
    "hardsigmoid": (OnnxHardSigmoid, ("alpha", "beta")),
    "leakyrelu": (LeakyRelu, ("alpha",)),
    "relu": (ops.relu, ()),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * ops.tanh(beta * x), ("alpha", "beta")),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "tanh": (ops.tanh, ()),
    "thresholdedrelu": (OnnxThresholdedRelu, ("alpha",)),
}


@dataclass
class _Side:
    """One direction's recurrent weights [hidden, gates], their bias, and its activations."""

    number: int
    weights: Value
    bias: Value
    activations: Sequence[Activation]
    clip: float | None

    def gate(self, which: int, x: Value) -> Value:
        return self.activations[which](x if self.clip is None else ops.clip(x, -self.clip, self.clip))


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    supply, found = {"alpha": list(alphas), "beta": list(betas)}, list[Activation]()
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ModelError(f"The activation {name!r} is unknown. Use one of: {', '.join(_ACTIVATIONS)}.")
        function, takes = _ACTIVATIONS[name.lower()]
        found.append(partial(function, **{key: supply[key].pop(0) for key in takes if supply[key]}))
    return found


def _parts(x: Value, count: int) -> tuple[Value, ...]:
    return ops.split(x, [x.shape[-1] // count] * count, -1)


def _pick(x: Value, position: int, axis: int = 0) -> Value:
    return ops.squeeze(ops.slice_axis(x, axis, position, position + 1), axis)


def _recur(
    cell: Callable[..., Sequence[Value]],
    usual: Sequence[str],
    tensors: tuple[Value, Value, Value, Value | None, Value | None],
    starts: Sequence[Value | None],
    direction: Direction,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    """`cell(side, projected input, *states)` gives the next states, the hidden one first."""
    x, w, r, b, lengths = tensors
    sides = 1 + (direction == "bidirectional")
    functions = _activations(activations or [*usual] * sides, activation_alpha, activation_beta)
    if (
        (x.ndim, w.ndim, r.ndim) != (3, 3, 3)
        or int(w.shape[0]) != sides
        or len(functions) < sides * len(usual)
    ):
        raise DataError(f"{x.type}, the weights {w.type} and the activations do not fit a {direction} layer.")
    x = x if layout else ops.move_axis(x, 1, 0)
    batch, steps, hidden = *x.shape[:2], r.shape[-1]
    if lengths is not None:
        lengths = ops.expand_dims(ops.cast(lengths, np.int64), 1)
        ops.require((lengths >= 0) & (lengths <= steps), lengths, "A length lies within the number of steps.")

    def run(number: int, backwards: bool) -> list[Value]:
        biases = _parts(ops.full([2 * r.shape[1]], 0, x.dtype) if b is None else _pick(b, number), 2)
        side = _Side(
            number, ops.transpose(_pick(r, number)), biases[1], functions[number * len(usual) :], clip
        )
        projected = x @ ops.transpose(_pick(w, number)) + biases[0]

        def step(time: Value, go_on: Value, *states: Value) -> list[Value]:
            time = -time + (steps - 1) if backwards else time
            new = cell(side, ops.gather(projected, time, 1), *states)
            if lengths is None:
                return [go_on, *new, new[0]]
            going = time < lengths
            return [
                go_on,
                *(ops.where(going, *pair) for pair in zip(new, states)),
                ops.where(going, new[0], 0),
            ]

        first = [
            ops.full((batch, hidden), 0, x.dtype) if s is None else _pick(s, number, layout) for s in starts
        ]
        *last, history = loop(step, steps, ops.constant(True), first)
        history = ops.move_axis(history, 0, 1)
        return [ops.flip(history, 1) if backwards else history, *last]

    histories, *finals = zip(*(run(n, direction == "reverse" or n == 1) for n in range(sides)))
    results = [ops.stack(histories, 2), *(ops.stack(states, 1) for states in finals)]
    return results if layout else [ops.move_axis(y, 0, -2) for y in results]


@operator(more_arguments=_SHARED)
@with_gaps
def OnnxRNN(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    direction: Direction = "forward",
    **shared: Any,
) -> Sequence[Value]:
    """A simple recurrent layer."""

    def cell(side: _Side, projected: Value, hidden: Value) -> list[Value]:
        return [side.gate(0, projected + (hidden @ side.weights + side.bias))]

    return _recur(cell, ["Tanh"], (x, w, r, b, lengths), [h], direction, **shared)


@operator(more_arguments=_SHARED)
@with_gaps
def OnnxGRU(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    direction: Direction = "forward",
    linear_before_reset: bool = False,
    **shared: Any,
) -> Sequence[Value]:
    """Gated recurrent units. The gates' order is update, reset, hidden."""

    def cell(side: _Side, projected: Value, hidden: Value) -> list[Value]:
        given, recalled = _parts(projected, 3), _parts(hidden @ side.weights + side.bias, 3)
        update, reset = (side.gate(0, given[i] + recalled[i]) for i in range(2))
        if linear_before_reset:
            memory = reset * recalled[2]
        else:
            memory = (reset * hidden) @ _parts(side.weights, 3)[2] + _parts(side.bias, 3)[2]
        return [(1 - update) * side.gate(1, given[2] + memory) + update * hidden]

    return _recur(cell, ["Sigmoid", "Tanh"], (x, w, r, b, lengths), [h], direction, **shared)


@operator(more_arguments=_SHARED)
@with_gaps
def OnnxLSTM(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    direction: Direction = "forward",
    input_forget: bool = False,
    **shared: Any,
) -> Sequence[Value]:
    """Long short-term memory. The gates' order is input, output, forget, cell."""

    def cell(side: _Side, projected: Value, hidden: Value, memory: Value) -> list[Value]:
        gates = _parts(projected + (hidden @ side.weights + side.bias), 4)

        def gate(i: int, seen: Value) -> Value:
            peep = 0 if peepholes is None else _parts(_pick(peepholes, side.number), 3)[i] * seen
            return side.gate(0, gates[i] + peep)

        admit = gate(0, memory)
        memory = (1 - admit if input_forget else gate(2, memory)) * memory + admit * side.gate(1, gates[3])
        return [gate(1, memory) * side.activations[2](memory), memory]

    return _recur(cell, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, b, lengths), [h, c], direction, **shared)
