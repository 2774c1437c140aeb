"""Raw rows to input arrays. A model with feature specs follows those; any other follows its schema."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from layermodel.core.fields import Field, List, Scalar, Struct
from layermodel.errors import DataError, ModelError, did_you_mean
from layermodel.graph import Array

if TYPE_CHECKING:
    from layermodel.serving.saved_model import SavedModel

type Converter = Callable[[Any], list[Array]]


def columns_of(model: SavedModel) -> list[str]:
    """The raw column that each input leaf comes from."""
    if model.features is not None:
        return [leaf.column for leaf in model.features.inputs]
    return [unquote(leaf.path.partition(":")[0]) or leaf.name for leaf in model.input_leaves]


class Gaps(NamedTuple):
    """The values of a raw column that count as missing, and the one that the net takes for that."""

    values: Array
    marker: Any


def gaps_of(model: SavedModel) -> dict[str, Gaps]:
    """By blob, for each input that holds a raw column's own values."""
    if model.features is None:
        return {}
    from layermodel.data.values import MISSING_ID, MISSING_TEXT, BadValue, to_id, to_number, to_text

    gaps = {}
    for leaf, raw in zip(model.input_leaves, model.features.inputs):
        feature = model.features[raw.column]
        if raw != feature.leaves[:2][-1]:  # lengths or weights
            continue
        if raw.dtype.kind == "O":
            gaps[leaf.blob] = Gaps(np.array(sorted({*MISSING_TEXT, *feature.missing}), object), "")
            continue
        numbers = []
        for word in feature.missing:
            with suppress(BadValue):
                numbers.append(to_number(word, ".") if raw.dtype.kind == "f" else to_id(word, "."))
        spelt_so = [number for number in numbers if to_text(number) in feature.missing]
        gaps[leaf.blob] = Gaps(np.array(spelt_so, raw.dtype), np.nan if raw.dtype.kind == "f" else MISSING_ID)
    return gaps


def converter_for(model: SavedModel, columns: Collection[str] | None = None) -> Converter:
    """A function from rows to the arrays of these columns' leaves, in the model's order."""
    if model.features is not None:
        from layermodel.data import RowConverter

        return RowConverter(model.features, None if columns is None else list(columns)).convert
    if untyped := [leaf.name for leaf in model.input_leaves if not leaf.is_typed]:
        raise ModelError(
            f"The model does not declare the type of {untyped[0]!r}. Pass arrays to run instead."
        )
    children = list(model.inputs) if isinstance(model.inputs, Struct) else [model.inputs]
    fields = dict(zip(dict.fromkeys(columns_of(model)), children))
    return partial(_convert, {name: f for name, f in fields.items() if columns is None or name in columns})


def _convert(fields: Mapping[str, Field], rows: Any) -> list[Array]:
    if isinstance(rows, Mapping):
        rows = [rows]
    elif not isinstance(rows, list | tuple):
        from layermodel.data import open_source

        rows = open_source(rows).to_table().to_pylist()
    return [a for name, field in fields.items() for a in _arrays(field, _column(rows, name, name), name)]


def _column(rows: Sequence[Any], key: str, name: str) -> list[Any]:
    for position, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise DataError(f"Row {position} is {row!r:.60}. Use a dict that holds {name!r}.")
        if key not in row:
            raise DataError(f"Row {position} lacks the field {name!r}.{did_you_mean(key, map(str, row))}")
    return [row[key] for row in rows]


def _arrays(field: Field, values: list[Any], name: str) -> Iterator[Array]:
    if isinstance(field, Struct):
        keys = list(field.fields)
        values = [
            dict(zip(keys, v)) if isinstance(v, list | tuple) and len(v) == len(keys) else v for v in values
        ]
        for key, child in field.get_children():
            yield from _arrays(child, _column(values, key, f"{name}:{key}"), f"{name}:{key}")
    elif isinstance(field, List):
        lists = [_as_list(value, name) for value in values]
        yield np.array(list(map(len, lists)), field.lengths.dtype)
        yield from _arrays(field["values"], [item for items in lists for item in items], name)
        yield from (np.empty(0, evicted.dtype) for _, evicted in field.get_children()[2:])
    elif isinstance(field, Scalar):
        yield _array(field, values, name)


def _as_list(value: Any, name: str) -> Sequence[Any]:
    if value is None:
        return ()
    if isinstance(value, Mapping):
        return list(value.items())
    if not isinstance(value, list | tuple | np.ndarray):
        raise DataError(f"Field {name!r} holds {value!r:.60}, but is a list. Write one item as [item].")
    return list(value)


def _array(scalar: Scalar, values: list[Any], name: str) -> Array:
    dtype, shape = scalar.dtype.base, scalar.dtype.shape
    items = values
    if shape:
        rows = [np.asarray(value, object) for value in values]
        for row in rows:
            if row.shape != shape and (row.shape, shape) != ((), (1,)):
                raise DataError(f"Field {name!r} holds {row.tolist()!r:.60}, but its shape is {list(shape)}.")
        items = [item for row in rows for item in row.flat]
    whole = int | np.integer | np.bool_
    allowed = {"O": str, "f": whole | float | np.floating}.get(dtype.kind, whole)
    wanted = "text" if dtype.kind == "O" else dtype.name
    for item in items:
        # Floats are refused as ids, because large ids have been rounded by the time they are floats.
        if not isinstance(item, allowed):
            raise DataError(
                f"Field {name!r} holds {item!r:.60}, but is declared {wanted}. Convert or fill it."
            )
    try:
        exact = list(map(int, items)) if dtype.kind in "iu" else items
        return np.array(exact, dtype).reshape(len(values), *shape)
    except OverflowError as error:
        raise DataError(f"Field {name!r} does not fit {wanted}: {error}.") from None
