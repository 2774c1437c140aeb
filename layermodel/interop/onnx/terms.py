"""Translated operators as trees that `match` can take apart. Copies are seen through."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from layermodel.core.wire import Message, arguments_of
from layermodel.graph import Array

_KEPT_BY_CASTS = {"Cast": ([0], [1]), "CastLike": ([0], [1], [2])}  # the 2 is matched only as an addend


@dataclass(eq=False)
class Term:
    """A value by how it is made, for `match`. A small constant is `Term(value=[its elements])`."""

    kind: str = ""
    inputs: Sequence[Term] = ()
    arguments: dict[str, Any] = field(default_factory=dict)
    value: list[Any] | None = None
    name: str = ""
    output: int = 0


def constant_term(name: str, array: Array) -> Term:
    return Term(value=array.ravel().tolist() if array.size <= 4096 else None, name=name)


def add_terms(terms: dict[str, Term], ops: Iterable[Message]) -> None:
    for op in ops:
        inputs = [terms.setdefault(name, Term(name=name)) for name in op.input]
        kind, arguments = op.type.removeprefix("Onnx"), arguments_of(op)
        for position, name in enumerate(op.output):
            if kind == "TensorFill":
                terms[name] = constant_term(name, arguments["value"])
            elif kind == "Copy" and inputs:
                terms[name] = inputs[0]
            elif kind in ("Cast", "CastLike") and inputs[0].value in _KEPT_BY_CASTS[kind]:
                terms[name] = Term(value=inputs[0].value, name=name)
            else:
                terms[name] = Term(kind, inputs, arguments, None, name, position)


def results_of(body: Message, inputs: Sequence[Term]) -> list[Term]:
    terms = dict(zip(body.external_input, inputs))
    add_terms(terms, body.op)
    return [terms.get(name, Term()) for name in body.external_output]


def sides_of(branch: Term) -> list[Term]:
    bodies = branch.arguments["then_net"], branch.arguments["else_net"]
    return [
        [*results_of(body, branch.inputs[1:]), *[Term()] * (branch.output + 1)][branch.output]
        for body in bodies
    ]
