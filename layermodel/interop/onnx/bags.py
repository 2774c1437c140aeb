"""Recognising the loops that PyTorch's two exporters write for an EmbeddingBag."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from layermodel.interop.onnx.terms import Term, results_of, sides_of

_POOLS = {"ReduceSum": "Sum", "ReduceMean": "Mean", "ReduceMax": "Max"}


class Bags(NamedTuple):
    """Bag i pools the items from `offsets[i]` up to `offsets[i + 1]`: rows of `table` if there are `ids`."""

    pool: str
    offsets: Term
    number: Term
    table: Term
    ids: Term | None = None
    weights: Term | None = None


def bags_in(term: Term) -> Bags | None:
    return _counted_bags(term) or _listed_bags(term)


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
            results = results_of(body, [step, Term(value=[True]), *outer])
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
    go_on, *carried = results_of(loop.arguments["body"], [Term(), Term(), *list_first([rows, step]), *outer])
    match [loop.inputs[1], *list_first(loop.inputs[2:4]), go_on, *list_first(carried)]:
        case [
            Term("Less", [Term(value=[0]), count]),
            Term("SequenceEmpty"),
            Term(value=[0]),
            Term("Less", [counted, limit]),
            Term("SequenceInsert", [listed, Term("Branch", [Term("Equal", [start, end]), *_]) as bag]),
            Term("Add", [before, Term(value=[1])]) as after,
        ] if (counted, listed, before) == (after, rows, step) and _are_equal(limit, count):
            empty, filled = sides_of(bag)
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
                return sides_of(term)[1]
        return term

    match unless_last(term):
        case Term(kind, [rows, Term(value=[0])], arguments) if kind in _POOLS and arguments.get(
            "keepdims", 1
        ):
            if (cut := _sliced(unless_last(rows))) and cut[1:] == (start, end):
                return _POOLS[kind], cut[0]
    return None
