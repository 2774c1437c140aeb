"""Slips that a new user makes with the commands and with `Ranker`."""

import os

import pandas as pd
import pytest

from layermodel import Ranker
from layermodel.cli import main
from layermodel.errors import ArgumentError, DataError, ModelError
from layermodel.serving.storage import replacing_file

ROWS = pd.DataFrame({"code": [n % 5 for n in range(60)], "y": [n % 2 for n in range(60)]})


def said(capsys, *arguments, status):
    with pytest.raises(SystemExit) as exit:
        main(arguments)
    assert exit.value.code == status
    return "".join(capsys.readouterr())


def test_h_asks_for_help(capsys):
    assert "--label" in said(capsys, "train", "-h", status=0)


@pytest.mark.parametrize("name", ["scores.parquet", "scores.csv.gz", "scores.JSON", "scores.tsv"])
def test_csv_is_not_written_under_the_name_of_another_format(capsys, tmp_path, name):
    arguments = "predict", "model", "rows.csv", "--out", str(tmp_path / name)
    assert "written as plain CSV" in said(capsys, *arguments, status=2)


def test_a_model_option_is_sent_to_options_and_not_to_a_similar_setting():
    with pytest.raises(ArgumentError, match="'dim' is an option of a model.*under `options`"):
        Ranker(dim=8)
    with pytest.raises(ArgumentError, match="no setting 'lr'.*learning_rate"):
        Ranker(lr=0.1)


@pytest.mark.parametrize("name", ["metrics_", "progress_", "predictor_", "classes_"])
def test_results_are_missing_before_fit(name):
    assert not hasattr(Ranker(), name)
    with pytest.raises(ModelError, match="has not been trained"):
        getattr(Ranker(), name)


def test_a_frames_columns_serve_as_names():
    ranker = Ranker("fm", label="y", categorical=ROWS.columns[:1], epochs=1).fit(ROWS)
    assert ranker.predictor_.model.features["code"].kind == "category"


def linear(model, inputs, widths):
    return inputs.linear(sum(widths))


def test_a_warm_start_asks_for_the_function_that_built_the_model(tmp_path):
    Ranker(linear, label="y", epochs=1).fit(ROWS).predictor_.save(tmp_path / "model")
    with pytest.raises(ModelError, match=r"Pass that function again: Ranker\(linear, "):
        Ranker(label="y", init_from=tmp_path / "model").fit(ROWS)


@pytest.mark.parametrize("result", [None, [], [1.0]])
def test_a_model_function_must_return_outputs(result):
    with pytest.raises(ModelError, match="Return a layer's output"):
        Ranker(lambda model, inputs, widths: result, label="y").fit(ROWS)


def test_group_sizes_as_lightgbm_takes_them_are_recognised():
    with pytest.raises(DataError, match=r"'group' has 3 values. If these are group sizes, pass np.repeat"):
        Ranker(label="y").fit(ROWS, group=[20, 30, 10])


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="pipes have no path here")
def test_a_pipe_such_as_dev_stdout_is_refused_as_an_output_file():
    reading, writing = os.pipe()
    refused = pytest.raises(ModelError, match="no ordinary file")
    with open(reading), open(writing, "w"), refused, replacing_file(f"/dev/fd/{writing}"):
        pass
