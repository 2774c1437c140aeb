"""`layermodel export`, `inspect` and `convert`."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from layermodel import Predictor, Ranker
from layermodel.cli import main
from tests.interop.test_caffe2 import FIXTURES, OUTPUT, check, recorded
from tests.serving.models import SHOP_FEATURES, onnx_feed, shop_rows

ROWS = shop_rows(200, seed=1, novel=True)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYERMODEL_EXECUTOR", "array")
        ranker = Ranker("deepfm", label="click", drop="session", features=SHOP_FEATURES, epochs=2)
        ranker.fit(shop_rows(300)).save(folder / "model")
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return folder


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_export_to_onnx(run, home):
    assert "differ by at most" in run("export", home / "model", "--onnx", "model.onnx")
    (scores,) = onnxruntime.InferenceSession("model.onnx").run(["score"], onnx_feed(ROWS))
    np.testing.assert_allclose(scores, Predictor.load(home / "model").predict(ROWS)["score"], atol=1e-5)


def test_quantising_reports_the_size_and_the_metrics(run, home):
    outputs = "--out", "small", "--onnx", "small.onnx"
    printed = run("export", home / "model", *outputs, "--quantize", "int8", "--data", home / "rows.jsonl")
    assert float(re.search(r"([\d.]+) times smaller", printed)[1]) > 2
    before, after = map(float, re.search(r"auc: ([\d.]+) -> ([\d.]+)", printed).groups())
    assert before == pytest.approx(Ranker.load(home / "model").evaluate(ROWS)["auc"], abs=1e-6)
    assert after == pytest.approx(Ranker.load("small").evaluate(ROWS)["auc"], abs=1e-6)
    (scores,) = onnxruntime.InferenceSession("small.onnx").run(["score"], onnx_feed(ROWS))
    np.testing.assert_allclose(scores, Predictor.load("small").predict(ROWS)["score"], atol=1e-5)


def test_the_rows_of_an_export_are_joined_as_in_training(run, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    Path("rows.csv").write_text("item,click\n" + "".join(f"{n % 5},{n % 2}\n" for n in range(100)))
    Path("items.csv").write_text("item,colour\n" + "".join(f"{n},c{n % 2}\n" for n in range(5)))
    join = "--join", "items.csv:item"
    run("train", "rows.csv", "--label", "click", "--model", "fm", "--epochs", 1, "--out", "model", *join)
    export = "export", "model", "--quantize", "int8", "--out", "small", "--data", "rows.csv"
    assert "join that table again (--join FILE:item)" in run(*export, status=2)
    assert "auc: " in run(*export, *join)


def test_inspect(run, home):
    printed = run("inspect", home / "model")
    assert re.search(r"history:values +string \[items\] +sequence", printed) and "VocabularyLookup" in printed
    facts = json.loads(run("inspect", home / "model", "--json"))
    assert {x["name"] for x in facts["inputs"]} == set(onnx_feed(ROWS))
    assert facts["metadata"]["model"] == "deepfm"
    assert "Caffe2 minidb" in run("inspect", FIXTURES / "dlrm/model.minidb")


def test_a_caffe2_model_goes_to_every_format(run):
    folder = FIXTURES / "wide_deep"
    (sample, _), _, (inputs, expected) = recorded(folder)
    np.savez("batch.npz", **sample)
    run("convert", folder, "--out", "converted")
    check(Predictor.load("converted"), folder)
    assert "--data" in run("export", "converted", "--onnx", "model.onnx", status=2)
    run("export", "converted", "--onnx", "model.onnx", "--caffe2", "pair", "--data", "batch.npz")
    (scores,) = onnxruntime.InferenceSession("model.onnx").run([OUTPUT], inputs)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    run("convert", "pair", "--out", "again", "--data", "batch.npz")
    check(Predictor.load("again"), folder)


def test_mistakes_are_one_message(run, home):
    Path("notes.txt").write_text("text")
    Path("batch.npz").write_text("text")
    model = home / "model"
    for arguments, message in [
        (["export", model], "Say what to write"),
        (["export", model, "--onnx", "."], "no ordinary file"),
        (["export", model, "--onnx", model / "net.pb"], "replace the model itself"),
        (["export", model, "--onnx", "x", "--quantize", "int3"], "int8, int4, float16"),
        (["export", model, "--out", model, "--quantize", "int8"], "replace the model itself"),
        (["export", model, "--onnx", "x", "--data", "batch.npz"], "no .npz file"),
        (["inspect", "absent"], "does not exist"),
        (["inspect", "notes.txt"], "no model that layermodel reads"),
        (["convert", FIXTURES / "dlrm", "--out", "."], "notes.txt"),
    ]:
        assert message in run(*arguments, status=2)
    assert sorted(path.name for path in Path().iterdir()) == ["batch.npz", "notes.txt"]
