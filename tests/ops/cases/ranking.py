import numpy as np

from tests.ops.samples import Case, floats, int32, int64, positive, rows, with_torch

LABELS, GROUPS = np.float32([2, 0, 1, 1, 0, 3, 0]), int64(7, 7, -1, 7, 5, -1, -1)
LISTS = [rows(floats(7)), rows(LABELS), rows(GROUPS)]
WEIGHTS = rows(positive(7) * np.float32([1, 1, 1, 1, 1, 1, 0]))
LENGTHS = int32(2, 0, 3)


def per_group(loss):
    def reference(scores, labels, groups, weights=None):
        weights = np.ones_like(scores) if weights is None else weights
        masks = [(groups == group) & (weights > 0) for group in dict.fromkeys(groups)]
        return np.float32([loss(scores[mask], labels[mask], weights[mask]) for mask in masks])

    return reference


def pair_losses(scores, labels, weights):
    pairs = zip(*np.nonzero(labels[:, None] > labels))
    return {
        (i, j): np.sqrt(weights[i] * weights[j]) * np.logaddexp(0, scores[j] - scores[i]) for i, j in pairs
    }


def pairwise(*group):
    return np.mean(list(pair_losses(*group).values()) or 0)


def lambda_rank(scores, labels, weights):
    def dcg(by):
        return np.sum((2 ** labels[np.argsort(-by)] - 1) / np.log2(np.arange(len(by)) + 2))

    def change(i, j):
        swapped = scores.copy()
        swapped[[i, j]] = scores[[j, i]]
        return abs(dcg(swapped) - dcg(scores)) / dcg(labels)

    return sum(loss * change(*pair) for pair, loss in pair_losses(scores, labels, weights).items())


def softmax(scores, labels, weights):
    gains = 2**labels - 1
    return np.sum(gains * weights * (np.logaddexp.reduce(scores) - scores)) / max(gains.sum(), 1)


def in_batch(queries, items, ids, chances):
    logits = queries @ items.T - np.log(chances)
    logits[(ids[:, None] == ids) & ~np.eye(len(ids), dtype=bool)] = -np.inf
    return np.logaddexp.reduce(logits, 1) - logits.diagonal()


def attention_pool(values, scores, lengths):
    parts = zip(*(np.split(x, np.cumsum(lengths)[:-1]) for x in (values, np.exp(scores))))
    return np.float32([(part * shares).sum(0) / (shares.sum() or 1) for part, shares in parts])


def causal(torch, queries, keys, values, used):
    visible = (torch.ones(3, 3).tril().bool() & (used[:, None] > 0)) | torch.eye(3).bool()
    return torch.nn.functional.scaled_dot_product_attention(queries, keys, values, visible)


def last_two(values, lengths):
    return np.stack([values[:2], np.zeros_like(values[:2]), values[3:]]), np.float32([[1, 1], [0, 0], [1, 1]])


CASES = [
    *(
        Case(operator, inputs, arguments, expect=per_group(reference))
        for operator, arguments, reference in [
            ("PairwiseLogisticLoss", {}, pairwise),
            ("PairwiseLogisticLoss", {"by_ndcg": True}, lambda_rank),
            ("ListwiseSoftmaxLoss", {}, softmax),
        ]
        for inputs in (LISTS, [*LISTS, WEIGHTS])
    ),
    Case(
        "InBatchSoftmaxLoss",
        [rows(floats(4, 3)), rows(floats(4, 3, seed=1)), rows(int64(1, 2, 1, 3)), rows(positive(4))],
        expect=in_batch,
    ),
    Case(
        "LogitOfMean",
        [rows(np.float32([0, 30, -200, 1])), rows(np.float32([np.log(3), 30, -200, -1]))],
        expect=lambda *_: np.float32([np.log(0.625 / 0.375), 30, -80, 0]),
    ),
    Case("MeanLoss", [rows(floats(4)), rows(positive(4))], expect=lambda x, w: np.mean(x * w)),
    Case(
        "ScaleGradientByRows",
        [np.float32(3), rows(floats(4, 1))],
        {"factor": 0.25},
        expect=lambda loss, _: loss,
    ),
    Case(
        "GatherWithDecay",
        [floats(4, 3), rows(int32(1, 2, 1, 1).reshape(2, 2)), np.float32([5, 0, 0, 5])],
        expect=lambda table, ids, _: table[ids],
    ),
    Case(
        "SwapIds",
        [rows(int32(1, 2, 2, 1).reshape(2, 2)), np.float32([0, 0, 1])],
        {"replacements": [7, 8]},
        expect=lambda *_: int32(1, 8, 7, 1).reshape(2, 2),
    ),
    Case(
        "LengthsAttentionPool", [rows(floats(5, 2)), rows(floats(5, 1)), rows(LENGTHS)], expect=attention_pool
    ),
    Case(
        "LengthsCompare",
        [rows(floats(5, 2)), rows(floats(3, 2)), rows(LENGTHS)],
        expect=lambda x, t, n: np.hstack([x, t.repeat(n, 0), x * t.repeat(n, 0)]),
    ),
    Case(
        "LengthsLastItems", [rows(floats(5, 2)), rows(LENGTHS)], {"size": 2}, 2, last_two, differentiable=[0]
    ),
    Case(
        "CausalAttention",
        [*(rows(floats(2, 3, 2, seed=seed)) for seed in range(3)), rows(np.float32([[1, 1, 1], [0, 1, 1]]))],
        expect=with_torch(causal),
    ),
    Case(
        "FieldwiseFC",
        [rows(floats(4, 2, 3)), floats(2, 3, 5)],
        expect=lambda x, w: np.einsum("bfk,fkn->bfn", x, w),
    ),
    Case(
        "PairwiseProducts",
        [rows(floats(2, 3, 4))],
        expect=lambda x: x[:, 0] * x[:, 1] + x[:, 0] * x[:, 2] + x[:, 1] * x[:, 2],
    ),
    Case(
        "GaussianRowsFill",
        [],
        {"shape": [3, 2], "std": 1.0, "zero_rows": [0, 1, 1, 3]},
        expect=lambda: np.zeros((3, 2), np.float32),
    ),
]
