"""Where rows come from: files or frames, read in order as one table, with other tables joined on."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layermodel.data.background import Spread, ahead
from layermodel.data.chunks import Chunk
from layermodel.data.columns import Column
from layermodel.data.names import folded, match_columns, natural_order
from layermodel.data.readers import Reader, check_columns, libsvm
from layermodel.data.readers.delimited import DelimitedReader
from layermodel.data.readers.frames import FrameReader, to_arrow
from layermodel.data.readers.text import blocks, uncompressed_name
from layermodel.data.specs import DataSpec
from layermodel.errors import ArgumentError, DataError

_HEAD = 1 << 18  # characters from which a text file's format is judged
# By their first bytes. Without this they would be refused as text in the wrong encoding.
_UNREAD_FORMATS = {
    b"PK\x03\x04": ("a ZIP archive or a workbook", "Unpack it, or save the sheet as CSV."),
    b"\xd0\xcf\x11\xe0": ("a workbook", "Save the sheet as CSV."),
    b"\x28\xb5\x2f\xfd": ("compressed with Zstandard", "Unpack it, or use gzip, bzip2 or xz."),
    b"\x93NUMPY": ("a NumPy file", "Load it, and pass the array."),
}


@dataclass(frozen=True)
class Join:
    """An item or user table, held in memory, whose other columns are added to the rows with its key `on`.

    A row whose key the table lacks gets missing values.
    """

    table: Any
    on: str


class _JoinedTable:
    def __init__(self, join: Join, rows: Source) -> None:
        source = open_source(join.table)
        self.name, self.key, own_key = source.name, rows.find(join.on), source.find(join.on)
        table = source.to_table()
        whole = Chunk(table, self.name, np.arange(1, len(table) + 1), ".")
        keys = _join_keys(whole.column(own_key))
        for position, column in enumerate(whole.columns(table.column_names)):
            # As text, fractions would be read by the decimal mark of the rows that they join.
            if (numbers := _marked_numbers(column, "[.]")) is not None:
                table = table.set_column(position, column.name, numbers)
        present = pc.not_equal(keys, "")
        self._keys, self._table = keys.filter(present), table.drop_columns([own_key]).filter(present)
        self.columns: list[str] = self._table.column_names
        counts = self._keys.value_counts()
        if len(counts) < len(self._keys):
            twice = counts.filter(pc.greater(counts.field("counts"), 1))[0]["values"].as_py()
            raise DataError(f"{self.name}: the key {twice!r} is in column {own_key!r} twice. Keep one row.")
        taken = set(map(folded, rows.columns))
        if clash := next((name for name in self.columns if folded(name) in taken), None):
            raise DataError(
                f"{self.name} and {rows.name} both have a column {clash!r}. Rename or remove one."
            )

    def columns_for(self, keys: Column, names: Sequence[str]) -> dict[str, Any]:
        positions = pc.index_in(_join_keys(keys), self._keys)
        return {name: self._table[name].take(positions) for name in names}


def _join_keys(column: Column) -> Any:
    """Keys as text, in which 12 and 12.0 are one."""
    coded = column.texts()
    return pc.replace_substring_regex(coded.distinct, r"^(-?[0-9]+)\.0*$", r"\1").take(coded.codes)


class Source:
    """Rows that can be streamed any number of times. `open_source` makes one."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self._readers = readers
        self._joined: tuple[_JoinedTable, ...] = ()
        self._added: dict[str, Any] = {}
        self.name = readers[0].name + (f" and {len(readers) - 1} more" if len(readers) > 1 else "")
        self.own_columns = tuple(readers[0].columns)
        for reader in readers[1:]:
            match_columns(self.own_columns, reader.columns, reader.name)
            match_columns(reader.columns, self.own_columns, readers[0].name)
        self.categorical = readers[0].categorical if isinstance(readers[0], FrameReader) else frozenset()
        # A LibSVM file says itself which column is the label and which the group.
        implied = self.own_columns if isinstance(readers[0], libsvm.LibSvmReader) else ()
        self.label = libsvm.LABEL if libsvm.LABEL in implied else None
        self.group = libsvm.GROUP if libsvm.GROUP in implied else None

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of all columns, with those joined or added."""
        joined = (name for table in self._joined for name in table.columns)
        return tuple(dict.fromkeys((*self.own_columns, *joined, *self._added)))

    def find(self, name: str) -> str:
        """The column's name as this source spells it."""
        return match_columns([str(name)], self.columns, self.name)[0]

    def with_columns(self, columns: Mapping[str, Any]) -> Source:
        """The same rows with more columns, each given as one value per row. They replace their namesakes."""
        source = self._copy()
        source._added = self._added | {
            name: to_arrow(cells, name, self.name) for name, cells in columns.items()
        }
        return source

    def joined(self, join: Join) -> Source:
        """The same rows with the columns of one more table."""
        source = self._copy()
        source._joined = (*self._joined, _JoinedTable(join, self))
        check_columns(self.name, source.columns)
        return source

    def chunks(self, columns: Sequence[str] | None = None, spread: Spread = ahead) -> Iterator[Chunk]:
        """The rows in order, a bounded number at a time. Columns are spelt as they are asked for."""
        wanted = list(dict.fromkeys(self.columns if columns is None else columns))
        found = match_columns(wanted, self.columns, self.name)
        needed = {*found, *(table.key for table in self._joined)}
        own = [name for name in self.own_columns if name in needed] or list(self.own_columns[:1])
        done = 0
        for reader in self._readers:
            spelt = match_columns(own, reader.columns, reader.name)
            read = (
                reader.chunks(spelt, spread) if isinstance(reader, DelimitedReader) else reader.chunks(spelt)
            )
            for chunk in read:
                arrays = dict(zip(own, chunk.table.select(spelt).columns))
                for table in self._joined:
                    keys = Column(arrays[table.key], table.key, chunk.where, chunk.decimal)
                    arrays |= table.columns_for(keys, [name for name in table.columns if name in needed])
                done += len(chunk)
                if all(len(array) >= done for array in self._added.values()):
                    arrays |= {name: array[done - len(chunk) : done] for name, array in self._added.items()}
                    yield replace(chunk, table=pa.table([arrays[name] for name in found], wanted))
        for name, array in self._added.items():
            if len(array) != done:
                problem = f"{self.name} has {done:,} rows, but {name!r} has {len(array):,} values."
                if pa.types.is_integer(array.type) and pc.sum(array).as_py() == done:
                    problem += " If these are group sizes, pass np.repeat(np.arange(len(sizes)), sizes)."
                raise DataError(problem)

    def to_table(self) -> Any:
        """All rows as one Arrow table. Cells of text files stay text."""
        return combined(list(self.chunks()), self.columns)

    def _copy(self) -> Source:
        source = object.__new__(Source)
        vars(source).update(vars(self))
        return source


def combined(chunks: Sequence[Chunk], columns: Sequence[str]) -> Any:
    """The chunks as one table that can be read without knowing their files' decimal marks."""
    arrays = {}
    for name, *pieces in zip(columns, *(chunk.columns(columns) for chunk in chunks)):
        parts = list(map(_portable, pieces))
        types = {part.type for part in parts} - {pa.null()}
        if len(types) > 1:
            arrays[name] = to_arrow(
                [cell for part in parts for cell in part.to_pylist()], name, chunks[0].source
            )
        else:
            type = types.pop() if types else pa.string()
            arrays[name] = pa.chunked_array([part.cast(type) for part in parts], type).combine_chunks()
    return pa.table(arrays)


def _portable(column: Column) -> Any:
    if not column.is_text:
        return column.array
    numbers = _marked_numbers(column, {".": ",", ",": "[.,]"}[column.decimal]) if column.decimal else None
    return (
        column.coded.distinct.take(column.coded.codes) if numbers is None else numbers.cast(pa.large_string())
    )


def _marked_numbers(column: Column, marks: str) -> Any:
    """Text as float64, if it is all numbers and some are written with these marks."""
    if column.is_text and pc.any(pc.match_substring_regex(column.coded.distinct, marks)).as_py():
        with suppress(DataError):
            return pa.array(column.numbers(), from_pandas=True)
    return None


def open_source(
    inputs: Any,
    *,
    joins: Sequence[Join] = (),
    trained: DataSpec | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
) -> Source:
    """Open a path, a glob or a list of them; or a data frame, Arrow table, list of dicts or 2D array.

    A file's format is told from its contents. `header`, `separator` and `decimal` settle a delimited file
    that is ambiguous. When scoring, `trained` names the columns of input that has no names.
    """
    separator = "\t" if separator in ("\\t", "tab") else separator
    if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'):
        raise ArgumentError(f"The separator is {separator!r}. Use one character, such as ',' or ';'.")
    if decimal not in (None, ".", ","):
        raise ArgumentError(f"The decimal mark is {decimal!r}. Use '.' or ','.")
    inputs = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if isinstance(inputs, Source):
        source = inputs
    elif (
        isinstance(inputs, list | tuple) and inputs and all(isinstance(x, str | os.PathLike) for x in inputs)
    ):
        paths = [path for pattern in inputs for path in _expand(os.path.expanduser(pattern))]
        readers = [_open_file(path, trained, separator, header, decimal) for path in paths]
        sparse: list[libsvm.LibSvmReader] = [
            reader for reader in readers if isinstance(reader, libsvm.LibSvmReader)
        ]
        libsvm.LibSvmReader.agree_on_columns(sparse, trained)
        source = Source(readers)
    else:
        source = Source([FrameReader(inputs, trained)])
    for join in joins:
        source = source.joined(join)
    return source


def _expand(pattern: str) -> list[Path]:
    """A file; or the data files in a folder or that match a glob, in natural order."""
    if os.path.isfile(pattern):
        return [Path(pattern)]
    absent = f"There is no file {pattern}."
    if os.path.isdir(pattern):
        absent = f"The folder {pattern} holds no data file."
        pattern = os.path.join(glob.escape(pattern), "[!_]*")
    elif os.path.exists(pattern):
        raise DataError(f"{pattern} is not a regular file, and rows are read more than once. Save it first.")
    names = [name for name in glob.glob(pattern, recursive=True) if os.path.isfile(name)]
    if not (names := [name for name in names if not name.endswith(".query")]):
        raise DataError(absent)
    return [Path(name) for name in sorted(names, key=natural_order)]


def _open_file(
    path: Path, trained: DataSpec | None, separator: str | None, header: bool | None, decimal: str | None
) -> Reader:
    try:
        with path.open("rb") as file:
            start = file.read(6)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
    for signature, (kind, advice) in _UNREAD_FORMATS.items():
        if start.startswith(signature):
            raise DataError(f"{path} is {kind}, which cannot be read. {advice}")
    if start.startswith(b"PAR1\x15") or path.suffix.lower() in (".parquet", ".pq"):
        from layermodel.data.readers.parquet import ParquetReader

        return ParquetReader(path)
    head = next(blocks(path, _HEAD, quoted=True), "")
    if separator is None and header is None:
        suffix = uncompressed_name(path).suffix.lower()
        if suffix in (".json", ".jsonl", ".ndjson") or head.lstrip().startswith("{"):
            from layermodel.data.readers.json_lines import JsonLinesReader

            return JsonLinesReader(path)
        if suffix not in (".csv", ".tsv") and libsvm.is_libsvm(head):
            return libsvm.LibSvmReader(path)
    return DelimitedReader(path, head, trained, separator, header, decimal)
