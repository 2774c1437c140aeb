"""Labels, weights, groups and times: the columns that are not features."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layermodel.data import values
from layermodel.data.chunks import Chunk
from layermodel.data.columns import Column
from layermodel.data.limits import MAX_CLASSES
from layermodel.data.names import listed
from layermodel.data.profiles import ValueProfile
from layermodel.data.specs import DataSpec, LabelSpec
from layermodel.errors import DataError, ModelError
from layermodel.graph import Array
from layermodel.ops.primitives.strings import murmur3

_NO_AND_YES = (("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("f", "t"))
_FEW_GRADES = 10
_REQUIRED = "is a gap, but this column needs a value in every row. Fill it in, or drop the row"


class Targets(NamedTuple):
    """What rows hold beside their features."""

    labels: Array  # float32 [B, labels]: 0 or 1, a class's position, or the number
    weight: Array | None  # float32 [B]
    group: Array | None  # int64 [B]: a 64-bit hash of the group's name


def _identity(text: str, decimal: str | None = None) -> str:
    """The same for 1, 1.0 and True, and for yes and Yes."""
    try:
        number = float(values.plain_number(text, decimal))
    except values.BadValue:
        return text.casefold()
    return text if abs(number) >= 2**53 else str(int(number)) if number.is_integer() else repr(number)


class LabelInference:
    """Shown every chunk, it decides what a label column's values mean."""

    def __init__(self, column: str, task: str | None, positive: Any, has_groups: bool) -> None:
        several = isinstance(positive, Iterable) and not isinstance(positive, str)
        self._positives = [values.to_text(x) for x in (positive if several else [positive]) if x is not None]
        self.column, self._task, self._has_groups = column, task, has_groups
        self.placeholder = LabelSpec(column, task or "binary")  # until the rows have been seen
        if self.placeholder.kind != "binary" and self._positives:
            raise ModelError(f"Label {column!r} has a positive value, so its loss must be a binary one.")
        self._values = ValueProfile()
        self._seen: dict[str, tuple[str, str]] = {}  # the text and its first place, by identity
        self._too_many = False

    def add(self, chunk: Chunk) -> None:
        column = chunk.column(self.column)
        self._values.add(column)
        if self._task == "number" or self._too_many:
            _required_numbers(column)
            return
        texts = _label_texts(column)
        codes, first = np.unique(texts.codes, return_index=True)
        for code, position in zip(codes[: MAX_CLASSES + 1].tolist(), first.tolist()):
            text = texts.distinct[code].as_py()
            identity = _identity(text, column.decimal)
            self._seen.setdefault(
                identity,
                (identity if "," in text and values.is_plain(identity) else text, chunk.where(position)),
            )
        self._too_many = len(self._seen) > MAX_CLASSES
        if self._too_many and (self._task or self._positives or self._values.words > self._values.numbers):
            raise DataError(
                f"{chunk.source}: the label {self.column!r} has more than {MAX_CLASSES:,} different values, "
                "the limit for classes. Check that it is the right column."
            )

    def label(self) -> LabelSpec:
        if self._task == "number":
            return LabelSpec(self.column, "number")
        numeric = all(map(values.is_plain, self._seen))
        order = sorted(self._seen, key=float if numeric else str)
        texts = [self._seen[identity][0] for identity in order]
        if len(order) == 1:
            raise DataError(
                f"The label {self.column!r} is {texts[0]!r} in every row, so there is nothing to learn."
            )
        if self._task == "classes":
            return LabelSpec(self.column, "classes", tuple(texts))
        if self._positives:
            return self._with_positives(order, texts)
        if tuple(order) in _NO_AND_YES:
            return LabelSpec(self.column, "binary", tuple(texts))
        graded = len(order) > (2 if self._has_groups or self._values.fractional else _FEW_GRADES)
        if self._task is None and numeric and graded:
            return LabelSpec(self.column, "number")
        if self._values.has_stray_words and self._values.first_word:
            raise self._values.first_word
        found = ", ".join(f"{text!r} (first in {place})" for text, place in list(self._seen.values())[:5])
        raise DataError(
            f"The label {self.column!r} holds {found}{' and more' if len(order) > 5 else ''}. Say which "
            "value is positive with --positive, or use --loss multiclass or --loss regression."
        )

    def _with_positives(self, order: list[str], texts: list[str]) -> LabelSpec:
        given = self._positives
        if len(given) == 1 and _identity(given[0]) not in self._seen:
            given = [part.strip() for part in given[0].split(",")]
        positives = set(map(_identity, given))
        if not positives < set(order):
            raise DataError(
                f"The positive value is {listed(self._positives)}, but the label {self.column!r} holds "
                f"{listed(texts)}. Name some, but not all, of those."
            )
        classes = tuple(text for _, text in sorted(zip(order, texts), key=lambda pair: pair[0] in positives))
        return LabelSpec(self.column, "binary", classes, len(positives))


def _required_texts(column: Column) -> Any:
    texts = column.texts()
    empty = pc.equal(texts.distinct, "").to_numpy(zero_copy_only=False)
    column.require(~empty[texts.codes], _REQUIRED)
    return texts


def _label_texts(column: Column) -> Any:
    """A float label is a measurement, so it is not held to the rules for ids."""
    is_float = pa.types.is_floating(column.array.type)
    return _required_texts(column.like(column.array.cast(pa.string())) if is_float else column)


def _required_numbers(column: Column) -> Array:
    numbers = column.numbers()
    column.require(~np.isnan(numbers), _REQUIRED)
    return numbers


def read_label(chunk: Chunk, label: LabelSpec) -> Array:
    column = chunk.column(label.column)
    if label.kind == "number":
        return _required_numbers(column).astype(np.float32)
    first_positive = len(label.classes) - label.positives
    meaning = {
        _identity(t): i >= first_positive if label.kind == "binary" else i
        for i, t in enumerate(label.classes)
    }
    texts = _label_texts(column)
    known = [meaning.get(_identity(text, column.decimal), -1) for text in texts.distinct.to_pylist()]
    labels = np.array(known, np.float32)[texts.codes]
    column.require(labels >= 0, f"is a label that training never saw. It knows {listed(label.classes)}")
    return labels


def read_groups(chunk: Chunk, name: str) -> Array:
    texts = _required_texts(chunk.column(name))
    return murmur3(texts, 1) << 32 | murmur3(texts, 2)


def read_times(chunk: Chunk, name: str) -> Array:
    return _required_numbers(chunk.column(name))


def read_targets(chunk: Chunk, spec: DataSpec) -> Targets:
    """The labels, weights and groups of raw rows. A label that training never saw is refused."""
    labels = np.empty((len(chunk), len(spec.labels)), np.float32)
    for position, label in enumerate(spec.labels):
        labels[:, position] = read_label(chunk, label)
    weight = None
    if spec.weight is not None:
        column = chunk.column(spec.weight)
        weight = _required_numbers(column).astype(np.float32)
        column.require(weight >= 0, "is negative, but weights are 0 or more")
    return Targets(labels, weight, None if spec.group is None else read_groups(chunk, spec.group))


def target_columns(spec: DataSpec) -> Sequence[str]:
    return [*(label.column for label in spec.labels), *filter(None, (spec.weight, spec.group))]
