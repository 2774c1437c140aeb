"""Predict clicks and purchases with a layer of your own and a shared table, then warm-start on the next day.

The rows are made up: people click on items of a kind that they have just seen, and buy the cheap ones.
"""

import tempfile
from pathlib import Path

import numpy as np

from layermodel import Ranker, zoo
from layermodel.layers import ModelLayer

KINDS = 6


class TaskGate(ModelLayer):
    """Scale each feature by a learned factor, so that a task can choose what it reads."""

    def __init__(self, model, input_record, name="task_gate"):
        super().__init__(model, name, input_record)
        width = self.expect_vector(input_record)
        self.factor = self.create_param("factor", [width], ("ConstantFill", {"value": 1.0}), optimizer=None)
        self.output_schema = self.float_output(width)

    def add_ops(self, net):
        net.Mul([self.input_record(), self.factor], self.output_schema())


def gated_towers(model, inputs, widths, *, dim=8):
    """One gate and tower per task, over embeddings that the tasks share."""
    embedded = inputs.embed(dim)
    match = model.Mul([embedded.select(["item"]), embedded.select(["seen"])])
    shared = zoo.join(model, embedded.flat(), match, inputs.dense)
    return model.Concat([model.MLP(model.TaskGate(shared), [32], width) for width in widths])


def one_day(count, items, seed):
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        item, price = random.choice(items), random.lognormal()
        kind = item % KINDS if random.random() < 0.4 else random.integers(KINDS)
        seen = random.choice(items[items % KINDS == kind], 3)
        click = random.random() < (0.8 if item % KINDS == kind else 0.1)
        buy = click and random.random() < (0.7 if price < 1 else 0.1)
        rows.append({"item": item, "seen": seen, "price": price, "click": click, "buy": buy})
    return rows


def main():
    monday = one_day(8000, np.arange(120), seed=0)
    # By Tuesday, 12 items have gone and 12 are new.
    tuesday, test = (one_day(count, np.arange(12, 132), seed) for count, seed in ((800, 1), (2000, 2)))
    settings = {
        "model": gated_towers,
        "label": ["click", "buy"],
        "features": {"item": "category", "seen": {"kind": "list", "table": "item"}},
    }

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        Ranker(**settings).fit(monday).save(Path(folder, "monday"))
        for start, init_from in (("cold", None), ("warm", Path(folder, "monday"))):
            results[start] = metrics = Ranker(**settings, init_from=init_from).fit(tuesday).evaluate(test)
            print(f"{start} start: click AUC {metrics['click/auc']:.3f}, buy AUC {metrics['buy/auc']:.3f}")
    return results


if __name__ == "__main__":
    main()
