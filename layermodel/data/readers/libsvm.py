"""LibSVM and libFM: a label, perhaps `qid:`, then `index:value` pairs.

A few measured features become the number columns `f<index>`, 0 where a row leaves one out. Many
features, or one-hot ones as in libFM, become the one weighted list `features`.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layermodel.data.chunks import Chunk
from layermodel.data.columns import Column, matches
from layermodel.data.names import shown
from layermodel.data.readers import rows_per_chunk
from layermodel.data.readers.text import blocks, uncompressed_name
from layermodel.data.specs import DataSpec
from layermodel.errors import DataError
from layermodel.graph import Array

LABEL, GROUP, SPARSE = "label", "qid", "features"
MAX_DENSE_INDEX = 1024
_PAIR = r"[0-9]{1,18}:[^\s:]+"
_starts_row = re.compile(r"\s*([-+.0-9eE]+\s+)?(qid:\S+\s+)?[0-9]+:[-+.0-9eE]+(\s|$)").match


def is_libsvm(head: str) -> bool:
    lines = [line for line in head.split("\n", 50)[:50] if line.strip() and not line.lstrip().startswith("#")]
    paired = [line for line in lines if len(line.split()) > 1 or ":" in line]
    # A table whose second column is a time or a weighted list has a header, or other cells too.
    return (
        bool(paired)
        and bool(_starts_row(paired[0]))
        and (paired[0] is lines[0] or lines[0].strip()[-1].isdigit())
        and all(":" in token for token in paired[0].partition("#")[0].split()[1:])
    )


class _Lines(NamedTuple):
    rows: Array
    labels: Any
    groups: Any
    lengths: Array
    pairs: Column


class LibSvmReader:
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self.indices: set[int] | None = set()  # None once there are too many for columns
        self.one_hot, rows, has_qid, has_label = True, 0, False, False
        for lines in self._lines():
            rows += len(lines.rows)
            has_qid |= lines.groups.null_count < len(lines.rows)
            has_label |= lines.labels.null_count < len(lines.rows)
            keys, weights = lines.pairs.pairs()
            found = np.unique(keys.ids())
            few = self.indices is not None and found.max(initial=0) <= MAX_DENSE_INDEX
            self.indices = {*(self.indices or ()), *found.tolist()} if few else None
            self.one_hot &= bool((weights.numbers() == 1).all())
        self._group_ends = None if has_qid else self._read_query_file(rows)
        self._targets = [LABEL] * has_label + [GROUP] * (has_qid or self._group_ends is not None)
        self.columns, self._first_query = list(self._targets), 1

    @staticmethod
    def agree_on_columns(readers: Sequence["LibSvmReader"], trained: DataSpec | None) -> None:
        """Give the files the trained layout, or else one that suits them all, and number their queries."""
        if trained is not None:
            names = [name for name in trained.columns if re.fullmatch(f"f[0-9]{{1,18}}|{SPARSE}", name)]
        elif any(reader.indices is None for reader in readers) or all(reader.one_hot for reader in readers):
            names = [SPARSE]
        else:
            names = [f"f{index}" for index in sorted({i for reader in readers for i in reader.indices or ()})]
        queries = 1
        for reader in readers:
            reader.columns, reader._first_query = [*reader._targets, *names], queries
            queries += 0 if reader._group_ends is None else len(reader._group_ends)

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        done = 0
        dense = {name: int(name[1:]) for name in columns if name not in (LABEL, GROUP, SPARSE)}
        wanted = np.array([*sorted(set(dense.values())), np.iinfo(np.int64).max])  # the last takes the rest
        for lines in self._lines(rows_per_chunk(len(wanted))):
            count = len(lines.rows)
            arrays = {LABEL: lines.labels, GROUP: lines.groups}
            if self._group_ends is not None:
                positions = np.arange(done, done + count)
                arrays[GROUP] = self._first_query + np.searchsorted(self._group_ends, positions, "right")
            if SPARSE in columns:
                offsets = np.concatenate([[0], np.cumsum(lines.lengths)])
                arrays[SPARSE] = pa.LargeListArray.from_arrays(offsets, lines.pairs.array)
            if dense:
                keys, weights = lines.pairs.pairs()
                indices, matrix = keys.ids(), np.zeros((len(wanted), count), np.float32)
                places: Array = np.searchsorted(wanted, indices)
                places = np.where(wanted[places] == indices, places, len(wanted) - 1)
                owner = np.repeat(np.arange(count), lines.lengths)
                np.add.at(matrix, (places, owner), weights.numbers().astype(np.float32))
                arrays |= {name: matrix[np.searchsorted(wanted, index)] for name, index in dense.items()}
            done += count
            yield Chunk(pa.table({name: arrays[name] for name in columns}), self.name, lines.rows, ".")

    def _lines(self, step: int = 1 << 17) -> Iterator[_Lines]:
        done = 0
        for block in blocks(self._path):
            lines = pc.split_pattern(pa.array([block[:-1]]), "\n").flatten()
            lines = pc.utf8_trim_whitespace(pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0))
            kept = np.flatnonzero(pc.binary_length(lines).to_numpy())
            for start in range(0, len(kept), step):
                part = kept[start : start + step]
                yield self._split(lines.take(part), part + done + 1)
            done += len(lines)

    def _split(self, lines: Any, rows: Array) -> _Lines:
        lists = pc.utf8_split_whitespace(lines)
        tokens, owner = lists.flatten().dictionary_encode(), pc.list_parent_indices(lists).to_numpy()
        codes, position = tokens.indices.to_numpy(), np.arange(len(owner)) - lists.offsets.to_numpy()[owner]
        is_pair = matches(tokens.dictionary, _PAIR)[codes]
        is_group = matches(tokens.dictionary, r"qid:\S+")[codes] & (position <= 1)
        is_label = matches(tokens.dictionary, "[^:]+")[codes] & (position == 0)
        if not (known := is_pair | is_group | is_label).all():
            bad = int(known.argmin())
            raise DataError(
                f"{self.name}, row {rows[owner[bad]]}: {shown(tokens[bad].as_py())} is not of the form "
                "index:value. A row is a label, perhaps qid:number, and then such pairs."
            )

        def per_row(mask: Array) -> Any:
            found = np.full(len(rows), -1)
            found[owner[mask]] = codes[mask]
            return tokens.dictionary.take(pa.array(found, mask=found < 0))

        pair_rows = rows[owner[is_pair]]
        pairs = Column(tokens.filter(is_pair), SPARSE, lambda i: f"{self.name}, row {pair_rows[i]}", ".")
        groups = pc.utf8_slice_codeunits(per_row(is_group), len("qid:"))
        return _Lines(
            rows, per_row(is_label), groups, np.bincount(owner[is_pair], minlength=len(rows)), pairs
        )

    def _read_query_file(self, rows: int) -> Array | None:
        """Where each query ends, from the file beside this one that lists their sizes."""
        paths = [Path(f"{name}.query") for name in (self._path, uncompressed_name(self._path))]
        path = next(filter(Path.is_file, paths), None)
        if path is None:
            return None
        sizes: list[int] = []
        for number, line in enumerate("".join(blocks(path)).split("\n"), 1):
            if not re.fullmatch(r"\s*[0-9]{0,15}\s*", line):
                raise DataError(f"{path}, row {number}: {shown(line)} is not a count of rows.")
            sizes += map(int, line.split())
        if sum(sizes) != rows:
            raise DataError(f"{path} adds up to {sum(sizes):,} rows, but {self.name} has {rows:,}.")
        return np.cumsum(sizes)
