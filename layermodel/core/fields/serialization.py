"""Field trees as plain data that JSON can hold."""

from typing import Any

import numpy as np

from layermodel.core.blobs import BlobReference
from layermodel.core.fields.base import FeatureSpec, Field, Metadata, Scalar
from layermodel.core.fields.containers import EVICTED, List, ListWithEvicted, Struct
from layermodel.errors import ArgumentError, FormatError, LayerModelError
from layermodel.graph.types import STRING
from layermodel.ops.data_types import DataType, dtype_for_core_type

_DTYPES = {dtype.name: dtype for dtype in map(dtype_for_core_type, filter(None, DataType)) if dtype != STRING}
_DTYPES |= {"str": STRING, "void": np.dtype(np.void)}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def to_dict(field: Field) -> dict[str, Any]:
    """The tree's names, types, metadata and blob names, ready for `json.dumps`. Arrays are left out."""
    if isinstance(field, Struct):
        return {"kind": "struct", "fields": [[name, to_dict(child)] for name, child in field.get_children()]}
    if isinstance(field, List):
        return {"kind": "list"} | {name: to_dict(child) for name, child in field.get_children()}
    if not isinstance(field, Scalar) or field.dtype.base not in _DTYPE_NAMES:
        raise ArgumentError(f"{field!r} cannot be stored. Use fields of numbers, bool or str.")
    data = {"kind": "scalar", "dtype": _DTYPE_NAMES[field.dtype.base], "shape": list(field.dtype.shape)}
    if field.has_blobs() and isinstance(field(), BlobReference):
        data["blob"] = str(field())
    return data if field.metadata is None else data | {"metadata": _plain(field.metadata)}


def from_dict(data: Any) -> Any:
    """The tree that `to_dict` described. Anything else is a FormatError."""
    try:
        return _field(data)
    except (LayerModelError, RecursionError) as error:
        raise FormatError(f"The stored schema is damaged. {error}") from None


def _plain(value: Any) -> Any:
    match value:
        case Metadata() | FeatureSpec():
            return {name: _plain(item) for name, item in value._asdict().items() if item is not None}
        case dict():  # as pairs, because JSON would turn integer keys into text
            return [_plain(pair) for pair in value.items()]
        case list() | tuple() | range():
            return [_plain(item) for item in value]
        case np.ndarray() | np.generic():
            return value.tolist()
        case float() if not np.isfinite(value):
            return str(value)
    return value


def _field(data: Any) -> Field:
    match data:
        case {"kind": "struct", "fields": list(pairs)} if all(map(_is_pair, pairs)):
            return Struct(*((name, _field(child)) for name, child in pairs))
        case {"kind": "list", "lengths": {"kind": "scalar"} as lengths, "values": values}:
            if EVICTED in data:
                return ListWithEvicted(_field(values), _field(lengths), _field(data[EVICTED]))
            return List(_field(values), _field(lengths))
        case {"kind": "scalar", "dtype": str(name), "shape": list(shape)} if name in _DTYPES:
            blob, metadata = _optional(data, "blob", str), _optional(data, "metadata", dict)
            return Scalar(
                (_DTYPES[name], tuple(shape)),
                None if blob is None else BlobReference(blob),
                None if metadata is None else _metadata(metadata),
            )
    raise FormatError(f"{data!r:.200} is no struct, list or scalar.")


def _metadata(data: dict[str, Any]) -> Metadata:
    specs = _optional(data, "feature_specs", dict)
    expected = data.get("expected_value")
    return Metadata(
        _optional(data, "categorical_limit", int),
        float(expected)
        if expected in ("nan", "inf", "-inf")
        else _optional(data, "expected_value", int | float),
        None if specs is None else _feature_spec(specs),
    )


def _feature_spec(data: dict[str, Any]) -> FeatureSpec:
    pairs = _optional(data, "feature_to_index", list)
    if pairs is not None and not all(map(_is_pair, pairs)):
        raise FormatError(f"'feature_to_index' is {pairs!r:.200}.")
    return FeatureSpec(
        _optional(data, "feature_type", str),
        _optional(data, "feature_names", list),
        _optional(data, "feature_ids", list),
        _optional(data, "feature_is_request_only", bool),
        _optional(data, "desired_hash_size", int),
        None if pairs is None else dict(pairs),
    )


def _optional(data: dict[str, Any], key: str, kind: Any) -> Any:
    value = data.get(key)
    if value is not None and not isinstance(value, kind):
        raise FormatError(f"{key!r} is {value!r:.200}.")
    return value


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str | int)
