"""Ranking one request's candidates, with the request's side of the net computed once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cache, cached_property, partial
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from layermodel.compiler.per_request import trace_per_request
from layermodel.core import Net
from layermodel.errors import ArgumentError, DataError, ModelError, did_you_mean
from layermodel.graph import Array
from layermodel.runtime.program import Program
from layermodel.serving.leaves import Leaf, in_order, picker
from layermodel.serving.pruning import pruned
from layermodel.serving.rows import Converter, columns_of, converter_for
from layermodel.serving.saved_model import SavedModel

_FLOAT32, _WHOLE = np.dtype(np.float32), (int, np.integer)


class Ranking(NamedTuple):
    """The best candidates' positions, best first, and their scores. Ties keep the candidates' order."""

    indices: Array
    scores: Array


class RequestScorer:
    """Scores candidates for contexts that hold the given columns."""

    def __init__(self, model: SavedModel, precision: str, columns: frozenset[str], by: str | None) -> None:
        if untyped := [leaf.name for leaf in model.input_leaves if not leaf.is_typed]:
            raise ModelError(
                f"The model does not declare the type of {untyped[0]!r}. Use run instead of rank."
            )
        self._model = model
        leaves = list(zip(model.input_leaves, columns_of(model)))
        self._context_columns = columns
        self._own_columns = {column for _, column in leaves} - self._context_columns
        self._shared = [leaf for leaf, column in leaves if column in self._context_columns]
        self._own = [leaf for leaf, column in leaves if column in self._own_columns]
        self._shared_names = {
            *self._context_columns,
            *(name for leaf in self._shared for name in leaf.aliases),
        }
        self.output = _output(model, by)
        self.program = self._program(precision)
        position = {leaf.blob: i for i, leaf in enumerate([*self._shared, *self._own])}
        self._pick = picker([position[blob] for blob in self.program.inputs])
        self._pick_shared, self._pick_own = (
            picker([leaf.name for leaf in side]) for side in (self._shared, self._own)
        )

    def scores(self, context: Any, candidates: Any) -> Array:
        """A view of the program's buffer, valid until this thread scores again."""
        arrays = None
        if type(context) is type(candidates) is dict and len(candidates) == len(self._own):
            try:  # noqa: SIM105 (`suppress` would cost a microsecond)
                arrays = self._pick_shared(context) + self._pick_own(candidates)
            except KeyError:
                pass
        if arrays is None or not type(arrays[0]) is type(arrays[-1]) is np.ndarray:
            arrays = self._arrays(context, candidates)
        return self.program.run(self._pick(arrays))[self.output.blob]

    def _arrays(self, context: Any, candidates: Any) -> tuple[Array, ...]:
        if both := sorted(self._shared_names.intersection(names_in(candidates) or ())):
            raise DataError(
                f"Both the context and the candidates hold {both[0]!r}. Leave it out of one of them."
            )
        if not _holds_arrays(candidates):
            return (*self._convert_shared(context), *self._convert_own(candidates))
        shared = in_order(self._shared, context) if _holds_arrays(context) else self._convert_shared(context)
        return (*shared, *in_order(self._own, candidates))

    @cached_property
    def _convert_shared(self) -> Converter:
        return converter_for(self._model, self._context_columns)

    @cached_property
    def _convert_own(self) -> Converter:
        return converter_for(self._model, self._own_columns)

    def _program(self, precision: str) -> Program:
        leaves = self._model.input_leaves
        proto = pruned(self._model.net, [leaf.blob for leaf in leaves], [self.output.blob])
        read = {name for op in proto.op for name in op.input}
        if not any(leaf.blob in read and leaf.lengths is None for leaf in self._own):
            raise DataError(
                f"The context holds all that {self.output.name!r} depends on, so the candidates cannot "
                "differ. Leave the candidates' columns out of the context."
            )
        net = Net(proto)
        net.set_input_record(self._model.inputs)
        return Program(
            net,
            keep=[],
            precision=precision,
            fields=[leaf.blob for leaf in leaves if leaf.lengths or leaf in self._own],
            constants=self._model.parameters,
            tracer=partial(
                trace_per_request,
                shared={leaf.blob for leaf in self._shared},
                counted_by={leaf.blob: leaf.lengths for leaf in leaves},
            ),
        )


def names_in(rows: Any) -> tuple[Any, ...] | None:
    """The keys of a row, or the columns of a table. None for a list of arrays."""
    if isinstance(rows, list | tuple):
        return tuple(rows[0]) if rows and isinstance(rows[0], Mapping) else None
    if isinstance(rows, Mapping):
        return tuple(rows)
    if not hasattr(rows, "columns"):
        raise ArgumentError(f"Expected a dict, a list or a table, not {rows!r:.60}.")
    return tuple(getattr(rows, "column_names", rows.columns))


def best(scores: Array, k: int | None, column: int | None) -> Ranking:
    if column or scores.size != len(scores):
        scores = _column(scores, column)
    if k is None:
        k = len(scores)
    elif not isinstance(k, _WHOLE) or k < 0:
        raise ModelError(f"k is {k!r}. Use a whole number, 0 or more, or None for all candidates.")
    if scores.dtype == _FLOAT32:
        return Ranking._make(_native().top_k(scores, k))
    scores = scores.ravel()
    order = (-scores if scores.dtype.kind == "f" else ~scores).argsort(kind="stable")[:k]
    return Ranking(order, scores[order])


@cache
def _native() -> ModuleType:
    """Loaded on first use, since it loads LLVM."""
    return import_module("layermodel.runtime.cpu.top_k")


def _column(scores: Array, column: int | None) -> Array:
    columns = math.prod(scores.shape[1:])
    if column is None or not 0 <= column < columns:
        raise ModelError(f"The output has {columns} columns. Pass column=0 to {columns - 1} to choose one.")
    return scores.reshape(len(scores), columns)[:, column]


def _holds_arrays(batch: Any) -> bool:
    """Whether these are input arrays, as `run` takes them, rather than raw rows."""
    if not isinstance(batch, Mapping | list | tuple) or not batch:
        return False
    return all(
        isinstance(item, np.ndarray) for item in (batch.values() if isinstance(batch, Mapping) else batch)
    )


def context_columns(model: SavedModel, names: Iterable[Any] | None) -> frozenset[str]:
    """The columns that these keys name, or without keys those marked `feature_is_request_only`."""
    leaves = list(zip(model.input_leaves, columns_of(model)))
    if names is None:
        marked = {column for leaf, column in leaves if leaf.is_request_only}
        if not marked:
            raise DataError(
                "No feature is marked feature_is_request_only. Pass the context as a dict by name."
            )
        return frozenset(marked)
    given = {str(name) for name in names}
    exact = {column for leaf, column in leaves if given.intersection((column, *leaf.aliases))}
    if model.features is None:
        return frozenset(exact)
    from layermodel.data.names import folded

    loose = set(map(folded, given - exact))
    return frozenset(exact | {column for _, column in leaves if folded(column) in loose})


def _output(model: SavedModel, by: str | None) -> Leaf:
    leaves = {name: leaf for leaf in model.output_leaves for name in leaf.aliases}
    if by is None:
        return leaves.get("score", model.output_leaves[0])
    if by not in leaves:
        raise ModelError(f"The model has no output {by!r} to rank by.{did_you_mean(by, leaves)}")
    return leaves[by]
