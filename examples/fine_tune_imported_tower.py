"""Fine-tune a text tower from PyTorch beside a new table of users. Needs the `onnx` and `torch` extras.

The clicks are made up: each user likes some topics, and the words of a title give its topic away.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

from layermodel import LayerModelHelper, Trainer, optimizers, schema
from layermodel.interop import onnx

USERS, TOPICS, WORDS, TITLE_LENGTH, WIDTH = 100, 8, 400, 6, 16


class TextTower(torch.nn.Module):
    """Stands in for a model that was trained elsewhere."""

    def __init__(self):
        super().__init__()
        self.words, self.project = torch.nn.Embedding(WORDS, 32), torch.nn.Linear(32, WIDTH)

    def forward(self, title):
        return self.project(self.words(title).mean(1)).tanh()


def export_tower(path):
    torch.manual_seed(0)
    example = torch.zeros(2, TITLE_LENGTH, dtype=torch.int64)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            TextTower(), (example,), path, input_names=["title"], dynamic_axes={"title": [0]}, dynamo=False
        )


def clicks(count, seed):
    likes = np.random.default_rng(0).random((USERS, TOPICS)) < 0.4
    random = np.random.default_rng(seed)
    user, topic = random.integers(0, USERS, count), random.integers(0, TOPICS, count)
    title = random.integers(0, WORDS // TOPICS, (count, TITLE_LENGTH)) * TOPICS + topic[:, None]
    label = random.random(count) < np.where(likes[user, topic], 0.9, 0.1)
    return {"user": user, "title": title, "label": label.astype(np.float32)}


def build(tower_nets, trainable):
    features = schema.Struct(
        ("user", schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=USERS))),
        ("title", schema.Scalar((np.int64, (TITLE_LENGTH,)))),
    )
    model = LayerModelHelper("clicks", features, schema.Struct(("label", schema.Scalar(np.float32))))
    model.default_optimizer = optimizers.AdagradOptimizer(alpha=0.2)
    inputs = model.input_feature_schema
    title = model.Imported(inputs.title, *tower_nets, trainable=trainable, name="tower")
    user = model.SparseLookup(inputs.user, WIDTH)
    logit = model.DotProduct([user, title])
    model.output_schema = schema.Struct(("score", model.Sigmoid(logit)), ("logit", logit))
    model.loss = model.BatchLRLoss(
        schema.Struct(("label", model.trainer_extra_schema.label), ("logit", logit))
    )
    return model


def main():
    with tempfile.TemporaryDirectory() as folder:
        export_tower(Path(folder, "tower.onnx"))
        tower_nets = onnx.to_nets(Path(folder, "tower.onnx"))
    train, test, results = clicks(30_000, seed=1), clicks(5_000, seed=2), {}
    for label, trainable in (("frozen", False), ("fine-tuned", True)):
        trainer = Trainer(build(tower_nets, trainable))
        trainer.fit(train, epochs=4)
        results[label] = trainer.evaluate(test)["auc"]
        print(f"{label:10}  test AUC {results[label]:.3f}")
    return results


if __name__ == "__main__":
    main()
