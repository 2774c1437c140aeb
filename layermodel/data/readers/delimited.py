"""CSV, TSV and their kin. Every cell is read as text; types come later, from the specs."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layermodel.data import native
from layermodel.data.background import Spread, ahead
from layermodel.data.chunks import Chunk
from layermodel.data.columns import dictionary_encoded
from layermodel.data.keys import Spans, dictionary_of
from layermodel.data.names import listed, shown
from layermodel.data.readers import check_columns
from layermodel.data.readers.dialect import find_dialect, records
from layermodel.data.readers.text import blocks
from layermodel.data.specs import DataSpec
from layermodel.errors import DataError
from layermodel.graph import Array

_TOTAL = re.compile(r"\s*(grand )?totals?:?\s*", re.IGNORECASE)


class _BadRow(Exception):
    """A row's position in its block, and what is wrong with it."""


def positional_names(source: str, width: int, trained: DataSpec | None) -> list[str]:
    """Names for columns that have none. When scoring, the label's column may have been left out."""
    if trained is None or not trained.columns:
        return [f"c{position}" for position in range(width)]
    labels = {label.column for label in trained.labels}
    for names in (list(trained.columns), [name for name in trained.columns if name not in labels]):
        if len(names) == width:
            return names
    raise DataError(
        f"{source} has {width} columns and no header, but the model was trained on {len(trained.columns)}: "
        f"{listed(trained.columns)}. Give the same columns, with or without the label, or add a header."
    )


class DelimitedReader:
    def __init__(
        self,
        path: Path,
        head: str,
        trained: DataSpec | None,
        separator: str | None,
        header: bool | None,
        decimal: str | None,
    ) -> None:
        self.name, self._path = str(path), path
        known = trained.columns if trained else ()
        by_position = bool(known) and all(name == f"c{i}" for i, name in enumerate(known))
        self._dialect = dialect = find_dialect(self.name, head, separator, header, decimal, known)
        if dialect.header is not None:
            self.columns = [name or f"unnamed_{i}" for i, name in enumerate(dialect.header)]
        else:
            spare = by_position and dialect.ends_with_separator and dialect.width > len(known)
            self.columns = positional_names(
                self.name, dialect.width - spare, trained if by_position else None
            )
        check_columns(self.name, self.columns)
        self._padded_quote = re.compile(f'(^|{re.escape(dialect.separator)}) +"', re.MULTILINE)

    def chunks(self, columns: Sequence[str], spread: Spread = ahead) -> Iterator[Chunk]:
        dialect = self._dialect
        done, total = dialect.rows_before, None
        text = blocks(self._path, skip_lines=dialect.lines_before, quoted=True)
        try:
            for table in spread(self._parse, text):
                rows = np.arange(done + 1, done + 1 + len(table))
                blank = _blank([column.chunk(0) for column in table.columns], len(table))
                chunk = Chunk(table, self.name, rows, dialect.decimal).filter(~blank)
                done += len(table)
                if len(chunk):
                    total = _total_row(chunk)
                    yield chunk.select(columns)
        except _BadRow as error:
            position, problem = error.args
            raise DataError(f"{self.name}, row {done + position + 1}: {problem}") from None
        if total:
            raise DataError(f"{total} holds totals, not an example. Remove it.")

    def _parse(self, block: str) -> Any:
        """A kernel reads a block in which each line is a full row. Any other is read row by row."""
        separator, has_quotes, width = self._dialect.separator, '"' in block, len(self.columns)
        if separator == " " or (has_quotes and ' "' in block and self._padded_quote.search(block)):
            return self._parse_rows(block)
        arrays = list(map(dictionary_of, _cells(block, separator, self._dialect.width)))
        arrays = list(map(_unquoted, arrays)) if has_quotes else arrays
        if not arrays or not _blank(arrays[width:], len(arrays[0])).all():
            return self._parse_rows(block)
        return pa.table(arrays[:width], self.columns)

    def _parse_rows(self, block: str) -> Any:
        width, separator = len(self.columns), self._dialect.separator
        read = partial(records, separator=separator)
        reader, lines, line = read(block), block.split("\n"), 0
        rows: list[list[str]] = []
        try:
            for row in reader:
                if reader.line_num > line + 1 or (row and row[-1].endswith("\n")):
                    # An unclosed quote would swallow the rows after it in silence.
                    list(read("\n".join(lines[line : reader.line_num]) + "\n", strict=True))
                if len(row) != width:
                    if any(map(str.strip, row if len(row) < width else row[width:])):
                        raise _BadRow(
                            len(rows),
                            f"expected {width} values separated by {separator!r}, but found {len(row)} in "
                            f"{shown(lines[line])}. Complete it, or quote values that hold the separator.",
                        )
                    row = (row + [""] * width)[:width]
                rows.append(row)
                line = reader.line_num
        except csv.Error:
            raise _BadRow(len(rows), f"a quote is not closed in {shown(lines[line])}. Close it.") from None
        return pa.table(
            [dictionary_encoded(pa.array(cells, pa.string())) for cells in zip(*rows)], self.columns
        )


def _cells(block: str, separator: str, width: int) -> list[Spans]:
    """Each column's cells as they are written; none unless every line is a row of that width."""
    from layermodel.runtime.cpu.kernels.text import SCANNED, FindCells

    data = np.frombuffer(block.encode().ljust(SCANNED, b"\0"), np.uint8)
    marks = np.empty((width + 1, np.count_nonzero(data == ord("\n")) + 1), np.int32)
    if not native.call(FindCells(), data, len(data), ord(separator), width, marks, marks.shape[1]):
        return []
    return [Spans(data, starts[:-1], ends[:-1], 1) for starts, ends in pairwise(marks)]


def _unquoted(cells: Any) -> Any:
    written = cells.dictionary
    quoted = pc.starts_with(written, '"')
    if not quoted.true_count:
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(written, 1, -1), '""', '"')
    return dictionary_encoded(pc.if_else(quoted, inner, written)).take(cells.indices)


def _total_row(chunk: Chunk) -> str | None:
    """Where the last row is, if it alone starts with the word "Total"."""
    first = chunk.table.column(0)
    word = first[-1].as_py()
    if _TOTAL.fullmatch(word) and pc.sum(pc.equal(first, word)).as_py() == 1 < len(chunk):
        return chunk.where(-1)
    return None


def _blank(arrays: Sequence[Any], rows: int) -> Array:
    """The rows in which every cell is empty."""
    blank = np.ones(rows, bool)
    for column in arrays:
        empty = pc.equal(pc.utf8_trim_whitespace(column.dictionary), "").to_numpy(zero_copy_only=False)
        blank &= empty[column.indices.to_numpy()]
        if not blank.any():
            break
    return blank
