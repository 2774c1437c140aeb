"""The logistic loss and its variants."""

from typing import Any

from layermodel.core import BlobReference, Net
from layermodel.layers._common import advance, create_counter, number, schedule, step
from layermodel.layers._loss import RowLoss, as_column
from layermodel.model import LayerModelHelper
from layermodel.schema import Struct

_SMALLEST_MISS = 1e-12  # keeps the focal factor's gradient finite where a prediction is exactly right
_LARGEST_EXPONENT = 88.0  # exp overflows float32 just above it


class BatchLRLoss(RowLoss):
    """Logistic loss, computed from logits.

    The input Struct has `logit` and `label`, and may have `weight`, `prediction` (by default the logit's
    sigmoid) and `log_variance`. With logit z, label y, prediction p, `sp(z) = log(1 + exp(z))` and t the
    number of training steps, each row goes through these stages:

    1. If a label target is given, y is `pos_label_target` where the label is above 0.5, and else
       `neg_label_target`.
    2. `l = sp(z) - y z`. With `log_D_trick`, `(2y - 1) sp(-z)`;
       with `unjoined_lr_loss`, `(1 - y) sp(z) - y z`.
    3. `l *= (y + p - 2yp) ** focal_gamma`, a constant factor if `stop_grad_in_focal_factor`.
    4. `l *= max(task_gamma ** t, task_gamma_lb)` if `task_gamma` is below 1.
    5. `l = (1 - j) l + j JSD(p, y)`, where j is `jsd_weight`, or `1 - (1 + 1e-6 t) ** -0.1` with
       `homotopy_weighting`.
    6. With a log variance s, `l = (exp(-s) l + uncertainty_penalty s) / 2`.
    7. `l *= weight`. The result is the mean over rows, or the sum if not `average_loss`.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        name: str = "batch_lr_loss",
        average_loss: bool = True,
        jsd_weight: float = 0.0,
        pos_label_target: float = 1.0,
        neg_label_target: float = 0.0,
        homotopy_weighting: bool = False,
        log_D_trick: bool = False,
        unjoined_lr_loss: bool = False,
        uncertainty_penalty: float = 1.0,
        focal_gamma: float = 0.0,
        stop_grad_in_focal_factor: bool = False,
        task_gamma: float = 1.0,
        task_gamma_lb: float = 0.1,
        **kwargs: Any,
    ) -> None:
        optional = ["weight", "prediction", "log_variance"]
        super().__init__(model, name, input_record, ["logit", "label"], optional, **kwargs)
        if not 0 <= neg_label_target <= pos_label_target <= 1:
            raise self.error(
                f"the targets {neg_label_target} and {pos_label_target} need 0 <= neg <= pos <= 1."
            )
        if log_D_trick and unjoined_lr_loss:
            raise self.error("log_D_trick and unjoined_lr_loss exclude each other. Choose one.")
        for argument, value in (
            ("jsd_weight", jsd_weight),
            ("task_gamma", task_gamma),
            ("task_gamma_lb", task_gamma_lb),
        ):
            if not 0 <= value <= 1:
                raise self.error(f"{argument} is {value}. Use a number from 0 to 1.")
        if uncertainty_penalty < 0:
            raise self.error(f"uncertainty_penalty is {uncertainty_penalty}. Use 0 or more.")
        self.average_loss, self.targets = average_loss, (float(neg_label_target), float(pos_label_target))
        self.log_D_trick, self.unjoined_lr_loss = log_D_trick, unjoined_lr_loss
        self.focal_gamma, self.stop_grad_in_focal_factor = float(focal_gamma), stop_grad_in_focal_factor
        self.task_gamma, self.task_gamma_lb = float(task_gamma), float(task_gamma_lb)
        self.jsd_weight, self.homotopy_weighting = jsd_weight, homotopy_weighting
        self.uncertainty_penalty = float(uncertainty_penalty)
        self.steps = create_counter(self, "steps", 1) if homotopy_weighting or task_gamma < 1 else None

    def add_train_ops(self, net: Net) -> None:
        if self.steps is not None:
            advance(net, self.steps)
        self.add_ops(net)

    def add_ops(self, net: Net) -> None:
        logit, label = self.column(net, "logit"), self.given(net, "label")
        if self.targets != (0, 1):
            low, high = self.targets
            label = step(
                net,
                "StopGradient",
                step(net, "StumpFunc", label, threshold=0.5, low_value=low, high_value=high),
            )
        variant = {"log_D_trick": self.log_D_trick or None, "unjoined_lr_loss": self.unjoined_lr_loss or None}
        losses = as_column(net, step(net, "SigmoidCrossEntropyWithLogits", logit, label, **variant))
        if self.focal_gamma:
            losses = step(net, "Mul", losses, self._focal_factor(net, self._prediction(net, logit), label))
        if self.steps is not None and self.task_gamma < 1:
            decayed = schedule(net, self.steps, "exp", gamma=self.task_gamma)
            losses = step(net, "Mul", losses, step(net, "Clip", decayed, min=self.task_gamma_lb))
        if self.jsd_weight or self.homotopy_weighting:
            losses = self._mix_with_divergence(net, losses, self._prediction(net, logit), label)
        if "log_variance" in self.input_record:
            losses = self._weigh_by_certainty(net, losses, self.column(net, "log_variance"))
        self.add_total(net, losses, self.average_loss)

    def _prediction(self, net: Net, logit: BlobReference) -> BlobReference:
        return (
            self.column(net, "prediction")
            if "prediction" in self.input_record
            else step(net, "Sigmoid", logit)
        )

    def _focal_factor(self, net: Net, prediction: BlobReference, label: BlobReference) -> BlobReference:
        both = step(net, "Scale", step(net, "Mul", label, prediction), scale=2.0)
        miss = step(
            net, "Clip", step(net, "Sub", step(net, "Add", label, prediction), both), min=_SMALLEST_MISS
        )
        factor = step(net, "Pow", miss, exponent=self.focal_gamma)
        return step(net, "StopGradient", factor) if self.stop_grad_in_focal_factor else factor

    def _mix_with_divergence(
        self, net: Net, losses: BlobReference, prediction: BlobReference, label: BlobReference
    ) -> BlobReference:
        if self.steps is not None and self.homotopy_weighting:
            kept = schedule(net, self.steps, "inv", gamma=1e-6, power=0.1)
        else:
            kept = number(net, 1 - self.jsd_weight)
        divergence = as_column(net, step(net, "BernoulliJSD", prediction, label))
        return step(net, "WeightedSum", losses, kept, divergence, step(net, "Sub", number(net, 1), kept))

    def _weigh_by_certainty(
        self, net: Net, losses: BlobReference, log_variance: BlobReference
    ) -> BlobReference:
        precision = step(
            net, "Exp", step(net, "Clip", step(net, "Negative", log_variance), max=_LARGEST_EXPONENT)
        )
        penalty = step(net, "Scale", log_variance, scale=self.uncertainty_penalty)
        return step(net, "Scale", step(net, "Add", step(net, "Mul", precision, losses), penalty), scale=0.5)
