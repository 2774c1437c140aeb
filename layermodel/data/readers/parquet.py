"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from layermodel.data.chunks import Chunk
from layermodel.data.readers import check_columns, rows_per_chunk
from layermodel.errors import DataError


class ParquetReader:
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        with self._opened() as file:
            self.columns = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        check_columns(self.name, self.columns)

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        done = 0
        with self._opened() as file:
            for batch in file.iter_batches(rows_per_chunk(len(columns)), columns=list(columns)):
                yield Chunk(pa.table(batch), self.name, np.arange(done + 1, done + 1 + len(batch)))
                done += len(batch)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            # Without pre_buffer, Arrow keeps no more of the file than it is decoding.
            with self._path.open("rb") as file:
                yield pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{self.name} cannot be read as Parquet: {error}") from None
