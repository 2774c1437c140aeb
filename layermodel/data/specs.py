"""What each column means. Specs are plain data, and are saved with the model."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from layermodel.data.limits import MAX_LIST, MAX_ROWS
from layermodel.data.names import field_name, listed
from layermodel.errors import FormatError, ModelError, did_you_mean
from layermodel.graph.types import STRING, DType

LIST_KINDS = ("list", "weighted_list", "sequence")
DTYPES = {"string": STRING, "int64": np.dtype(np.int64), "float32": np.dtype(np.float32)}
LABEL_KINDS = ("binary", "classes", "number")

_KEYED = ("dtype", "min_count", "buckets", "table", "missing")
OPTIONS = {
    "number": ("log", "min_count", "missing", "serving_value"),
    "bucketed": ("boundaries", "buckets", "missing", "serving_value"),
    "category": (*_KEYED, "serving_value"),
    "list": (*_KEYED, "separator", "max_length"),
    "sequence": (*_KEYED, "separator", "max_length"),
    "weighted_list": (*_KEYED, "separator"),
    "vector": ("separator", "width"),
    "cross": ("columns", "buckets"),
}
_RANGES = {"min_count": MAX_ROWS, "buckets": MAX_ROWS, "max_length": MAX_LIST, "width": MAX_LIST}
_TYPES: dict[str, Any] = {"table": str, "separator": str, "log": bool, "serving_value": str | int | float}
_ITEM_TYPES: dict[str, Any] = {"boundaries": int | float, "columns": str, "missing": str}


@dataclass(frozen=True)
class FeatureSpec:
    """One feature, named after its column. `OPTIONS` lists the settings that each kind takes."""

    name: str
    kind: str
    dtype: str = "float32"
    min_count: int | None = None  # rarer values share the unknown row; by default 2, and 10 for numbers
    buckets: int | None = None  # hash into so many rows; for a bucketed number, cut into so many
    table: str | None = None  # features that name one table share its vocabulary and rows
    separator: str | None = None
    max_length: int | None = None
    width: int | None = None
    boundaries: tuple[float, ...] = ()
    columns: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # more words that mean a gap
    log: bool = True
    serving_value: str | int | float | None = None  # makes the feature train-only
    rows: int = 0  # of its table, with the unknown row; set by fitting

    def __post_init__(self) -> None:
        for option, allowed in (("kind", OPTIONS), ("dtype", DTYPES)):
            if not isinstance(value := getattr(self, option), str) or value not in allowed:
                self._refuse(option, f"one of {', '.join(allowed)}")
        for option, highest in _RANGES.items():
            value = getattr(self, option)
            if value is not None and (type(value) is not int or not 1 <= value <= highest):
                self._refuse(option, f"a whole number from 1 to {highest:,}")
        for option, types in _TYPES.items():
            value = getattr(self, option)
            if value is not None and (not isinstance(value, types) or value == "" and types is str):
                self._refuse(option, f"a value of type {getattr(types, '__name__', types)}")
        for option, types in _ITEM_TYPES.items():
            value = getattr(self, option)
            if not isinstance(value, list | tuple) or not all(isinstance(item, types) for item in value):
                self._refuse(option, "a list of " + ("texts" if types is str else "numbers"))
            object.__setattr__(self, option, tuple(value))
        if not np.isfinite(self.boundaries).all() or (np.diff(self.boundaries) <= 0).any():
            self._refuse("boundaries", "finite numbers in ascending order")
        if not isinstance(self.name, str) or not self.name or type(self.rows) is not int:
            self._refuse("name", "the name of a column")

    @property
    def table_name(self) -> str:
        """The shared table's name, or else the feature's own."""
        return self.table or self.name

    @property
    def is_hashed(self) -> bool:
        """Whether values find their rows by a hash."""
        return self.buckets is not None and self.kind != "bucketed"

    @property
    def has_vocabulary(self) -> bool:
        """Whether values find their rows by lookup."""
        return self.kind in ("number", "category", *LIST_KINDS) and not self.is_hashed

    @property
    def leaves(self) -> tuple[InputLeaf, ...]:
        """The raw arrays that the feature reads."""
        path, dtype = field_name(self.name), DTYPES[self.dtype]
        if self.kind not in LIST_KINDS:
            shape = (self.width,) if self.width else ()
            return () if self.kind == "cross" else (InputLeaf(self.name, path, self.name, dtype, shape),)
        parts = [("lengths", "lengths", np.dtype(np.int32)), ("values", "values", dtype)]
        if self.kind == "weighted_list":
            parts[1:] = [("values:keys", "values", dtype), ("values:values", "weights", DTYPES["float32"])]
        return tuple(InputLeaf(self.name, f"{path}:{f}", f"{self.name}:{n}", t, ()) for f, n, t in parts)

    def note(self) -> str:
        """The details that are printed beside the feature's kind."""
        parts = [f"of {listed(self.columns)}"] if self.columns else []
        if self.kind == "vector":
            parts.append(f"{self.width} wide")
        elif self.kind == "bucketed":
            parts.append(f"{len(self.boundaries) + 1} buckets")
        elif self.is_hashed:
            parts.append(f"hashed into {self.buckets:,} rows")
        elif self.kind != "number":
            parts.append(f"{max(self.rows - 1, 0):,} known {'ids' if self.dtype == 'int64' else 'values'}")
        parts += [f"split at {self.separator!r}"] if self.separator else []
        parts += [f"last {self.max_length}"] if self.max_length else []
        parts += [f"table {self.table!r}"] if self.table else []
        parts += [] if self.serving_value is None else [f"train-only, served as {self.serving_value!r}"]
        return ", ".join(parts)

    def _refuse(self, option: str, wanted: str) -> None:
        raise ModelError(f"Feature {self.name!r}: {option} is {getattr(self, option)!r}. Use {wanted}.")


class InputLeaf(NamedTuple):
    """One raw input array of the predict net."""

    column: str
    field: str  # its path in the input record
    name: str  # its name outside layermodel, as in ONNX
    dtype: DType
    shape: tuple[int, ...]  # of one row

    @property
    def blob(self) -> str:
        """Its blob in the predict net."""
        return f"raw/{self.field}"


@dataclass(frozen=True)
class LabelSpec:
    """A label column. `classes` are its values as text; the last `positives` of a binary label mean 1."""

    column: str
    kind: str
    classes: tuple[str, ...] = ()
    positives: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.column, str) or type(self.positives) is not int:
            raise ModelError(f"A label needs a column's name and a count of positive values, unlike {self}.")
        if self.kind not in LABEL_KINDS:
            raise ModelError(f"Label {self.column!r}: the task is {self.kind!r}. Use {listed(LABEL_KINDS)}.")
        object.__setattr__(self, "classes", tuple(map(str, self.classes)))

    def note(self) -> str:
        """The details that are printed beside the label's kind."""
        if self.kind == "binary":
            return f"positive: {listed(self.classes[-self.positives :])}"
        return listed(self.classes, 6) if self.classes else ""


@dataclass(frozen=True)
class DataSpec:
    """The features and targets of a model. `columns` are the training file's own, in its order."""

    features: tuple[FeatureSpec, ...]
    labels: tuple[LabelSpec, ...] = ()
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for role in ("weight", "group", "time"):
            if not isinstance(column := getattr(self, role), str | None):
                raise ModelError(f"The {role} is {column!r:.60}. Use the name of a column.")

    @cached_property
    def by_name(self) -> dict[str, FeatureSpec]:
        return {feature.name: feature for feature in self.features}

    @cached_property
    def served(self) -> tuple[FeatureSpec, ...]:
        """The features whose columns scoring needs."""
        return tuple(f for f in self.features if f.serving_value is None and f.kind != "cross")

    @cached_property
    def inputs(self) -> tuple[InputLeaf, ...]:
        """The leaves of the predict net's input record, in order."""
        return tuple(leaf for feature in self.served for leaf in feature.leaves)

    @cached_property
    def row_ranges(self) -> dict[str, range]:
        """Where each table lies in the one row space that all ids index."""
        ranges: dict[str, range] = {}
        start = 0
        for feature in self.features:
            if feature.rows and feature.table_name not in ranges:
                ranges[feature.table_name] = range(start, start := start + feature.rows)
        return ranges

    def __getitem__(self, name: str) -> FeatureSpec:
        if name not in self.by_name:
            raise ModelError(f"There is no feature {name!r}.{did_you_mean(name, self.by_name)}")
        return self.by_name[name]

    def of_kind(self, *kinds: str) -> list[FeatureSpec]:
        """The features of these kinds, in order."""
        return [feature for feature in self.features if feature.kind in kinds]

    def summary(self) -> list[tuple[str, str, str]]:
        """Each column's name, type and details."""
        roles = {"weight": self.weight, "group": self.group, "time": self.time}
        return [
            *((feature.name, feature.kind.replace("_", " "), feature.note()) for feature in self.features),
            *((label.column, f"label ({label.kind})", label.note()) for label in self.labels),
            *((column, role, "") for role, column in roles.items() if column is not None),
        ]

    def describe(self) -> str:
        """The summary as a table of text."""
        rows = self.summary()
        first, second = (max((len(row[i]) for row in rows), default=0) for i in range(2))
        return "\n".join(f"{name:{first}}  {kind:{second}}  {note}".rstrip() for name, kind, note in rows)

    def to_json(self) -> dict[str, Any]:
        """As plain data, without the features' default values."""
        defaults = {field.name: field.default for field in fields(FeatureSpec)}
        features = [{k: v for k, v in asdict(f).items() if v != defaults[k]} for f in self.features]
        return asdict(self) | {"features": features}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> DataSpec:
        """The spec that `to_json` was given. A damaged one is refused."""
        try:
            json.dumps(stored, ensure_ascii=False).encode()  # JSON can spell text that is not Unicode
            nested: dict[str, Any] = {
                "features": tuple(FeatureSpec(**feature) for feature in stored["features"]),
                "labels": tuple(LabelSpec(**label) for label in stored["labels"]),
                "columns": tuple(map(str, stored["columns"])),
            }
            return cls(**{**stored, **nested})
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise FormatError(f"The stored description of the columns is damaged: {error}") from None
