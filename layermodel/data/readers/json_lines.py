"""JSON Lines: one object per line. A key that a row lacks is a missing value."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from layermodel.data.background import ahead
from layermodel.data.chunks import Chunk
from layermodel.data.limits import MAX_COLUMNS
from layermodel.data.names import shown
from layermodel.data.readers import check_columns
from layermodel.data.readers.frames import columns_of_rows, to_arrow
from layermodel.data.readers.text import blocks
from layermodel.errors import DataError

_KEY = re.compile(rb'"[^"]*"\s*:')
_PLAIN_TYPES = (pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string())


class JsonLinesReader:
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        # A key may first appear on the last line, so the columns are known only after one pass.
        self.columns: list[str] = []
        for chunk in self._chunks():
            self.columns = list(dict.fromkeys([*self.columns, *chunk.table.column_names]))
            check_columns(self.name, self.columns)
        if not self.columns:
            raise DataError(f"{self.name} is empty.")

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        for chunk in self._chunks():
            present = set(chunk.table.column_names)
            arrays = {
                name: chunk.table[name] if name in present else pa.nulls(len(chunk)) for name in columns
            }
            yield Chunk(pa.table(arrays), self.name, chunk.rows, ".")

    def _chunks(self) -> Iterator[Chunk]:
        return (chunk for chunk in ahead(self._parse, self._numbered_blocks()) if chunk is not None)

    def _numbered_blocks(self) -> Iterator[tuple[int, str]]:
        first = 1
        for block in blocks(self._path):
            yield first, block
            first += block.count("\n")

    def _parse(self, numbered: tuple[int, str]) -> Chunk | None:
        first, block = numbered
        lines = block.split("\n")[:-1]
        filled = list(map(bool, map(str.strip, lines)))
        numbers, lines = np.flatnonzero(filled) + first, list(compress(lines, filled))
        if not lines:
            return None
        return Chunk(_parse_plain(block, lines) or self._parse_rows(zip(numbers, lines)), self.name, numbers)

    def _parse_rows(self, numbered: Iterable[tuple[int, str]]) -> Any:
        rows, keys = [], set[str]()
        for number, line in numbered:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                row = getattr(error, "msg", error)
            if not isinstance(row, dict):
                cause = f" ({row})" if isinstance(row, str | Exception) else ""
                raise DataError(
                    f"{self.name}, row {number}: {shown(line)} is not one JSON object{cause}. "
                    "Write each row as an object on a line of its own."
                )
            rows.append(row)
            if not keys >= row.keys():
                keys.update(row)
                check_columns(self.name, list(keys))
        return pa.table(
            {key: to_arrow(cells, key, self.name) for key, cells in columns_of_rows(rows).items()}
        )


def _parse_plain(block: str, lines: Sequence[str]) -> Any:
    """Arrow's reading, unless it would change a value: it turns dates into times and huge ids into floats."""
    data, rows = block.encode(), len(lines)
    if data.count(b"{") != rows:  # nested objects, whose keys would each become a column
        return None
    # Mostly the first rows have all the keys and types, which spares counting the keys of the rest.
    head = _read("\n".join(lines[:100]).encode())
    table = head and (_read(data, head.schema) or _read(data))
    if not table:
        return None
    for column in table.columns:
        items = column.combine_chunks().flatten() if pa.types.is_list(column.type) else column
        if items.type not in _PLAIN_TYPES:
            return None
        if items.type == pa.float64() and (np.abs(items.to_numpy(zero_copy_only=False)) >= 2**53).any():
            return None
    return table if len(table) == rows else None


def _read(data: bytes, schema: Any = None) -> Any:
    """Arrow fills a whole column for each key that it meets, so without a schema they are counted first."""
    if schema is None and len(set(_KEY.findall(data))) > MAX_COLUMNS:
        return None
    try:
        return pyarrow.json.read_json(
            pa.py_buffer(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(
                schema, unexpected_field_behavior="infer" if schema is None else "error"
            ),
        )
    except pa.ArrowException:
        return None
