"""Ragged data and table gradients in PyTorch."""

import numpy as np
import torch
from torch.nn import functional


def torch_bags(lengths, ids):
    """The ids, where each bag starts, and each id's bag."""
    arrays = ids, np.cumsum(lengths) - lengths, np.repeat(np.arange(len(lengths)), lengths)
    return tuple(torch.tensor(x, dtype=torch.int64) for x in arrays)


class Distinct:
    """Merges repeated ids by a sort and a bag lookup, rather than by `unique` and `index_add`."""

    def __init__(self, ids):
        ordered, self._order = ids.sort()
        self.ids, self.counts = ordered.unique_consecutive(return_counts=True)
        self._starts = self.counts.cumsum(0) - self.counts

    def sums(self, grad, sources):
        """Each distinct id's gradient, where id number i has the row `sources[i]` of `grad`."""
        return functional.embedding_bag(sources.take(self._order), grad, self._starts, mode="sum")


def segment_sum(x, bags, count):
    return x.new_zeros(count, *x.shape[1:]).index_add_(0, bags, x)


def segment_max(x, bags, count):
    """Of a matrix; zeros for an empty bag."""
    return x.new_zeros(count, x.shape[1]).scatter_reduce_(
        0, bags[:, None].expand_as(x), x, "amax", include_self=False
    )
