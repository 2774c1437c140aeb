"""Losses. They start from logits wherever they can, so that they stay finite and exact."""

from layermodel import ops
from layermodel.errors import ModelError
from layermodel.ops import Value, operator
from layermodel.ops.operands import as_matrix, shaped_like
from layermodel.ops.operators.indexing import one_hot_mask
from layermodel.ops.operators.normalization import log_softmax

_SMALLEST_PROBABILITY = 1e-20


@operator(no_gradient="label")
def SigmoidCrossEntropyWithLogits(
    logit: Value, label: Value, *, log_D_trick: bool = False, unjoined_lr_loss: bool = False
) -> Value:
    """softplus(z) - y z for logits z and labels y, averaged over the last axis.

    With `log_D_trick` it is (2y - 1) softplus(-z), and with `unjoined_lr_loss` (1 - y) softplus(z) - y z.
    """
    y = ops.cast(shaped_like(label, logit), logit.dtype)
    if log_D_trick and unjoined_lr_loss:
        raise ModelError("log_D_trick and unjoined_lr_loss are different losses. Set one of them.")
    if log_D_trick:
        loss = (2 * y - 1) * ops.softplus(-logit)
    elif unjoined_lr_loss:
        loss = (1 - y) * ops.softplus(logit) - y * logit
    else:
        loss = ops.softplus(logit) - y * logit
    return ops.reduce_mean(loss, -1) if loss.ndim else loss


def _entropy(p: Value) -> Value:
    first, second = (q * ops.log(ops.maximum(q, _SMALLEST_PROBABILITY)) for q in (p, 1 - p))
    return -(first + second)


@operator(no_gradient="label")
def BernoulliJSD(prediction: Value, label: Value) -> Value:
    """The Jensen-Shannon divergence, in nats, between coins with these probabilities."""
    y = ops.cast(shaped_like(label, prediction), prediction.dtype)
    return _entropy((prediction + y) * 0.5) - (_entropy(prediction) + _entropy(y)) * 0.5


@operator(no_gradient=("label", "weight"))
def SoftmaxWithLoss(
    logits: Value,
    label: Value,
    weight: Value | None = None,
    *,
    label_prob: bool = False,
    scale: float = 1.0,
    average_by_batch_size: bool = False,
    axis: int = 1,
) -> tuple[Value, Value]:
    """The softmax, and `scale` times the weighted mean cross-entropy; 0 if the weights add up to 0.

    A label is a class, or a distribution if `label_prob`. With `average_by_batch_size` the weighted sum
    is divided by the number of rows instead.
    """
    log_p = log_softmax(as_matrix(logits, axis), [1])
    if label_prob:
        target = ops.cast(ops.reshape(label, log_p.shape), logits.dtype)
        terms = ops.where(ops.equal(target, 0), 0, target * log_p)  # a masked class has a logit of -inf
    else:
        terms = ops.where(one_hot_mask(ops.reshape(label, log_p.shape[:1]), log_p.shape[1]), log_p, 0)
    losses, total = -ops.reduce_sum(terms, 1), ops.as_value(log_p.shape[0], logits.dtype)
    if weight is not None:
        weight = ops.cast(shaped_like(weight, losses), logits.dtype)
        losses, total = losses * weight, total if average_by_batch_size else ops.reduce_sum(weight)
    share = ops.where(ops.equal(total, 0), 0, scale / total)
    return ops.reshape(ops.exp(log_p), logits.shape), ops.reduce_sum(losses) * share


@operator(no_gradient="sign")
def MarginRankingCriterion(a: Value, b: Value, sign: Value, *, margin: float = 1.0) -> Value:
    """max(0, margin - sign (a - b)), where `sign` is 1 if a should rank higher and -1 if b should."""
    return ops.relu(margin - ops.cast(shaped_like(sign, a), a.dtype) * (a - shaped_like(b, a)))
