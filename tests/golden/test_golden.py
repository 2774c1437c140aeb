"""The recorded Caffe2 cases, on each executor."""

import json
from functools import partial
from pathlib import Path

import pytest

from layermodel import workspace
from tests.golden.replay import replay

CASES = {path.stem: path for path in sorted(Path(__file__).with_name("cases").glob("*.json"))}
# Compiling takes a while, so the other cases meet the compiler in the slow tests.
SPREAD = {name for name in CASES if name.startswith("model_")} | {
    "clip_l2",
    "layer_batch_norm_2d",
    "layer_concat_add_axis",
    "layer_fc_plain",
    "layer_fc_without_bias",
    "layer_layer_norm_plain",
    "layer_pairwise_gather",
    "layer_sparse_lookup_mean",
    "layer_sparse_lookup_scored_weightedsum",
    "layer_sparse_lookup_sum",
    "loss_lr_weighted",
    "optim_dense_adagrad",
    "optim_dense_adam",
    "optim_dense_sgd_nesterov",
    "optim_sparse_adagrad_rowwise",
    "optim_sparse_adam",
    "optim_sparse_sgd",
    "reg_l2",
    "reg_sparse_max_norm",
    "sharing_embedding",
}
SUMS_REPEATED_IDS = [name for name, path in CASES.items() if "sparse_dedup_aggregator" in path.read_text()]


def load(name, **options):
    return json.loads(CASES[name].read_text(), **options)


def without_summing_aggregator(settings):
    return {
        key: value for key, value in settings.items() if (key, value) != ("sparse_dedup_aggregator", "sum")
    }


def test_all_cases_are_present():
    assert len(CASES) == 298
    assert set(CASES) >= SPREAD


@pytest.mark.parametrize("name", CASES)
def test_array_executor(name, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    replay(load(name), "layermodel")


@pytest.mark.parametrize("name", SUMS_REPEATED_IDS)
def test_repeated_ids_are_summed_without_being_asked(name, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    replay(load(name, object_hook=without_summing_aggregator), "layermodel")


@pytest.mark.parametrize("keep", [None, []], ids=["keep_all", "keep_none"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in SPREAD else [pytest.mark.slow]) for name in CASES]
)
def test_compiled(name, keep, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "compiled")
    monkeypatch.setattr(workspace, "CreateNet", partial(workspace.CreateNet, keep=keep))
    replay(load(name), "layermodel")
