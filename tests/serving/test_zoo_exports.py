"""A model trained on raw rows scores the same in its eval net, in a new process and in onnxruntime."""

import functools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from layermodel import Predictor, Trainer, instantiator, zoo
from layermodel.data import open_source, prepare
from layermodel.interop.onnx import export
from layermodel.runtime.program import Program
from layermodel.serving import quantize
from layermodel.serving.checking import probes
from tests.serving.models import ITEM_SIDE, SHOP_FEATURES, USER_SIDE, onnx_feed, shop_rows

ITEM_TOWER = [*ITEM_SIDE, "city", "city x item"]  # a cross and its columns must share a tower
OPTIONS = {"default": {"members": 2}, "sasrec": {"length": 4}, "two_tower": {"item": ITEM_TOWER}}
MOSTLY_SLOW = [
    pytest.param(name, marks=[pytest.mark.slow] * (name not in ("dlrm", "din"))) for name in zoo.MODELS
]
NOTHING = dict.fromkeys((*USER_SIDE, *ITEM_SIDE))
UNTIDY = [
    shop_rows(1)[0] | {"city": city, "age": -999, "url": " a  b ", "history": ["item 1 ", "null"]}
    for city in ("  Lima ", "N/A", "nowhere", " ")
]
BATCHES = [[NOTHING], *(shop_rows(count, seed=count, novel=True) for count in (1, 2, 7, 60))]
SCORE_IN_A_NEW_PROCESS = """
import json, sys
from layermodel import Predictor
batches = json.load(sys.stdin)
predictors = map(Predictor.load, sys.argv[1:])
print(json.dumps([[p.predict(rows)["score"].tolist() for rows in batches] for p in predictors]))
"""


def train(name):
    source = open_source(shop_rows(300))
    with prepare(source, label="click", group="session", features=SHOP_FEATURES, valid_share=0) as data:
        tasks = [zoo.Task("click", offset=(0.0,))]
        model, encoded = zoo.build(name, data.features, data.train.counts, 300, tasks, OPTIONS.get(name))
        trainer = Trainer(model, encoded=encoded, features=data.spec)
        trainer.fit(data.train, epochs=1, batch_size=100)
    return trainer


@functools.cache
def eval_program(trainer):
    return Program(instantiator.generate_eval_net(trainer.model), keep=[], constants=trainer.parameters)


def eval_scores(trainer, rows):
    model, arrays = trainer.model, onnx_feed(rows)
    feed = {leaf.blob: arrays[leaf.name] for leaf in trainer.features.inputs}
    extras = model.trainer_extra_schema
    feed |= {
        str(blob): np.zeros(len(rows), dtype)
        for blob, dtype in zip(extras.field_blobs(), extras.field_types())
    }
    program = eval_program(trainer)
    return program.run(tuple(feed[name] for name in program.inputs))[str(model.output_schema.score())].copy()


@pytest.fixture(scope="module")
def trainers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYERMODEL_EXECUTOR", "array")
        return {name: train(name) for name in zoo.MODELS}


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_saved_models_in_a_new_process(trainers, compiled, tmp_path):
    for name, trainer in trainers.items():
        trainer.save(tmp_path / "training" / name)
    shutil.copytree(tmp_path / "training", tmp_path / "moved")
    shutil.rmtree(tmp_path / "training")
    command = [
        sys.executable,
        "-c",
        SCORE_IN_A_NEW_PROCESS,
        *(tmp_path / "moved" / name for name in trainers),
    ]
    environment = os.environ | {"LAYERMODEL_EXECUTOR": "compiled" if compiled else "array"}
    printed = subprocess.check_output(command, input=json.dumps(BATCHES), text=True, env=environment)
    for (name, trainer), results in zip(trainers.items(), json.loads(printed), strict=True):
        assert np.std(results[-1]) > 1e-3
        for rows, scores in zip(BATCHES, results, strict=True):
            np.testing.assert_allclose(scores, eval_scores(trainer, rows), rtol=0, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", zoo.MODELS)
def test_onnxruntime(trainers, name, tmp_path):
    export(trainers[name].saved_model(), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for rows in BATCHES:
        (scores,) = session.run(["score"], onnx_feed(rows))
        np.testing.assert_allclose(scores, eval_scores(trainers[name], rows), rtol=0, atol=1e-5)
    predictor = trainers[name].predictor()
    for rows in (UNTIDY, UNTIDY[-1:], []):
        (scores,) = session.run(["score"], onnx_feed(rows))
        np.testing.assert_allclose(scores, predictor.predict(rows)["score"], atol=1e-5)


@pytest.mark.parametrize("name", MOSTLY_SLOW)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_rank(trainers, name, compiled, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "compiled" if compiled else "array")
    predictor = trainers[name].predictor()
    candidates = [{column: row[column] for column in ITEM_SIDE} for row in BATCHES[-1]]
    for user in (NOTHING, *BATCHES[3]):
        context = {column: user[column] for column in USER_SIDE}
        scores = predictor.predict([row | context for row in candidates])["score"]
        ranking = predictor.rank(context, candidates)
        np.testing.assert_allclose(ranking.scores, scores[ranking.indices], atol=1e-5)
        assert sorted(ranking.indices) == list(range(60)) and (np.diff(ranking.scores) <= 0).all()


@pytest.mark.parametrize("name", MOSTLY_SLOW)
def test_tables_are_quantised_and_vocabularies_are_not(trainers, name):
    result = quantize(trainers[name].saved_model())
    assert result.tables and not any(table.startswith("features/") for table in result.tables)
    scores = Predictor.from_model(result.model).predict(BATCHES[-1])["score"]
    np.testing.assert_allclose(scores, eval_scores(trainers[name], BATCHES[-1]), atol=0.01)


def test_made_up_rows_resemble_those_of_training(trainers):
    predictor = trainers["fm"].predictor()
    batch = dict(zip(predictor.input_names, probes(predictor.model, None)[0].arrays))
    assert {"Köln", "Lima", "東京", ""} < set(batch["city"]) and 0 in batch["history:lengths"]
    assert np.isnan(batch["age"]).any() and 16 < np.nanmin(batch["age"]) < np.nanmax(batch["age"]) < 25


def test_a_long_table_scores_as_its_rows(trainers):
    import pandas as pd

    predictor, rows = trainers["din"].predictor(), BATCHES[-1]
    frame = pd.DataFrame(rows * 40, dtype=object)
    for name, array in predictor.predict(frame).items():
        np.testing.assert_allclose(array, np.tile(predictor.predict(rows)[name], 40), atol=1e-5)
    top = predictor.rank(frame[list(USER_SIDE)][:1].rename(columns=str.upper), frame[list(ITEM_SIDE)][:60], 1)
    scores = predictor.predict([row | {column: rows[0][column] for column in USER_SIDE} for row in rows])[
        "score"
    ]
    assert top.indices.tolist() == [scores.argmax()]
