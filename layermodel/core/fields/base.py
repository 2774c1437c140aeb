"""What all fields share, and the leaf."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Mapping, Sequence
from operator import index
from typing import Any, NamedTuple, Self

import numpy as np

from layermodel.core.blobs import BlobReference
from layermodel.errors import ArgumentError, DataError, ModelError
from layermodel.graph.types import STRING, Array, DType

FIELD_SEPARATOR = ":"
_VOID = np.dtype(np.void)


class FeatureSpec(NamedTuple):
    """What the features in a column mean."""

    feature_type: str | None = None
    feature_names: Sequence[str] | None = None
    feature_ids: Sequence[int] | None = None
    feature_is_request_only: bool | None = None
    desired_hash_size: int | None = None
    feature_to_index: Mapping[Any, int] | None = None


class Metadata(NamedTuple):
    """Facts about a column. `categorical_limit` is the largest id plus one."""

    categorical_limit: int | None = None
    expected_value: float | None = None
    feature_specs: FeatureSpec | None = None


class Field:
    """A tree of columns. `==` compares the leaves' names, types and metadata, but not their blobs."""

    _parent: Field | None = None
    _offset = 0  # leaves of the parent that come before this field
    _leaf_count = 1
    _children: dict[str, Field]

    def field_names(self) -> list[str]:
        """Each leaf's path, joined by `:`."""
        return [path for path, _ in self._leaves("")]

    def all_scalars(self) -> list[Scalar]:
        """The leaves themselves, not copies."""
        return [scalar for child in self._children.values() for scalar in child.all_scalars()]

    def field_types(self) -> list[DType]:
        """Each leaf's type, with the shape of one row."""
        return [scalar.dtype for scalar in self.all_scalars()]

    def field_metadata(self) -> list[Metadata | None]:
        """Each leaf's metadata."""
        return [scalar.metadata for scalar in self.all_scalars()]

    def field_blobs(self) -> list[Any]:
        """Each leaf's blob reference or array."""
        return [scalar.get() for scalar in self.all_scalars()]

    def has_blobs(self) -> bool:
        """Whether every leaf holds a blob reference or an array."""
        return all(scalar._blob is not None for scalar in self.all_scalars())

    def clone(self, keep_blobs: bool = True) -> Self:
        """A copy of the tree. Arrays in it are shared."""
        copy = object.__new__(type(self))
        copy._adopt({name: child.clone(keep_blobs) for name, child in self._children.items()})
        return copy

    def clone_schema(self) -> Self:
        """A copy of the tree without blobs."""
        return self.clone(keep_blobs=False)

    def slice(self) -> builtins.slice:
        """Where this field's leaves lie among those of the root."""
        start = self._offset + (0 if self._parent is None else self._parent.slice().start)
        return slice(start, start + self._leaf_count)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Field)
            and self.field_names() == other.field_names()
            and self.field_types() == other.field_types()
            and self.field_metadata() == other.field_metadata()
        )

    def _adopt(self, children: dict[str, Field]) -> None:
        count = 0
        for child in children.values():
            vars(child).update(_parent=self, _offset=count)
            count += child._leaf_count
        vars(self).update(_children=children, _leaf_count=count)

    def _leaves(self, path: str) -> Iterator[tuple[str, Scalar]]:
        for name, child in self._children.items():
            yield from child._leaves(f"{path}{FIELD_SEPARATOR}{name}" if path else name)

    def _label(self) -> str:
        root = self
        while root._parent is not None:
            root = root._parent
        return "The field" if root is self else f"Field {root.field_names()[self.slice().start]!r}"


class Scalar(Field):
    """One column. `dtype` is a NumPy type, or `(type, shape)` with the shape of one row.

    Text is `Scalar(str)`, whose dtype is `object`. Without a dtype the column is untyped (`np.void`).
    Calling a scalar returns its blob.
    """

    dtype: DType
    _blob: Any
    _metadata: Metadata | None = None

    def __init__(self, dtype: Any = None, blob: Any = None, metadata: Metadata | None = None) -> None:
        self.set(dtype, blob, metadata)

    def get(self) -> Any:
        """The blob reference or the array."""
        if self._blob is None:
            raise ModelError(
                f"{self._label()} has a type but no blob. Use the record that the model or NewRecord "
                "returns, such as model.input_feature_schema."
            )
        return self._blob

    def __call__(self) -> Any:
        return self.get()

    def field_type(self) -> DType:
        """The type of one row: `.base` is that of an element, and `.shape` the row's."""
        return self.dtype

    @property
    def metadata(self) -> Metadata | None:
        """What is known about the column, if anything."""
        return self._metadata

    def id(self) -> int:
        """This leaf's position in the root."""
        return int(self.slice().start)

    def set(
        self, dtype: Any = None, blob: Any = None, metadata: Metadata | None = None, unsafe: bool = False
    ) -> None:
        """Replace the type and the blob, and the metadata if given. `unsafe` has no effect."""
        dtype = _column_type(dtype)
        if isinstance(blob, str | bytes):
            raise ModelError(f"A field cannot hold the bare name {blob!r}. Use core.BlobReference({blob!r}).")
        if blob is not None and not isinstance(blob, BlobReference):
            blob = self._as_array(blob, dtype)
            if blob.ndim > 1 and dtype != _VOID:
                dtype = np.dtype((dtype.base, blob.shape[1:]))
        metadata = self._metadata if metadata is None else metadata
        _check_metadata(metadata, dtype)
        self.dtype, self._blob, self._metadata = dtype, blob, metadata

    def set_metadata(self, value: Metadata | None) -> None:
        """Replace the metadata; None removes it."""
        _check_metadata(value, self.dtype)
        self._metadata = value

    def set_type(self, dtype: Any) -> None:
        """Replace the type, and keep the blob as it is."""
        dtype = _column_type(dtype)
        _check_metadata(self._metadata, dtype)
        self.dtype = dtype

    def set_value(self, blob: Any, throw_on_type_mismatch: bool = False, unsafe: bool = False) -> None:
        """Hold a blob reference, or an array converted to this field's type."""
        checked = throw_on_type_mismatch and isinstance(blob, np.ndarray) and self.dtype != _VOID
        if checked and _column_type(blob.dtype) != self.dtype.base:
            raise DataError(f"{self._label()} is declared {self.dtype.base}, but holds {blob.dtype}.")
        self.set(self.dtype, blob)

    def all_scalars(self) -> list[Scalar]:
        return [self]

    def clone(self, keep_blobs: bool = True) -> Self:
        copy = object.__new__(type(self))
        copy.dtype, copy._metadata = self.dtype, self._metadata
        copy._blob = self._blob if keep_blobs else None
        return copy

    def __repr__(self) -> str:
        name = {STRING: "str", _VOID: "None"}.get(self.dtype.base, self.dtype.base.name)
        parts = [f"({name}, {self.dtype.shape})" if self.dtype.shape else name]
        if isinstance(self._blob, BlobReference):
            parts.append(f"blob={str(self._blob)!r}")
        elif self._blob is not None:
            parts.append(f"blob=<array of shape {self._blob.shape}>")
        if self._metadata is not None:
            parts.append(f"metadata={self._metadata}")
        return f"Scalar({', '.join(parts)})"

    def _leaves(self, path: str) -> Iterator[tuple[str, Scalar]]:
        yield path, self

    def _as_array(self, value: Any, dtype: DType) -> Array:
        try:
            given = np.asarray(value, STRING if dtype.base == STRING else None)
            array = given
            if dtype != _VOID and given.dtype != dtype.base:
                with np.errstate(invalid="ignore"):
                    array = given.astype(dtype.base)
        except (TypeError, ValueError, OverflowError) as error:
            raise DataError(f"{self._label()} cannot hold these values as {dtype.base}: {error}") from None
        narrowed = array is not given and array.dtype.kind in "iub" and given.dtype.kind in "iuf"
        if narrowed and (changed := array != given).any():
            raise DataError(
                f"{self._label()} is declared {dtype.base}, which cannot hold {given[changed][0]}. "
                "Declare a type that can."
            )
        if isinstance(value, np.ndarray):
            return array
        return array.reshape(0, *dtype.shape) if array.size == 0 else np.atleast_1d(array)


def _column_type(dtype: Any) -> DType:
    if dtype is None:
        return _VOID
    base, shape = dtype if isinstance(dtype, tuple) and len(dtype) == 2 else (dtype, ())
    try:
        base = _VOID if base is None else np.dtype(base)
        shape = (*((shape,) if isinstance(shape, int | np.integer) else map(index, shape)), *base.shape)
        base = STRING if base.base.kind in "SUT" else base.base
        result: DType = np.dtype((base, shape)) if shape and base != _VOID else base
    except (TypeError, ValueError):
        raise ArgumentError(
            f"{dtype!r} is no column type. Use a NumPy type, str, or a pair such as (np.float32, (13,))."
        ) from None
    if base.fields is not None:
        raise ArgumentError(f"A Scalar cannot have the structured type {base}. Use schema.from_dtype.")
    if shape and base == _VOID:
        raise ArgumentError(f"A column of shape {shape} needs an element type, such as np.float32.")
    return result


def _check_metadata(metadata: Metadata | None, dtype: DType) -> None:
    if metadata is None:
        return
    if not isinstance(metadata, Metadata):
        raise ArgumentError(f"Metadata is given as schema.Metadata(...), not as {metadata!r}.")
    if metadata.categorical_limit is not None and dtype.base.kind not in "iuV":
        raise ModelError(
            f"categorical_limit={metadata.categorical_limit} needs an integer field, not {dtype.base}."
        )
