import datetime
import itertools
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from layermodel.data import Join, RowConverter, open_source, prepare
from layermodel.errors import ArgumentError, DataError
from tests.data.helpers import contents, everything, fitted, kinds, served

ROWS = [
    {
        "item_id": None if i == 3 else i % 3,
        "city": [None, "Oslo", "Lima"][i % 3],
        "price": None if i == 4 else i / 4,
        "new": i % 2 == 0,
        "day": datetime.date(2024, 1, 1 + i),
        "tags": [["a", "b"], [], ["b"]][i % 3],
        "seen": [[7, 8], [8], [7, 7, 9]][i % 3],
        "vector": [i / 2, 0.25],
        "y": i % 2,
    }
    for i in range(9)
]


def group_sizes(batch):
    return [len(list(run)) for _, run in itertools.groupby(batch.group)]


def as_csv(rows, path):
    pd.DataFrame(rows, dtype=object).to_csv(path)
    return path


def as_json_lines(rows, path):
    present = ({key: value for key, value in row.items() if value is not None} for row in rows)
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in present))
    return path


def as_parquet(rows, path):
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path)
    return path


FORMS = {
    "csv": as_csv,
    "json lines": as_json_lines,
    "parquet": as_parquet,
    "arrow": lambda rows, _: pa.Table.from_pylist(rows),
    "polars": lambda rows, _: pl.DataFrame(rows),
    "pandas objects": lambda rows, _: pd.DataFrame(rows, dtype=object),
    "dicts": lambda rows, _: rows,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_trains_and_scores_alike(form, tmp_path):
    source = FORMS[form](ROWS, tmp_path / "rows")
    assert contents(source) == contents(ROWS)
    converter = RowConverter(fitted(ROWS).spec)
    for ours, theirs in zip(converter.convert(source), converter.convert(ROWS), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours, theirs)


def test_pandas_types():
    frame = pd.DataFrame(ROWS).astype({"city": "category", "day": "datetime64[ns]"})
    assert frame["item_id"].dtype == np.float64
    assert contents(frame) == contents(frame.astype({"item_id": "Int64", "city": "string"})) == contents(ROWS)
    assert kinds(frame, "y") == {
        "city": "category",
        "day": "number",
        "item_id": "category",
        "new": "number",
        "price": "number",
        "seen": "list",
        "tags": "list",
        "vector": "vector",
    }


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pair", [(16777216, 16777217), (2**53, 2**53 + 1), (5, 4294967301)])
def test_ids_never_pass_through_a_float(form, pair, tmp_path):
    rows = [{"user": id, "x": 0.5} for id in (*pair, *pair, None)]
    source = FORMS[form](rows, tmp_path / "rows")
    features = fitted(source)
    assert features.vocabularies["user"].keys().tolist() == list(pair)
    assert served(features, source)["ids"].ravel().tolist() == [1, 2, 1, 2, 0]


def test_ids_beyond_int64_stay_distinct(tmp_path):
    rows = [{"user": 2**64 - 1 - i % 2} for i in range(4)]
    for source in (
        rows,
        as_json_lines(rows, tmp_path / "rows"),
        {"user": np.array([r["user"] for r in rows], "u8")},
    ):
        assert fitted(source).vocabularies["user"].keys().tolist() == [str(2**64 - 2), str(2**64 - 1)]


@pytest.mark.parametrize("ids", [np.float32([2**24]), np.float64([2**53]), np.float64([1.5])])
def test_floats_that_may_not_be_the_id_are_refused(ids):
    converter = RowConverter(fitted({"user": [1, 1]}).spec)
    for rows in pd.DataFrame({"user": ids}), {"user": ids[0]}:
        with pytest.raises(DataError, match="row 1, column 'user': .* is (a float|not a whole number)"):
            converter.convert(rows)


@pytest.mark.parametrize(
    ("frame", "kind", "first"),
    [
        (pd.DataFrame({"x": pd.Categorical([7, 8, None])}), "category", 7),
        (pd.DataFrame({"x": pd.cut([1, 9], [0, 5, 10])}), "category", "(0, 5]"),
        (pd.DataFrame({"x": pd.to_timedelta([90, None], unit="s")}), "number", 90),
        (pd.DataFrame({"x": pd.to_datetime(["1970-01-01T02:00+01:00"])}), "number", 3600),
        (pl.DataFrame({"x": ["a", None]}, schema={"x": pl.Categorical}), "category", "a"),
        (pl.DataFrame({"x": [b"a", None]}), "category", "a"),
        (pa.table({"x": pa.array(["a", None], pa.string_view())}), "category", "a"),
        (
            pa.table({"x": pa.array([[("a", 1.5)], None], pa.map_(pa.string(), pa.float32()))}),
            "weighted_list",
            1,
        ),
    ],
)
def test_other_column_types(frame, kind, first):
    spec = fitted(frame).spec
    assert spec["x"].kind == kind and RowConverter(spec).convert(frame)[0][0] == first


def test_lists_of_lists_and_too_many_keys_are_refused():
    with pytest.raises(DataError, match="row 1, column 'x': .* holds several values"):
        fitted({"x": [[[1, 2, 3]]]})
    with pytest.raises(DataError, match="the limit is 4,096"):
        open_source([{f"k{i}": 1} for i in range(30_000)])


def test_arrays_and_added_columns():
    source = open_source(np.arange(8.0).reshape(4, 2)).with_columns(
        {"y": pd.Series([1, 0, 1, 0], [9, 8, 7, 6])}
    )
    with prepare(source, label="y", valid_share=0) as data:
        assert everything(data.train).labels.ravel().tolist() == [1, 0, 1, 0]
        assert [x.tolist() for x in RowConverter(data.spec).convert(np.array([[5, 6]]))] == [[5], [6]]
    for count in 3, 5:
        with pytest.raises(DataError, match=f"has 4 rows, but 'y' has {count} values"):
            source.with_columns({"y": [0] * count}).to_table()
    with pytest.raises(ArgumentError, match="Rows cannot be read from 7"):
        open_source(7)


def test_json_lines_with_late_keys_and_weights(tmp_path):
    rows = [{"x": 1}] * 200 + [{"x": 2, "likes": {"a": 0.5, "b:c": 2}}] * 2
    features = fitted(as_json_lines(rows, tmp_path / "rows.jsonl"))
    assert features.vocabularies["likes"].keys().tolist() == ["a", "b:c"]
    assert served(features, rows[-1])["lists:likes:values:values"].tolist() == [0.5, 2]
    (tmp_path / "rows.jsonl").write_text('{"x": 1}\n\n{"x": 2,}\n')
    with pytest.raises(DataError, match="rows.jsonl, row 3: .* is not one JSON object"):
        open_source(tmp_path / "rows.jsonl")


def test_damaged_parquet(tmp_path):
    path = as_parquet(ROWS, tmp_path / "rows.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match="rows.parquet cannot be read as Parquet"):
        open_source(path)


def test_libsvm_with_qid(tmp_path):
    (tmp_path / "a").write_text("# made by hand\n2 qid:7 1:0.5 3:2 # doc 1\n0 qid:7\n\n1\tqid:9 3:-1e1\n")
    (tmp_path / "b").write_text("1:4 2:9 900:1\n")
    with prepare(tmp_path / "a", valid_share=0, whole_groups=True) as data:
        batch = everything(data.train)
        assert batch.labels.ravel().tolist() == [2, 0, 1] and group_sizes(batch) == [2, 1]
        converter = RowConverter(data.spec)
        assert [x.tolist() for x in converter.convert(tmp_path / "a")] == [[0.5, 0, 0], [2, 0, -10]]
        assert [x.tolist() for x in converter.convert(tmp_path / "b")] == [[4], [0]]


def test_libsvm_rows_for_a_model_whose_columns_have_huge_indices(tmp_path):
    (tmp_path / "rows").write_text("1 2:0.5 7:9 20240101:3\n0 20240102:1\n")
    table = {"f20240101": [0.5, 1.5, 2.5], "f2": [0.1, 0.2, 0.3], "y": [0, 1, 0]}
    with prepare(table, label="y", valid_share=0) as data:
        arrays = RowConverter(data.spec).convert(tmp_path / "rows")
        found = {leaf.name: array.tolist() for leaf, array in zip(data.spec.inputs, arrays)}
    assert found == {"f2": [0.5, 0], "f20240101": [3, 0]}


def test_libfm_with_query_files(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("1 5:1 70000:1\n-1 5:1\n1 6:0.5\n")
        (tmp_path / f"{name}.query").write_text("2\n1\n")
    with prepare(tmp_path / "*", valid_share=0, whole_groups=True) as data:
        batch = everything(data.train)
    assert data.features.vocabularies["features"].keys().tolist() == [5, 6, 70000]
    assert group_sizes(batch) == [2, 1, 2, 1] and batch.labels.ravel().tolist() == [1, 0, 1] * 2
    assert batch.features["lists:features:values:keys"].tolist() == [1, 3, 1, 2] * 2
    assert batch.features["lists:features:values:values"].tolist() == [1, 1, 1, 0.5] * 2
    (tmp_path / "a.query").write_text("2\n2\n")
    with pytest.raises(DataError, match="a.query adds up to 4 rows, but .* has 3"):
        open_source(tmp_path / "a")
    (tmp_path / "b").write_text("1 5:1\n0 5=1\n")
    with pytest.raises(DataError, match="b, row 2: '5=1' is not of the form index:value"):
        open_source(tmp_path / "b")


def test_a_join_keeps_the_order_and_leaves_gaps(tmp_path):
    (tmp_path / "items.csv").write_text("Item_ID,genre\n2,jazz\n1.0,rock\n,none\n")
    join = Join(tmp_path / "items.csv", on="item_id")
    source = open_source({"item_id": [1, 3, 2, None, 1]}, joins=[join])
    assert source.to_table()["genre"].to_pylist() == ["rock", "", "jazz", "", "rock"]
    with pytest.raises(DataError, match="the key '1' is in column 'k' twice"):
        open_source({"k": [1]}, joins=[Join({"k": [1, 1], "v": [2, 3]}, "k")])
    with pytest.raises(DataError, match="both have a column 'v'"):
        open_source({"k": [1], "v": [0]}, joins=[Join({"k": [1], "v": [2]}, "k")])


def test_a_joined_table_has_its_own_decimal_mark(tmp_path):
    (tmp_path / "items.csv").write_text("k;price;tags\n1;1,250;a.b\n2;0,5;c\n")
    (tmp_path / "rows.csv").write_text("k,x\n1,0.5\n2,1.5\n")
    chunk = next(open_source(tmp_path / "rows.csv", joins=[Join(tmp_path / "items.csv", "k")]).chunks())
    assert chunk.column("price").numbers().tolist() == [1.25, 0.5]
    (tmp_path / "items.csv").write_text("k,price\n1,1.125\n2,0.5\n")
    (tmp_path / "rows.csv").write_text("k;x\n1;0,5\n2;1,5\n")
    chunk = next(open_source(tmp_path / "rows.csv", joins=[Join(tmp_path / "items.csv", "k")]).chunks())
    assert chunk.column("price").numbers().tolist() == [1.125, 0.5]


def test_json_lines_with_ever_new_keys_are_refused_before_they_become_columns(tmp_path):
    (tmp_path / "rows.jsonl").write_text("".join(f'{{"k{i}": 1}}\n' for i in range(6000)))
    with pytest.raises(DataError, match="has 4,097 columns"):
        open_source(tmp_path / "rows.jsonl")


@pytest.mark.parametrize(
    ("early", "late"),
    [(None, "a"), (None, 2), (1, 2.5), (1.5, 2), ([], [1]), ([1], [2.5]), ("a", "2024-01-01")],
)
def test_json_lines_may_change_after_their_first_rows(early, late, tmp_path):
    for last in ({"x": late}, {"x": late, "new": 1}):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, [{"x": early}] * 150 + [last])))
        assert open_source(tmp_path / "rows.jsonl").to_table().to_pylist()[-1] == last
