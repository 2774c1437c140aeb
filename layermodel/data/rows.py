"""Raw rows as the input arrays of a predict net. Dicts are converted without Arrow, for small requests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import isnan, nan
from typing import Any

import numpy as np

from layermodel.data import values
from layermodel.data.names import match_columns, shown
from layermodel.data.specs import DTYPES, LIST_KINDS, DataSpec, FeatureSpec
from layermodel.data.values import FLOAT32_MAX, MISSING_ID, MISSING_TEXT, BadValue
from layermodel.errors import ArgumentError, DataError
from layermodel.graph import Array
from layermodel.ops.primitives.strings import CodedStrings

Row = Mapping[str, Any]


def value_converter(feature: FeatureSpec, decimal: str | None = None) -> Callable[[Any], Any]:
    """The rule for one value, or for one item of a list."""
    if feature.dtype == "string":
        return partial(values.to_text, missing=feature.missing)
    convert = partial(values.to_id if feature.dtype == "int64" else values.to_number, decimal=decimal)
    if not feature.missing:
        return convert
    return lambda value: convert(
        None if values.to_text(value) in feature.missing else value, missing=feature.missing
    )


def decoded(leaf: Array) -> Array:
    return leaf.decoded() if isinstance(leaf, CodedStrings) else leaf


class RowConverter:
    """Turns raw rows into one array per leaf in `leaves`: those of `columns`, or all that the model takes.

    Columns are matched by name and others are ignored. Threads may share a converter.
    """

    def __init__(self, spec: DataSpec, columns: Iterable[str] | None = None) -> None:
        wanted = None if columns is None else {spec[name].name for name in columns}
        self._spec = spec
        self._features = [f for f in spec.served if wanted is None or f.name in wanted]
        self.leaves = tuple(leaf for feature in self._features for leaf in feature.leaves)
        self._names = [feature.name for feature in self._features]
        self._name_set = frozenset(self._names)
        self._rules = [
            value_converter(f, "." if f.kind in ("vector", *LIST_KINDS) else None) for f in self._features
        ]
        # Single values of one type fill one matrix, whose rows are the leaves.
        self._blocks: dict[str, list[int]] = {}
        self._others: list[int] = []
        for position, feature in enumerate(self._features):
            alone = feature.kind in ("vector", *LIST_KINDS) or feature.missing
            (self._others if alone else self._blocks.setdefault(feature.dtype, [])).append(position)
        made = [
            leaf
            for positions in (*self._blocks.values(), self._others)
            for position in positions
            for leaf in self._features[position].leaves
        ]
        places = {leaf.field: place for place, leaf in enumerate(made)}
        self._order = [places[leaf.field] for leaf in self.leaves]

    def convert(self, rows: Any) -> list[Array]:
        """`rows` is a dict (one row), a list of dicts, a data frame, an Arrow table or a chunk."""
        if isinstance(rows, dict | Mapping):
            return self._from_dicts([rows])
        if isinstance(rows, list | tuple) and (not rows or isinstance(rows[0], dict | Mapping)):
            return self._from_dicts(rows)
        parts = [list(map(decoded, arrays)) for arrays in self.by_chunk(rows)]
        return [np.concatenate(arrays) for arrays in zip(*parts)]

    def by_chunk(self, rows: Any) -> Iterator[list[Array]]:
        """The arrays of a table or file, in one piece or more, with strings still coded."""
        from layermodel.data.chunks import Chunk
        from layermodel.data.sources import open_source

        chunks = (
            [rows] if isinstance(rows, Chunk) else open_source(rows, trained=self._spec).chunks(self._names)
        )
        is_empty = True
        for chunk in chunks:
            pairs, is_empty = zip(self._features, chunk.columns(self._names)), False
            yield [leaf for feature, column in pairs for leaf in column.leaves(feature)]
        if is_empty:
            yield self._from_dicts([])

    def _from_dicts(self, rows: Sequence[Row]) -> list[Array]:
        try:
            complete = all(row.keys() >= self._name_set for row in rows)
        except AttributeError:
            raise ArgumentError("Each row must be a dict from column name to value.") from None
        rows = rows if complete else self._completed(rows)
        names, rules = self._names, self._rules
        arrays: list[Array] = []
        try:
            for dtype, positions in self._blocks.items():
                flat = _PLAIN[dtype](positions, names, rules, rows)
                arrays.extend(np.array(flat, DTYPES[dtype]).reshape(len(positions), len(rows)))
            for position in self._others:
                arrays += self._leaves(position, [row[names[position]] for row in rows])
        except BadValue:
            raise self._explained(rows) from None
        return [arrays[place] for place in self._order]

    def _completed(self, rows: Sequence[Row]) -> list[Row]:
        """A column that no row has is an error, and one that only some lack is missing there."""
        keys = {str(key): key for row in rows for key in row}
        found = [keys[name] for name in match_columns(self._names, list(keys), "The input")]
        return [dict(zip(self._names, map(row.get, found))) for row in rows]

    def _leaves(self, position: int, cells: list[Any]) -> list[Array]:
        feature, rule = self._features[position], self._rules[position]
        dtype = DTYPES[feature.dtype]
        if feature.kind not in ("vector", *LIST_KINDS):
            return [np.array(list(map(rule, cells)), dtype)]
        lists = [values.to_items(cell, feature.separator) for cell in cells]
        if width := feature.width:
            if any(len(items) not in (0, width) for items in lists):
                raise BadValue(f"must have {width} numbers, or be empty")
            return [np.array([list(map(rule, x)) or [nan] * width for x in lists], dtype).reshape(-1, width)]
        lengths, items = np.array(list(map(len, lists)), np.int32), [x for items in lists for x in items]
        if feature.kind != "weighted_list":
            return [lengths, np.array(list(map(rule, items)), dtype)]
        pairs = list(map(values.to_pair, items))
        weights = [values.to_number(weight, ".") for _, weight in pairs]
        if any(map(isnan, weights)):
            raise BadValue("has no weight after its colon")
        return [lengths, np.array([rule(key) for key, _ in pairs], dtype), np.array(weights, np.float32)]

    def _explained(self, rows: Sequence[Row]) -> DataError:
        for number, row in enumerate(rows, 1):
            for position, name in enumerate(self._names):
                try:
                    self._leaves(position, [row[name]])
                except BadValue as problem:
                    text = f"The input, row {number}, column {name!r}: {shown(row[name])} {problem}."
                    if len(rows) == 1 and all(isinstance(row[key], list | np.ndarray) for key in self._names):
                        text += " A dict is one row; pass several as a list of dicts or a data frame."
                    return DataError(text)
        return DataError("The rows changed while they were being read.")


# Values that are already as the net takes them skip the call to their rule.
_Rules = Sequence[Callable[[Any], Any]]


def _numbers(positions: list[int], names: list[str], rules: _Rules, rows: Sequence[Row]) -> list[Any]:
    return [
        x if type(x := row[names[i]]) in (float, int) and abs(x) <= FLOAT32_MAX else rules[i](x)
        for i in positions
        for row in rows
    ]


def _ids(positions: list[int], names: list[str], rules: _Rules, rows: Sequence[Row]) -> list[Any]:
    return [
        x if type(x := row[names[i]]) is int and MISSING_ID < x < -MISSING_ID else rules[i](x)
        for i in positions
        for row in rows
    ]


def _texts(positions: list[int], names: list[str], rules: _Rules, rows: Sequence[Row]) -> list[Any]:
    return [
        text
        if type(x := row[names[i]]) is str and x.isascii() and (text := x.strip()) not in MISSING_TEXT
        else rules[i](x)
        for i in positions
        for row in rows
    ]


_PLAIN = {"float32": _numbers, "int64": _ids, "string": _texts}
