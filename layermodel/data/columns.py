"""Arrow columns as the arrays that a net takes. Text is converted once per distinct value."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cached_property, lru_cache, partial
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layermodel.data import values
from layermodel.data.keys import KeyTable, Spans, Texts, dictionary_of
from layermodel.data.limits import MAX_LIST
from layermodel.data.names import shown
from layermodel.data.specs import LIST_KINDS, FeatureSpec
from layermodel.data.values import MISSING_ID, BadValue
from layermodel.errors import DataError
from layermodel.graph import Array

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_text(type: Any) -> bool:
    type = type.value_type if pa.types.is_dictionary(type) else type
    return bool(pa.types.is_string(type) or pa.types.is_large_string(type) or pa.types.is_string_view(type))


def dictionary_encoded(text: Any) -> Any:
    if pa.types.is_dictionary(text.type):
        return text
    text = text.cast(pa.large_string()) if pa.types.is_string_view(text.type) else text
    if not text.null_count:
        return dictionary_of(Spans.of(text))
    return dictionary_of(Spans.of(text.fill_null("")), text.is_null().to_numpy(zero_copy_only=False))


def whole(array: Any) -> Any:
    """An Arrow array in one piece."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 1:
        return array.chunk(0)
    return (array.cast(pa.large_string()) if array.type == pa.string() else array).combine_chunks()


def matches(strings: Any, pattern: str) -> Array:
    return pc.match_substring_regex(strings, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


class Column:
    """One column of a chunk. `where` turns a position into words such as "train.csv, row 7"."""

    def __init__(self, array: Any, name: str, where: Callable[[int], str], decimal: str | None) -> None:
        array = whole(array)
        if pa.types.is_dictionary(array.type) and not is_text(array.type):
            array = array.dictionary_decode()
        self.array, self.name, self.where, self.decimal = array, name, where, decimal
        self.is_text, self.is_nested = is_text(array.type), pa.types.is_nested(array.type)

    def refuse(self, position: int, problem: object) -> DataError:
        value = self.array[int(position)].as_py()
        subject = "the empty value" if value is None or value == "" else shown(value)
        return DataError(f"{self.where(position)}, column {self.name!r}: {subject} {problem}.")

    def require(self, good: Array, problem: str) -> None:
        if not good.all():
            raise self.refuse(int(np.argmin(good)), problem)

    @cached_property
    def coded(self) -> Texts:
        """Text as `to_text` tidies it, and nulls as empty text. Each value is listed once, used or not."""
        array = dictionary_encoded(self.array)
        if len(array.dictionary) > len(array):  # most were used only by rows that have been filtered out
            used = array.indices.dictionary_encode()
            array = pa.DictionaryArray.from_arrays(
                used.indices, array.dictionary.take(used.dictionary), safe=False
            )
        listed, codes = array.dictionary, array.indices
        listed = listed if pa.types.is_large_string(listed.type) else listed.cast(pa.large_string())
        data = Spans.of(listed).data
        is_ascii, has_nulls = data.max(initial=0) < 128, codes.null_count or listed.null_count
        distinct = listed if is_ascii and data.min(initial=127) > 32 else pc.utf8_trim_whitespace(listed)
        if has_nulls:
            codes = codes.cast(pa.int32()).fill_null(len(distinct))
            distinct = pa.concat_arrays([distinct.fill_null(""), pa.array([""], distinct.type)])
        if not is_ascii:
            foreign = pc.invert(pc.string_is_ascii(distinct))
            composed = [normalize("NFC", text) for text in distinct.filter(foreign).to_pylist()]
            distinct = pc.replace_with_mask(distinct, foreign, pa.array(composed, distinct.type))
        coded = Texts(distinct, codes.to_numpy())
        return coded if distinct is listed or distinct.equals(listed) else coded.merged()

    def numbers(self, missing: Collection[str] = ()) -> Array:
        """float64, with NaN for a missing value."""
        convert = partial(values.to_number, decimal=self.decimal, missing=missing)
        type = self.array.type
        if self.is_text:
            numbers = self._parsed(values.PLAIN_NUMBER, np.float64, convert, missing)
        elif pa.types.is_timestamp(type) or pa.types.is_duration(type):
            numbers = _filled(self.array.cast(pa.int64()), np.float64, np.nan) / _PER_SECOND[type.unit]
        elif pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_boolean(type):
            numbers = _filled(self.array, np.float64, np.nan)
            numbers = np.where(np.isin(numbers, _numeric(missing)), np.nan, numbers) if missing else numbers
        else:
            return np.array(self._each(convert), np.float64)
        self._recheck(np.abs(numbers) > values.FLOAT32_MAX, convert)
        return numbers

    def ids(self, missing: Collection[str] = ()) -> Array:
        """int64, with MISSING_ID for a missing value."""
        convert = partial(values.to_id, decimal=self.decimal, missing=missing)
        type = self.array.type
        if self.is_text:
            return self._parsed(values.PLAIN_ID, np.int64, convert, missing)
        if pa.types.is_floating(type):
            floats = self._exact_floats()
            self._recheck(np.floor(floats) < floats, convert)
            ids = np.where(np.isnan(floats), float(MISSING_ID), floats.astype(np.float64)).astype(np.int64)
        elif pa.types.is_integer(type) and type != pa.uint64():
            ids = _filled(self.array, np.int64, MISSING_ID)
        else:
            ids = np.array(self._each(convert), np.int64)
        return np.where(np.isin(ids, _numeric(missing)), MISSING_ID, ids) if missing else ids

    def texts(self, missing: Collection[str] = ()) -> Texts:
        """Categories, each distinct one once, with empty text for a missing value."""
        if not self.is_text:
            return self.like(self._as_strings()).texts(missing)
        distinct, (words, longest) = self.coded.distinct, _gap_words(tuple(missing))
        spans = Spans.of(distinct)
        lengths = spans.ends - spans.starts
        short = np.flatnonzero((lengths > 0) & (lengths <= longest))
        if (words.find(Spans(spans.data, spans.starts[short], spans.ends[short])) >= 0).any():
            emptied = pc.if_else(words.find(spans) >= 0, pa.scalar("", distinct.type), distinct)
            return Texts(emptied, self.coded.codes).merged()
        return self.coded

    def items(self, separator: str | None) -> tuple[Array, Column]:
        """Each row's length as int32, and all rows' items as one column."""
        lists = self._lists(separator)
        lengths = _filled(pc.list_value_length(lists), np.int64, 0)
        self.require(lengths <= MAX_LIST, f"has more than {MAX_LIST:,} items, the limit. Shorten the list")
        ends = np.cumsum(lengths)
        where = lambda position: self.where(int(np.searchsorted(ends, position, "right")))  # noqa: E731
        return lengths.astype(np.int32), Column(lists.flatten(), self.name, where, self.decimal or ".")

    def pairs(self) -> tuple[Column, Column]:
        """The keys and weights of items written as `key:weight`."""
        if not self.is_text:
            return self, self.like(pa.array(np.ones(len(self.array))))
        distinct, codes = self.coded.distinct, pa.array(self.coded.codes)
        bare = pc.invert(pc.match_substring(distinct, ":"))
        weighed = pc.if_else(bare, pc.binary_replace_slice(distinct, 1 << 30, 1 << 30, ":1"), distinct)
        parts = pc.split_pattern(weighed, ":", max_splits=1, reverse=True)
        keys, weights = (pc.list_element(parts, i).dictionary_encode().take(codes) for i in (0, 1))
        return self.like(keys), self.like(weights)

    def leaves(self, feature: FeatureSpec) -> list[Array]:
        """One array for each of the feature's input leaves."""
        if feature.kind == "vector":
            lengths, items = self.items(feature.separator)
            width = feature.width or 0
            self.require((lengths == width) | (lengths == 0), f"must have {width} numbers, or be empty")
            vectors = np.full((len(lengths), width), np.nan, np.float32)
            vectors[lengths > 0] = items.numbers().reshape(-1, width)
            return [vectors]
        if feature.kind not in LIST_KINDS:
            return [self._single(feature)]
        lengths, items = self.items(feature.separator)
        if feature.kind != "weighted_list":
            return [lengths, items._single(feature)]
        keys, weights = items.pairs()
        numbers = weights.numbers()
        items.require(~np.isnan(numbers), "has no weight after its colon")
        return [lengths, keys._single(feature), numbers.astype(np.float32)]

    def _single(self, feature: FeatureSpec) -> Array:
        if feature.dtype == "float32":
            return self.numbers(feature.missing).astype(np.float32)
        return self.ids(feature.missing) if feature.dtype == "int64" else self.texts(feature.missing)

    def like(self, array: Any) -> Column:
        return Column(array, self.name, self.where, self.decimal)

    def _as_strings(self) -> Any:
        array = self.array
        if pa.types.is_floating(array.type):
            floats = self._exact_floats()
            if not (np.floor(floats) < floats).any():
                array = pa.array(floats.astype(np.float64), from_pandas=True).cast(pa.int64())
        if pa.types.is_integer(array.type):
            return array.cast(pa.string())
        return pa.array(self._each(values.to_text), pa.string())

    def _exact_floats(self) -> Array:
        floats = self.array.to_numpy(zero_copy_only=False)
        self._recheck(
            np.abs(floats) >= values.exact_below(floats.dtype),
            lambda x: values.check_exact(floats.dtype.type(x)),
        )
        return floats

    def _lists(self, separator: str | None) -> Any:
        type = self.array.type
        convert = partial(values.to_items, separator=separator)
        if self.is_text:
            texts = self.texts()
            distinct = texts.distinct
            lists = pc.split_pattern(pc.if_else(pc.equal(distinct, ""), None, distinct), separator or "|")
            untidy = pc.match_substring_regex(lists.flatten(), r"^(\s*$|\[)")
            if pc.any(untidy).as_py():
                return pa.array(self._each(convert), pa.list_(pa.string()))
            return lists.take(texts.codes)
        is_list = pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type)
        if is_list and not pa.types.is_nested(type.value_type):
            return self.array
        if is_list and pa.types.is_struct(type.value_type):
            return pa.array(self._each(lambda row: convert([tuple(x.values()) for x in row or () if x])))
        if not self.is_nested:
            return pa.array(self._each(convert), pa.list_(type))
        return pa.array(
            self._each(lambda row: list(map(values.to_text, convert(row)))), pa.list_(pa.string())
        )

    def _parsed(
        self, pattern: str, dtype: Any, convert: Callable[[Any], Any], missing: Collection[str]
    ) -> Array:
        distinct, codes = self.coded.distinct, self.coded.codes
        plain = matches(distinct, pattern)
        if self.decimal == ",":
            plain &= ~matches(distinct, values.POINT_GROUPS)
        if missing:
            plain &= ~pc.is_in(distinct, pa.array(list(missing), distinct.type)).to_numpy(
                zero_copy_only=False
            )
        parsed = np.zeros(len(distinct), dtype)
        others = np.flatnonzero(~plain)
        written = distinct.filter(plain) if len(others) else distinct
        parsed[plain] = written.cast(pa.from_numpy_dtype(dtype)).to_numpy()
        problems = {}
        for code, text in zip(others.tolist(), distinct.take(others).to_pylist() if len(others) else ()):
            try:
                parsed[code] = convert(text)
            except BadValue as problem:
                problems[code] = problem
        if problems and (bad := np.isin(codes, list(problems))).any():
            raise self.refuse(int(bad.argmax()), problems[codes[bad.argmax()]])
        return parsed.take(codes)

    def _each(self, convert: Callable[[Any], Any]) -> list[Any]:
        results = []
        try:
            for value in self.array.to_pylist():
                results.append(convert(value))
        except BadValue as problem:
            raise self.refuse(len(results), problem) from None
        return results

    def _recheck(self, suspect: Array, convert: Callable[[Any], Any]) -> None:
        """Let the rule for one value say what is wrong with the first suspect."""
        if suspect.any():
            position = int(suspect.argmax())
            try:
                convert(self.array[position].as_py())
            except BadValue as problem:
                raise self.refuse(position, problem) from None


@lru_cache
def _gap_words(missing: tuple[str, ...]) -> tuple[KeyTable, int]:
    """The texts that mean a gap, and the length in bytes of the longest."""
    table, words = KeyTable(), Spans.of(pa.array([*values.MISSING_TEXT, *missing]))
    table.add(words)
    return table, int((words.ends - words.starts).max())


def _filled(array: Any, dtype: Any, gap: float) -> Array:
    return array.cast(pa.from_numpy_dtype(dtype), safe=False).fill_null(gap).to_numpy()


def _numeric(words: Collection[str]) -> list[float]:
    """Those of the words for a gap that are numbers, such as "-999"."""
    return [
        float(word)
        for word, plain in zip(words, matches(pa.array(list(words)), values.PLAIN_NUMBER))
        if plain
    ]
