"""Groups of nodes that have a better form here: above all, PyTorch's loops for an EmbeddingBag."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from layermodel.core.wire import Message, arguments_of
from layermodel.graph import Array
from layermodel.interop.importing import Draft, Source

_POOLS = {"ReduceSum": "Sum", "ReduceMean": "Mean", "ReduceMax": "Max"}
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


class Bags(NamedTuple):
    """Bag i pools the items from `offsets[i]` up to `offsets[i + 1]`: rows of `table` if there are `ids`."""

    pool: str
    offsets: Term
    number: Term
    table: Term
    ids: Term | None = None
    weights: Term | None = None


def rewrite_patterns(draft: Draft) -> None:
    terms = {name: _constant(name, array) for name, array in draft.weights.items()}
    _add_terms(terms, (step.op for step in draft.steps))
    steps, draft.steps = draft.steps, []
    for step in steps:
        outputs = list(step.op.output)
        term = terms[outputs[0]] if outputs and not step.problems else Term()
        match term if term.name in outputs else None:
            case Term("SequenceAt", [Term("SplitToSequence", [x, split], arguments), position]):
                draft.add(
                    "OnnxSplitAt", [x.name, split.name, position.name], outputs, step.source, **arguments
                )
            case Term("Dropout", [x, *rest]) if not _is_training(rest, term.arguments):
                draft.add("Copy", [x.name], outputs[:1], step.source)
                step.op.output[0] = draft.fresh(outputs[0])  # it stays only if its mask is read
                draft.steps.append(step)
            case Term() if len(outputs) == 1 and (bags := _counted_bags(term) or _listed_bags(term)):
                _add_lookup(draft, bags, outputs, step.source)
            case _:
                draft.steps.append(step)


def _is_training(options: Sequence[Term], arguments: dict[str, Any]) -> bool:
    """Whether a Dropout has a `training_mode` that may be true."""
    return len(options) + len(arguments.get("absent", ())) == 2 and options[-1].value != [False]


def _add_lookup(draft: Draft, bags: Bags, outputs: list[str], source: Source) -> None:
    lengths = draft.fresh(f"{outputs[0]}/lengths")
    draft.add("OffsetsToLengths", [bags.offsets.name, bags.number.name], [lengths], source)
    inputs = [*(term.name for term in (bags.table, bags.weights, bags.ids) if term), lengths]
    if bags.weights:
        draft.add("SparseLengthsWeightedSum", inputs, outputs, source, grad_on_weights=True)
    else:
        draft.add(f"{'Sparse' if bags.ids else ''}Lengths{bags.pool}", inputs, outputs, source)


def _constant(name: str, array: Array) -> Term:
    return Term(value=array.ravel().tolist() if array.size <= 4096 else None, name=name)


def _add_terms(terms: dict[str, Term], ops: Iterable[Message]) -> None:
    for op in ops:
        inputs = [terms.setdefault(name, Term(name=name)) for name in op.input]
        kind, arguments = op.type.removeprefix("Onnx"), arguments_of(op)
        for position, name in enumerate(op.output):
            if kind == "TensorFill":
                terms[name] = _constant(name, arguments["value"])
            elif kind == "Copy" and inputs:
                terms[name] = inputs[0]
            elif kind in ("Cast", "CastLike") and inputs[0].value in _KEPT_BY_CASTS[kind]:
                terms[name] = Term(value=inputs[0].value, name=name)
            else:
                terms[name] = Term(kind, inputs, arguments, None, name, position)


def _results(body: Message, inputs: Sequence[Term]) -> list[Term]:
    terms = dict(zip(body.external_input, inputs))
    _add_terms(terms, body.op)
    return [terms.get(name, Term()) for name in body.external_output]


def _sides(branch: Term) -> list[Term]:
    bodies = branch.arguments["then_net"], branch.arguments["else_net"]
    return [
        [*_results(body, branch.inputs[1:]), *[Term()] * (branch.output + 1)][branch.output]
        for body in bodies
    ]


def _sliced(term: Term) -> tuple[Term, Term, Term] | None:
    """The data, start and end of a plain slice of axis 0."""
    match term:
        case Term("Slice", [data, start, end, *rest], {**arguments}) if not arguments:
            if [x.value for x in rest] == [[0], [1]][: len(rest)]:
                return data, start, end
    return None


def _counted_bags(loop: Term) -> Bags | None:
    """The TorchScript exporter's form: a counted loop that slices the ids, looks them up and pools them."""
    match loop:
        case Term("Loop", [count, Term(value=[True]), *outer], {"carried": 0, "body": body}):
            step = Term()
            results = _results(body, [step, Term(value=[True]), *outer])
        case _:
            return None
    match results:
        case [Term(value=[True]), Term(kind, [items, Term(value=[0])], {"keepdims": 0})] if kind in _POOLS:
            rows, weights = _weighted(items) if kind == "ReduceSum" else (items, None)
        case _:
            return None
    match rows:
        case Term("Gather", [table, some_ids], arguments) if not arguments.get("axis") and (
            cut := _sliced(some_ids)
        ):
            ids, start, end = cut
        case _:
            return None
    if weights:
        if not (cut := _sliced(weights)) or cut[1:] != (start, end):
            return None
        weights = cut[0]
    offsets = _offsets(_element(start, step), _element(end, step))
    if offsets and all(term in outer for term in (table, ids, weights or ids)):
        return Bags(_POOLS[kind], offsets, count, table, ids, weights)
    return None


def _weighted(items: Term) -> tuple[Term, Term | None]:
    """The rows, and the weight that each is multiplied by, if any."""
    match items:
        case Term("Mul", [rows, Term("Unsqueeze", [weights, Term(value=[1])])]):
            return rows, weights
    return items, None


def _element(term: Term, step: Term) -> Term | None:
    """The vector, if the term is `[vector[step]]`."""
    match term:
        case Term("Unsqueeze", [Term("Gather", [vector, at]), Term(value=[0])]) if at is step:
            return vector
    return None


def _offsets(starts: Term | None, ends: Term | None) -> Term | None:
    """The starts, if the ends are the same vector from its second element on."""

    def from_position(term: Term) -> tuple[Term, Any]:
        cut = _sliced(term)
        return (cut[0], cut[1].value) if cut and (cut[2].value or [0])[0] >= 1 << 31 else (term, [0])

    if starts is None or ends is None:
        return None
    if starts.value is not None:  # the exporter has worked both out
        is_shifted = starts.value[1:] == ends.value
        return starts if is_shifted else None
    vector, first = from_position(starts)
    return vector if first == [0] and from_position(ends) == (vector, [1]) else None


def _listed_bags(joined: Term) -> Bags | None:
    """The dynamo exporter's form: all ids are looked up, and a while loop appends each bag to a sequence."""
    match joined:
        case Term("ConcatFromSequence", [Term("Loop", arguments={"carried": 2}) as loop], {"axis": 0}):
            if joined.arguments.get("new_axis") or loop.inputs[0].value != [2**63 - 1]:
                return None
        case _:
            return None

    def list_first(pair: Sequence[Term]) -> Sequence[Term]:
        """The exporter carries the list and the counter in either order."""
        return pair[::-1] if loop.output else pair

    rows, step, outer = Term(), Term(), loop.inputs[4:]
    go_on, *carried = _results(loop.arguments["body"], [Term(), Term(), *list_first([rows, step]), *outer])
    match [loop.inputs[1], *list_first(loop.inputs[2:4]), go_on, *list_first(carried)]:
        case [
            Term("Less", [Term(value=[0]), count]),
            Term("SequenceEmpty"),
            Term(value=[0]),
            Term("Less", [counted, limit]),
            Term("SequenceInsert", [listed, Term("Branch", [Term("Equal", [start, end]), *_]) as bag]),
            Term("Add", [before, Term(value=[1])]) as after,
        ] if (counted, listed, before) == (after, rows, step) and _are_equal(limit, count):
            empty, filled = _sides(bag)
        case _:
            return None
    offsets, pooled = _neighbours(start, end, step), _pooled(filled, start, end)
    if not offsets or not pooled or not _is_zero(empty) or not all(x in outer for x in (offsets, pooled[1])):
        return None
    pool, items = pooled
    match _weighted(items):
        case Term("Gather", [table, ids], arguments), Term() as weights:
            are_ones = weights.kind == "Expand" and weights.inputs[0].value == [1]
            if not arguments.get("axis") and (are_ones or pool == "Sum"):
                return Bags(pool, offsets, count, table, ids, None if are_ones else weights)
    return Bags(pool, offsets, count, items)


def _are_equal(a: Term, b: Term) -> bool:
    return a is b or (a.value is not None and a.value == b.value)


def _is_zero(term: Term) -> bool:
    return set((term.inputs[0] if term.kind == "Expand" else term).value or [1]) == {0}


def _neighbours(start: Term, end: Term, step: Term) -> Term | None:
    """The vector, if the two are its elements at `step` and after it."""

    def distance(term: Term) -> Any:
        match term:
            case Term("Reshape", [x, Term(value=[-1])]) if x is step:
                return 0
            case Term("Add", [x, Term(value=[number])]) if distance(x) == 0:
                return number
        return None

    first, second = _sliced(start), _sliced(end)
    if first and second and first[0] is second[0]:
        return first[0] if list(map(distance, (*first[1:], *second[1:]))) == [0, 1, 1, 2] else None
    return None


def _pooled(term: Term, start: Term, end: Term) -> tuple[str, Term] | None:
    """How the items between two bounds are pooled, and what the items are.

    The exporter lets the last bag run to the end of the ids, in a branch of its own. The lookup insists
    that the offsets end there, so that bag is like any other.
    """

    def unless_last(term: Term) -> Term:
        match term:
            case Term("Branch", [Term("Equal", [_, Term("Sub", [_, Term(value=[1])])]), *_]):
                return _sides(term)[1]
        return term

    match unless_last(term):
        case Term(kind, [rows, Term(value=[0])], arguments) if kind in _POOLS and arguments.get(
            "keepdims", 1
        ):
            if (cut := _sliced(unless_last(rows))) and cut[1:] == (start, end):
                return _POOLS[kind], cut[0]
    return None
