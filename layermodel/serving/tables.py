"""Scores many raw rows without making a Python string of any cell."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layermodel.core import NetDef
from layermodel.core.wire import Message
from layermodel.data import DataSpec, RowConverter
from layermodel.data.encoding import BulkNet
from layermodel.data.rows import decoded
from layermodel.graph import Array
from layermodel.runtime.program import Program
from layermodel.serving.leaves import ROWS_AT_ONCE, in_batches
from layermodel.serving.saved_model import SavedModel

# Each gives one result for each item of its first input, and takes coded strings.
_ON_COLUMNS = frozenset({"VocabularyLookup", "HashBuckets", "CrossBuckets", "NumberBuckets", "FillRows"})


class TableScorer:
    """Runs the lookups and hashes of a model of raw columns on whole chunks, and the rest in batches."""

    def __init__(self, model: SavedModel, features: DataSpec, precision: str) -> None:
        leaves, first, rest = {leaf.blob: leaf for leaf in model.input_leaves}, [], []
        for op in model.net.op:
            if op.type in _ON_COLUMNS and all(x in leaves or x in model.parameters for x in op.input):
                leaves[op.output[0]] = replace(leaves[op.input[0]], blob=op.output[0])
                first.append(op)
            else:
                rest.append(op)
        self._raw = [leaf.blob for leaf in model.input_leaves]
        self._outputs = [leaf.blob for leaf in model.output_leaves]
        self._program = Program(
            _net_of(model.net, rest),
            self._outputs,
            precision=precision,
            fields=leaves,
            constants=model.parameters,
        )
        wanted = {*self._program.inputs, *(leaves[blob].lengths for blob in self._program.inputs)}
        # The first leaf has one item a row, which is how batches are counted.
        self._leaves = [leaf for blob, leaf in leaves.items() if blob in wanted or blob == self._raw[0]]
        made = [leaf.blob for leaf in self._leaves if leaf.blob not in self._raw]
        self._converter = RowConverter(features)
        self._first = BulkNet(_net_of(model.net, first), features.served, made, model.parameters)

    def scores(self, table: Any) -> list[Array]:
        """The model's outputs."""
        parts = [part for arrays in self._converter.by_chunk(table) for part in self._batches(arrays)]
        return list(map(np.concatenate, zip(*parts)))

    def _batches(self, arrays: Sequence[Array]) -> Iterator[list[Array]]:
        blobs, inputs = dict(zip(self._raw, arrays)) | self._first(arrays), self._program.inputs
        names = [leaf.blob for leaf in self._leaves]
        columns = [decoded(blobs[name]) if name in inputs else _sliceable(blobs[name]) for name in names]
        places = [names.index(name) for name in inputs]
        for batch in in_batches(self._leaves, columns, ROWS_AT_ONCE):
            results = self._program.run(tuple([batch[place] for place in places]))
            yield [results[name].copy() for name in self._outputs]


def _sliceable(column: Array) -> Array:
    return getattr(column, "codes", column)


def _net_of(whole: Message, ops: Sequence[Message]) -> Message:
    return NetDef(name=whole.name, op=ops, arg=whole.arg, device_option=whole.device_option)
