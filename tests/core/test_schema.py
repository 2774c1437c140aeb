import copy
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layermodel import core, schema, workspace
from layermodel.errors import ArgumentError, DataError, FormatError, ModelError
from layermodel.schema import FeatureSpec, List, Map, Metadata, Scalar, Struct

NAMES = st.text("ab/é _", min_size=1, max_size=3)
SPECS = st.builds(
    FeatureSpec,
    feature_type=st.none() | NAMES,
    feature_names=st.none() | st.lists(NAMES, max_size=2),
    desired_hash_size=st.none() | st.integers(1),
    feature_ids=st.none() | st.lists(st.integers(), max_size=2),
    feature_is_request_only=st.none() | st.booleans(),
    feature_to_index=st.none() | st.dictionaries(st.integers() | NAMES, st.integers(), max_size=2),
)
METADATA = st.none() | st.builds(
    Metadata, st.none(), st.none() | st.floats(allow_nan=False), st.none() | SPECS
)
TYPES = st.tuples(st.sampled_from([np.float32, np.int64, bool, str]), st.sampled_from([(), (1,), (2, 3)]))
SCALARS = st.builds(Scalar, TYPES, st.none(), METADATA) | st.builds(
    Scalar, st.just(np.int64), st.none(), st.integers(1, 2**62).map(Metadata)
)


def structs(children):
    return st.dictionaries(NAMES, children, min_size=1, max_size=3).map(lambda d: Struct(*d.items()))


FIELDS = st.recursive(
    SCALARS,
    lambda children: st.one_of(
        structs(children),
        children.map(List),
        children.map(schema.ListWithEvicted),
        st.tuples(SCALARS, children).map(lambda pair: Map(*pair)),
    ),
    max_leaves=6,
)


def example():
    return Struct(
        ("dense", (np.float32, 2)),
        ("user:ids", List(np.int64)),
        ("user:scored", Map(np.int64, np.float32)),
        ("text", str),
    )


@given(FIELDS)
def test_a_record_survives_json(field):
    record = schema.NewRecord(core.Net("net"), field)
    back = schema.from_dict(json.loads(json.dumps(schema.to_dict(record), allow_nan=False)))
    assert back == field and repr(back) == repr(record)


@given(FIELDS)
def test_a_tree_is_rebuilt_from_its_columns(field):
    back = schema.from_column_list(field.field_names(), field.field_types(), None, field.field_metadata())
    assert back == field == copy.deepcopy(field) and repr(back) == repr(field)


@given(FIELDS, st.integers(0, 2))
def test_arrays_survive_the_workspace_and_constant_nets(field, rows):
    values = [
        np.full((rows, *t.shape), "é" if t.base == np.dtype(object) else 1, t.base)
        for t in field.field_types()
    ]
    arrays, net = schema.from_blob_list(field, values), core.Net("net")
    fed, constant = schema.NewRecord(net, field), schema.ConstRecord(net, arrays)
    empty = schema.InitEmptyRecord(net, field)
    schema.FeedRecord(fed, arrays)
    workspace.RunNetOnce(net)
    for record, count in ((fed, rows), (constant, rows), (empty, 0)):
        fetched = schema.FetchRecord(record, throw_on_type_mismatch=True)
        assert fetched == field
        assert [a.tolist() for a in fetched.field_blobs()] == [a[:count].tolist() for a in values]


@given(structs(FIELDS), structs(FIELDS))
def test_subtracting_undoes_adding(a, b):
    a, b = Struct(("shared:a", a)), Struct(("shared:b", b))
    both = a + b
    assert both - b == a and len(both - both) == 0 and schema.is_schema_subset(b, both)
    assert both.field_names()[both.shared.b.slice()] == b.field_names()
    assert [leaf.id() for leaf in both.all_scalars()] == list(range(len(both.field_names())))


def test_paths_and_access():
    with core.NameScope("in"):
        record = schema.NewRecord(core.Net("net"), example())
    assert record.field_names() == [
        "dense",
        "user:ids:lengths",
        "user:ids:values",
        "user:scored:lengths",
        "user:scored:values:keys",
        "user:scored:values:values",
        "text",
    ]
    ids, scored = record.user
    assert ids.items is ids.value is ids["values"] is record["user:ids:values"]
    assert (ids.lengths(), ids.lengths.dtype) == ("in/user:ids:lengths", np.int32)
    assert (scored.keys(), scored.values()) == ("in/user:scored:values:keys", "in/user:scored:values:values")
    assert record[-1] is record.text and record.text.dtype == np.dtype(object)
    assert record[[0, "user:ids"]].field_names() == record.field_names()[:3]
    assert "user:ids" in record and "dense:x" not in record and record.get("absent", 1) == 1
    assert schema.NewRecord(core.Net("net"), Scalar(bool))() == "unnamed_scalar"


def test_containers_copy_their_children_but_hand_out_their_own():
    item = Scalar(np.int64)
    record = Struct(("a", List(item)), ("b", List(item)))
    record["a"].items.set_metadata(Metadata(categorical_limit=5))
    assert record.field_metadata() == [None, Metadata(5), None, None] and item.metadata is None
    assert record.a != record.b and schema.equal_schemas(record.a, record.b)


def test_a_scalar_converts_values_to_its_type():
    assert Scalar(np.float32, 1)().tolist() == [1.0]
    assert Scalar((np.float32, 3), [])().shape == (0, 3)
    assert Scalar(np.int32, np.ones((5, 2))).dtype == np.dtype((np.int32, (2,)))
    assert Scalar((np.float32, 1)).dtype.shape == (1,) and Scalar().dtype == np.void


def test_feeding_lists_uses_the_fields_types():
    record = schema.NewRecord(core.Net("net"), Struct(("ids", List(np.int64)), ("x", (np.float32, 1))))
    schema.FeedRecord(record, [[0], [], [[1]]])
    assert [a.dtype for a in workspace.FetchBlobs(record.field_blobs())] == [np.int32, np.int64, np.float32]


def test_f32_conversions_and_comparisons():
    expected = Struct(("a", np.int32), ("b", (np.float32, (2,))))
    assert schema.from_dtype(np.dtype([("a", np.int32), ("b", np.float32, (2,))])) == expected
    assert schema.as_record([("a", np.int32), ("b", (np.float32, (2,)))]) == expected
    assert schema.as_record({"a": np.int32, "b": (np.float32, 2)}) == expected
    assert schema.as_record([np.int32, bool]) == schema.Tuple(np.int32, bool)
    assert expected.__eq__(None) is False
    with pytest.raises(IndexError):
        expected[99]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: Struct(("lengths", bool)), ModelError, "cannot be named 'lengths'"),
        (lambda: Struct(("a:", bool)), ModelError, "cannot be named ''"),
        (lambda: Struct(("a", bool), ("a", bool)), ModelError, "two fields named 'a'"),
        (lambda: Struct("a", bool), ArgumentError, "pairs"),
        (lambda: example() + example(), ArgumentError, "two fields named"),
        (lambda: example() - Struct(("user", bool)), ArgumentError, "'user' is a Struct"),
        (lambda: setattr(example(), "x", 1), ArgumentError, "cannot be changed"),
        (lambda: example().dens, AttributeError, "Did you mean 'dense'"),
        (lambda: example()["user:id"], KeyError, "no field 'user:id'"),
        (lambda: example().user.ids.items(), ModelError, "'user:ids:values' has a type but no blob"),
        (lambda: Scalar(np.float32, "name"), ModelError, "BlobReference"),
        (lambda: Scalar((np.void, (2,))), ArgumentError, "needs an element type"),
        (lambda: Scalar((np.float32, (-1,))), ArgumentError, "no column type"),
        (lambda: Scalar((np.int64, ("f8", ()))), ArgumentError, "no column type"),
        (lambda: Scalar([("a", np.int32)]), ArgumentError, "from_dtype"),
        (lambda: Scalar(np.float32, metadata=Metadata(5)), ModelError, "integer field"),
        (lambda: Scalar(np.int32, [2**40]), DataError, "cannot hold 1099511627776"),
        (lambda: Scalar(np.int64, [1.5]), DataError, "cannot hold 1.5"),
        (lambda: schema.from_blob_list(Scalar(np.int64), [np.int32([1])], True), DataError, "holds int32"),
        (lambda: schema.from_blob_list(example(), []), DataError, "0 values"),
        (lambda: schema.from_column_list(["a", "a:b"]), ModelError, "start of another"),
        (lambda: schema.schema_check(np.int32, Scalar(bool)), ModelError, "has changed"),
        (lambda: schema.InitEmptyRecord(core.Net("n"), schema.RawTuple(1), True), ArgumentError, "no type"),
    ],
)
def test_refusals(action, error, message):
    with pytest.raises(error, match=message):
        action()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | NAMES,
    lambda items: st.lists(items, max_size=2) | st.dictionaries(NAMES, items, max_size=2),
    max_leaves=3,
)


def slots(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from slots(value)


@given(JSON)
def test_damage_anywhere_gives_a_valid_tree_or_a_format_error(junk):
    spec = FeatureSpec("ID", ["a"], [1], True, 8, {1: 0})
    stored = schema.to_dict(
        Struct(("a", schema.ListWithEvicted(Scalar((np.int64, 2), None, Metadata(3, 1.5, spec)))))
    )
    for holder, key in list(slots(stored)):
        holder[key], good = junk, holder[key]
        try:
            assert schema.to_dict(schema.from_dict(stored))["kind"] == "struct"
        except FormatError as error:
            assert "damaged" in str(error)
        holder[key] = good


@pytest.mark.parametrize(
    "data", [None, [], {"kind": "tree"}, {"kind": "scalar", "dtype": "O,O", "shape": []}, {"kind": "struct"}]
)
def test_what_is_no_stored_schema_is_refused(data):
    with pytest.raises(FormatError):
        schema.from_dict(data)
