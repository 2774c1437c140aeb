"""What a column's values look like, gathered chunk by chunk, so that its type rests on all of its rows."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layermodel.data import values
from layermodel.data.columns import Column, matches
from layermodel.data.values import BadValue
from layermodel.errors import DataError
from layermodel.graph import Array

_SAMPLE = 500  # distinct values
_NUMERIC_ITEM = re.compile(rf"([^\s:]+:)?{values.PLAIN_NUMBER}")


class ValueProfile:
    """Counts the numbers and the words among single values."""

    def __init__(self, missing: Collection[str] = ()) -> None:
        self._missing = missing
        self.numbers = self.words = 0  # rows
        self.distinct_numbers = self.distinct_words = 0  # the most in one chunk
        self.fractional = False
        self.zero_padded = False
        self.largest_integer = 0.0
        self.a_word = ""
        self.first_word: DataError | None = None  # says where it stands

    def add(self, column: Column) -> None:
        if self.words > max(self.numbers, 100):  # plainly text, so the rest need no look
            return
        if column.is_text:
            self._add_text(column)
        elif not column.is_nested and not _is_numeric(column.array.type):
            self.words += len(column.array) - column.array.null_count
        else:
            numbers = column.numbers(self._missing)
            numbers = numbers[~np.isnan(numbers)]
            self.numbers += len(numbers)
            self.fractional |= bool((numbers != np.floor(numbers)).any())
            if pa.types.is_integer(column.array.type) or pa.types.is_decimal(column.array.type):
                self._note_integers(numbers)

    def _add_text(self, column: Column) -> None:
        texts = column.texts(self._missing)
        distinct, counts = texts.distinct, np.bincount(texts.codes, minlength=len(texts.distinct))
        plain = matches(distinct, values.PLAIN_NUMBER) & (counts > 0)
        known_word = _plain_words(distinct, ~plain & (counts > 0))
        numbers = np.full(len(distinct), np.nan)
        numbers[plain] = distinct.filter(plain).cast(pa.float64()).to_numpy()
        plain &= np.abs(numbers) <= values.FLOAT32_MAX
        if column.decimal == ",":
            plain &= ~matches(distinct, values.POINT_GROUPS)
        others, is_word = np.flatnonzero(~plain & ~known_word & (counts > 0)), known_word.copy()
        problems: dict[int, BadValue] = {}
        for seen, code in enumerate(others.tolist()):
            if seen == _SAMPLE and len(problems) > seen / 2:
                is_word[others[seen:]] = True
                break
            text = distinct[code].as_py()
            try:
                numbers[code] = values.to_number(text, column.decimal)
            except values.AmbiguousNumber:  # a number either way; converting it will ask which
                numbers[code] = 0
            except BadValue as problem:
                problems[code], is_word[code], known_word[code] = problem, True, True
        is_number = ~np.isnan(numbers) & ~is_word
        self.numbers += int(counts[is_number].sum())
        self.words += int(counts[is_word].sum())
        self.distinct_numbers = max(self.distinct_numbers, int(is_number.sum()))
        self.distinct_words = max(self.distinct_words, int(is_word.sum()))
        self.fractional |= bool((numbers != np.floor(numbers))[is_number].any())
        self.zero_padded = self.zero_padded or bool(matches(distinct.filter(is_number), "0[0-9]+").any())
        if np.abs(numbers[is_number]).max(initial=0) >= 2**53:
            self._note_integers(numbers[is_number & matches(distinct, "[-+]?[0-9]+")])
        if self.first_word is None and known_word.any():
            position = int(known_word.take(texts.codes).argmax())
            self.first_word = column.refuse(
                position, problems.get(texts.codes[position], values.NotANumber())
            )
            self.a_word = distinct[int(texts.codes[position])].as_py()

    def _note_integers(self, numbers: Array) -> None:
        self.largest_integer = max(self.largest_integer, float(np.abs(numbers).max(initial=0)))

    @property
    def is_empty(self) -> bool:
        return not self.numbers and not self.words

    @property
    def has_stray_words(self) -> bool:
        """Whether this looks like numbers with a slip or a word for gaps, rather than like categories."""
        if not self.words or self.numbers <= self.words:
            return False
        rare = self.words == 1 or 20 * self.words <= self.numbers
        return self.distinct_numbers > self.distinct_words * (1 if rare else 16)

    @property
    def key_dtype(self) -> str:
        """How the values are held as categories."""
        if self.words or self.zero_padded or self.largest_integer > 2**63 or self.is_empty:
            return "string"
        return "float32" if self.fractional else "int64"


class ColumnProfile:
    """Finds whether a column holds lists, and profiles its values or their items.

    `as_lists` is None if that is to be found out, from the first chunk that has values.
    """

    def __init__(self, as_lists: bool | None, separator: str | None, missing: Collection[str]) -> None:
        self.is_list, self.separator = as_lists, separator
        self.values = ValueProfile(missing)
        self.is_weighted: bool | None = None
        self.lengths: set[int] = set()  # other than 0

    def add(self, column: Column) -> None:
        if column.is_nested:
            self.is_list = self.is_list is not False
        elif column.is_text and self.is_list is not False and self.separator is None:
            sample = _sample(column)
            if not sample:
                return
            self.separator = _separator(sample, column.decimal, certain=bool(self.is_list))
            self.is_list = self.is_list or self.separator is not None
        if not self.is_list:
            self.values.add(column)
            return
        lengths, items = column.items(self.separator)
        self.lengths.update(np.unique(lengths[lengths > 0]).tolist())
        if self.is_weighted is None and len(items.array):
            self.is_weighted = items.is_text and _mostly_pairs(items)
        self.values.add(items.pairs()[0] if self.is_weighted else items)


def _is_numeric(type: Any) -> bool:
    tests = (pa.types.is_primitive, pa.types.is_decimal, pa.types.is_null)
    return any(test(type) for test in tests) and not pa.types.is_time(type)


def _plain_words(texts: Any, candidates: Array) -> Array:
    """Which of the candidates, none of them a plain number, are words without a closer look."""
    words = candidates.copy()
    if words.any():
        texts = texts.filter(candidates)
        special = pc.is_in(pc.ascii_lower(texts), pa.array(values.NUMBER_WORDS, texts.type))
        words[candidates] = matches(texts, values.ALPHANUMERIC) & ~special.to_numpy(zero_copy_only=False)
    return words


def _mostly_pairs(items: Column) -> bool:
    return bool(matches(items.coded.distinct, f".+:{values.PLAIN_NUMBER}")[items.coded.codes].mean() > 0.9)


def _sample(column: Column) -> list[str]:
    texts = column.texts()
    codes = texts.codes[:: max(len(texts) // (8 * _SAMPLE), 1)]
    used, places = np.unique(codes, return_inverse=True)
    rows = texts.distinct.take(used).to_numpy(zero_copy_only=False)[places].tolist()
    found: list[str] = list(filter(None, rows))[: 8 * _SAMPLE]
    return found or [text for text in texts.distinct[:_SAMPLE].to_pylist() if text]


def _separator(sample: list[str], decimal: str | None, certain: bool) -> str | None:
    """A bar separates any items. A comma, semicolon or space does so only between numbers, or in brackets."""
    if not any(map("".join(sample).__contains__, "[|;, ")):
        return "|" if certain else None
    distinct = list(dict.fromkeys(sample))[:_SAMPLE]
    if all(text[0] + text[-1] == "[]" for text in distinct):
        return "," if any("," in text or "'" in text or '"' in text for text in distinct) else " "
    if 20 * sum("|" in text for text in sample) > len(sample):
        return "|"
    for separator in "|;, ":
        lists = [text for text in distinct if separator in text]
        if lists and certain:
            return separator
        # A cell such as "1,5" or "1 234" may be one number.
        lists = [text for text in lists if not _is_number(text, decimal)]
        if len(lists) > 1 and 10 * len(lists) > len(distinct):
            items = [
                item.strip() for text in distinct for item in text.split(separator, 50)[:50] if item.strip()
            ]
            if sum(map(bool, map(_NUMERIC_ITEM.fullmatch, items))) > 0.95 * len(items):
                return separator
    return "|" if certain else None


def _is_number(text: str, decimal: str | None) -> bool:
    try:
        values.plain_number(text, decimal)
    except values.NotANumber:
        return False
    except values.AmbiguousNumber:
        pass
    return True
