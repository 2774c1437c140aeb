"""Operators whose arguments are nets. A body sees only its external inputs, which are given by position."""

from collections.abc import Sequence

import numpy as np

from layermodel import ops
from layermodel.core.wire import Message, arguments_of
from layermodel.errors import ModelError
from layermodel.graph import sizes
from layermodel.ops import Value, operator
from layermodel.ops.primitives.control_flow import branch, loop


def _call(net: Message, *inputs: Value) -> list[Value]:
    if len(inputs) != len(net.external_input):
        raise ModelError(f"The body takes {len(net.external_input)} inputs, but gets {len(inputs)}.")
    blobs = dict(zip(net.external_input, inputs))

    def read(names: Sequence[str]) -> list[Value]:
        if missing := [name for name in names if name not in blobs]:
            raise ModelError(f"The body reads {missing[0]!r}. List it among the body's external inputs.")
        return [blobs[name] for name in names]

    for op in net.op:
        results = ops.get_operator(op.type).expand(read(op.input), arguments_of(op), len(op.output))
        blobs.update(zip(op.output, results))
    return read(net.external_output)


@operator(no_gradient="condition")
def Branch(condition: Value, *inputs: Value, then_net: Message, else_net: Message) -> Sequence[Value]:
    """The outputs of `then_net` for the inputs if the one boolean is true, else those of `else_net`."""
    if len(then_net.external_output) != len(else_net.external_output):
        raise ModelError("The two branches must have the same number of outputs.")
    return branch(condition, lambda: _call(then_net, *inputs), lambda: _call(else_net, *inputs))


@operator(no_gradient=("limit", "go_on"))
def Loop(limit: Value, go_on: Value, *inputs: Value, body: Message, carried: int) -> Sequence[Value]:
    """Run the body while `go_on`, at most `limit` times. The first `carried` inputs change with each step.

    The body takes the step's number, `go_on` and the inputs. It gives `go_on`, the carried values and any
    further results. The outputs are the last carried values, then those results stacked by step.
    """
    if len(body.external_output) <= carried:
        raise ModelError(f"The body must give a condition and {carried} carried values.")
    return loop(lambda *state: _call(body, *state, *inputs[carried:]), limit, go_on, inputs[:carried])


@operator()
def Scan(
    *inputs: Value,
    body: Message,
    carried: int,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Sequence[Value]:
    """A loop over the slices of the `num_scan_inputs` inputs that follow the carried ones.

    The body takes the inputs, sliced, and gives the carried values and results to stack. Axes are 0 by
    default, and a direction of 1 goes backwards.
    """

    if num_scan_inputs < 1 or not 0 <= carried <= len(inputs) - num_scan_inputs:
        raise ModelError(f"{len(inputs)} inputs cannot be {carried} carried and {num_scan_inputs} scanned.")

    def backwards(x: Value, directions: Sequence[int], position: int) -> Value:
        reverse = position < len(directions) and directions[position]
        return ops.flip(x, 0) if reverse else x

    scanned = [
        backwards(ops.move_axis(x, axis, 0), scan_input_directions, i)
        for i, (x, axis) in enumerate(zip(inputs[carried:], scan_input_axes or [0] * num_scan_inputs))
    ]
    for x in scanned:
        sizes.unify(x.shape[0], scanned[0].shape[0])

    def step(number: Value, go_on: Value, *state: Value) -> list[Value]:
        slices = [ops.gather(x, number) for x in scanned]
        return [go_on, *_call(body, *state, *slices, *inputs[carried + num_scan_inputs :])]

    results = loop(step, scanned[0].shape[0], ops.constant(np.True_), inputs[:carried])
    stacked = zip(results[carried:], scan_output_axes or [0] * len(results))
    return [
        *results[:carried],
        *(
            ops.move_axis(backwards(x, scan_output_directions, i), 0, axis)
            for i, (x, axis) in enumerate(stacked)
        ),
    ]
