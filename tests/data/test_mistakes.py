"""Rows in a form that a new user tries first."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from layermodel.data import RowConverter, open_source, prepare
from layermodel.errors import ArgumentError, DataError

FRAME = pd.DataFrame({"shop": ["north", "south"] * 20, "price": np.arange(40) / 4, "y": [0, 0, 1, 1] * 10})


@pytest.fixture(scope="module")
def spec():
    with prepare(FRAME, label="y") as data:
        return data.spec


@pytest.mark.parametrize("rows", [FRAME.to_dict(), {"price": {1.5, 2.5}}, {"shop": b"north"}, {"price": 1.5}])
def test_a_column_that_is_no_list_of_values_is_refused(rows):
    with pytest.raises(ArgumentError, match=r"one value for each row, or pass a single row as \[row\]"):
        open_source(rows).to_table()


def test_columns_given_as_one_row_say_so(spec):
    with pytest.raises(DataError, match="A dict is one row"):
        RowConverter(spec).convert(FRAME.to_dict("list"))


def test_a_series_is_refused_by_its_type_and_shape():
    with pytest.raises(ArgumentError, match=r"from a Series of shape \[40\]\. Pass"):
        open_source(FRAME.y)


def test_a_record_array_reads_like_its_frame():
    assert open_source(FRAME.to_records(index=False)).to_table().to_pydict() == FRAME.to_dict("list")


@pytest.mark.parametrize(
    "indexed",
    [FRAME.set_index("shop"), FRAME.set_index(["price", "shop"]), FRAME.set_index("shop", drop=False)],
)
def test_scoring_finds_columns_in_the_index(spec, indexed):
    convert = RowConverter(spec).convert
    assert [a.tolist() for a in convert(indexed)] == [a.tolist() for a in convert(FRAME)]


def test_an_index_is_not_trained_on():
    assert open_source(FRAME.set_index("shop")).columns == ("price", "y")


def test_an_empty_list_is_no_rows_to_score(spec):
    assert list(open_source([], trained=spec).chunks(["shop", "price"])) == []


def workbook():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("sheet.xml", "<sheet/>")
    return content.getvalue()


@pytest.mark.parametrize(
    "content, kind",
    [
        (workbook(), "a ZIP archive or a workbook"),
        (bytes.fromhex("d0cf11e0a1b11ae1"), "a workbook"),
        (bytes.fromhex("28b52ffd2400"), "compressed with Zstandard"),
        (np.lib.format.magic(1, 0), "a NumPy file"),
    ],
    ids=["xlsx", "xls", "zst", "npy"],
)
def test_a_format_that_is_not_read_is_named(tmp_path, content, kind):
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(DataError, match=f"rows is {kind}, which cannot be read"):
        open_source(tmp_path / "rows")


def test_an_empty_folder_is_named_as_it_was_given(tmp_path):
    with pytest.raises(DataError) as refusal:
        open_source(tmp_path)
    assert str(refusal.value) == f"The folder {tmp_path} holds no data file."
