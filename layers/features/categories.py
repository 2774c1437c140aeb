"""Layers that turn categories, alone or in lists, into rows of a table."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from layermodel.core import BlobReference, Net
from layermodel.core.wire import array_to_tensor
from layermodel.layers._common import step
from layermodel.model import LayerModelHelper, ModelLayer, NoOptim
from layermodel.ops.primitives.strings import Vocabulary
from layermodel.schema import Field, List, Map, Metadata, Scalar, Struct


def vocabulary_blobs(table: str) -> tuple[str, str]:
    """The parameters that hold a named vocabulary. Only strings have the second."""
    return f"features/keys/{table}", f"features/offsets/{table}"


def id_output(layer: ModelLayer, limit: int, dtype: Any = np.int64) -> Scalar:
    return Scalar(dtype, layer.get_next_blob_reference("ids"), Metadata(categorical_limit=limit))


def _keys_of(record: List) -> Scalar:
    keys: Scalar = record.items["keys"] if isinstance(record.items, Struct) else record.items
    return keys


class _ColumnIds(ModelLayer):
    """A Scalar gives one id per row, a Struct of F Scalars an [F] matrix, and a List or Map its like."""

    def _find_columns(self) -> None:
        record = self.input_record
        self.columns = [_keys_of(record)] if isinstance(record, List) else list(record.all_scalars())
        if isinstance(record, Struct) and not all(isinstance(child, Scalar) for child in record):
            raise self.error("a Struct must hold only Scalars. Give each list a layer of its own.")
        if not self.columns or any(self.expect_scalar(column) for column in self.columns):
            raise self.error("it takes columns that hold one value per row, such as Scalar(str).")

    def _declare_output(self, limit: int) -> None:
        record = self.input_record
        shape = (len(self.columns),) if isinstance(record, Struct) else ()
        self.ids = id_output(self, limit + self.first_row, (np.int64, shape))
        if not isinstance(record, List):
            self.output_schema = self.ids
        elif isinstance(record.items, Struct):
            self.output_schema = Map(self.ids, record.items["values"], lengths_blob=record.lengths)
        else:
            self.output_schema = List(self.ids, record.lengths)

    first_row: int

    def _add_matrix(self, net: Net, op_type: str, *parameters: BlobReference, **arguments: Any) -> None:
        matrix = step(net, op_type, *(column() for column in self.columns), *parameters, **arguments)
        if not isinstance(self.input_record, Struct):
            net.OffsetIds(matrix, self.ids(), first_row=self.first_row)
        elif self.first_row:
            net.Add([matrix, net.Const(self.first_row, dtype=np.int64)], self.ids())
        else:
            net.Copy(matrix, self.ids())


class VocabularyIds(_ColumnIds):
    """Look strings, int64 or float32 up in frozen vocabularies, one per column.

    A Scalar gives one id per row, a Struct of F Scalars F ids, and a List or Map the same with ids as its
    keys. Key i has the id `first_row + 1 + i`; any other value has `first_row`, the unknown row. Layers
    that give the same name in `tables` store their vocabulary once.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Field,
        vocabularies: Sequence[Vocabulary | Iterable[Any]],
        tables: Sequence[str] | None = None,
        first_row: int = 0,
        name: str = "vocabulary_ids",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._find_columns()
        tables = tables or [f"{self.name}/{position}" for position in range(len(self.columns))]
        if not len(self.columns) == len(vocabularies) == len(tables) or any(
            isinstance(v, str) for v in vocabularies
        ):
            raise self.error(
                f"give one vocabulary for each of its {len(self.columns)} columns, as in [['a', 'b']]."
            )
        known = [keys if isinstance(keys, Vocabulary) else Vocabulary.of(keys) for keys in vocabularies]
        stored = {}
        self.first_row, self.keys = first_row, []
        for column, vocabulary, table in zip(self.columns, known, tables):
            if column.dtype != vocabulary.dtype:
                raise self.error(
                    f"{str(column())!r} is {column.dtype}, but its vocabulary is {vocabulary.dtype}."
                )
            for blob, array in zip(vocabulary_blobs(table), vocabulary.arrays):
                self.keys.append(BlobReference(blob, model.net))
                stored[self.keys[-1]] = array
        self.params += [model.create_param(blob, a.shape, a, NoOptim) for blob, a in stored.items()]
        self._declare_output(1 + max(map(len, known)))

    def add_ops(self, net: Net) -> None:
        self._add_matrix(net, "VocabularyLookup", *self.keys, columns=len(self.columns))


class HashFeatures(_ColumnIds):
    """Hash strings or int64 into `buckets` ids from `first_row` on, with MurmurHash3.

    It takes the same records as `VocabularyIds`. `buckets` is one count, or one per column.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Field,
        buckets: int | Sequence[int],
        seed: int = 0,
        first_row: int = 0,
        name: str = "hash_features",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._find_columns()
        counts = buckets if isinstance(buckets, Sequence) else [buckets] * len(self.columns)
        self.buckets = [self.expect_positive("buckets", count) for count in counts]
        self.seed, self.first_row = seed, first_row
        self._declare_output(max(self.buckets))

    def add_ops(self, net: Net) -> None:
        self._add_matrix(net, "HashBuckets", buckets=self.buckets, seed=self.seed)


class CrossFeatures(ModelLayer):
    """One id below `buckets` for each combination of the values in a Struct of string or int64 columns."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        buckets: int,
        seed: int = 0,
        name: str = "cross_features",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if (
            not isinstance(input_record, Struct)
            or len(input_record) < 2
            or any(map(self.expect_scalar, input_record))
        ):
            raise self.error("it takes two or more columns of single values, as in schema.Tuple(a, b).")
        self.buckets, self.seed = self.expect_positive("buckets", buckets), seed
        self.output_schema = id_output(self, self.buckets)

    def add_ops(self, net: Net) -> None:
        net.CrossBuckets(
            self.input_record.field_blobs(), self.output_schema(), buckets=self.buckets, seed=self.seed
        )


class JoinIds(ModelLayer):
    """One int32 matrix of rows in a table of `rows` rows, from a Struct of id columns and id matrices.

    Output column i is column `columns[i]` of the inputs set side by side, plus `first_rows[i]`.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        columns: Sequence[int],
        first_rows: Sequence[int],
        rows: int,
        name: str = "join_ids",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        width = sum(int(np.prod(part.dtype.shape)) for part in input_record.all_scalars())
        if len(columns) != len(first_rows) or not 0 <= min(columns, default=-1) <= max(columns) < width:
            raise self.error(f"give columns from 0 to {width - 1}, and one first row for each.")
        self.columns, self.first_rows = list(columns), list(first_rows)
        self.output_schema = id_output(self, self.expect_positive("rows", rows), (np.int32, (len(columns),)))

    def add_ops(self, net: Net) -> None:
        parts = self.input_record.field_blobs()
        net.SelectIds(parts, self.output_schema(), columns=self.columns, first_rows=self.first_rows)


class LastItems(ModelLayer):
    """Cut each row of an IdList to its last `count` ids."""

    def __init__(
        self, model: LayerModelHelper, input_record: List, count: int, name: str = "last_items", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if not isinstance(input_record, List) or not isinstance(input_record.items, Scalar):
            raise self.error("it takes an IdList.")
        self.count, items = self.expect_positive("count", count), input_record.items
        lengths = Scalar(np.int32, self.get_next_blob_reference("lengths"), Metadata(self.count + 1))
        self.output_schema = List(
            Scalar(items.dtype, self.get_next_blob_reference("ids"), items.metadata), lengths
        )

    def add_ops(self, net: Net) -> None:
        net.KeepLast(self.input_record.field_blobs(), self.output_schema.field_blobs(), count=self.count)


class FixedValue(ModelLayer):
    """A column that holds one value in every row, with as many rows as the input."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        value: Any,
        dtype: Any = np.float32,
        name: str = "fixed_value",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.expect_scalar(input_record)
        self.output_schema = Scalar(dtype, self.get_next_blob_reference("output"))
        self.value = np.array([value], self.output_schema.dtype)

    def add_ops(self, net: Net) -> None:
        net.FillRows(self.input_record(), self.output_schema(), value=array_to_tensor(self.value))
