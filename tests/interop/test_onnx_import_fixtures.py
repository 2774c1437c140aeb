"""Models as PyTorch's two exporters write them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from layermodel import Predictor, Ranker, workspace
from layermodel.cli.app import main
from layermodel.errors import DataError
from layermodel.interop import onnx
from tests.interop.onnx_import_models import FIXTURE_NAMES, assert_close, fixture, parsed, recorded

BAGS = Path(__file__).with_name("onnx_import_bags")  # by the dynamo exporter: 50 rows of 4, in `e.weight`
IDS, BOUNDS = np.array([7, 3, 49, 3, 0, 12]), np.array([0, 2, 2, 5, 6])


def check(predictor, name):
    for number in (0, 1):
        feed, expected = recorded(name, number)
        outputs = predictor.run(feed)
        assert predictor.input_names == list(feed) and outputs.names == list(expected)
        assert_close(outputs, list(expected.values()))


def operators(predictor):
    return {op.type for op in predictor.model.net.op}


@pytest.fixture
def command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        said = capsys.readouterr()
        assert exit.value.code == 0, said.err
        return said.out

    return run


def test_all_fixtures_are_found():
    assert len(FIXTURE_NAMES) == 13


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_recorded_outputs(name, executor):
    check(onnx.load(fixture(name)), name)


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_as_nets_and_as_a_saved_model(name, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    init_net, predict_net = onnx.to_nets(fixture(name))
    check(Predictor(init_net, predict_net), name)
    workspace.RunNetOnce(init_net)
    Predictor.from_net(predict_net).save(tmp_path / "model")
    check(Predictor.load(tmp_path / "model"), name)


@pytest.mark.parametrize("name", ["dcn_v2", "deepfm", "dlrm", "dlrm_dynamo", "small_cnn"])
def test_exported_again_and_imported_again(name, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    onnx.export(onnx.load(fixture(name)), tmp_path / "again.onnx", recorded(name, 0)[0])
    again = onnx.load(tmp_path / "again.onnx")
    check(again, name)
    assert len(again.program._variants) == 1


@pytest.mark.parametrize("name", ["dcn_v2", "deepfm", "dlrm", "dlrm_dynamo", "small_cnn"])
def test_one_compiled_plan_serves_every_batch_size(name, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "compiled")
    predictor = onnx.load(fixture(name))
    feeds = [[recorded(name, number)[0][key] for key in predictor.program.inputs] for number in (0, 1)]
    first, second = map(predictor.program.executable_for, feeds)
    assert first is second and first.array_nodes == []


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_every_inferred_shape_is_the_real_one(name, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    facts, (feed, _) = onnx.describe(fixture(name)), recorded(name, 1)
    known = {
        n: m for x in facts["inputs"] for n, m in zip(x["shape"], feed[x["name"]].shape) if type(n) is str
    }
    values = onnx.load(fixture(name), outputs=[x["name"] for x in facts["values"]]).run(feed)
    for entry, array in zip(facts["values"], values, strict=True):
        shape = [eval(str(size), known) for size in entry["shape"]]
        assert (entry["dtype"], shape) == (array.dtype.name, list(array.shape)), entry["name"]


def test_a_converted_model_runs_without_the_importer(command, tmp_path):
    command("convert", fixture("scripted_if"), "--out", tmp_path / "model")
    script = (
        "import sys, numpy as np, layermodel\n"
        "feed = [np.ones((2, 6), np.float32), np.ones(2, np.float32)]\n"
        "print(layermodel.Predictor.load(sys.argv[1]).run(feed)[0].shape, 'onnx' in sys.modules,\n"
        "      'layermodel.interop' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True)
    assert output.strip() == "(2, 2) False False"


def test_inspect_shows_shapes_and_what_is_unsupported(command, tmp_path):
    path = tmp_path / "no_suffix"
    path.write_bytes(
        parsed("(float[n, 2, 2] x) => (float[n] y) { d = Det(x) y = Relu(d) }").SerializeToString()
    )
    facts = json.loads(command("inspect", path, "--json"))
    assert facts["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["n", 2, 2]}]
    assert (facts["operators"], facts["unsupported"]) == ({"Det": 1, "Relu": 1}, {"Det": ["d"]})
    assert "float32 [batch, steps, 12]" in command("inspect", fixture("gru_ranker"))


def pooled(rows, pool):
    return np.stack([pool(bag, 0) if len(bag) else rows[0] * 0 for bag in np.split(rows, BOUNDS[1:-1])])


@pytest.mark.parametrize("name", ["dlrm", "dlrm_dynamo"])
def test_embedding_bags_become_fused_lookups(name):
    predictor = onnx.load(fixture(name))
    assert "SparseLengthsSum" in operators(predictor) and "Loop" not in operators(predictor)
    feed, _ = recorded(name, 1)
    for offsets, problem in [
        (feed["offsets_0"] + 1, "first offset must be 0"),
        (-feed["offsets_0"], "Lengths are"),
    ]:
        with pytest.raises(DataError, match=problem):
            predictor.run(feed | {"offsets_0": offsets})


@pytest.mark.parametrize(
    ("file", "lookup", "pool", "weights"),
    [
        ("sum", "SparseLengthsSum", np.sum, 1),
        ("mean_with_last_offset", "SparseLengthsMean", np.mean, 1),
        ("max", "SparseLengthsMax", np.max, 1),
        ("weighted", "SparseLengthsWeightedSum", np.sum, np.arange(6)),
        ("padding_3", "Loop", np.sum, IDS != 3),
    ],
)
def test_bags_of_the_dynamo_exporter(file, lookup, pool, weights):
    predictor, weights = onnx.load(BAGS / f"{file}.onnx"), np.full(6, weights, np.float32)
    feed = [IDS, BOUNDS if "last" in file else BOUNDS[:-1], weights][: len(predictor.input_names)]
    assert lookup in operators(predictor)
    assert_close(
        predictor.run(feed), [pooled(predictor.model.parameters["e.weight"][IDS] * weights[:, None], pool)]
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("mode", "last", "weighted", "opset"),
    [
        ("sum", True, True, 17),
        ("mean", False, False, 11),
        ("mean", True, False, 18),
        ("max", False, False, 13),
    ],
)
def test_bags_of_the_torchscript_exporter(mode, last, weighted, opset, tmp_path):
    import torch

    bag = torch.nn.EmbeddingBag(50, 4, mode=mode, include_last_offset=last)
    feed = [IDS, BOUNDS if last else BOUNDS[:-1], np.arange(6, dtype=np.float32)][: 2 + weighted]
    tensors, names = tuple(map(torch.from_numpy, feed)), ["ids", "offsets", "weights"][: len(feed)]
    options = {"input_names": names, "dynamic_axes": dict.fromkeys(names, [0]), "opset_version": opset}
    torch.onnx.export(bag, tensors, tmp_path / "bag.onnx", dynamo=False, **options)
    predictor = onnx.load(tmp_path / "bag.onnx")
    assert "Loop" not in operators(predictor)
    assert_close(predictor.run(feed), [bag(*tensors).detach().numpy()])


@pytest.mark.parametrize("model", ["default", "dlrm"])
def test_what_layermodel_exports_from_raw_columns_comes_back(model, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    random = np.random.default_rng(0)

    def rows(count):
        return [
            {
                "user": f" u{user}",
                "item": item,
                "price": user / 7,
                "tags": [f"t{tag}" for tag in range(item % 4)],
            }
            for user, item in random.integers(0, 20, (count, 2)).tolist()
        ]

    Ranker(model=model, epochs=1).fit(pa.Table.from_pylist(rows(200)), np.arange(200) % 2).save(
        tmp_path / "model"
    )
    original = Predictor.load(tmp_path / "model")
    onnx.export(original, tmp_path / "model.onnx")
    imported = onnx.load(tmp_path / "model.onnx")
    for count in (5, 40, 1):
        arrays = list(original.convert(rows(count)))
        assert_close(imported.run(arrays), original.run(arrays))
    assert len(imported.program._variants) == 1
