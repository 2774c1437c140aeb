"""The backward pass: one generic `<Op>Gradient` per operator, which the tracer derives."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from layermodel.core.blobs import BlobReference, GradientSlice
from layermodel.core.wire import Message, OperatorDef, arguments_of, make_argument
from layermodel.ops import get_operator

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
    """One use's share of a gradient: outputs of an operator, which can still be renamed, or given blobs."""

    op: Message
    position: int
    blobs: list[str]

    @property
    def is_sparse(self) -> bool:
        return len(self.blobs) == 2


class _Backward:
    def __init__(self) -> None:
        self.ops: list[Message] = []
        self.parts: dict[str, list[_Part]] = {}
        self.gradients: dict[str, list[str]] = {}

    def emit(self, like: Message, op_type: str, inputs: Iterable[str], **arguments: object) -> Message:
        op = OperatorDef(
            type=op_type, input=inputs, name=like.name, debug_info=like.debug_info, is_gradient_op=True
        )
        if like.HasField("device_option"):
            op.device_option.CopyFrom(like.device_option)
        op.arg.extend(make_argument(name, value) for name, value in arguments.items() if value is not None)
        self.ops.append(op)
        return op

    def add_part(self, op: Message, blob: str, sparse: bool) -> None:
        parts = self.parts.setdefault(blob, [])
        parts.append(_Part(op, len(op.output), _names(f"{blob}_grad_part_{len(parts)}", sparse)))
        op.output.extend(parts[-1].blobs)

    def total(self, blob: str, may_be_sparse: bool) -> list[str]:
        """Add up the parts, once all of the blob's readers have given theirs."""
        parts = self.parts.pop(blob)
        sparse = may_be_sparse and all(part.is_sparse for part in parts)
        names, first = _names(f"{blob}_grad", sparse), parts[0]
        if len(parts) == 1 and first.is_sparse == sparse:
            if first.op is None:
                names = first.blobs
            else:
                first.op.output[first.position : first.position + len(names)] = names
        else:
            like = parts[-1].op or OperatorDef()
            blobs = [name for part in sorted(parts, key=lambda part: part.is_sparse) for name in part.blobs]
            if sparse:
                op = self.emit(like, "JoinGradientSlices", blobs)
            else:
                op = self.emit(
                    like, "SumGradients", [blob, *blobs], num_dense=sum(not p.is_sparse for p in parts)
                )
            op.output.extend(names)
        self.gradients[blob] = names
        return names

    def visit(self, op: Message, later_twins: int) -> None:
        reached = [i for i, blob in enumerate(op.output) if blob in self.parts]
        if not reached:
            return
        kinds = get_operator(op.type).gradient_kinds(len(op.input), arguments_of(op))
        wanted = [i for i, kind in enumerate(kinds) if kind]
        # An operator without gradients that rewrites a table in place leaves that table's gradient sparse.
        output_gradients = [self.total(op.output[i], may_be_sparse=not wanted)[0] for i in reached]
        if wanted:
            gradient_op = self.emit(
                op,
                f"{op.type}Gradient",
                [*op.input, *op.output, *output_gradients],
                forward_inputs=len(op.input),
                of_outputs=reached,
                of_inputs=wanted,
                sparse=[i for i in wanted if kinds[i] == "sparse"] or None,
                later_twins=later_twins or None,
            )
            for i in wanted:
                self.add_part(gradient_op, op.input[i], kinds[i] == "sparse")


def backward_pass(
    ops: Sequence[Message], seeds: Mapping[str, str | None]
) -> tuple[list[Message], dict[BlobReference, Gradient]]:
    """The gradient operators, and each blob's gradient. A seed of None stands for ones."""
    backward = _Backward()
    producers = {blob: op for op in ops for blob in op.output}
    for blob, seed in seeds.items():
        if seed is None:
            backward.add_part(
                backward.emit(producers.get(blob, OperatorDef()), "GradientSeed", [blob]), blob, False
            )
        else:
            backward.parts[blob] = [_Part(None, 0, [seed])]
    seen: Counter[ForwardKey] = Counter()
    for op in reversed(ops):
        backward.visit(op, seen[forward_key(op)])
        seen[forward_key(op)] += 1
    for blob in list(backward.parts):
        backward.total(blob, may_be_sparse=True)
    gradients: dict[BlobReference, Gradient] = {}
    for blob, names in backward.gradients.items():
        blobs = [BlobReference(name) for name in names]
        gradients[BlobReference(blob)] = GradientSlice(*blobs) if len(blobs) == 2 else blobs[0]
    return backward.ops, gradients


def _names(base: str, sparse: bool) -> list[str]:
    return [f"{base}_indices", f"{base}_values"] if sparse else [base]
