"""Imported models give what TensorFlow gave."""

import base64
import gzip
import json

import numpy as np
import pytest

from layermodel import Predictor
from layermodel.interop import tensorflow
from layermodel.interop.tensorflow.messages import GraphDef, SavedModel
from layermodel.interop.tensorflow.rules import RULES
from tests.interop.tensorflow.graphs import EXPORTS, FIXTURES, assert_gives, recorded

FOLDERS = {
    path.name: path for root in (FIXTURES, EXPORTS) for path in sorted(root.iterdir()) if path.is_dir()
}
OPERATORS = json.loads(gzip.decompress((EXPORTS / "operators.json.gz").read_bytes()))
EXECUTORS = ["array", pytest.param("compiled", marks=pytest.mark.slow)]


def model_in(folder):
    return folder / "model.pb" if (folder / "model.pb").exists() else folder / "saved_model"


def check(predictor, folder):
    for number in (0, 1):
        assert_gives(predictor, *recorded(folder, number))


@pytest.mark.parametrize("chosen", EXECUTORS)
@pytest.mark.parametrize("name", FOLDERS)
def test_model(name, chosen, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", chosen)
    folder = FOLDERS[name]
    check(tensorflow.load(model_in(folder), outputs=list(recorded(folder)[1])), folder)


@pytest.mark.parametrize("name", FOLDERS)
def test_model_has_its_outputs_by_default_and_keeps_them_when_saved(name, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    folder = FOLDERS[name]
    predictor = tensorflow.load(model_in(folder))
    inner = {"buckets:0"}  # nothing in the file sets it apart from other intermediate tensors
    assert set(predictor.output_names) == recorded(folder)[1].keys() - inner
    assert sorted(predictor.input_names) == sorted(recorded(folder, 1)[0])
    predictor.save(tmp_path / "model")
    inputs, expected = recorded(folder)
    assert_gives(Predictor.load(tmp_path / "model"), inputs, {n: expected[n] for n in predictor.output_names})


@pytest.mark.parametrize("name", ["deepfm", "dcn", "keras_attention", "keras_preprocessing", "wide_deep"])
def test_one_trace_serves_every_batch_size(name, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    predictor = tensorflow.load(model_in(FOLDERS[name]))
    batches = [[recorded(FOLDERS[name], n)[0][key] for key in predictor.input_names] for n in (0, 1)]
    assert predictor.program.executable_for(batches[0]) is predictor.program.executable_for(batches[1])


@pytest.mark.parametrize("path", ["saved_model", "saved_model/saved_model.pb"])
def test_saved_model_goes_by_its_signature(path):
    folder = FIXTURES / "saved_model_ranker"
    predictor = tensorflow.load(folder / path)
    assert (predictor.input_names, predictor.output_names) == (["dense", "ids"], ["prob"])
    for number in (0, 1):
        sides = [
            {name.removesuffix(":0"): x for name, x in side.items()} for side in recorded(folder, number)
        ]
        assert_gives(predictor, *sides)


def test_nets_run_like_any_others():
    folder = FIXTURES / "dcn"
    check(Predictor(*tensorflow.to_nets(folder / "model.pb")), folder)


@pytest.mark.parametrize("chosen", EXECUTORS)
@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name, chosen, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", chosen)
    (tmp_path / "graph.pb").write_bytes(base64.b64decode(OPERATORS[name]["graph"]))
    runs = OPERATORS[name]["runs"]
    predictor = tensorflow.load(tmp_path / "graph.pb", outputs=list(runs[0][1]))
    for run in runs:
        sides = [
            {n: np.array(x["items"], x["dtype"]).reshape(x["shape"]) for n, x in side.items()} for side in run
        ]
        assert_gives(predictor, *sides)


def test_every_rule_is_compared_with_tensorflow():
    graphs = [GraphDef.FromString(base64.b64decode(case["graph"])) for case in OPERATORS.values()]
    for folder in FOLDERS.values():
        graphs += [GraphDef.FromString(path.read_bytes()) for path in folder.glob("model.pb")]
        saved = [
            SavedModel.FromString(path.read_bytes()) for path in folder.glob("saved_model/saved_model.pb")
        ]
        graphs += [model.meta_graphs[0].graph_def for model in saved]
    bodies = [
        nodes for graph in graphs for nodes in (graph.node, *(f.node_def for f in graph.library.function))
    ]
    # Each of these shares its rule with an operator that is compared, or draws random numbers.
    twins = {"BiasAddV1", "CheckNumericsV2", "LookupTableFind", "LookupTableSize", "RandomStandardNormal"}
    twins |= {"Conv3DBackpropInputV2", "ResourceGatherNd"}
    assert set(RULES) - {node.op for nodes in bodies for node in nodes} == twins


@pytest.mark.parametrize("chosen", EXECUTORS)
@pytest.mark.parametrize("name", ["deepfm", "feature_columns", "keras_attention", "string_hash"])
def test_one_row_and_none(name, chosen, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", chosen)
    sides = recorded(FOLDERS[name], 1)
    predictor = tensorflow.load(model_in(FOLDERS[name]), outputs=sides[1])
    for rows in (1, 8, 0):
        assert_gives(predictor, *({key: x[:rows] for key, x in side.items()} for side in sides))


@pytest.mark.parametrize("chosen", EXECUTORS)
def test_a_sparse_input_without_items(chosen, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", chosen)
    inputs, expected = recorded(FOLDERS["wide_deep"])
    empty = {name: x[:0] if name.startswith("tags") else x[1:2] for name, x in inputs.items()}
    predictor = tensorflow.load(model_in(FOLDERS["wide_deep"]))
    for width in (0, 5):
        assert_gives(
            predictor, empty | {"tags/shape:0": np.array([1, width])}, {"prob:0": expected["prob:0"][1:2]}
        )
