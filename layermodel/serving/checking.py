"""The check that every export makes: sample rows must score the same before and after."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from layermodel.core.tracing import trace
from layermodel.errors import DataError, ModelError
from layermodel.graph import Array, Graph, Type
from layermodel.runtime.program import as_blob
from layermodel.serving.leaves import Batch, in_order
from layermodel.serving.programs import program_for
from layermodel.serving.samples import made_up_batches

if TYPE_CHECKING:
    from layermodel.serving.saved_model import SavedModel

TOLERANCE = 1e-5  # absolute, and relative to an output's largest value

type Scorer = Callable[[list[Array]], dict[str, Array]]  # one array per input leaf -> outputs by name


class CheckFailed(ModelError):
    """An export scores otherwise than the trained net."""


class Probe(NamedTuple):
    """One array per input leaf, and the trained net's outputs for them by name."""

    arrays: list[Array]
    expected: dict[str, Array]


def probes(model: SavedModel, sample: Batch | None) -> list[Probe]:
    """The sample, and those made-up batches that the net accepts. None if the net draws random numbers."""
    given = [] if sample is None else [list(map(as_blob, in_order(model.input_leaves, sample)))]
    traced = Graph()

    def keep_trace(*arguments: Any) -> Graph:
        nonlocal traced
        traced = trace(*arguments)
        return traced

    def graph_for(arrays: list[Array]) -> Graph:
        """The interpreter's own, since another trace would cost more than all the scoring."""
        with suppress(DataError):
            score(arrays)
        return traced

    score, found = interpreter(model, keep_trace), []
    for position, arrays in enumerate([*given, *made_up_batches(model, graph_for)]):
        try:
            found.append(Probe(arrays, score(arrays)))
        except DataError:
            if position < len(given):
                raise
    return found if all(agree(probe.expected, score(probe.arrays)) for probe in found) else []


def interpreter(model: SavedModel, tracer: Callable[..., Graph] = trace) -> Scorer:
    """Scores with the array executor, which is the reference and compiles nothing."""
    program = program_for(model, executor="array", tracer=tracer)

    def score(arrays: Sequence[Array]) -> dict[str, Array]:
        by_blob = {leaf.blob: array for leaf, array in zip(model.input_leaves, arrays)}
        results = program.run(tuple(by_blob[blob] for blob in program.inputs))
        return {leaf.name: results[leaf.blob].copy() for leaf in model.output_leaves}

    return score


def agree(expected: dict[str, Array], actual: dict[str, Array]) -> bool:
    return not any(_difference(array, actual[name]) for name, array in expected.items())


def require_same(checks: Iterable[Probe], score: Scorer, what: str) -> float:
    """Refuse an export that scores otherwise than the trained net. Returns the largest difference."""
    largest = 0.0
    for arrays, expected in checks:
        actual = score(arrays)
        for name, array in expected.items():
            if problem := _difference(array, actual[name]):
                raise CheckFailed(f"The {what} failed its check and was not written: {name!r} {problem}.")
        largest = max(largest, largest_change(expected, actual))
    return largest


def largest_change(before: dict[str, Array], after: dict[str, Array]) -> float:
    """The largest difference between floating-point outputs, where both are finite."""
    with np.errstate(invalid="ignore"):
        gaps = [np.abs(array - after[name]) for name, array in before.items() if array.dtype.kind == "f"]
    return max((float(np.max(gap, initial=0, where=np.isfinite(gap))) for gap in gaps), default=0.0)


def _difference(expected: Array, actual: Array) -> str | None:
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return f"is {Type(actual.dtype, actual.shape)} instead of {Type(expected.dtype, expected.shape)}"
    if expected.dtype.kind == "f":
        scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
        margin = max(TOLERANCE, 4 * np.finfo(expected.dtype).eps) * (1 + scale)
        same = np.isclose(actual, expected, rtol=0, atol=margin, equal_nan=True)
    else:
        same = actual == expected
    if np.all(same):
        return None
    position = int(np.argmin(same))
    return f"holds {actual.flat[position]} at position {position} instead of {expected.flat[position]}"
