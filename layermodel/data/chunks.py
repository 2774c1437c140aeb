"""A run of raw rows that knows where each came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from layermodel.data.columns import Column, dictionary_encoded, is_text, whole
from layermodel.data.names import match_columns
from layermodel.graph import Array


@dataclass(frozen=True)
class Chunk:
    """Rows as an Arrow table. `rows` are their numbers in `source`, and `decimal` is its decimal mark."""

    table: Any
    source: str
    rows: Array
    decimal: str | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, position: int) -> str:
        """Words for a row's place, such as "train.csv, row 7", for a message."""
        return f"{self.source}, row {self.rows[position]}"

    def column(self, name: str) -> Column:
        """The column of that name, in any letter case or spacing."""
        return self.columns([name])[0]

    def columns(self, names: Sequence[str]) -> list[Column]:
        """As `column`, for several names."""
        found = match_columns(names, self.table.column_names, self.source)
        return [Column(self.table.column(name), name, self.where, self.decimal) for name in found]

    def text(self, name: str) -> list[str]:
        """A column's values as they were written."""
        return ["" if value is None else str(value) for value in self.column(name).array.to_pylist()]

    def filter(self, keep: Array) -> Chunk:
        """The rows for which `keep` is true."""
        return (
            self
            if keep.all()
            else replace(self, table=self.table.filter(pa.array(keep)), rows=self.rows[keep])
        )

    def coded(self) -> Chunk:
        """With each distinct text listed once, for rows that will be read several times."""
        arrays = [dictionary_encoded(whole(c)) if is_text(c.type) else c for c in self.table.columns]
        return replace(self, table=pa.table(arrays, self.table.column_names))

    def compacted(self) -> Chunk:
        """A copy that no longer holds the text of rows that were filtered out."""
        arrays = [
            c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in self.table.columns
        ]
        return replace(self, table=pa.table(arrays, self.table.column_names))

    def select(self, names: Sequence[str]) -> Chunk:
        """The named columns, spelt as they are asked for."""
        found = match_columns(names, self.table.column_names, self.source)
        return replace(self, table=self.table.select(found).rename_columns(list(names)))


type Numbered = tuple[Chunk, Array]  # rows, and their positions in their source
