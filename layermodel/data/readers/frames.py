"""Rows that are in memory: data frames, Arrow tables, arrays, dicts."""

from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from layermodel.data import values
from layermodel.data.chunks import Chunk
from layermodel.data.names import folded, shown
from layermodel.data.readers import check_columns, rows_per_chunk
from layermodel.data.readers.delimited import positional_names
from layermodel.data.specs import DataSpec
from layermodel.errors import ArgumentError, DataError

_NESTED = (list, tuple, set, frozenset, dict, np.ndarray)


def to_arrow(cells: Any, name: str, source: str) -> Any:
    """A column as an Arrow array. One that mixes types becomes text, so that no value is rounded."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells
    if hasattr(cells, "to_arrow"):
        return cells.to_arrow()
    if isinstance(cells, np.ndarray) and cells.ndim == 2:
        cells = cells[:, 0] if cells.shape[1] == 1 else list(cells)
    # A dict would be read as its keys, and a set in no order.
    if isinstance(cells, str | bytes | Mapping | Set) or not hasattr(cells, "__len__"):
        raise ArgumentError(
            f"{source}: column {name!r} is {shown(cells)}. Give a list with one value for each row, "
            "or pass a single row as [row]."
        )
    try:
        typed = getattr(cells, "dtype", np.dtype(object)) != np.dtype(object)
        if typed or not any(issubclass(kind, dict) for kind in set(map(type, cells))):
            array = pa.array(cells, from_pandas=True)
            # Intervals, periods and the like would be read as the numbers that they are stored as.
            if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
                return array
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        pass
    try:
        if any(isinstance(cell, _NESTED) for cell in cells):
            lists = [list(map(_as_text, values.to_items(cell, None))) for cell in cells]
            return pa.array(lists, pa.list_(pa.string()))
        return pa.array(map(_as_text, cells), pa.string())
    except (values.BadValue, UnicodeError) as problem:
        raise DataError(f"{source}, column {name!r}: a value {problem}.") from None


def _is_categorical(cells: Any) -> bool:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return bool(pa.types.is_dictionary(cells.type))
    return str(getattr(cells, "dtype", "")) == "category"


def _as_text(cell: Any) -> str:
    # A float beside text may be a measurement of any size, so it is not held to the rules for ids.
    return repr(float(cell)) if isinstance(cell, float) and abs(cell) >= 2**53 else values.to_text(cell)


def columns_of_rows(rows: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    keys = dict.fromkeys(chain.from_iterable(rows))
    check_columns("The input", list(map(str, keys)))
    return {key: [row.get(key) for row in rows] for key in keys}


class FrameReader:
    """Columns are converted to Arrow only if they are read."""

    def __init__(self, data: Any, trained: DataSpec | None) -> None:
        self.name = "The input"
        names, self._cells = self._named_columns(data, trained)
        self.columns = [str(name).strip() or f"unnamed_{i}" for i, name in enumerate(names)]
        check_columns(self.name, self.columns)
        self.categorical = frozenset(
            name for name, cells in zip(self.columns, self._cells) if _is_categorical(cells)
        )

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        cells = dict(zip(self.columns, self._cells))
        arrays = {name: to_arrow(cells[name], name, self.name) for name in columns or self.columns[:1]}
        if len(lengths := {len(array): name for name, array in arrays.items()}) > 1:
            found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
            raise DataError(f"{self.name}: the columns must have one length, but {found} rows.")
        table, step = pa.table(arrays), rows_per_chunk(len(arrays))
        for start in range(0, len(table), step):
            part = table.slice(start, step)
            yield Chunk(part, self.name, np.arange(start + 1, start + 1 + len(part)))

    def _named_columns(self, data: Any, trained: DataSpec | None) -> tuple[Sequence[Any], Sequence[Any]]:
        if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
            data = columns_of_rows(data) if data or not trained else {f.name: [] for f in trained.served}
        if isinstance(data, np.ndarray) and data.dtype.names:
            data = {name: data[name] for name in data.dtype.names}
        if isinstance(data, Mapping):
            return list(data), list(data.values())
        if hasattr(data, "iloc") and data.ndim == 2:
            check_columns(self.name, list(map(str, data.columns)))
            # An index is never trained on, but a trained model finds its columns there too.
            taken = {folded(str(name)) for name in data.columns}
            levels = [name for name in data.index.names if trained and isinstance(name, str)]
            index = {name: data.index.get_level_values(name) for name in levels if folded(name) not in taken}
            return [*data.columns, *index], [*(series for _, series in data.items()), *index.values()]
        if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
            table = data.to_arrow() if hasattr(data, "to_arrow") else pa.table(data)
            return table.column_names, table.columns
        if hasattr(data, "toarray"):
            check_columns(self.name, positional_names(self.name, data.shape[1], None))
            data = data.toarray()
        matrix = np.asarray(data, object if isinstance(data, list | tuple) else None)
        if matrix.ndim != 2:
            given = f"a {type(data).__name__} of shape {list(matrix.shape)}" if matrix.ndim else shown(data)
            raise ArgumentError(
                f"Rows cannot be read from {given}. Pass a path, a data frame, an Arrow table, "
                "a list of dicts, a dict of columns or a 2D array."
            )
        return positional_names(self.name, matrix.shape[1], trained), list(matrix.T)
