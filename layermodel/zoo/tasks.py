"""What a model predicts: each task's loss in training, and its score in prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.core import Net
from layermodel.errors import ModelError, did_you_mean
from layermodel.model import LayerModelHelper
from layermodel.schema import Scalar, Struct

GROUP_LOSSES = {"pairwise": "PairwiseLoss", "lambdarank": "LambdaRankLoss", "softmax": "ListwiseSoftmaxLoss"}
LOSSES = ("binary", "multiclass", "regression", "graded", *GROUP_LOSSES, "in_batch")


@dataclass(frozen=True)
class Task:
    """One label and its loss.

    The architecture's output z starts near 0, so `offset` is added to it, one number per output: the logit of
    the base rate, or for regression the label's mean. `scale` is the deviation of a regression label, which z
    is multiplied by, or the largest gain of a graded one. `shift` is added to the logit outside training, and
    `weight` multiplies the loss.
    """

    name: str
    loss: str = "binary"
    classes: tuple[str, ...] = ()
    offset: tuple[float, ...] = ()
    scale: float = 1.0
    shift: float = 0.0
    weight: float = 1.0

    def __post_init__(self) -> None:
        check_loss(self.loss)
        object.__setattr__(self, "classes", tuple(self.classes))
        object.__setattr__(self, "offset", tuple(map(float, self.offset or [0] * self.width)))
        if len(self.offset) != self.width or not self.width:
            raise ModelError(f"Task {self.name!r} needs its classes, and an offset for each of its outputs.")

    @property
    def width(self) -> int:
        """The number of outputs for each row."""
        return len(self.classes) if self.loss == "multiclass" else 1

    def add_loss(self, model: LayerModelHelper, z: Scalar, label: Scalar, others: Struct) -> Any:
        """The mean loss. `others` holds the fields `weight` and `group`, where there are any."""
        weight = Struct(*[("weight", others.weight)] if "weight" in others else [])
        if self.loss in GROUP_LOSSES:
            layer = getattr(model, GROUP_LOSSES[self.loss])
            return layer(Struct(("score", z), ("label", label)) + others)
        if self.loss == "regression":
            return model.BatchMSELoss(Struct(("prediction", z), ("label", label)) + weight)
        logit = _affine(model, z, 1, self.offset)
        if self.loss == "multiclass":
            return model.BatchSoftmaxLoss(Struct(("prediction", logit), ("label", label)) + weight).loss
        return model.BatchLRLoss(Struct(("logit", logit), ("label", label)) + weight)

    def target(self, model: LayerModelHelper, label: Scalar) -> Any:
        """The label as the loss takes it."""
        if self.loss == "multiclass":
            return model.Cast(label, 1, to="int32")
        if self.loss == "regression":
            return _affine(model, _affine(model, label, 1, [-self.offset[0]]), 1 / self.scale, [0])
        if self.loss == "graded":
            gain = model.Exp(_affine(model, label, np.log(2), [0]), 1)
            return _affine(model, gain, 1 / self.scale, [-1 / self.scale])
        return label

    def add_outputs(self, model: LayerModelHelper, members: Sequence[Scalar]) -> tuple[Scalar, Scalar]:
        """The score and the logit of the members' mean. Where the score is no probability, they are equal."""
        if self.loss in ("binary", "graded"):
            logits = [_affine(model, z, 1, self.offset) for z in members]
            mean = logits[0] if len(logits) == 1 else model.LogitOfMean(logits, 1)
            logit = _affine(model, mean, 1, [self.shift])
            return model.Sigmoid(logit, 1), logit
        mean = members[0] if len(members) == 1 else model.Mean(list(members), 1)
        logit = _affine(model, mean, self.scale, self.offset)
        return (model.Softmax(logit, 1) if self.loss == "multiclass" else logit), logit


def check_loss(name: str) -> None:
    if name not in LOSSES:
        advice = did_you_mean(str(name), LOSSES) or f" Use one of: {', '.join(LOSSES)}."
        raise ModelError(f"There is no loss {name!r}.{advice}")


def _affine(model: LayerModelHelper, x: Scalar, scale: float, offset: Any) -> Scalar:
    def add(net: Net, inputs: Scalar, output: Scalar) -> None:
        net.Add([inputs(), net.Const(offset, net.NextScopedBlob("offset"), np.float32)], output())

    if scale != 1:
        x = model.Scale(x, 1, scale=float(scale))
    result: Scalar = model.Functional(x, 1, add, name="offset") if np.any(offset) else x
    return result
