import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from layermodel import Predictor, core, instantiator, schema, workspace
from layermodel.errors import ArgumentError, DataError, FormatError, ModelError
from layermodel.serving import SavedModel
from layermodel.serving.leaves import in_batches
from tests.serving.models import IDS, arrays_of, eval_scores, hand_built, raw_rows, trained


@pytest.fixture
def predictor():
    return Predictor.from_net(trained()[1])


def test_scores_match_the_eval_net(executor):
    model, net = trained()
    predictor = Predictor.from_net(net)
    for count in (1, 2, 7, 0):
        rows = raw_rows(count, seed=9)
        arrays, expected = arrays_of(rows), eval_scores(model, rows)
        for outputs in (
            predictor.run(list(arrays.values())),
            predictor.run(tuple(arrays.values())),
            predictor.run(dict(reversed(arrays.items()))),
            predictor.predict(rows),
        ):
            np.testing.assert_allclose(outputs["score"], expected, atol=1e-6)


def test_outputs_are_indexed_by_position_field_and_blob():
    model, net = trained()
    outputs = Predictor.from_net(net).predict(raw_rows(3))
    assert outputs[0] is outputs["score"] is outputs[model.output_schema.score()] is outputs[np.int64(-1)]
    assert outputs.names == ["score"] == list(dict(pickle.loads(pickle.dumps(outputs)).items()))
    with pytest.raises(KeyError, match="Did you mean 'score'"):
        outputs["scores"]


def test_results_and_parameters_are_the_predictors_own(executor):
    model, net = trained()
    predictor, rows = Predictor.from_net(net), raw_rows(4)
    first = predictor.predict(rows)[0]
    before = first.copy()
    predictor.predict(raw_rows(4, seed=1))
    for name in predictor.model.parameters:
        workspace.current().view_blob(name)[...] = 0
    np.testing.assert_array_equal(first, before)
    np.testing.assert_array_equal(predictor.predict(rows)[0], before)


def test_threads_share_a_predictor(executor):
    predictor = Predictor.from_net(trained()[1])
    batches = [arrays_of(raw_rows(1 + i % 9, seed=i)) for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictor.run, batches * 5))
    for batch, outputs in zip(batches * 5, results):
        np.testing.assert_array_equal(outputs[0], predictor.run(batch)[0])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_used_predictor_works_after_fork(executor):
    predictor, batch = Predictor.from_net(trained()[1]), arrays_of(raw_rows(600))
    expected = predictor.run(batch)[0]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(predictor.run(batch)[0], expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_predictor_can_be_sent_to_another_process(predictor):
    rows = raw_rows(3)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(predictor)).predict(rows)[0], predictor.predict(rows)[0]
    )


def test_loading_and_running_import_no_heavy_library(predictor, tmp_path):
    predictor.save(tmp_path / "model")
    script = (
        "import sys; from layermodel import Predictor;"
        f"Predictor.load(sys.argv[1]).predict({raw_rows(2)!r});"
        "print(*{'duckdb', 'onnx', 'pandas', 'pyarrow', 'torch', 'layermodel.training'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True).strip()


def test_made_from_an_init_net_and_a_predict_net():
    model = hand_built()
    init_net = instantiator.generate_training_nets(model)[0]
    init_net.set_rand_seed(3)
    net, arrays = instantiator.generate_predict_net(model), arrays_of(raw_rows(5))
    predictors = [
        Predictor(init_net, net),
        Predictor(init_net.Proto(), net.Proto()),
        Predictor(init_net.Proto().SerializeToString(), net.Proto().SerializeToString()),
    ]
    assert workspace.Blobs() == []
    workspace.RunNetOnce(init_net)
    for predictor in predictors:
        assert predictor.input_names == list(arrays)
        np.testing.assert_allclose(predictor.run(arrays)[0], eval_scores(model, raw_rows(5)), atol=1e-6)
    with pytest.raises(FormatError, match="no NetDef"):
        Predictor(b"\xff\xff", net)
    with pytest.raises(ArgumentError, match="Predictor.load"):
        Predictor("folder", net)


def test_a_net_without_records_names_its_inputs():
    net = core.Net("plain")
    net.Relu(net.Add(["x", "shift"], "sum"), "y")
    workspace.FeedBlob("shift", np.float32([1]))
    assert Predictor.from_net(net).run([np.float32([-3, 1])])["y"].tolist() == [0, 2]
    workspace.FeedBlob("x", np.float32([5]))
    with pytest.raises(ModelError, match="no inputs"):
        Predictor.from_net(net)
    assert Predictor.from_net(net, inputs=["x"]).run({"x": np.float32([2])})[0].tolist() == [3]


def test_inputs_with_a_default_may_be_left_out(tmp_path):
    net = core.Net("optional")
    net.Mul(["x:0", "factor"], "y:0")
    replace(SavedModel.from_net(net), defaults={"factor": np.float32([2])}).save(tmp_path / "model")
    predictor, x = pickle.loads(pickle.dumps(Predictor.load(tmp_path / "model"))), np.float32([3])
    assert predictor.run([x])["y"] == predictor.run({"x": x, "label": x})["y:0"] == 6
    assert predictor.run({"x": x, "factor": x})[0] == 9
    with pytest.raises(DataError, match="Did you mean 'facter'"):
        predictor.run({"x": x, "facter": x})


def test_parameters_must_exist():
    with pytest.raises(ModelError, match="Run the init net first"):
        Predictor.from_net(instantiator.generate_predict_net(hand_built()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"history:values": np.int64([1, IDS])}, f"'history:values'.* id {IDS}"),
        ({"history:values": np.int64([-1, 2])}, "'history:values'.* id -1"),
        ({"history:values": np.float32([1, 2])}, "'history:values' must be int64"),
        ({"history:lengths": np.int32([3])}, "'history:lengths'.* adds up to 3"),
        ({"price": np.zeros((2, 2), np.float32)}, "'price'"),
        ({"price": np.zeros((1, 3), np.float32)}, "'price' must have the shape"),
    ],
)
def test_bad_arrays_are_refused_by_name(executor, change, message):
    predictor = Predictor.from_net(trained(steps=0)[1])
    good = arrays_of([raw_rows(1)[0] | {"history": [1, 2]}])
    expected = predictor.run(good)[0]
    with pytest.raises(DataError, match=message):
        predictor.run(good | change)
    np.testing.assert_array_equal(predictor.run(good)[0], expected)


def test_missing_arrays_are_named(predictor):
    arrays = arrays_of(raw_rows(2))
    with pytest.raises(DataError, match="takes 7 arrays, not 6"):
        predictor.run(list(arrays.values())[1:])
    arrays["prise"] = arrays.pop("price")
    with pytest.raises(DataError, match="'price' is missing. Did you mean 'prise'"):
        predictor.run(arrays)
    with pytest.raises(ArgumentError, match="use predict"):
        predictor.run(np.zeros((7, 2)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"history": [1.0]}, "'history' holds 1.0"),
        ({"history": 3}, r"'history' holds 3, but is a list"),
        ({"history": [2**63]}, "'history' does not fit int64"),
        ({"price": [1, None]}, "'price' holds None"),
        ({"price": [1, 2, 3]}, r"'price' holds \[1, 2, 3\]"),
    ],
)
def test_bad_raw_values_are_refused_by_name(predictor, change, message):
    with pytest.raises(DataError, match=message):
        predictor.predict(raw_rows(1)[0] | change)


def test_raw_rows_come_in_many_forms(predictor):
    import pyarrow as pa

    rows = raw_rows(4)
    expected = predictor.predict(rows)[0]
    as_structs = [row | {"tags": [{"keys": k, "values": v} for k, v in row["tags"].items()]} for row in rows]
    table = pa.Table.from_pylist(as_structs)
    for form in (as_structs, table, table.to_pandas()):
        np.testing.assert_array_equal(predictor.predict(form)[0], expected)
    np.testing.assert_allclose(predictor.predict(rows[2])[0], expected[2:3], atol=1e-6)
    with pytest.raises(DataError, match="Row 0 lacks the field 'history'"):
        predictor.predict({"price": [1, 2]})


def test_large_ids_stay_distinct():
    net = core.Net("ids")
    record = net.set_input_record(schema.Struct(("id", schema.Scalar(np.int64))))
    net.AddExternalOutput(net.Copy(record.id(), "same"))
    assert Predictor.from_net(net).predict([{"id": 2**53}, {"id": 2**53 + 1}])[0].tolist() == [
        2**53,
        2**53 + 1,
    ]


def test_batches_cut_lists_with_their_rows(predictor):
    rows = raw_rows(11)
    batches = list(in_batches(predictor.model.input_leaves, list(arrays_of(rows).values()), 4))
    assert len(batches) == 3
    for start, batch in zip((0, 4, 8), batches):
        for actual, expected in zip(batch, arrays_of(rows[start : start + 4]).values()):
            np.testing.assert_array_equal(actual, expected)


def test_large_outputs_are_the_callers_to_keep(executor):
    net = core.Net("double")
    x = net.set_input_record(schema.Scalar(np.float32))()
    net.AddExternalOutput(net.Add([x, x]))
    predictor = Predictor.from_net(net)
    outputs = [predictor.run([np.full(50_000, i, np.float32)])[0] for i in range(4)]
    assert [set(array.tolist()) for array in outputs] == [{0}, {2}, {4}, {6}]
