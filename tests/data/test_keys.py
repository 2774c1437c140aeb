"""The kernels over raw bytes, against Python's dict and csv module."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest

from layermodel.data import open_source
from layermodel.data.keys import KeyTable, Spans, Texts
from layermodel.data.readers.delimited import DelimitedReader
from layermodel.errors import FormatError
from layermodel.ops.primitives.strings import Vocabulary, string_bytes


def random_texts(random, count, letters, longest):
    return ["".join(random.choice(list(letters), n)) for n in random.integers(longest + 1, size=count)]


@pytest.mark.parametrize("type", [pa.string(), pa.large_string()])
def test_keys_are_numbered_as_they_first_come(type):
    random, table, known = np.random.default_rng(0), KeyTable(), {}
    for count in 0, 1, 5, 33, 700, 0, 3000:
        texts = [
            prefix + text for text in random_texts(random, count, "aé\x01", 7) for prefix in ("", "x" * 7)
        ]
        texts += [text + "\0" for text in texts[:9]]
        spans = Spans.of(pa.array(["skipped", *texts], type)[1:])
        assert table.find(spans).tolist() == [known.get(text, -1) for text in texts]
        assert table.add(spans).tolist() == [known.setdefault(text, len(known)) for text in texts]
    assert table.texts().to_pylist() == list(known)


def test_keys_with_equal_hashes_stay_apart():
    numbers, table = (
        np.random.default_rng(0).integers(1 << 62, size=400_000),
        KeyTable(),
    )  # some 18 such pairs
    assert np.array_equal(table.add(Spans.of(numbers)), np.arange(len(numbers)))
    assert np.array_equal(table.numbers(np.int64), numbers)


def test_a_vocabulary_with_a_key_twice_is_refused():
    with pytest.raises(FormatError, match="twice"):
        Vocabulary(*string_bytes(["a", "a", "b"])).ids(Texts(pa.array(["b"]), np.zeros(1, np.int64)))


def test_quoted_cells_are_read_without_going_row_by_row(tmp_path, monkeypatch):
    rows = np.reshape(random_texts(np.random.default_rng(0), 900, 'ab,"é', 9), (-1, 3)).tolist()
    rows = [row for row in rows if any(row)]
    csv.writer(text := io.StringIO()).writerows([["x", "y", "z"], *rows])
    (tmp_path / "a.csv").write_text(text.getvalue() + '\n5"a,,b""\n', "utf-8", newline="")
    monkeypatch.delattr(DelimitedReader, "_parse_rows")
    table = open_source(tmp_path / "a.csv", header=True, separator=",", decimal=".").chunks()
    assert [list(row.values()) for row in next(table).table.to_pylist()] == [*rows, ['5"a', "", 'b""']]


def test_any_text_reads_as_it_does_row_by_row(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n")
    reader, read = DelimitedReader(tmp_path / "a.csv", "x,y\n", None, ",", True, None), 0

    def outcome(parse, block):
        try:
            return [[cell.strip() for cell in row.values()] for row in parse(block).to_pylist()]
        except Exception as error:
            return type(error), error.args

    for text in random_texts(np.random.default_rng(0), 1500, 'aa,""\n ', 9):
        block = "a,b\n" * (len(text) * 3) + text + "\n"
        found = outcome(reader._parse, block)
        assert found == outcome(reader._parse_rows, block), block
        read += isinstance(found, list)
    assert read > 200
