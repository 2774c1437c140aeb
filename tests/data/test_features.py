import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils import murmurhash3_32

from layermodel import LayerModelHelper, schema
from layermodel.data import DataSpec, RowConverter, UnknownCounter, matching_rows, open_source, prepare
from layermodel.data.keys import Texts
from layermodel.errors import DataError, FormatError, ModelError
from layermodel.layers.features import Vocabulary
from layermodel.ops.primitives.strings import HASH
from tests.data.helpers import everything, fitted, kinds, run_layers, served, strings


def model_of(**columns):
    model = LayerModelHelper("features", schema.Struct(*columns.items()), schema.Struct())
    return model, model.input_feature_schema


def test_rare_and_unseen_values_share_the_unknown_row():
    features = fitted({"c": ["a", "a", "b"]})
    rows = [{"c": value} for value in ("a", "b", "z", None)]
    for _ in range(2):
        assert served(features, rows)["ids"].ravel().tolist() == [1, 0, 0, 0]
    assert features.rows == 2


def test_missing_has_its_own_row_once_training_has_seen_it():
    features = fitted({"c": ["a", "a", None, ""], "user": [0, 0, None, None]})
    rows = [{"c": "a", "user": 0}, {"c": "n/a", "user": None}, {"c": "z", "user": "guest"}]
    assert served(features, rows)["ids"].tolist() == [[2, 5], [1, 4], [0, 3]]


PINNED = [2, 0, 3, 2]
HASHING = """
from layermodel.ops.primitives.strings import *
columns = np.array(["caf\\u00e9", ""], object), np.array([-7, 2**63 - 1])
print((HASH.compute(np, *columns, seed=0) % 5).T.ravel().tolist())
"""


def test_hashes_are_the_same_everywhere(executor):
    model, raw = model_of(text=schema.Scalar(str), id=schema.Scalar(np.int64))
    (ids,) = run_layers(model, model.HashFeatures(raw, 5), strings("café", ""), np.array([-7, 2**63 - 1]))
    assert np.transpose(ids).ravel().tolist() == PINNED
    other = subprocess.run(
        [sys.executable, "-c", HASHING],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        check=True,
    )
    assert json.loads(other.stdout) == PINNED


@given(
    st.lists(st.text(max_size=11), min_size=1, max_size=5),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 2**32 - 1),
)
def test_every_way_of_hashing_agrees_with_scikit_learn(texts, number, seed):
    expected = [murmurhash3_32(text, seed, positive=True) for text in texts]
    coded = Texts(pa.array(["skipped", *texts])[1:], np.arange(len(texts)))
    for column in strings(*texts), strings(*texts * 30), coded:
        assert HASH.compute(np, column, seed=seed)[: len(texts), 0].tolist() == expected
    for count in 1, 30:
        hashed = HASH.compute(np, np.full(count, number), seed=seed)[0, 0]
        assert hashed == murmurhash3_32(number.to_bytes(8, "little", signed=True), seed, positive=True)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_number_vocabularies_find_exactly_their_keys(dtype):
    random = np.random.default_rng(0)
    gaps = [np.nan, -0.0] if dtype == np.float32 else [0]
    keys, column = (np.append(random.integers(-5000, 5000, n), gaps).astype(dtype) for n in (3000, 9000))
    vocabulary = Vocabulary.of(keys)
    assert vocabulary.ids(column).tolist() == [
        vocabulary.by_key.get(x if x == x else None, 0) for x in column.tolist()
    ]


@pytest.mark.parametrize(
    "arrays",
    [[np.int64([2, 1])], [np.float32([np.nan, 1])], [np.uint8([97]), np.int64([0, 5])], [np.zeros(2)]],
)
def test_a_damaged_vocabulary_is_refused(arrays):
    with pytest.raises(FormatError, match="vocabulary is damaged"):
        Vocabulary(*arrays)


@pytest.mark.parametrize("rows", [1, 40])
def test_a_string_field_takes_only_strings(rows):
    model, raw = model_of(city=schema.Scalar(str))
    with pytest.raises(DataError, match="field 'city' holds None at position 0"):
        run_layers(model, model.VocabularyIds(raw.city, [["a"]]), strings(*[None] * rows))


def test_a_cross_keeps_its_parts_apart():
    model, raw = model_of(a=schema.Scalar(str), b=schema.Scalar(str))
    (ids,) = run_layers(
        model, model.CrossFeatures(raw, 2**31), strings("ab", "a", "c"), strings("c", "bc", "ab")
    )
    assert len(set(ids)) == 3


def test_numbers_are_scaled_by_the_training_rows_alone(executor):
    columns = {"x": [1, 3], "same": [0.1, 0.1]}
    with prepare(columns, valid={"x": [100], "same": [5]}, label=(), features={"x": {"log": False}}) as data:
        assert served(data.features, {"x": 4, "same": 7})["numbers"].tolist() == [[0, 2]]
        rows = [{"x": 4, "same": 7}, {"x": None, "same": None}, {"x": -50, "same": 0}]
        assert served(data.features, rows)["numbers"].tolist() == [[0, 2], [0, 0], [0, -52]]


def test_buckets_and_the_signed_logarithm():
    model, raw = model_of(x=schema.Scalar(np.float32))
    both = schema.Tuple(model.BucketIds(raw.x, [0, 10]), model.StandardizeNumbers(raw.x, 0, 1, log=True))
    buckets, logs = run_layers(model, both, np.float32([0, 1, 11, -3, np.nan]))
    assert buckets == [0, 1, 2, 0, 3]
    assert logs[3:] == [[pytest.approx(-1.386294)], [0]]


def test_the_piecewise_code_is_centred_and_rises():
    x = np.random.default_rng(0).lognormal(size=400)
    features = fitted({"flag": np.arange(400) % 2, "x": x})
    model, encoded = features.new_model("code")
    arrays = RowConverter(features.spec).convert(pa.table({"flag": np.arange(400) % 2, "x": np.sort(x)}))
    code = np.array(run_layers(model, features.piecewise_code(model, encoded.numbers, 4), *arrays)[0])
    np.testing.assert_allclose(code.mean(0), 0, atol=1e-5)
    np.testing.assert_allclose(code[-1, 1] - code[0, 1], 1, atol=1e-5)
    assert (np.diff(code[:, 1], axis=0) >= 0).all() and code[1, 0].tolist() == [0.5, 0, 0, 0]
    assert (features.distinct("flag"), features.distinct("x")) == (2, 400)


def every_kind(count, seed):
    random = np.random.default_rng(seed)

    def ids(most):
        return random.integers(0, 12, random.integers(0, most)).tolist()

    return [
        {
            "age": None if random.random() < 0.2 else int(random.integers(18, 24)),
            "city": str(random.choice(["Oslo", "Lima", "", "東京", f"rare {random.random()}"])),
            "item": int(random.integers(0, 12)),
            "history": " ".join(map(str, ids(7))),
            "likes": "|".join(f"t{id}:{id / 4}" for id in ids(3)),
            "words": [f"w{id}" for id in ids(4)],
            "vector": [] if random.random() < 0.2 else random.random(3).tolist(),
            "page": f"p{random.integers(50)}",
            "price": random.random(),
            "stars": int(random.integers(1, 10)) / 2,
            "position": int(random.integers(0, 3)),
            "device": str(random.choice(["phone", "tablet"])),
        }
        for _ in range(count)
    ]


EVERY_KIND = {
    "history": {"kind": "sequence", "table": "item", "max_length": 3},
    "page": {"buckets": 7},
    "words": {"buckets": 5},
    "price": {"kind": "bucketed", "buckets": 4},
    "stars": "category",
    "city by price": {"kind": "cross", "columns": ["city", "price", "device"]},
    "position": {"serving_value": 0},
    "device": {"serving_value": "phone"},
}


def test_training_and_serving_see_the_same_features(executor):
    new = every_kind(40, 1)
    with prepare(every_kind(200, 0), label=(), features=EVERY_KIND) as data:
        bulk = everything(data.encode(new)).features
        assert DataSpec.from_json(json.loads(json.dumps(data.spec.to_json()))) == data.spec
    assert data.features.row_range("history") == data.features.row_range("item")
    for rows in new, pa.Table.from_pylist(new):
        results = served(data.features, rows)
        assert results.keys() == bulk.keys()
        for name, array in bulk.items():
            assert array.dtype == results[name].dtype
            np.testing.assert_allclose(results[name], array, atol=1e-7, err_msg=name)
    assert served(data.features, new[3])["ids"].tolist() == bulk["ids"][3:4].tolist()
    assert served(data.features, [])["ids"].shape == (0, 7)
    for name, column in zip(data.features.id_names, bulk["ids"].T):
        assert set(column.tolist()) <= set(data.features.row_range(name))


def test_a_sequence_keeps_its_latest_items():
    features = fitted({"h": ["0 1 2", "2 1 0"]}, features={"h": {"kind": "sequence", "max_length": 2}})
    results = served(features, [{"h": [0, 1, 2]}, {"h": None}, {"h": "9 0"}])
    assert results["lists:h:lengths"].tolist() == [2, 0, 2]
    assert results["lists:h:values"].tolist() == [2, 3, 0, 1]


def test_a_train_only_feature_is_fixed_outside_training():
    columns = {"x": [1, 2, 3, 4], "position": [0, 1, 0, 1]}
    settings = {"position": {"kind": "category", "serving_value": 0}}
    with prepare(columns, valid={"x": [1, 2]}, label=(), features=settings) as data:
        assert everything(data.train).features["ids"].ravel().tolist() == [1, 2, 1, 2]
        assert everything(data.valid).features["ids"].ravel().tolist() == [1, 1]
    assert [leaf.column for leaf in data.spec.inputs] == ["x"]


def test_a_column_with_too_many_values_is_hashed():
    features = fitted({"few": list("abc") * 10, "many": [f"v{i}" for i in range(30)]}, max_vocabulary=8)
    assert [feature.buckets for feature in features.spec.features] == [None, 8]
    assert served(features, {"few": "a", "many": "foo"})["ids"].tolist() == [[1, 4 + 1 + 4138058784 % 8]]


def test_column_names_are_only_names(executor):
    names = [
        "lengths",
        "targets",
        "a:b",
        "a%3Ab",
        "a/b",
        'x"; DROP TABLE t; --',
        "it's",
        "a.b c",
        "ONE",
        "values",
    ]
    rows = [{name: [i % 2, 5] if n % 2 else f"v{i % 2}" for n, name in enumerate(names)} for i in range(4)]
    with prepare(rows, label=(), valid_share=0) as data:
        bulk = next(data.train.batches(2, start=1)).features
    assert sorted(feature.name for feature in data.spec.features) == sorted(names)
    results = served(data.features, rows[2:])
    assert {name: x.tolist() for name, x in bulk.items()} == {name: x.tolist() for name, x in results.items()}


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("paid", ["1", "2", "3"], "number"),
        ("campaign", [1, 2, 3], "number"),
        ("movieId", [1, 2, 3], "category"),
        ("USER_ID", ["1", "2", "3.0"], "category"),
        ("area", ["01234", "55555", "00001"], "category"),
        ("x", [2**53, 1, 2], "category"),
        ("x", ["1e20", "2", "?"], "number"),
        ("x", ["21", "26", "50plus", "below21", "21", "31"], "category"),
        ("x", ["28808903"] * 50 + ["3580aa21", "12e34567"], "category"),
        ("x", ["Coffee House", "Carry out, take away", "Bar"], "category"),
        ("x", ["1,5", "2,25", "3"], "number"),
        ("x", ["1,5,7", "2", "3,4,4"], "list"),
        ("x", ["a|b", "c", ""], "list"),
        ("x", ["['a', 'b,c']", "[]", "['a']"], "list"),
        ("x", ["3:0.5 4:1", "7:2 8:1", ""], "weighted_list"),
        ("x", ["12:30", "13:45", "14:00"], "category"),
        ("x", ["[0.5 1. ]", "[2.  3.5]"], "vector"),
    ],
)
def test_inferred_kinds(name, cells, kind):
    assert kinds({name: cells}) == {name: kind}


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"x": "catgory"}, "Did you mean 'category'"),
        ({"x": {"kind": "category", "bucket": 3}}, "Did you mean 'buckets'"),
        ({"x": {"width": 0}}, "width is 0"),
        ({"x": {"max_length": 3}}, "is a number, which has no max_length"),
        ({"x": {"boundaries": [2, 1]}}, "ascending"),
        ({"x": {"serving_value": "top"}}, "serving_value 'top' is not a number"),
        ({"xc": {"kind": "cross", "columns": ["x", "c"]}}, "'x' is a number"),
        ({"c": {"table": "x"}}, "Table 'x' is shared, but 'x' is a number"),
        ({"z": "number"}, "has no column 'z'"),
        ({"c": "number"}, "row 1, column 'c': 'a' is not a number"),
    ],
)
def test_a_wrong_override_is_explained(features, message):
    with pytest.raises((ModelError, DataError), match=message):
        fitted({"x": [1, 2], "c": ["a", "b"]}, features=features)


def test_scoring_matches_columns_by_name_and_explains_faults():
    converter = RowConverter(fitted({"a_b": [1.0], "ab": [2.0], "v": [[0.5, 1]]}).spec)
    assert [x.tolist() for x in converter.convert({"ab": "4", "V": None, "A B": 3, "more": {}})[:2]] == [
        [3],
        [4],
    ]
    for row, message in [
        ({"ab": 1, "v": None}, "has no column 'a_b'"),
        ({"a_b": 1, "ab": "x", "v": None}, "row 1, column 'ab': 'x' is not a number"),
        ({"a_b": np.inf, "ab": 1, "v": None}, "column 'a_b': inf is infinite"),
        ({"a_b": 1, "ab": 1, "v": [1]}, r"column 'v': \[1\] must have 2 numbers"),
    ]:
        for rows in row, pa.Table.from_pylist([row]):
            with pytest.raises(DataError, match=message):
                converter.convert(rows)


def test_scoring_dicts_needs_no_arrow():
    spec = fitted(every_kind(50, 0), features=EVERY_KIND).spec.to_json()
    code = f"""
import sys
import layermodel.layers
from layermodel.data import DataSpec, RowConverter
RowConverter(DataSpec.from_json({spec!r})).convert({every_kind(2, 1)!r})
assert "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-X", "utf8", "-"], input=code.encode(), check=True)


def test_a_damaged_spec_is_refused():
    stored = fitted({"x": [1]}).spec.to_json()
    for damage in {"features": [{"name": "x", "kind": "new"}]}, {"labels": 3}, {"other": 1}:
        with pytest.raises(FormatError, match="damaged"):
            DataSpec.from_json(stored | damage)


def test_the_share_of_unknown_values():
    features = fitted({"c": ["a", "a", "b"], "tags": ["x|y", "x", ""]})
    counter = UnknownCounter(features.spec, features.tensors())
    counter.add(
        next(open_source({"c": ["a", "b", "z", "a", None], "tags": ["x|y|z", "x", "x", "", ""]}).chunks())
    )
    assert counter.shares() == {"c": 0.5, "tags": 0.4}


def test_rows_carry_over_by_value():
    old = fitted({"c": list("aabbdd"), "h": list("xyzxyz")}, features={"h": {"buckets": 2}})
    new = fitted({"added": list("kkkkkk"), "c": list("bbccaa"), "h": list("xyzxyz")}, like=old.spec)
    old_rows, new_rows = matching_rows(old.spec, old.tensors(), new)
    assert dict(zip(new_rows.tolist(), old_rows.tolist())) == {2: 0, 3: 1, 4: 2, 6: 4, 7: 5, 8: 6}
    with pytest.raises(ModelError, match="'h' had buckets = 2 and now has 3"):
        matching_rows(old.spec, old.tensors(), fitted({"h": ["x"]}, features={"h": {"buckets": 3}}))
