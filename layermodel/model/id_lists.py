"""The records that sparse layers read, and the metadata on their leaves."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from layermodel import schema
from layermodel.core.fields.containers import EVICTED
from layermodel.errors import LayerModelError, ModelError
from layermodel.schema import FeatureSpec, Field, Metadata, Scalar

IdList = schema.List(np.int64)
IdScoreList = schema.Map(np.int64, np.float32)
IdListWithEvicted = schema.ListWithEvicted(np.int64)
IdScoreListWithEvicted = schema.MapWithEvicted(np.int64, np.float32)


class AccessedFeatures(NamedTuple):
    """The ids of the features of one type that a layer reads."""

    type: str
    ids: Collection[int]


class NotAnIdList(LayerModelError, NotImplementedError, TypeError):
    """A record is neither a list of ids nor a list of ids with scores."""


class IdLeaves(NamedTuple):
    """The leaves of an id list, with or without scores."""

    lengths: Scalar
    ids: Scalar
    scores: Scalar | None
    evicted: Scalar | None


def id_leaves(record: Field) -> IdLeaves:
    leaves = dict(zip(record.field_names(), record.all_scalars()))
    lengths, evicted = leaves.pop("lengths", None), leaves.pop(EVICTED, None)
    if lengths is not None and list(leaves) in (["values"], ["values:keys", "values:values"]):
        ids, *scores = leaves.values()
        if ids.field_type().kind in "iu":
            return IdLeaves(lengths, ids, scores[0] if scores else None, evicted)
    raise NotAnIdList(
        f"Expected schema.List(np.int64) or schema.Map(np.int64, np.float32), but got {describe(record)}."
    )


def describe(record: Field) -> str:
    """A record's leaves on one line: `a: float32[4], b: int64`."""
    types = [
        "untyped" if dtype.base.kind == "V" else f"{dtype.base.name}{list(dtype.shape) or ''}"
        for dtype in record.field_types()
    ]
    return ", ".join(f"{name}: {type}" if name else type for name, type in zip(record.field_names(), types))


def metadata_of(scalar: Scalar) -> Metadata:
    return scalar.metadata or Metadata()


def get_key(record: Field) -> Scalar:
    """The leaf that holds an id list's ids."""
    ids = id_leaves(record).ids
    if ids.metadata is None:
        raise ModelError("The ids have no metadata. Give them schema.Metadata(categorical_limit=rows).")
    return ids


def get_categorical_limit(record: Field) -> int | None:
    """An id list's largest id plus one, if its metadata states that."""
    return metadata_of(get_key(record)).categorical_limit


def get_avg_length(record: Field) -> float | None:
    """The expected length of an id list, if its metadata states one."""
    return metadata_of(id_leaves(record).lengths).expected_value


def is_request_only_scalar(scalar: Scalar) -> bool:
    """Whether the leaf is marked as the same for all the candidates of one request."""
    specs = metadata_of(scalar).feature_specs
    return bool(specs and specs.feature_is_request_only)


def set_request_only(field: Field) -> None:
    """Mark every leaf as the same for all the candidates of one request."""
    for scalar in field.all_scalars():
        metadata = metadata_of(scalar)
        specs = (metadata.feature_specs or FeatureSpec())._replace(feature_is_request_only=True)
        scalar.set_metadata(metadata._replace(feature_specs=specs))


def almost_equal_schemas(record: Field, original_schema: Field, *args: Any, **kwargs: Any) -> bool:
    """`schema.equal_schemas`, except that an id list may also have evicted ids."""
    variants = [original_schema]
    for plain, with_evicted in (IdList, IdListWithEvicted), (IdScoreList, IdScoreListWithEvicted):
        if schema.equal_schemas(original_schema, plain):
            variants.append(with_evicted)
    return any(schema.equal_schemas(record, variant, *args, **kwargs) for variant in variants)
