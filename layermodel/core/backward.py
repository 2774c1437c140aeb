"""The backward pass: one generic `<Op>Gradient` per operator, which the tracer derives."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from layermodel.core.blobs import BlobReference, GradientSlice, auto_names
from layermodel.core.wire import Message, OperatorDef, arguments_of, input_names, make_argument
from layermodel.ops.registry import GradientKind, get_operator

Gradient = BlobReference | GradientSlice
ForwardKey = tuple[str, tuple[str, ...], tuple[str, ...]]


def forward_key(op: Message) -> ForwardKey:
    return op.type, tuple(op.input), tuple(op.output)


@dataclass(frozen=True)
class GradientCall:
    """A gradient operator's meaning.

    It reads its forward operator's inputs and outputs, then the gradients of the outputs `of_outputs`.
    It writes the gradients of the inputs `of_inputs`: two blobs, ids and rows, for those in `sparse`.
    """

    forward: ForwardKey
    later_twins: int  # equal forward operators after the one that is meant
    of_outputs: list[int]
    of_inputs: list[int]
    sparse: list[int]

    @staticmethod
    def parse(op: Message) -> "GradientCall | None":
        if not op.is_gradient_op or "of_outputs" not in (arguments := arguments_of(op)):
            return None
        blobs, count = tuple(op.input[: -len(arguments["of_outputs"])]), arguments["forward_inputs"]
        return GradientCall(
            (op.type.removesuffix("Gradient"), blobs[:count], blobs[count:]),
            arguments.get("later_twins", 0),
            arguments["of_outputs"],
            arguments["of_inputs"],
            arguments.get("sparse", []),
        )


@dataclass
class _Part:
    """One use's share of a gradient. It is named, unless given, once all the shares are known."""

    op: Message
    is_sparse: bool = False
    input_position: int = 0
    blobs: list[str] = field(default_factory=list)


class _Backward:
    def __init__(self, taken: Collection[str]) -> None:
        self._taken = taken
        self._ops: list[tuple[Message, list[_Part]]] = []
        self._parts: dict[str, list[_Part]] = {}
        self._gradients: dict[str, list[str]] = {}

    def seed(self, blob: str, gradient: str | None, producer: Message) -> None:
        if gradient is None:
            op = _gradient_op(producer, "GradientSeed", [blob])
            self._parts[blob] = [_Part(op)]
            self._ops.append((op, self._parts[blob].copy()))
        else:
            self._parts[blob] = [_Part(None, blobs=[gradient])]

    def visit(self, op: Message, later_twins: int, resets: Collection[str]) -> None:
        reached = [i for i, blob in enumerate(op.output) if blob in self._parts]
        if not reached:
            return
        kinds = _gradient_kinds(op)
        wanted = [i for i, kind in enumerate(kinds) if kind]
        if not wanted:
            for i in reached:
                self._end_at(op, op.output[i], op.output[i] in resets)
            return
        output_gradients = [self._total(op.output[i], may_be_sparse=False)[0] for i in reached]
        gradient_op = _gradient_op(
            op,
            f"{op.type}Gradient",
            [*op.input, *op.output, *output_gradients],
            forward_inputs=len(op.input),
            of_outputs=reached,
            of_inputs=wanted,
            later_twins=later_twins or None,
        )
        parts = [_Part(gradient_op, kinds[i] == "sparse", i) for i in wanted]
        self._ops.append((gradient_op, parts))
        for part in parts:
            self._parts.setdefault(op.input[part.input_position], []).append(part)

    def finish(self) -> tuple[list[Message], dict[str, list[str]]]:
        for blob in list(self._parts):
            self._total(blob, may_be_sparse=True)
        for op, parts in self._ops:
            op.output.extend(name for part in parts for name in part.blobs)
            if sparse := [part.input_position for part in parts if part.is_sparse]:
                op.arg.append(make_argument("sparse", sparse))
        return [op for op, _ in self._ops], self._gradients

    def _end_at(self, op: Message, blob: str, rewrites_state: bool) -> None:
        """The gradient does not pass through the operator that wrote the blob."""
        if rewrites_state and op.type != "StopGradient":
            return  # such as a reset of table rows: the uses before and after it all train the table
        self._total(blob, may_be_sparse=True)
        if rewrites_state:
            del self._gradients[blob]

    def _total(self, blob: str, may_be_sparse: bool) -> list[str]:
        """Add up the parts, once all of the blob's readers have given theirs."""
        parts = self._parts.pop(blob)
        sparse = may_be_sparse and all(part.is_sparse for part in parts)
        names = self._names(f"{blob}_grad", sparse)
        for position, part in enumerate(parts):
            part.is_sparse = sparse
            own = names if len(parts) == 1 else self._names(f"{blob}_grad_part_{position}", sparse)
            part.blobs = part.blobs or own
        if len(parts) > 1:
            blobs = [name for part in parts for name in part.blobs]
            op = _gradient_op(parts[-1].op, "JoinGradientSlices" if sparse else "Sum", blobs)
            op.output.extend(names)
            self._ops.append((op, []))
        self._gradients[blob] = names if len(parts) > 1 else parts[0].blobs
        return self._gradients[blob]

    def _names(self, base: str, sparse: bool) -> list[str]:
        options = ([f"{stem}_indices", f"{stem}_values"] if sparse else [stem] for stem in auto_names(base))
        return next(names for names in options if not any(name in self._taken for name in names))


def backward_pass(
    net: Message, seeds: Mapping[str, str | None]
) -> tuple[list[Message], dict[str, list[str]]]:
    """The gradient operators, and each blob's gradient: one blob, or ids and rows.

    A seed of None stands for ones. No blob of the net and no seed is overwritten.
    """
    producers = {blob: op for op in net.op for blob in op.output}
    state = set(input_names(net))
    backward = _Backward({*producers, *state, *net.external_input, *filter(None, seeds.values())})
    for blob, seed in seeds.items():
        backward.seed(blob, seed, producers.get(blob, OperatorDef()))
    seen: Counter[ForwardKey] = Counter()
    for op, resets in reversed(list(zip(net.op, _resets(net, state)))):
        backward.visit(op, seen[forward_key(op)], resets)
        seen[forward_key(op)] += 1
    return backward.finish()


def _resets(net: Message, state: set[str]) -> Iterator[set[str]]:
    """For each operator without gradients, the inputs of the net that it changes in place.

    A blob stops counting as an input once any other operator has written it.
    """
    state = state.copy()
    for op in net.op:
        in_place = state.intersection(op.output).intersection(op.input)
        resets = in_place if in_place and not any(_gradient_kinds(op)) else set()
        state -= set(op.output) - resets
        yield resets


def _gradient_kinds(op: Message) -> list[GradientKind]:
    return get_operator(op.type).gradient_kinds(len(op.input), arguments_of(op))


def _gradient_op(like: Message, op_type: str, inputs: Iterable[str], **arguments: object) -> Message:
    op = OperatorDef(
        type=op_type, input=inputs, name=like.name, debug_info=like.debug_info, is_gradient_op=True
    )
    if like.HasField("device_option"):
        op.device_option.CopyFrom(like.device_option)
    op.arg.extend(make_argument(name, value) for name, value in arguments.items() if value is not None)
    return op
