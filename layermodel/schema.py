"""Describing inputs and outputs as trees of columns, and moving their values in and out of a workspace."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from layermodel import workspace
from layermodel.core import BlobReference, Net
from layermodel.core.fields import (
    FIELD_SEPARATOR,
    FeatureSpec,
    Field,
    List,
    ListWithEvicted,
    Map,
    MapWithEvicted,
    Metadata,
    NamedTuple,
    RawTuple,
    Scalar,
    Struct,
    Tuple,
)
from layermodel.core.fields.containers import EVICTED, is_column_type
from layermodel.core.fields.serialization import from_dict, to_dict
from layermodel.errors import ArgumentError, DataError, ModelError
from layermodel.ops.data_types import data_type_for_dtype, dtype_for_core_type

__all__ = [
    "FIELD_SEPARATOR",
    "ConstRecord",
    "FeatureSpec",
    "FeedRecord",
    "FetchRecord",
    "Field",
    "InitEmptyRecord",
    "List",
    "ListWithEvicted",
    "Map",
    "MapWithEvicted",
    "Metadata",
    "NamedTuple",
    "NewRecord",
    "RawTuple",
    "Scalar",
    "Struct",
    "Tuple",
    "as_record",
    "attach_metadata_to_scalars",
    "data_type_for_dtype",
    "dtype_for_core_type",
    "equal_schemas",
    "from_blob_list",
    "from_column_list",
    "from_dict",
    "from_dtype",
    "is_schema_subset",
    "schema_check",
    "to_dict",
]


def NewRecord[F: Field](net: Net, schema: F) -> F:
    """A copy of the schema whose leaves hold new blobs, named by their paths in the current name scope."""
    paths = _checked(schema).field_names()
    return from_blob_list(schema, [net.NextScopedBlob(path or "unnamed_scalar") for path in paths])


def FeedRecord(
    blob_record: Field, arrays: Field | Iterable[Any], ws: workspace.Workspace | None = None
) -> None:
    """Feed one array per leaf, in order. Values that are not yet arrays take their leaf's type."""
    blobs = _blob_references(blob_record)
    values = _one_per_leaf(blob_record, arrays.field_blobs() if isinstance(arrays, Field) else arrays)
    if not all(isinstance(value, np.ndarray) for value in values):
        typed = from_blob_list(blob_record, [None if isinstance(v, np.ndarray) else v for v in values])
        values = [v if isinstance(v, np.ndarray) else s() for v, s in zip(values, typed.all_scalars())]
    target = ws or workspace.current()
    for blob, value in zip(blobs, values):
        target.feed_blob(blob, value)


def FetchRecord[F: Field](
    blob_record: F, ws: workspace.Workspace | None = None, throw_on_type_mismatch: bool = False
) -> F:
    """The same tree, holding copies of its blobs' arrays."""
    arrays = map((ws or workspace.current()).fetch_blob, _blob_references(blob_record))
    return from_blob_list(blob_record, arrays, throw_on_type_mismatch)


def ConstRecord[F: Field](net: Net, array_record: F) -> F:
    """A record of new blobs, which the net fills with the given record's arrays."""
    record = NewRecord(net, array_record)
    if any(isinstance(array, BlobReference) for array in array_record.field_blobs()):
        raise ArgumentError("The record holds blob references where arrays are needed. Use from_blob_list.")
    for blob, array in zip(record.field_blobs(), array_record.field_blobs()):
        net.Const(array, blob, array.dtype)
    return record


def InitEmptyRecord[F: Field](net: Net, schema_or_record: F, enforce_types: bool = False) -> F:
    """A record whose blobs the net fills with no rows. Untyped leaves are float32, or refused if asked."""
    record = schema_or_record if _checked(schema_or_record).has_blobs() else NewRecord(net, schema_or_record)
    for blob, dtype in zip(_blob_references(record), record.field_types()):
        if dtype == np.void and enforce_types:
            raise ArgumentError(f"The field of blob {str(blob)!r} has no type. Give its Scalar one.")
        empty = np.empty(0, np.float32 if dtype == np.void else dtype)
        net.Const(empty, blob, empty.dtype)
    return record


def from_blob_list[F: Field](schema: F, values: Iterable[Any], throw_on_type_mismatch: bool = False) -> F:
    """A copy of the schema whose leaves hold the given blobs or arrays."""
    record = _checked(schema).clone_schema()
    for scalar, value in zip(record.all_scalars(), _one_per_leaf(record, values)):
        scalar.set_value(value, throw_on_type_mismatch)
    return record


def from_column_list(
    col_names: Sequence[str],
    col_types: Sequence[Any] | None = None,
    col_blobs: Sequence[Any] | None = None,
    col_metadata: Sequence[Metadata | None] | None = None,
) -> Any:
    """The tree whose leaves have these paths. A node with a `lengths` child is a List or a Map."""
    columns = [
        [None] * len(col_names) if given is None else given for given in (col_types, col_blobs, col_metadata)
    ]
    if any(len(column) != len(col_names) for column in columns):
        raise ModelError(
            f"There are {len(col_names)} names. Give as many types, blobs and metadata, or none."
        )
    return _tree([(path, Scalar(*column)) for path, *column in zip(col_names, *columns)])


def from_dtype(dtype: DTypeLike) -> Any:
    """A Struct for a structured NumPy type, else a Scalar."""
    if is_column_type(dtype) and not isinstance(dtype, np.dtype):
        return Scalar(dtype)
    whole = np.dtype(dtype)
    if whole.base.names is None:
        return Scalar(whole)
    return Struct(
        *((name, from_dtype(np.dtype((whole.base[name], whole.shape)))) for name in whole.base.names)
    )


def as_record(value: Any) -> Any:
    """A dict or `(name, value)` pairs as a Struct, another list as a Tuple, a blob or type as a Scalar."""
    if isinstance(value, Field):
        return value
    if is_column_type(value):
        return from_dtype(value)
    if isinstance(value, Mapping):
        return Struct(*((name, as_record(item)) for name, item in value.items()))
    if not isinstance(value, list | tuple):
        return Scalar(blob=value)
    if all(isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str) for item in value):
        return Struct(*((name, as_record(item)) for name, item in value))
    return Tuple(*map(as_record, value))


def equal_schemas(
    schema: Field,
    original_schema: Field,
    check_field_names: bool = True,
    check_field_types: bool = True,
    check_field_metas: bool = False,
) -> bool:
    """Whether two trees agree in the chosen respects."""
    a, b = _checked(schema), _checked(original_schema)
    return (
        (not check_field_names or a.field_names() == b.field_names())
        and (not check_field_types or a.field_types() == b.field_types())
        and (not check_field_metas or a.field_metadata() == b.field_metadata())
    )


def is_schema_subset(schema: Field, original_schema: Field) -> bool:
    """Whether each of the first tree's paths is in the second."""
    return set(_checked(schema).field_names()) <= set(_checked(original_schema).field_names())


def schema_check(schema: Any, previous: Field | None = None) -> Any:
    """`as_record(schema)`, refused if its names or types differ from those of `previous`."""
    record = as_record(schema)
    if previous is not None and not equal_schemas(record, previous):
        raise ModelError(f"The schema has changed from {previous!r} to {record!r}.")
    return record


def attach_metadata_to_scalars(field: Field, metadata: Metadata) -> None:
    """Set the metadata of every leaf."""
    for scalar in _checked(field).all_scalars():
        scalar.set_metadata(metadata)


def _checked[F: Field](field: F) -> F:
    if not isinstance(field, Field):
        raise ArgumentError(f"Expected a Scalar, List or Struct, not {field!r}. schema.as_record makes one.")
    return field


def _one_per_leaf(field: Field, values: Iterable[Any]) -> list[Any]:
    values = list(values)
    if len(values) != len(field.all_scalars()):
        raise DataError(
            f"There are {len(values)} values for the fields {field.field_names()}. Give one each."
        )
    return values


def _blob_references(record: Field) -> list[BlobReference]:
    blobs = _checked(record).field_blobs()
    if not all(isinstance(blob, BlobReference) for blob in blobs):
        raise ArgumentError(
            "The record holds arrays where blob references are needed. Use NewRecord's result."
        )
    return blobs


def _tree(leaves: list[tuple[str, Scalar]]) -> Field:
    if len(leaves) == 1 and not leaves[0][0]:
        return leaves[0][1]
    groups: dict[str, list[tuple[str, Scalar]]] = {}
    for path, scalar in leaves:
        if not path:
            raise ModelError("A column's name is empty, repeated, or also the start of another's path.")
        name, _, rest = path.partition(FIELD_SEPARATOR)
        groups.setdefault(name, []).append((rest, scalar))
    children = {name: _tree(group) for name, group in groups.items()}
    names = set(children) - {EVICTED}
    if names not in ({"lengths", "values"}, {"lengths", "keys", "values"}):
        return Struct(*children.items())
    lengths, evicted = children.pop("lengths"), children.pop(EVICTED, None)
    for column, dtype in ((lengths, np.int32), (evicted, np.int64)):
        if isinstance(column, Scalar) and column.dtype == np.void:
            column.set_type(dtype)
    item = Struct(*children.items()) if "keys" in names else children["values"]
    return List(item, lengths) if evicted is None else ListWithEvicted(item, lengths, evicted)
