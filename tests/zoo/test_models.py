"""Each model learns a planted signal that no linear model can."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from layermodel import Ranker, zoo
from layermodel.errors import ArgumentError, ModelError
from layermodel.training import metrics

QUICK = {"epochs": 6, "batch_size": 64, "embedding_rate": 0.2, "learning_rate": 0.01}
HISTORY = {"history": {"kind": "sequence", "table": "item"}}


def parity(rows, seed):
    """Clicks happen when the user and the item have the same parity."""
    random = np.random.default_rng(seed)
    user, item = random.integers(8, size=(2, rows))
    return {
        "user": [f"u{i}" for i in user],
        "item": [f"i{i}" for i in item],
        "noise": random.normal(size=rows),
        "query": np.arange(rows) // 10,
        "click": (user + item + 1) % 2,
    }


def histories(rows, seed, rule):
    random = np.random.default_rng(seed)
    lists = [random.integers(6, size=random.integers(5)).tolist() for _ in range(rows)]
    items = random.integers(6, size=rows).tolist()
    names = [[f"i{i}" for i in row] for row in lists]
    return {
        "history": names,
        "item": [f"i{i}" for i in items],
        "click": list(map(int, map(rule, lists, items))),
    }


def test_a_linear_model_cannot_learn_the_signal():
    train, test = parity(2000, 0), parity(2000, 1)
    encoder = OneHotEncoder().fit(np.c_[train["user"], train["item"]])
    x, unseen = (encoder.transform(np.c_[rows["user"], rows["item"]]) for rows in (train, test))
    assert (
        metrics.auc(test["click"], LogisticRegression().fit(x, train["click"]).decision_function(unseen))
        < 0.6
    )


@pytest.mark.parametrize("name", ["default", "wide_deep", "fm", "deepfm", "dlrm", "dcn", "final_mlp", "mmoe"])
def test_pointwise_models(name):
    options = {"members": 2} if name == "default" else {}
    ranker = Ranker(name, options=options, label="click", drop="query", **QUICK).fit(parity(1500, 0))
    assert ranker.evaluate(parity(500, 1))["auc"] > 0.99


@pytest.mark.parametrize(
    ("name", "loss"), [("listwise", None), ("wide_deep", "pairwise"), ("fm", "lambdarank")]
)
def test_ranking_losses(name, loss):
    ranker = Ranker(name, loss=loss, label="click", group="query", **QUICK).fit(parity(1500, 0))
    assert ranker.evaluate(parity(500, 1))["ndcg@10"] > 0.99


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("din", lambda history, item: item in history),
        ("sasrec", lambda history, item: history[-1:] == [item]),
    ],
)
def test_history_models(name, rule):
    options = {"length": 4} if name == "sasrec" else {}
    ranker = Ranker(name, options=options, label="click", features=HISTORY, **QUICK).fit(
        histories(2500, 0, rule)
    )
    assert ranker.evaluate(histories(500, 1, rule))["auc"] > 0.98
    assert (ranker.predict([{"history": [], "item": "i1"}, {"history": None, "item": "i2"}]) < 0.2).all()


@pytest.mark.parametrize("label", [None, "click"])
def test_two_towers_retrieve(label, tmp_path):
    rows = parity(2000, 0)
    kept = [
        {k: rows[k][i] for k in ("user", "item", label) if k}
        for i in range(2000)
        if label or rows["click"][i]
    ]
    Ranker("two_tower", options={"item": ["item"]}, label=label, **QUICK).fit(kept).save(tmp_path / "model")
    ranker, items = Ranker.load(tmp_path / "model"), {"item": [f"i{i}" for i in range(8)]}
    found = ranker.retrieve({"user": ["u0", "u3"]}, items, k=4)
    assert np.sort(found.indices).tolist() == [[0, 2, 4, 6], [1, 3, 5, 7]]
    pairs = [{"user": "u3", "item": f"i{i}"} for i in found.indices[1]]
    assert found.scores[1] == pytest.approx(ranker.predict(pairs), abs=1e-5)
    assert (np.diff(found.scores) <= 0).all()
    short = ranker.retrieve({"user": ["u0"]}, items, k=20, exclude=[range(1, 8)])
    assert short.indices.tolist() == [[0] + [-1] * 7]


def every_kind(rows):
    random = np.random.default_rng(0)
    return {
        "number": random.normal(size=rows),
        "item": [f"i{i}" for i in random.integers(4, size=rows)],
        "history": [[f"i{i}" for i in range(n)] for n in random.integers(3, size=rows)],
        "scored": [f"a:{x:.2f}|b:1" for x in random.random(rows)],
        "vector": random.normal(size=(rows, 3)).tolist(),
        "click": random.integers(2, size=rows),
        "kind": random.choice(list("abc"), rows),
    }


KINDS = HISTORY | {"scored": "weighted_list", "vector": "vector"}


@pytest.mark.parametrize("name", [name for name in zoo.MODELS if name not in ("two_tower", "listwise")])
def test_every_kind_of_feature_and_several_tasks(name):
    losses, rows = {"click": "binary", "kind": "multiclass"}, every_kind(60)
    options = {"members": 2} if name == "default" else {}
    ranker = Ranker(name, options=options, label=list(losses), loss=losses, features=KINDS, epochs=1).fit(
        rows
    )
    scores = ranker.predict(rows)
    assert scores.shape == (60, 4) and scores[:, 1:].sum(1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("column", ["number", "item", "scored", "vector"])
@pytest.mark.parametrize("name", ["wide_deep", "dlrm"])
def test_a_single_feature(name, column):
    rows = {key: every_kind(60)[key] for key in (column, "click")}
    features = {key: kind for key, kind in KINDS.items() if key == column}
    assert np.isfinite(Ranker(name, label="click", features=features, epochs=1).fit(rows).predict(rows)).all()


def test_an_architecture_of_ones_own():
    def products(model, inputs, widths, *, dim=4):
        embedded = inputs.embed(dim)
        return model.FC(model.Mul([embedded.select(["user"]), embedded.select(["item"])]), sum(widths))

    ranker = Ranker(products, options={"dim": 6}, label="click", drop=["query", "noise"], **QUICK)
    assert ranker.fit(parity(1500, 0)).score(parity(500, 1)) > 0.99


def test_the_default_gets_lighter_on_more_rows():
    assert [zoo.tabular.members_for(rows) for rows in (10_000, 300_000, 10**7)] == [8, 4, 1]


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"model": "dlmr"}, ModelError, "Did you mean 'dlrm'"),
        ({"options": {"member": 2}}, ArgumentError, "Did you mean 'members'"),
        ({"options": {"dim": 0}}, ArgumentError, "1 or more"),
        ({"options": {"hidden": 64}}, ArgumentError, "a list"),
        ({"options": {"hidden": [64, "a"]}}, ModelError, "'a'"),
        ({"model": "din"}, ModelError, "shares its table"),
        ({"model": "two_tower"}, ModelError, "option item"),
        ({"model": "two_tower", "options": {"item": ["items"]}}, ModelError, "Did you mean 'item'"),
        (
            {
                "model": "two_tower",
                "options": {"item": ["item"]},
                "features": {"x": {"kind": "cross", "columns": ["user", "item"]}},
            },
            ModelError,
            "joins both towers",
        ),
        ({"model": "listwise"}, ModelError, "--group"),
        ({"loss": "in_batch"}, ModelError, "two towers"),
    ],
)
def test_mistakes(settings, kind, message):
    with pytest.raises(kind, match=message):
        Ranker(label="click", **settings).fit(parity(100, 0))


def test_items_met_in_training_are_no_rivals_unless_they_recur():
    pairs = [{"user": f"u{u}", "item": f"i{(u + step) % 5}"} for step in (0, 1, 2) for u in range(5)]
    train, valid = pairs[:10] * 2, pairs[10:]
    ranker = Ranker("two_tower", options={"item": ["item"], "dim": 4}, epochs=2).fit(train, eval_set=valid)
    unmet = [{"user": f"u{u}", "item": f"i{(u + step) % 5}"} for u in range(5) for step in (2, 3, 4)]
    scores = ranker.predict(unmet).reshape(5, 3)
    assert ranker.progress_.monitor == "new_item_loss"
    wanted = np.mean(np.log(np.exp(scores).sum(1)) - scores[:, 0])
    assert ranker.metrics_["new_item_loss"] == pytest.approx(wanted, abs=1e-5)
    assert ranker.fit(train, eval_set=pairs[9:]).progress_.monitor == "retrieval_loss"
