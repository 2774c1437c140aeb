"""The part of a draft that lies between the inputs and the outputs that the caller chose."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

from layermodel.core import OperatorDef
from layermodel.errors import ArgumentError, FormatError, ModelError, did_you_mean
from layermodel.interop.importing.draft import Draft, Step, TensorSpec, in_running_order

type InputShapes = Mapping[str, Sequence[int | str | None]]


@dataclass
class Selection:
    inputs: dict[str, TensorSpec]
    outputs: list[str]
    steps: list[Step]

    def unsupported(self) -> dict[str, list[str]]:
        """The nodes that cannot run, by their operator and the reason."""
        nodes: dict[str, list[str]] = {}
        for source, reason in (problem for step in self.steps for problem in step.problems):
            nodes.setdefault(f"{source.kind} ({reason})" if reason else source.kind, []).append(source.node)
        return {what: list(dict.fromkeys(nodes[what])) for what in sorted(nodes)}


def select(
    draft: Draft,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    input_shapes: InputShapes | None = None,
    bypass: Iterable[str] = (),
) -> Selection:
    """The model's own inputs follow the chosen ones. Once anything is chosen, unused ones are dropped."""
    written = {name for step in draft.steps for name in step.op.output}
    values = {*draft.inputs, *draft.weights, *written}
    cuts = _known("inputs", () if inputs is None else inputs, values)
    results = list(dict.fromkeys(draft.outputs)) if outputs is None else _known("outputs", outputs, values)
    skipped = _known("bypass", bypass, {step.source.kind for step in draft.steps})
    steps = [_cut(step, cuts, skipped, draft) for step in draft.steps]
    steps = in_running_order(steps, results, cuts)
    read = {*results, *(name for step in steps for name in step.op.input)}
    if missing := sorted(read - values):
        raise FormatError(f"The model is damaged: it reads {missing[0]!r}, which nothing in it provides.")
    keeps_all = inputs is None and outputs is None
    names = [*cuts, *(name for name in draft.inputs if keeps_all or name in read)]
    specs = {name: _spec(draft, name) for name in names}
    for name in _known("input_shapes", input_shapes or (), specs):
        specs[name] = _reshaped(name, specs[name], (input_shapes or {})[name])
    return Selection(specs, results, steps)


def _known(option: str, names: Iterable[str], present: Collection[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in listed:
        if name not in present:
            advice = did_you_mean(str(name), present) or " `layermodel inspect` shows what it has."
            raise ModelError(f"{option} names {name!r}, which the model lacks.{advice}")
    return listed


def _cut(step: Step, fed: Collection[str], skipped: Collection[str], draft: Draft) -> Step:
    """A copy that does not overwrite what is fed."""
    op = OperatorDef()
    if step.source.kind not in skipped:
        op.CopyFrom(step.op)
    elif len(step.op.input) == len(step.op.output) == 1:
        op = OperatorDef(type="Copy", input=step.op.input, output=step.op.output)
    else:
        raise ModelError(f"Node {step.source.node!r} cannot be bypassed: it needs one input and one output.")
    op.output[:] = [draft.fresh(name) if name in fed else name for name in op.output]
    return Step(op, step.source, [] if step.source.kind in skipped else step.problems)


def _spec(draft: Draft, name: str) -> TensorSpec:
    if name in draft.weights:
        return TensorSpec(draft.weights[name].dtype, draft.weights[name].shape)
    return draft.inputs.get(name) or draft.declared.get(name) or TensorSpec()


def _reshaped(name: str, spec: TensorSpec, shape: Sequence[int | str | None]) -> TensorSpec:
    if not isinstance(shape, list | tuple) or not all(isinstance(n, Integral | str | None) for n in shape):
        raise ArgumentError(
            f"The shape of {name!r} is {shape!r}. Give a list of numbers, and None for a free size."
        )
    if spec.shape is not None and len(shape) != len(spec.shape):
        raise ModelError(f"Input {name!r} has {len(spec.shape)} axes, so it cannot have shape {list(shape)}.")
    sizes = (n if n is None or isinstance(n, str) else int(n) if n >= 0 else None for n in shape)
    return TensorSpec(spec.dtype, tuple(sizes))
