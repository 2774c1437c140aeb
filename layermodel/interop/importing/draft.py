"""A model as an importer has translated it, before anything is chosen, checked or dropped."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from layermodel.core import NetDef, OperatorDef
from layermodel.core.wire import Message, array_to_tensor, make_argument
from layermodel.errors import FormatError
from layermodel.graph import Array
from layermodel.graph.ordering import in_dependency_order
from layermodel.graph.types import DType
from layermodel.interop.importing import limits


class TensorSpec(NamedTuple):
    """A size is a number, a name, or None if it is unknown. A shape of None has an unknown rank."""

    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None


class Source(NamedTuple):
    """The file's own words for what an operator came from."""

    kind: str
    node: str


class Unsupported(Exception):
    """Why a node or a value cannot be translated. That is an error only if an output needs it."""


class Problem(NamedTuple):
    source: Source
    reason: str


@dataclass
class Step:
    """An operator. If it has problems it cannot run, and only its inputs and outputs count."""

    op: Message
    source: Source
    problems: list[Problem] = field(default_factory=list)


class Draft:
    """Operators in any order, over values that are each written once."""

    def __init__(self, name: str, source: str = "", taken: Iterable[str] = ()) -> None:
        self.name, self.source = name, source
        self.inputs: dict[str, TensorSpec] = {}
        self.outputs: list[str] = []
        self.weights: dict[str, Array] = {}
        self.declared: dict[str, TensorSpec] = {}
        self.steps: list[Step] = []
        self._taken, self._depth = set(taken), 0
        self._serials, self._step_count = itertools.count(1), itertools.count(1)

    def nested(self) -> Draft:
        """A body for a branch or a loop. It may read this draft's values."""
        if self._depth >= limits.MAX_DEPTH:
            raise FormatError(f"The model nests branches and loops more than {limits.MAX_DEPTH} deep.")
        inner = Draft("body")
        inner._taken, inner._depth = self._taken, self._depth + 1
        inner._serials, inner._step_count = self._serials, self._step_count
        return inner

    def fresh(self, hint: str) -> str:
        name = hint
        while not name or name in self._taken:
            name = f"{hint}~{next(self._serials)}"
        self._taken.add(name)
        return name

    def constant(self, array: Array, name: str | None = None) -> str:
        """A value that belongs to the computation, such as a shape, and is never trained."""
        name = name or self.fresh("constant")
        self.add("TensorFill", [], [name], Source("Constant", name), value=np.asarray(array))
        return name

    def add(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], source: Source, /, **arguments: Any
    ) -> None:
        """Add an operator. An empty name is an input that is skipped, or an output that is not wanted.

        The outer values that nested drafts read follow the inputs, here and in each of the bodies.
        """
        given = list(inputs)
        while given and not given[-1]:
            given.pop()
        arguments["absent"] = [position for position, name in enumerate(given) if not name] or None
        bodies = {key: value for key, value in arguments.items() if isinstance(value, Draft)}
        steps = {key: body._needed_steps() for key, body in bodies.items()}
        outer = dict.fromkeys(name for key in bodies for name in bodies[key]._outer_names(steps[key]))
        for key, body in bodies.items():
            arguments[key] = NetDef(
                op=[step.op for step in steps[key]],
                external_input=[*body.inputs, *outer],
                external_output=body.outputs,
            )
        step = self._append(op_type, [*given, *outer], outputs, source)
        step.problems = [problem for key in bodies for inner in steps[key] for problem in inner.problems]
        if (seed := arguments.pop("random_seed", None)) is not None:
            step.op.device_option.random_seed = seed
        for key, value in arguments.items():
            if value is not None:
                exact = array_to_tensor(value) if isinstance(value, np.ndarray) else value
                step.op.arg.append(make_argument(key, exact))

    def refuse(self, inputs: Sequence[str], outputs: Sequence[str], source: Source, reason: str = "") -> None:
        """Note a node that cannot be translated. It is an error only if an output needs it."""
        self._append("Unsupported", inputs, outputs, source).problems.append(Problem(source, reason))

    def _append(self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], source: Source) -> Step:
        limits.require_node_count(next(self._step_count))
        names = [name or self.fresh("unused") for name in outputs]
        op = OperatorDef(type=op_type, name=source.node, input=filter(None, inputs), output=names)
        self.steps.append(Step(op, source))
        return self.steps[-1]

    def _needed_steps(self) -> list[Step]:
        while self.weights:
            name, array = self.weights.popitem()
            self.constant(array, name)
        return in_running_order(self.steps, self.outputs, self.inputs)

    def _outer_names(self, steps: list[Step]) -> list[str]:
        own = {*self.inputs, *(name for step in steps for name in step.op.output)}
        read = [*(name for step in steps for name in step.op.input), *self.outputs]
        return [name for name in read if name not in own]


def in_running_order(steps: Sequence[Step], outputs: Iterable[str], fed: Collection[str]) -> list[Step]:
    """The steps that the outputs need, given the values `fed`. An order that works already is kept."""
    producers: dict[str, int] = {}
    for position, step in enumerate(steps):
        for name in step.op.output:
            if name not in fed and producers.setdefault(name, position) != position:
                raise FormatError(f"The model is damaged: two nodes write the value {name!r}.")

    def writers(names: Iterable[str]) -> list[int]:
        return [producers[name] for name in names if name in producers]

    def cycle_error(position: int) -> FormatError:
        return FormatError(
            f"The model is damaged: node {steps[position].source.node!r} depends on its own result."
        )

    def ordered(roots: Iterable[int]) -> Iterator[int]:
        return in_dependency_order(roots, lambda position: writers(steps[position].op.input), cycle_error)

    needed = sorted(ordered(writers(outputs)))
    return [steps[position] for position in ordered(needed)]
