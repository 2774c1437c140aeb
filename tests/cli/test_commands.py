import csv
import errno
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from layermodel import Ranker
from layermodel.cli import main
from layermodel.serving import saved_model
from layermodel.training import metrics

TRAIN = ["train", "rows.csv", "--label", "y", "--config", "small.toml"]


def write_rows(path, rows=300, labels=("0", "1"), seed=0):
    random = np.random.default_rng(seed)
    x, shop = random.normal(size=rows).round(3), random.integers(4, size=rows)
    y = (random.random(rows) < 1 / (1 + np.exp(-(2 * x + shop - 1.5)))).astype(int)
    lines = [f"{a},s{b},{labels[c]}" for a, b, c in zip(x, shop, y)]
    Path(path).write_text("\n".join(["x,shop,y", *lines, ""]))
    return y


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_rows("rows.csv")
    Path("small.toml").write_text("epochs = 2\n[options]\nmembers = 1\nhidden = [8]\n")

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        said = capsys.readouterr()
        assert exit.value.code == status, said.err
        return said

    return run


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_train_evaluate_predict(run):
    labels = write_rows("test.csv", seed=1)
    trained = run(*TRAIN, "--valid", "test.csv", "--out", "model")
    assert "category" in trained.err and "examples/s" in trained.err and trained.out.startswith("log_loss")
    found = json.loads(run("evaluate", "model", "test.csv", "--json").out)
    assert found["auc"] > 0.8 and found["rows"] == 300 and found["unknown"] == {"shop": 0}
    header, *rows = csv.reader(io.StringIO(run("predict", "model", "test.csv", "--keep", "SHOP,y").out))
    assert header == ["shop", "y", "score"] and [int(row[1]) for row in rows] == labels.tolist()
    assert metrics.log_loss(labels, [float(row[2]) for row in rows]) == approx(found["log_loss"], abs=1e-6)
    Path("new.csv").write_text('shop,x\n"new, ""shop""",1\ns1,\n')
    assert run("predict", "model", "new.csv", "--keep", "shop", "--out", "scores.csv").out == ""
    assert Path("scores.csv").read_text().splitlines()[1].startswith('"new, ""shop""",0.')
    Path("new.csv").write_text("shop,x,y\nnew,1,1\ns1,2,1\n")
    shown = run("evaluate", "model", "new.csv").out
    assert "shop 50.00%" in shown and "one class only" in shown
    assert json.loads(run("evaluate", "model", "new.csv", "--json").out)["auc"] is None
    Path("new.csv").write_text("shop,x\n")
    assert run("predict", "model", "new.csv").out == "score\n"


def test_labels_in_common_spellings_give_one_model(run):
    scores = set()
    for labels, *more in [
        (("0", "1"),),
        (("-1", "1"),),
        (("No", "Yes"),),
        (("false", "true"),),
        (("a", "b"), "--positive", "b"),
    ]:
        write_rows("rows.csv", labels=labels)
        assert run(*TRAIN, *more, "--out", "model", "--quiet").err == ""
        scores.add(run("predict", "model", "rows.csv").out)
    assert len(scores) == 1
    assert "--positive" in run(*TRAIN, "--out", "model", status=2).err
    write_rows("other.csv", labels=("a", "c"))
    assert "never saw" in run("evaluate", "model", "other.csv", status=2).err


def test_an_ordinary_file_gives_the_model_of_a_clean_one(run):
    run(*TRAIN, "--out", "clean")
    cells = [line.split(",") for line in Path("rows.csv").read_text().splitlines()]
    lines = ["Y; Shop ;X", *(f"{y}; {shop} ;{x.replace('.', ',')}" for x, shop, y in cells[1:]), ""]
    Path("rows.csv.gz").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-8-sig")))
    run("train", "rows.csv.gz", *TRAIN[2:], "--out", "ordinary")
    for model, rows in ("clean", "rows.csv.gz"), ("ordinary", "rows.csv"):
        assert Ranker.load(model).predict(rows) == approx(Ranker.load("clean").predict("rows.csv"))


def test_libsvm_needs_no_label_and_brings_its_groups(run):
    x = np.random.default_rng(0).random(300)
    Path("rows.txt").write_text(
        "".join(f"{int(4 * v)} qid:{i // 10} 1:{v:.3f} 3:1\n" for i, v in enumerate(x))
    )
    run("train", "rows.txt", "--loss", "lambdarank", "--config", "small.toml", "--out", "model")
    assert json.loads(run("evaluate", "model", "rows.txt", "--json").out)["ndcg@10"] > 0.95


def test_classes_and_joins_name_their_columns(run):
    Path("shops.csv").write_text("shop,city\ns0,a\ns1,a\ns2,b\ns3,c\n")
    join = ["--join", "shops.csv:shop"]
    run("train", "rows.csv", *join, "--label", "city", "--loss", "multiclass", *TRAIN[4:], "--out", "classes")
    assert run("predict", "classes", "rows.csv").out.startswith("a,b,c\n")
    run(*TRAIN, *join, "--out", "model")
    assert "--join FILE:shop" in run("predict", "model", "rows.csv", status=2).err
    assert len(run("predict", "model", "rows.csv", *join).out.splitlines()) == 301


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        (["--label", "why"], "", "why"),
        (["--drop", "shops"], "", "Did you mean 'shop'"),
        (["--drop", "x,shop"], "", "feature"),
        (["--model", "dcnn"], "", "Did you mean 'dcn'"),
        (["--epochs", "0"], "", "epochs is 0"),
        (["--valid", "absent.csv"], "", "absent.csv"),
        (["--init-from", "absent"], "", "absent does not exist"),
        (["--config", "absent.toml"], "", "absent.toml: No such file"),
        (["--join", "rows.csv"], "", "items.csv:item_id"),
        (["--precision", "half"], "", "float32, bfloat16"),
        (["--out", "rows.csv"], "", "is a file"),
        (["--out", "."], "", "rows.csv"),
        (["--out", "rows.csv/model"], "", "cannot be made"),
        ([], "epochs = ", "no TOML"),
        ([], "lr = 0.1", "no setting 'lr'"),
        ([], "self = 1", "no setting 'self'"),
        ([], "options = 3", "options is 3"),
        ([], "model = 3", "no model 3"),
        ([], "tensorboard = 'model/logs'", "outside it"),
        ([], "[features]\nx = 'numbr'", "numbr"),
        ([], "[features]\nx = 3", "'x'"),
    ],
)
def test_a_mistake_is_one_message_before_training(run, arguments, config, message):
    Path("small.toml").write_text(config)
    before = files_in(".")
    said = run(*TRAIN, "--out", "model", *arguments, status=2)
    assert message in said.err and said.err.count("\n") == 1 and said.err.startswith("Error: ")
    assert said.out == "" and files_in(".") == before


def test_nothing_is_lost(run, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run(*TRAIN, "--out", "model")
    model, rows = files_in("model"), Path("rows.csv").read_bytes()
    for out in ("rows.csv", "model/scores.csv"):
        assert "another file" in run("predict", "model", "r*.csv", "--out", out, status=2).err
    with monkeypatch.context() as patch:
        patch.setattr(saved_model.checking, "require_same", full_disk)
        assert "--resume" in run(*TRAIN, "--out", "model", "--seed", "1", status=2).err
    assert files_in("model") == model and Path("rows.csv").read_bytes() == rows
    assert "epoch  " not in run(*TRAIN, "--out", "model", "--seed", "1", "--resume").err
    assert files_in("model") != model
    Path("model/notes.txt").write_text("mine")
    assert "notes.txt" in run(*TRAIN, "--out", "model", status=2).err


def test_profiles_go_to_standard_error(run, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "compiled")
    assert "member_0" in run(*TRAIN, "--out", "model", "--quiet", "--profile").err
    said = run("predict", "model", "rows.csv", "--profile")
    assert "member_0" in said.err and said.out == run("predict", "model", "rows.csv").out


def test_daily_retraining_in_place(run):
    run(*TRAIN, "--out", "model")
    write_rows("rows.csv", seed=2)
    said = run(*TRAIN, "--out", "model", "--init-from", "model").err
    assert "rows kept" in said and "start afresh" not in said


def test_the_demo_nears_its_ceiling(run, monkeypatch):
    monkeypatch.delenv("LAYERMODEL_EXECUTOR")
    lines = run("demo", "--rows", "3000", "--out", "model").out.splitlines()
    auc, ceiling = (float(word.rstrip(";")) for word in lines[0].split() if word.startswith("0."))
    assert 0.62 < auc < ceiling < 0.9 and len(lines) == 9 and Path("model/report.html").exists()
