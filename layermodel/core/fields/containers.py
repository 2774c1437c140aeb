"""Fields that hold other fields."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from layermodel.core.blobs import Blob, BlobReference
from layermodel.core.fields.base import FIELD_SEPARATOR, Field, Scalar
from layermodel.errors import ArgumentError, ModelError, did_you_mean

EVICTED = "_evicted_values"


class _Container(Field):
    def get_children(self) -> list[tuple[str, Any]]:
        """The pairs of name and child."""
        return list(self._children.items())

    def get(self, path: Blob, default: Any = None) -> Any:
        """The field at a path such as `ids:values`, or the default."""
        field: Field | None = self
        for name in str(path).split(FIELD_SEPARATOR):
            field = field._children.get(name) if isinstance(field, _Container) else None
        return default if field is None else field

    def __contains__(self, path: object) -> bool:
        return isinstance(path, Blob) and self.get(path) is not None

    def __getitem__(self, path: Any) -> Any:
        field = self.get(path)
        if field is None:
            raise KeyError(self._missing(str(path)))
        return field

    def __repr__(self) -> str:
        lines = "".join(f"{name}={child!r},\n" for name, child in self._children.items())
        return f"{type(self).__name__}({lines and chr(10)}{textwrap.indent(lines, '  ')})"

    def _missing(self, path: str) -> str:
        advice = did_you_mean(path, {*self._children, *self.field_names()})
        return f"The {type(self).__name__} has no field {path!r}.{advice}"


class Struct(_Container):
    """Named fields, from `(name, field)` pairs. A field may also be given as a type or a blob.

    The name `a:b` nests `b` in a Struct `a`. Reach a child by attribute, `["a:b"]` or position.
    `+` merges two Structs and `-` removes one's fields from the other.
    """

    def __init__(self, *fields: tuple[Blob, Any]) -> None:
        groups: dict[str, list[Field]] = {}
        for pair in fields:
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Blob)):
                raise ArgumentError(f"A Struct is made of (name, field) pairs, not of {pair!r}.")
            name, nested, rest = str(pair[0]).partition(FIELD_SEPARATOR)
            if name in ("", "lengths"):
                raise ModelError(f"A field cannot be named {name!r}, as in {str(pair[0])!r}. Rename it.")
            groups.setdefault(name, []).append(Struct((rest, pair[1])) if nested else _own_field(pair[1]))
        self._adopt({name: _merged(name, group) for name, group in groups.items()})

    @property
    def fields(self) -> Mapping[str, Any]:
        """The children by name."""
        return MappingProxyType(self._children)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._children.values())

    def __getitem__(self, key: Blob | int | Sequence[Blob | int]) -> Any:
        if isinstance(key, list | tuple):
            names = [self._name_at(k) if isinstance(k, int | np.integer) else k for k in key]
            return Struct(*((name, self[name]) for name in names))
        if isinstance(key, int | np.integer):
            return self._children[self._name_at(key)]
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        children = vars(self).get("_children", {})  # missing while a copy is being made
        if name not in children:
            raise AttributeError(name if name.startswith("_") else self._missing(name))
        return children[name]

    def __setattr__(self, name: str, value: object) -> None:
        raise ArgumentError(f"A Struct cannot be changed. Add a field with `+ Struct(({name!r}, field))`.")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *filter(str.isidentifier, self._children)})

    def __add__(self, other: Struct) -> Struct:
        if not isinstance(other, Struct):
            return NotImplemented
        try:
            return Struct(*self.get_children(), *other.get_children())
        except ModelError as clash:
            raise ArgumentError(str(clash)) from None

    def __sub__(self, other: Struct) -> Struct:
        if not isinstance(other, Struct):
            return NotImplemented
        kept = []
        for name, child in self._children.items():
            removed = other._children.get(name)
            if removed is None:
                kept.append((name, child))
            elif type(removed) is not type(child):
                raise ArgumentError(
                    f"Field {name!r} is a {type(child).__name__}, so a {type(removed).__name__} "
                    "cannot be removed from it."
                )
            elif isinstance(child, Struct) and len(rest := child - other[name]):
                kept.append((name, rest))
        return Struct(*kept)

    @cached_property
    def _names(self) -> list[str]:
        return list(self._children)

    def _name_at(self, position: int | np.integer[Any]) -> str:
        if not -len(self) <= position < len(self):
            raise IndexError(f"The Struct has {len(self)} fields, so there is none at position {position}.")
        return self._names[position]


class List(_Container):
    """A list per row: `lengths` counts each row's items, and `values` holds all rows' items in order.

    `.items` is the item. If that is a Struct, its fields are attributes of the list too.
    """

    def __init__(self, values: Any, lengths_blob: Any = None) -> None:
        self._adopt({"lengths": _own_column(lengths_blob, np.int32), "values": _own_field(values)})

    @property
    def lengths(self) -> Scalar:
        """The leaf that counts each row's items."""
        lengths: Scalar = self["lengths"]
        return lengths

    @property
    def _items(self) -> Any:
        return self._children["values"]

    def __getattr__(self, name: str) -> Any:
        children = vars(self).get("_children", {})  # missing while a copy is being made
        item = children.get("values")
        if isinstance(item, Struct) and name in item:
            return item[name]
        if name in ("items", "value"):
            return item
        if name in children:
            return children[name]
        raise AttributeError(name if name.startswith("_") else self._missing(name))


class ListWithEvicted(List):
    """A list with a last leaf, `_evicted_values`, of ids whose table rows are to start afresh."""

    def __init__(self, values: Any, lengths_blob: Any = None, evicted_values: Any = None) -> None:
        super().__init__(values, lengths_blob)
        self._adopt(self._children | {EVICTED: _own_column(evicted_values, np.int64)})


def Map(
    keys: Any, values: Any, keys_name: str = "keys", values_name: str = "values", lengths_blob: Any = None
) -> List:
    """A list of key and value pairs."""
    return List(Struct((keys_name, keys), (values_name, values)), lengths_blob)


def MapWithEvicted(
    keys: Any,
    values: Any,
    keys_name: str = "keys",
    values_name: str = "values",
    lengths_blob: Any = None,
    evicted_values: Any = None,
) -> ListWithEvicted:
    """A map with a last leaf of evicted ids."""
    return ListWithEvicted(Struct((keys_name, keys), (values_name, values)), lengths_blob, evicted_values)


def NamedTuple(name_prefix: str, *fields: Any) -> Struct:
    """A Struct whose fields are named `<prefix>_0`, `<prefix>_1` and so on."""
    return Struct(*((f"{name_prefix}_{position}", field) for position, field in enumerate(fields)))


def Tuple(*fields: Any) -> Struct:
    """A Struct whose fields are named `field_0`, `field_1` and so on."""
    return NamedTuple("field", *fields)


def RawTuple(num_fields: int, name_prefix: str = "field") -> Struct:
    """A tuple of untyped columns."""
    if not isinstance(num_fields, int) or num_fields < 0:
        raise ModelError(f"The number of fields is {num_fields!r}. Use a whole number, 0 or more.")
    return NamedTuple(name_prefix, *[np.void] * num_fields)


def is_column_type(value: object) -> bool:
    """Whether the value is a type, or a pair of a type and a row shape."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], int | tuple | list):
        return is_column_type(value[0]) and _is_shape(value[1])
    return isinstance(value, type | np.dtype)


def _is_shape(value: Any) -> bool:
    return isinstance(value, int) or all(isinstance(size, int | np.integer) for size in value)


def _own_field(value: Any) -> Field:
    if isinstance(value, Field):
        return value.clone()
    if is_column_type(value):
        return Scalar(value)
    if value is None or isinstance(value, str | BlobReference | np.ndarray):
        return Scalar(blob=value)
    raise ArgumentError(f"{value!r} is no field. Use a Scalar, List or Struct, a type, a blob or an array.")


def _own_column(value: Any, dtype: type) -> Scalar:
    return value.clone() if isinstance(value, Scalar) else Scalar(dtype, value)


def _merged(name: str, group: list[Field]) -> Field:
    if len(group) == 1:
        return group[0]
    if not all(isinstance(field, Struct) for field in group):
        raise ModelError(f"There are two fields named {name!r}. Rename one; only Structs merge.")
    return Struct(*(pair for field in group for pair in field._children.items()))
