"""Operators on categories and text."""

from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.errors import ModelError
from layermodel.ops import Value, operator
from layermodel.ops.primitives.strings import HASH, LOOKUP, Vocabulary
from layermodel.ops.primitives.text import SPLIT_TEXT
from layermodel.ops.size_values import pieces


def vocabulary_ids(x: Value, vocabulary: Vocabulary) -> Value:
    """Each element's id, or 0 if it is unknown."""
    column = ops.cast(ops.reshape(x, [x.size]), vocabulary.dtype)
    return ops.reshape(LOOKUP(column, vocabularies=(vocabulary,)), x.shape)


@operator(no_gradient=True)
def OnnxLabelEncoder(x: Value, keys: Value, values: Value, default: Value) -> Value:
    """The value of each element's key, or the default. The last three inputs are constants."""
    listed, given = ops.contents(keys), ops.contents(values)
    if listed.ndim != 1 or listed.shape != given.shape or listed.dtype == np.float64:
        raise ModelError(
            f"{keys.type} and {values.type} must be vectors of one length, without float64 keys."
        )
    vocabulary = Vocabulary.of(listed)
    table = np.full(len(vocabulary) + 1, ops.contents(default).item(), given.dtype)
    table[vocabulary.ids(listed)] = given
    return ops.gather(ops.constant(table), vocabulary_ids(x, vocabulary))


@operator(no_gradient=True)
def OnnxMurmurHash3(x: Value, *, seed: int = 0, positive: Literal[0, 1] = 1) -> Value:
    """The 32-bit hash of each string or int64, unsigned if `positive`."""
    hashes = ops.reshape(HASH(ops.reshape(x, [x.size]), seed=seed % (1 << 32)), x.shape)
    return ops.cast(hashes, np.uint32 if positive else np.int32)


@operator(no_gradient=True)
def OnnxStringSplit(x: Value, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Value, ...]:
    """Each string's parts on a new last axis, and their number. The default delimiter is a run of spaces."""
    # A file that only trims adds a word to the column, so that the result is sure to have one part a row.
    has_word = any(p.known is not None and any(str(t).strip(" ") for t in p.known.flat) for p in pieces(x))
    width = 1 if maxsplit == 0 and has_word else None
    return SPLIT_TEXT.outputs(x, delimiter=delimiter, cuts=maxsplit, width=width)
