"""The ranking losses in PyTorch."""

import numpy as np
import torch
from torch.nn import functional


class Padded:
    """The rows of a batch as [groups, longest], with a mask. Groups are adjacent."""

    def __init__(self, labels, groups):
        starts = np.flatnonzero(np.append(True, groups[1:] != groups[:-1]))
        lengths = np.diff(starts, append=len(groups))
        places = np.arange(lengths.max())
        self.used = torch.from_numpy(places < lengths[:, None])
        self.rows = torch.from_numpy(starts[:, None] + places) * self.used
        self.labels = torch.tensor(labels).view(-1)[self.rows] * self.used

    def of(self, scores):
        return scores.view(-1).index_select(0, self.rows.view(-1)).view_as(self.rows)


def _pairs(scores, lists):
    better = (lists.labels[:, :, None] > lists.labels[:, None]) & lists.used[:, None]
    return better, functional.softplus(scores[:, None] - scores[:, :, None])


def pairwise(scores, lists):
    better, losses = _pairs(scores, lists)
    return ((losses * better).sum((1, 2)) / better.sum((1, 2)).clamp_(min=1)).mean()


def lambda_rank(scores, lists):
    (better, losses), gains = _pairs(scores, lists), lists.labels.exp2() - 1
    by_rank = 1 / torch.arange(2, scores.shape[1] + 2).log2()
    order = scores.detach().where(lists.used, -torch.inf).argsort(dim=1, descending=True)
    discounts = torch.empty_like(gains).scatter_(1, order, by_rank.expand_as(gains))
    change = (gains[:, :, None] - gains[:, None]).mul_((discounts[:, :, None] - discounts[:, None]).abs_())
    ideal = gains.sort(descending=True).values @ by_rank
    return ((losses * change.mul_(better)).sum((1, 2)) / ideal.clamp_(min=1e-9)).mean()


def listwise_softmax(scores, lists):
    gains = lists.labels.exp2() - 1
    return functional.cross_entropy(
        scores.where(lists.used, -1e30), gains / gains.sum(1, True).clamp_(min=1e-9)
    )


def in_batch_softmax(queries, items, ids, probabilities):
    """Each row's loss."""
    others = (ids[:, None] == ids).fill_diagonal_(False)
    logits = torch.addmm(-probabilities.log(), queries, items.T).masked_fill_(others, -1e30)
    return functional.cross_entropy(logits, torch.arange(len(ids)), reduction="none")
