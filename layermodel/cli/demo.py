"""`layermodel demo`: the whole road on a generated click log whose best possible AUC is known."""

import csv
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Option

_USERS, _ITEMS, _TOPICS = 400, 200, 12
_DEVICES = {"phone": 0.3, "tablet": 0.0, "desktop": -0.3}


def click_log(rows: int) -> tuple[list[dict[str, Any]], Any]:
    """Rows with numbers, ids and a list of ids, and the probability that each click was drawn with."""
    import numpy as np

    random = np.random.default_rng(0)
    user_bias, item_bias, topic_bias = (random.normal(0, 0.6, size) for size in (_USERS, _ITEMS, _TOPICS))
    tastes, traits = random.normal(0, 0.8, (_USERS, 2)), random.normal(0, 0.8, (_ITEMS, 2))
    user, item, device = (random.integers(size, size=rows) for size in (_USERS, _ITEMS, len(_DEVICES)))
    price, hour = random.lognormal(3, 0.8, rows).round(2), random.integers(24, size=rows)
    topics = random.random((rows, _TOPICS)) < 0.2
    logit = (
        user_bias[user]
        + item_bias[item]
        + (tastes[user] * traits[item]).sum(1)
        + topics @ topic_bias
        + np.array(list(_DEVICES.values()))[device] * (1 + np.cos(hour * np.pi / 12))
        - 0.6 * np.log(price)
        + 0.5
    )
    chance = 1 / (1 + np.exp(-logit))
    columns = {
        "user": [f"u{i}" for i in user],
        "item": [f"i{i}" for i in item],
        "device": np.array(list(_DEVICES))[device].tolist(),
        "price": price.tolist(),
        "hour": hour.tolist(),
        "topics": ["|".join(f"t{i}" for i, chosen in enumerate(row) if chosen) for row in topics.tolist()],
        "click": (random.random(rows) < chance).astype(int).tolist(),
    }
    return [dict(zip(columns, cells)) for cells in zip(*columns.values())], chance


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="Keep the model and its report here.")] = None,
    rows: Annotated[int, Option(metavar="N", min=1000, help="The size of the log.")] = 100_000,
) -> None:
    """Generate a click log, train on it, save the model, load it again and score some raw rows."""
    from layermodel.serving import Predictor, check_destination
    from layermodel.training import Ranker, metrics

    if out is not None:
        check_destination(out)
    print(f"Generating a click log of {rows:,} rows", file=sys.stderr)
    (log, chance), cut = click_log(rows), rows * 9 // 10
    test = log[cut:]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        path, folder = Path(scratch) / "clicks.csv", out or Path(scratch) / "model"
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, log[0])
            writer.writeheader()
            writer.writerows(log[:cut])
        ranker = Ranker(label="click", verbose=True).fit(path)
        ceiling = metrics.auc([row["click"] for row in test], chance[cut:])
        print(
            f"Test AUC {ranker.evaluate(test)['auc']:.4f}; the true click probabilities reach {ceiling:.4f}"
        )
        ranker.save(folder)
        scores = Predictor.load(folder).predict(test[:5])["score"]
    print("Saved, loaded again and scored raw rows:")
    print(f"  {'score':>5}  {'true':>5}  row")
    for score, truth, row in zip(scores, chance[cut:], test):
        print(f"  {score:.3f}  {truth:.3f}  " + " ".join(f"{name}={cell}" for name, cell in row.items()))
    print(
        f"The report is {out / 'report.html'}" if out else "Add --out DIR to keep the model and its report."
    )
