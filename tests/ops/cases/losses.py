import numpy as np

from tests.ops.samples import Case, floats, int32, positive, rows, with_torch

LOGITS, CLASSES, WEIGHTS = rows(floats(3, 4)), rows(int32(3, 0, 3)), rows(positive(3))
LABELS = rows(floats(3, 4, low=0.1, high=0.9))
DISTRIBUTIONS = rows(LABELS.array / LABELS.array.sum(1, keepdims=True))


def softmax_loss(scale=1, by_rows=False):
    def reference(torch, z, label, weight=None):
        label = label if label.is_floating_point() else label.long().flatten()
        weight = torch.ones(len(z)) if weight is None else weight
        losses = torch.nn.functional.cross_entropy(z, label, reduction="none") * weight
        return z.softmax(1), scale * losses.sum() / (len(z) if by_rows else weight.sum())

    return with_torch(reference)


def jensen_shannon(p, y):
    from scipy.spatial.distance import jensenshannon

    return np.float32(jensenshannon(np.stack([p, 1 - p]), np.stack([y, 1 - y])) ** 2)


CASES = [
    Case(
        "SigmoidCrossEntropyWithLogits",
        [LOGITS, LABELS],
        expect=with_torch(
            lambda torch, z, y: torch.nn.functional.binary_cross_entropy_with_logits(
                z, y, reduction="none"
            ).mean(1)
        ),
    ),
    Case(
        "SigmoidCrossEntropyWithLogits",
        [rows(floats(3, 1)), rows(int32(1, 0, 1))],
        {"log_D_trick": True},
        expect=lambda z, y: np.float32([1, -1, 1]) * np.log1p(np.exp(-z[:, 0])),
    ),
    Case(
        "SigmoidCrossEntropyWithLogits",
        [LOGITS, LABELS],
        {"unjoined_lr_loss": True},
        expect=lambda z, y: ((1 - y) * np.log1p(np.exp(z)) - y * z).mean(1),
    ),
    Case(
        "BernoulliJSD",
        [rows(np.float32([0.2, 0.7, 0.4])), rows(np.float32([0, 1, 0.9]))],
        expect=jensen_shannon,
    ),
    Case("SoftmaxWithLoss", [LOGITS, CLASSES], {}, 2, softmax_loss()),
    Case(
        "SoftmaxWithLoss",
        [LOGITS, rows(np.int64([[1], [2], [0]])), WEIGHTS],
        {"scale": 3},
        2,
        softmax_loss(3),
    ),
    Case(
        "SoftmaxWithLoss",
        [LOGITS, DISTRIBUTIONS, WEIGHTS],
        {"label_prob": 1, "average_by_batch_size": 1},
        outputs=2,
        expect=softmax_loss(by_rows=True),
    ),
    Case(
        "MarginRankingCriterion",
        [rows(floats(5)), rows(floats(5, seed=1)), rows(int32(1, -1, 1, 1, -1))],
        {"margin": 0.3},
        expect=with_torch(
            lambda torch, *xs: torch.nn.functional.margin_ranking_loss(*xs, 0.3, reduction="none")
        ),
    ),
]
