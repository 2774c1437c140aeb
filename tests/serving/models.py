"""Small models and rows that the serving and export tests share."""

import numpy as np

from layermodel import LayerModelHelper, instantiator, optimizers, schema, workspace

IDS = 40


def ids(request_only=False):
    specs = schema.FeatureSpec(feature_is_request_only=True) if request_only else None
    return schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=IDS, feature_specs=specs))


def hand_built(width=8):
    """Lists, weighted lists, batch norm and dropout. `history` and `profile` are marked as the request's."""
    marked = schema.Metadata(feature_specs=schema.FeatureSpec(feature_is_request_only=True))
    features = schema.Struct(
        ("history", schema.List(ids(request_only=True))),
        ("tags", schema.Map(ids(), schema.Scalar(np.float32))),
        ("profile", schema.Scalar((np.float32, (3,)), metadata=marked)),
        ("price", schema.Scalar((np.float32, (2,)))),
    )
    model = LayerModelHelper("shop", features, schema.Struct(("label", schema.Scalar(np.float32))))
    model.default_optimizer = optimizers.AdagradOptimizer(alpha=0.1)
    x = model.input_feature_schema
    pooled = [model.SparseLookup(x.history, [width], "Mean"), model.SparseLookup(x.tags, [width], "Sum")]
    hidden = model.BatchNormalization(model.FC(model.Concat(schema.Tuple(*pooled, x.profile, x.price)), 6))
    logit = model.FC(model.Dropout(model.Relu(hidden, 1), ratio=0.3), 1)
    model.output_schema = schema.Struct(("score", model.Sigmoid(logit, 1)))
    model.loss = model.BatchLRLoss(
        schema.Struct(("label", model.trainer_extra_schema.label), ("logit", logit))
    )
    return model


def raw_rows(count, seed=0):
    random = np.random.default_rng(seed)
    return [
        {
            "history": random.integers(0, IDS, random.integers(0, 6)).tolist(),
            "tags": {int(i): float(random.random()) for i in random.integers(0, IDS, random.integers(0, 3))},
            "profile": random.normal(2, 1, 3).tolist(),
            "price": random.normal(0, 3, 2).tolist(),
        }
        for _ in range(count)
    ]


def arrays_of(rows):
    """The rows by input leaf, converted without the code under test."""
    return {
        "history:lengths": np.array([len(row["history"]) for row in rows], np.int32),
        "history:values": np.array([i for row in rows for i in row["history"]], np.int64),
        "tags:lengths": np.array([len(row["tags"]) for row in rows], np.int32),
        "tags:values:keys": np.array([i for row in rows for i in row["tags"]], np.int64),
        "tags:values:values": np.array([w for row in rows for w in row["tags"].values()], np.float32),
        "profile": np.array([row["profile"] for row in rows], np.float32).reshape(-1, 3),
        "price": np.array([row["price"] for row in rows], np.float32).reshape(-1, 2),
    }


def feed(model, rows):
    schema.FeedRecord(model.input_feature_schema, list(arrays_of(rows).values()))
    schema.FeedRecord(model.trainer_extra_schema, [np.float32([row["price"][0] > 0 for row in rows])])


def trained(width=8, steps=5):
    """The model, with its parameters in the workspace, and its predict net."""
    model = hand_built(width)
    init_net, train_net = instantiator.generate_training_nets(model)
    init_net.set_rand_seed(1)
    train_net.set_rand_seed(2)
    workspace.RunNetOnce(init_net)
    for step in range(steps):
        feed(model, raw_rows(16, step))
        workspace.RunNetOnce(train_net)
    return model, instantiator.generate_predict_net(model)


def eval_scores(model, rows):
    feed(model, rows)
    workspace.RunNetOnce(instantiator.generate_eval_net(model))
    return workspace.FetchBlob(model.output_schema.score())


def shop_rows(count, seed=0, novel=False):
    """Raw rows with every kind of column, gaps and empty lists. `novel` adds values that training lacks."""
    random = np.random.default_rng(seed)

    def sometimes(value):
        return None if random.random() < 0.1 else value

    def item():
        return f"item {random.integers(0, 30 if novel else 20)}"

    rows = []
    for _ in range(count):
        price, city = (
            float(np.round(random.lognormal(2), 2)),
            random.choice(["Köln", "東京", "Lima", "Oslo"][: 3 + novel]),
        )
        rows.append(
            {
                "user": sometimes(2**53 + int(random.integers(0, 14 if novel else 10))),
                "age": sometimes(int(random.integers(18, 24))),
                "city": sometimes(str(city)),
                "history": [item() for _ in range(random.integers(0, 9 if novel else 4))],
                "item": sometimes(item()),
                "price": sometimes(price),
                "shelf": sometimes(float(random.normal())),
                "url": f"https://shop.example/{random.integers(0, 500)}",
                "tags": [
                    f"tag{t}:{random.random():.2f}" for t in random.integers(0, 8, random.integers(0, 3))
                ],
                "colour": sometimes(random.random(3).round(2).tolist()),
                "position": int(random.integers(0, 5)),
                "session": int(random.integers(0, count // 5 + 1)),
                "click": int(random.random() < (0.7 if price < 6 or city == "Lima" else 0.2)),
            }
        )
    return rows


SHOP_FEATURES = {
    "user": {"kind": "category", "dtype": "int64"},
    "history": {"kind": "sequence", "table": "item", "max_length": 5},
    "item": "category",
    "age": {"missing": ["-999", "unknown"]},
    "city": {"missing": ["nowhere"]},
    "shelf": {"kind": "bucketed", "boundaries": [-1, 0, 1]},
    "url": {"kind": "category", "buckets": 50},
    "tags": "weighted_list",
    "colour": {"kind": "vector", "width": 3},
    "position": {"serving_value": 0},
    "city x item": {"kind": "cross", "columns": ["city", "item"], "buckets": 31},
}
USER_SIDE = ("user", "age", "city", "history")
ITEM_SIDE = ("item", "price", "shelf", "url", "tags", "colour")


def onnx_feed(rows):
    """Shop rows as an ONNX export takes them, made without layermodel."""

    def column(name, missing, dtype):
        return np.array([missing if row[name] is None else row[name] for row in rows], dtype)

    feed = {
        "user": column("user", -(2**63), np.int64),
        "colour": column("colour", [np.nan] * 3, np.float32).reshape(-1, 3),
    }
    feed |= {name: column(name, np.nan, np.float32) for name in ("age", "price", "shelf")}
    feed |= {name: column(name, "", object) for name in ("city", "item", "url")}
    for name in ("history", "tags"):
        feed[f"{name}:lengths"] = np.array([len(row[name] or ()) for row in rows], np.int32)
        feed[f"{name}:values"] = np.array([x.split(":")[0] for row in rows for x in row[name] or ()], object)
    feed["tags:weights"] = np.array([x.split(":")[1] for row in rows for x in row["tags"] or ()], np.float32)
    return feed
