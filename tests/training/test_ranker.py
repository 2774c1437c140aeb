import math
import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from layermodel import Predictor, Ranker
from layermodel.errors import ArgumentError, DataError, ModelError
from layermodel.training import metrics
from layermodel.training.checkpoint import Checkpoint
from layermodel.training.fitting import Course

SMALL = {"options": {"members": 1, "hidden": [8]}, "epochs": 3}


def table(rows=600, seed=0):
    random = np.random.default_rng(seed)
    x, shop = random.normal(size=rows), random.integers(4, size=rows)
    chance = 1 / (1 + np.exp(-(2 * x + shop - 1.5)))
    return pd.DataFrame(
        {"x": x, "shop": [f"s{i}" for i in shop], "y": (random.random(rows) < chance).astype(int)}
    )


def test_a_saved_model_scores_raw_rows_as_the_eval_net_did(executor, tmp_path):
    valid = table(seed=1)
    ranker = Ranker(label="y", **SMALL).fit(table(), eval_set=valid)
    ranker.save(tmp_path / "model")
    loaded = Ranker.load(tmp_path / "model")
    assert ranker.metrics_["auc"] > 0.85 and loaded.metrics_ == ranker.metrics_
    assert loaded.evaluate(valid) == approx(ranker.metrics_, abs=1e-5)
    shuffled = valid[["shop", "x"]].rename(columns=str.upper)
    assert Predictor.load(tmp_path / "model").predict(shuffled)["score"] == approx(
        ranker.predict(valid), abs=1e-6
    )
    assert loaded.predict(valid[:0]).shape == (0,)


def test_every_way_to_give_the_label_trains_the_same_model():
    rows, valid = table(200), table(50, 1)
    x, unseen = rows[["x", "shop"]], valid[["x", "shop"]]
    expected = Ranker(label="y", **SMALL).fit(rows, eval_set=valid).predict(unseen)
    for arguments, eval_set in [
        ((rows, "y"), valid),
        ((rows, rows.y), (valid, valid.y)),
        ((x, rows.y.to_numpy()), [(unseen, valid.y.to_numpy())]),
        (
            (pl.from_pandas(x), rows.y.map({0: "no", 1: "yes"}).tolist()),
            (unseen, valid.y.map({0: "no", 1: "yes"})),
        ),
        ((pa.table(x), 2 * rows[["y"]] - 1), (unseen.to_dict("records"), 2 * valid.y - 1)),
        ((x, rows.y.to_numpy(bool)), (unseen, valid.y.to_numpy(bool))),
    ]:
        assert Ranker(**SMALL).fit(*arguments, eval_set=eval_set).predict(unseen) == approx(expected)


def test_a_feature_named_label_or_weight_is_not_replaced_by_the_arguments():
    rows = table().rename(columns={"x": "label", "shop": "weight"})
    ranker = Ranker(**SMALL).fit(rows[["label", "weight"]], rows.y.to_numpy(), sample_weight=np.ones(600))
    assert ranker.score(rows[["label", "weight"]], rows.y.to_numpy()) > 0.85


def test_arguments_neither_leak_the_label_nor_take_a_features_place():
    rows = table(100)
    ranker = Ranker(label="y", **SMALL).fit(rows, rows.y.to_numpy(), rows.shop, rows.x.abs())
    assert [feature.name for feature in ranker.predictor_.model.features.features] == ["shop", "x"]
    assert "ndcg@10" in ranker.evaluate(rows, group=rows.shop)


def test_scikit_learn_can_clone_pipe_and_search():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 2))
    y = (x[:, 0] > 0).astype(int)
    ranker = Ranker("wide_deep", options={"hidden": [8]}, epochs=3, seed=4)
    assert clone(ranker).get_params() == ranker.get_params() and not hasattr(ranker, "classes_")
    assert repr(ranker) == "Ranker(model='wide_deep', options={'hidden': [8]}, epochs=3, seed=4)"
    pipeline = make_pipeline(StandardScaler(), ranker)
    assert cross_val_score(pipeline, x, y, cv=2, scoring="roc_auc", error_score="raise").min() > 0.95
    grid = {"ranker__options__dim": [2, 4]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", error_score="raise").fit(x, y)
    best = search.best_estimator_[-1]
    assert best.options.keys() == {"hidden", "dim"} and best.classes_.tolist() == [0, 1]
    assert pickle.loads(pickle.dumps(search)).predict(x) == approx(search.predict_proba(x)[:, 1])
    assert ranker.options == {"hidden": [8]}


def test_scikit_learns_scorers_agree_whichever_value_is_positive():
    rows = table(300)
    labels = rows.pop("y").map({0: "stay", 1: "leave"})
    ranker = Ranker(positive="leave", **SMALL)
    assert cross_val_score(ranker, rows, labels, cv=2, scoring="roc_auc", error_score="raise").min() > 0.8
    assert (
        cross_val_score(ranker, rows, labels, cv=2, scoring="neg_log_loss", error_score="raise").min() > -0.65
    )


def test_regression_keeps_the_labels_unit():
    rows = table().assign(y=lambda t: 5e4 + 1e3 * t.x)
    ranker = Ranker(label="y", **SMALL | {"epochs": 15}).fit(rows)
    assert ranker.metrics_["rmse"] < 200 and ranker.predict(rows).mean() == approx(rows.y.mean(), abs=100)


def test_classes_and_several_tasks():
    rows = table().assign(
        size=lambda t: np.where(t.x < -0.5, "small", np.where(t.x < 0.5, "medium", "large"))
    )
    ranker = Ranker(label="size", drop="y", loss="multiclass", **SMALL).fit(rows)
    assert np.mean(ranker.classes_[ranker.predict_proba(rows).argmax(1)] == rows["size"]) > 0.9
    both = Ranker("mmoe", loss={"size": "multiclass"}, epochs=3).fit(rows, rows[["y", "size"]])
    found = both.evaluate(rows)
    assert found["y/auc"] > 0.85 and found["size/accuracy"] > 0.85
    assert found["loss"] == approx((found["y/log_loss"] + found["size/log_loss"]) / 2)


def test_weights_count_and_their_unit_does_not():
    rows = pd.DataFrame({"x": ["a"] * 400, "y": [0, 1] * 200})
    scores = [
        Ranker(label="y", valid_share=0, **SMALL)
        .fit(rows, sample_weight=(1 + 2 * rows.y.to_numpy()) * unit)
        .predict(rows[:1])
        for unit in (1, 1000)
    ]
    assert scores[0] == approx(0.75, abs=0.03) and scores[1] == approx(scores[0], abs=1e-4)


def test_down_sampling_is_corrected_once_in_the_saved_model(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.choice(["a", "b"], 22_000)})
    rows["y"] = (random.random(len(rows)) < np.where(rows.x == "a", 1 / 11, 1 / 41)).astype(int)
    ranker = Ranker(label="y", negative_rate=0.1, **SMALL).fit(rows)
    ranker.save(tmp_path / "model")
    predictor = Predictor.load(tmp_path / "model")
    assert predictor.model.metadata["rows"]["train"] < 3500
    assert predictor.predict([{"x": "a"}, {"x": "b"}])["score"] == approx([0.090909, 0.024390], rel=0.2)
    assert ranker.evaluate(rows)["calibration"] == approx(1, abs=0.1)


def test_the_correction_is_ln_rate():
    rows = pd.DataFrame({"x": ["a"] * 110, "y": [1] * 10 + [0] * 100})
    rates = dict.fromkeys(("learning_rate", "embedding_rate"), 0)
    model = {"model": lambda model, inputs, widths: inputs.linear(1), "label": "y", "valid_share": 0}
    ranker = Ranker(**model, **rates, negative_rate=0.1, epochs=1).fit(rows)
    kept = ranker.predictor_.model.metadata["rows"]["train"]
    q = 10 / kept
    score = ranker.predict(rows[:1]).item()
    assert score == approx(q / (q + (1 - q) / 0.1)) and ranker.predictor_.predict(rows[:1])[
        "logit"
    ] == approx(math.log(q / (1 - q)) - 2.302585)
    labels = np.arange(kept) < 10
    assert metrics.calibration(labels, [score] * kept, np.where(labels, 1, 10)) == approx(1)


def test_graded_labels_in_groups():
    rows = table().assign(y=lambda t: np.digitize(t.x, [-0.5, 0.5, 1.5]))
    ranker = Ranker(**SMALL).fit(rows, "y", group=np.arange(600) // 12)
    assert (
        ranker.predictor_.model.metadata["tasks"][0]["loss"] == "graded" and ranker.metrics_["ndcg@10"] > 0.97
    )


def test_joined_tables_are_needed_again(tmp_path):
    shops = pd.DataFrame({"shop": ["s0", "s1", "s2", "s3"], "city": list("aabb")})
    joins, rows = [{"table": shops, "on": "shop"}], table(200)
    ranker = Ranker(label="y", joins=joins, **SMALL).fit(rows)
    ranker.save(tmp_path / "model")
    assert ranker.predict(rows.merge(shops, "left")) == approx(ranker.predict(rows))
    assert Ranker.load(tmp_path / "model", joins=joins).predict(rows) == approx(ranker.predict(rows))
    with pytest.raises(DataError, match="no column 'city'.*joined on 'shop'"):
        Ranker.load(tmp_path / "model").predict(rows)


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_a_schedule_ends_near_rate_zero(schedule):
    def late_movement(schedule):
        ranker = Ranker(label="y", schedule=schedule, averaging=0, patience=99, **SMALL | {"epochs": 8})
        losses = [check.metrics["calibration"] for check in ranker.fit(table()).progress_.checks]
        return np.abs(np.diff(losses[-3:])).sum()

    assert late_movement(schedule) < late_movement("constant") / 2


def day(shops, rows=400):
    names = np.random.default_rng(0).choice(list(shops), rows)
    return pd.DataFrame(
        {"shop": names, "x": np.arange(rows) % 3, "y": np.isin(names, ["a", "d"]).astype(int)}
    )


@pytest.mark.parametrize("with_checkpoint", [True, False])
def test_a_warm_start_moves_rows_by_id(with_checkpoint, tmp_path, capsys):
    folder = tmp_path / "model.checkpoint" if with_checkpoint else None
    old = Ranker("dcn", options={"hidden": [8], "dim": 4}, label="y", epochs=3, checkpoint=folder).fit(
        day("abd")
    )
    old.save(tmp_path / "model")
    still = {
        "label": "y",
        "init_from": tmp_path / "model",
        "epochs": 1,
        "checkpoint": tmp_path / "new",
        "verbose": True,
    }
    today = day("bbbcca")[["y", "x", "shop"]]
    new = Ranker(**still, freeze=["embedding", "embedding_of_numbers", "cross", "mlp", "head"]).fit(today)
    probe = [{"shop": shop, "x": x} for shop in "ab" for x in range(3)]
    assert new.predict(probe) == approx(old.predict(probe), abs=1e-3)  # the numbers are scaled anew
    said = capsys.readouterr().err
    assert "7 rows kept, 1 initialised, 1 dropped" in said and ("start afresh" in said) != with_checkpoint
    assert "Dropped" not in said
    Ranker(**still).fit(today[:100])
    squares = Checkpoint.read(tmp_path / "new").state["embedding/w_avg_squared_sum"]
    if with_checkpoint:
        assert squares.max() >= Checkpoint.read(folder).state["embedding/w_avg_squared_sum"].max()


def test_a_warm_start_refuses_what_would_reset_silently(tmp_path):
    features = {"shop": {"kind": "category", "buckets": 8}}
    Ranker(label="y", features=features, **SMALL).fit(day("ab")).save(tmp_path / "model")
    for change, rows, message in [
        ({"options": {"dim": 4}}, day("ab"), "has the shape"),
        ({"features": {"shop": {"kind": "category", "buckets": 16}}}, day("ab"), "16"),
        ({}, day("ab").assign(more=1.5), "more"),
        ({"model": "dlrm"}, day("ab"), "shape|shares no"),
    ]:
        with pytest.raises(ModelError, match=message):
            Ranker(label="y", init_from=tmp_path / "model", **change).fit(rows)


def test_large_data_gets_a_short_light_course():
    small, large = (Course.choose(Ranker(), rows, rows // 100) for rows in (30_000, 50_000_000))
    assert (small.batch_size, small.check_every, small.averaging) == (256, 59, 0.75)
    assert (large.batch_size, large.averaging) == (4096, 0) and large.check_every * 4096 < 3e6


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"epoch": 3}, ArgumentError, "Did you mean 'epochs'"),
        ({"epochs": "3"}, ModelError, "whole number"),
        ({"learning_rate": None}, ModelError, "learning_rate is None"),
        ({"negative_rate": 0}, ModelError, "more than 0"),
        ({"negative_rate": 0.5, "loss": "pairwise", "group": "shop"}, ModelError, "biased"),
        ({"drop": {"x": 1}}, ArgumentError, "a list of names"),
        ({"joins": ["a.csv"]}, ArgumentError, "`table`"),
        ({"loss": "lambdarnk"}, ModelError, "Did you mean 'lambdarank'"),
        ({"loss": {"x": "regression"}}, ModelError, "no label"),
        ({"loss": "pairwise", "group": "x"}, DataError, "No group holds two different labels"),
        ({"loss": "graded", "label": "x"}, DataError, "relevance from 0"),
        ({"label": None}, ModelError, "--label"),
        ({"label": "why"}, DataError, "why"),
        ({"monitor": "ndcg@10"}, ModelError, "no metric"),
    ],
)
def test_mistakes(settings, kind, message):
    with pytest.raises(kind, match=message):
        Ranker(**{"label": "y", **SMALL} | settings).fit(table(100))


def test_numpy_numbers_are_settings_like_any_other(tmp_path):
    options = {"members": np.int64(1), "hidden": [np.int64(4)], "dropout": np.float32(0.25)}
    numbers = {
        "epochs": np.int64(1),
        "batch_size": np.int32(32),
        "averaging": np.float32(0.5),
        "seed": np.int64(1),
    }
    ranker = Ranker(
        label="y", options=options, checkpoint=tmp_path / "c", learning_rate=np.float32(0.01), **numbers
    )
    ranker.fit(table(100)).save(tmp_path / "model")
    assert Ranker.load(tmp_path / "model").options == options


def test_an_untrained_ranker_says_so():
    with pytest.raises(ModelError, match="Call fit"):
        Ranker().predict(table(1))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    column, label, value = "<script>alert(1)</script>", '" onerror="$x^$ & é', "</td><iframe src=x>"
    rows = table(1500).assign(noise=np.arange(1500) % 7).replace({"shop": {"s0": value}})
    ranker = Ranker(label=label, valid_share=0.3, **SMALL).fit(
        rows.rename(columns={"shop": column, "y": label})
    )
    ranker.save(tmp_path / "model")
    page = Page((tmp_path / "model" / "report.html").read_text("utf-8"))
    assert {column, label, value, "Learning curves", "Calibration", "Metrics by segment"} <= set(page.texts)
    assert not page.tags & {"script", "iframe", "onerror", "link"}
    assert len(page.addresses) == 4 and all(address.startswith("data:image/") for address in page.addresses)
    ranked = [
        text
        for text in page.texts[page.texts.index("Feature importance") :]
        if text in ("x", column, "noise")
    ]
    assert ranked[:3] == ["x", column, "noise"]


@pytest.mark.parametrize(
    "settings",
    [
        {"valid_share": 0},
        {"label": "x", "weight": "y"},
        {"label": ["y", "shop"], "loss": {"shop": "multiclass"}},
        {"loss": "softmax", "group": "shop", "valid_share": 0.3},
    ],
)
def test_every_task_gets_a_report(settings, tmp_path):
    Ranker(**{"label": "y", **SMALL} | settings).fit(table(100)).save(tmp_path / "model")
    assert "Learning curves" in (tmp_path / "model" / "report.html").read_text("utf-8")


def test_a_long_table_scores_as_its_rows_do():
    random = np.random.default_rng(0)
    rows = table(1500).assign(
        tag=random.choice(["a", "é", "b c", None], 1500),
        place=random.choice(["top", "side"], 1500),
        seen=[[f"s{i}" for i in range(n)] for n in random.integers(4, size=1500)],
        user_id=random.integers(30, size=1500),
    )
    features = {
        "seen": {"kind": "sequence", "table": "shop", "max_length": 2},
        "tag": {"kind": "category", "buckets": 7},
        "place": {"serving_value": "top"},
        "x": "bucketed",
        "both": {"kind": "cross", "columns": ["x", "shop"]},
    }
    ranker = Ranker(label="y", features=features, **SMALL).fit(rows[:600])
    rows.loc[::7, "shop"] = "new"
    assert ranker.predict(rows) == approx(
        ranker.predictor_.predict(rows.to_dict("records"))["score"], abs=1e-6
    )


def test_a_model_passes_on_what_its_columns_meant(tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    rows = table().assign(t=np.arange(600), leak=lambda x: x.y, y=lambda x: np.where(x.y, "sold", "kept"))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "shops.csv").write_text("shop,size,note\ns0,1.5,a\ns1,2,b\ns2,4,c\n")
    settings = {"label": "y", "positive": "sold", "time": "t", "drop": ["leak", "note"], **SMALL}
    old = Ranker(**settings, joins=[{"table": "~/shops.csv", "on": "shop"}], checkpoint="~/model.checkpoint")
    old.fit("~/rows.csv").save("~/model")
    assert (tmp_path / "model.checkpoint").is_dir()
    loaded = Ranker.load("~/model", joins=old.joins, epochs=3)
    assert np.array_equal(loaded.fit(rows).predict(rows), old.predict(rows))
    new = Ranker(init_from="~/model", epochs=1).fit(rows, eval_set=rows)
    assert new.predictor_.model.features.describe() == old.predictor_.model.features.describe()


def test_a_loaded_ranker_asks_for_its_function_to_train_again(tmp_path):
    def small(model, inputs, widths, *, dim=1, unit=None):
        return model.FC(inputs.embed(dim).flat(), 1)

    old = Ranker(small, options={"dim": 3, "unit": object()}, label="y", epochs=1).fit(table())
    old.predictor_.save(tmp_path / "model")
    with pytest.raises(ModelError, match=r"Ranker.load\(folder, model=small\)"):
        Ranker.load(tmp_path / "model").fit(table())
    again = Ranker.load(tmp_path / "model", model=small, epochs=1).fit(table())
    assert np.array_equal(again.predict(table()), old.predict(table()))
