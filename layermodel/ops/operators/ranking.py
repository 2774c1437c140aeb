"""Losses over groups of rows, and the pieces of attention, interactions and embeddings that rankers use."""

import functools
from collections.abc import Sequence

import numpy as np

from layermodel import ops
from layermodel.ops import Value, operator

MAX_GRADE = 100  # 2^label must fit float32
_LARGEST_LOGIT = 80.0  # float32 still holds the sigmoid of its negative
_EXCLUDED = -1e30  # a logit without any share of a softmax; -inf would turn 0 * logit into NaN


class _Groups:
    """Rows put in order of their group, each with a score, a label and a weight."""

    def __init__(self, scores: Value, labels: Value, groups: Value, weights: Value | None) -> None:
        self.rows = scores.shape[0]
        distinct, group = ops.unique(ops.reshape(groups, [self.rows]))
        order = ops.argsort(group)
        self.lengths = ops.scatter_add(ops.full([self.rows], 1, np.int64), group, distinct.shape[0])
        weights = ops.full([self.rows], 1, scores.dtype) if weights is None else weights
        self.scores, self.labels, self.weights = (
            ops.gather(ops.cast(ops.reshape(x, [self.rows]), scores.dtype), order)
            for x in (scores, labels, weights)
        )

    def total(self, x: Value) -> Value:
        return ops.segment_sum(x, self.lengths)

    def spread(self, per_group: Value) -> Value:
        return ops.repeat(per_group, self.lengths, self.rows)

    def gains(self) -> Value:
        allowed = (self.labels >= 0) & (self.labels <= MAX_GRADE)
        ops.require(allowed, self.labels, f"Relevance labels lie between 0 and {MAX_GRADE}.")
        return ops.where(self.weights > 0, ops.power(2.0, self.labels) - 1, 0)


class _Pairs:
    """Every ordered pair of rows that share a group, sorted by the first row."""

    def __init__(self, groups: _Groups) -> None:
        self.partners = groups.spread(groups.lengths)
        self.first = ops.segment_ids(self.partners)
        starts = groups.spread(ops.cumsum(groups.lengths, 0) - groups.lengths)
        count = self.first.shape[0]
        self.second = ops.gather(starts, self.first) + ops.segment_positions(self.partners, count)

    def of(self, x: Value) -> tuple[Value, Value]:
        return ops.gather(x, self.first), ops.gather(x, self.second)

    def per_row(self, x: Value) -> Value:
        return ops.segment_sum(x, self.partners)

    def discounts(self, key: Value, counted: Value) -> Value:
        """1 / log2(rank + 1) of each row, in order of falling key. Of two equal keys the earlier leads."""
        mine, other = self.of(ops.stop_gradient(key))
        ahead = (other > mine) | (ops.equal(other, mine) & (self.second < self.first))
        return float(np.log(2)) / ops.log(2 + self.per_row(ops.cast(ahead & self.of(counted)[1], key.dtype)))


def _ratio(numerator: Value, denominator: Value) -> Value:
    return numerator / ops.where(denominator > 0, denominator, 1)


@operator(no_gradient=("labels", "groups", "weights"))
def PairwiseLogisticLoss(
    scores: Value, labels: Value, groups: Value, weights: Value | None = None, *, by_ndcg: bool = False
) -> Value:
    """Per group, the mean of ln(1 + e^(worse - better)) over the pairs of rows whose labels differ.

    With `by_ndcg`, as in LambdaRank, each pair counts by how much swapping it would change the NDCG.
    A pair weighs the geometric mean of its rows' weights, and a row of weight 0 is as if absent.
    """
    rows = _Groups(scores, labels, groups, weights)
    pairs = _Pairs(rows)
    (better, worse), (high, low), (left, right) = map(pairs.of, (rows.scores, rows.labels, rows.weights))
    share = ops.cast((high > low) & (left > 0) & (right > 0), scores.dtype)
    if by_ndcg:
        gains, counted = rows.gains(), rows.weights > 0
        (high, low), (upper, lower) = pairs.of(gains), pairs.of(pairs.discounts(rows.scores, counted))
        share *= (high - low) * abs(upper - lower)
        whole = rows.total(gains * pairs.discounts(gains, counted))
    else:
        whole = rows.total(pairs.per_row(share))
    losses = share * ops.sqrt(left * right) * ops.softplus(worse - better)
    return _ratio(rows.total(pairs.per_row(losses)), whole)


@operator(no_gradient=("labels", "groups", "weights"))
def ListwiseSoftmaxLoss(scores: Value, labels: Value, groups: Value, weights: Value | None = None) -> Value:
    """Per group, the cross-entropy between its rows' shares of the gain 2^label - 1 and the softmax."""
    rows = _Groups(scores, labels, groups, weights)
    logits = ops.where(rows.weights > 0, rows.scores, _EXCLUDED)
    logits -= rows.spread(ops.stop_gradient(ops.segment_max(logits, rows.lengths)))
    surprise = rows.spread(ops.log(rows.total(ops.exp(logits)))) - logits
    gains = rows.gains()
    return _ratio(rows.total(gains * rows.weights * surprise), rows.total(gains))


@operator(no_gradient=("ids", "probabilities"))
def InBatchSoftmaxLoss(queries: Value, items: Value, ids: Value, probabilities: Value | None = None) -> Value:
    """Per row, the cross-entropy of its own item among the batch's items, scored by dot product.

    ln(probability) is taken from each item's logit. Other rows that hold the row's own id are left out.
    """
    rows = queries.shape[0]
    logits = queries @ ops.transpose(items)
    if probabilities is not None:
        ops.require(probabilities > 0, probabilities, "Sampling probabilities are above 0.")
        logits -= ops.log(ops.reshape(probabilities, (1, rows)))
    own, same = (
        ops.equal(ops.reshape(x, (rows, 1)), ops.reshape(x, (1, rows))) for x in (ops.arange(rows), ids)
    )
    logits = ops.where(same & ~own, _EXCLUDED, logits)
    logits -= ops.stop_gradient(ops.reduce_max(logits, 1, keepdims=True))
    return ops.log(ops.reduce_sum(ops.exp(logits), 1)) - ops.reduce_sum(ops.where(own, logits, 0), 1)


@operator(no_gradient="weights")
def MeanLoss(losses: Value, weights: Value | None = None) -> Value:
    """The sum of the weighted losses over their number; 0 if there are none."""
    if weights is not None:
        losses *= ops.cast(ops.reshape(weights, losses.shape), losses.dtype)
    return ops.reduce_mean(losses)


@operator()
def LogitOfMean(first: Value, *others: Value) -> Value:
    """The logit of the mean of the inputs' probabilities. Each counts as at most 80 from 0."""
    logits = [ops.clip(z, -_LARGEST_LOGIT, _LARGEST_LOGIT) for z in (first, *others)]
    yes, no = (functools.reduce(ops.add, [ops.sigmoid(z * sign) for z in logits]) for sign in (1, -1))
    return ops.log(yes) - ops.log(no)


@operator(no_gradient="rows")
def ScaleGradientByRows(loss: Value, rows: Value, *, factor: float = 1.0) -> Value:
    """A mean loss as it is, with the gradient of the sum: times `factor` and the length of `rows`."""
    scale = ops.as_value(rows.shape[0], loss.dtype) * float(factor)
    return ops.with_gradient(loss, [loss], lambda grad: [grad * scale])


@operator(sparse_gradient="table", no_gradient=("ids", "decay"))
def GatherWithDecay(table: Value, ids: Value, decay: Value) -> Value:
    """Rows of a table. Each use of a row adds `decay[id] * row` to its gradient, as an L2 penalty would."""
    rows = ops.gather(table, ids)
    strength = ops.align_left(ops.gather(decay, ids), rows.ndim)
    return ops.with_gradient(rows, [rows], lambda grad: [grad + strength * rows])


@operator(no_gradient=True)
def SwapIds(ids: Value, chances: Value, *, replacements: Sequence[int]) -> Value:
    """Each id, or with the probability `chances[id]` the replacement for its column."""
    swapped = ops.random_uniform(ids.shape) < ops.gather(chances, ids)
    return ops.where(swapped, ops.constant(replacements, ids.dtype), ids)


@operator(no_gradient="lengths")
def LengthsAttentionPool(values: Value, scores: Value, lengths: Value) -> Value:
    """Each row's items, weighted by the softmax of their scores; zeros where a row has none."""
    total = values.shape[0]
    scores = ops.reshape(scores, (total, 1))
    shares = ops.exp(scores - ops.repeat(ops.stop_gradient(ops.segment_max(scores, lengths)), lengths, total))
    return _ratio(ops.segment_sum(values * shares, lengths), ops.segment_sum(shares, lengths))


@operator(no_gradient="lengths")
def LengthsCompare(items: Value, targets: Value, lengths: Value) -> Value:
    """Each item [K] beside its row's target and their product: [items, 3K]."""
    repeated = ops.repeat(targets, lengths, items.shape[0])
    return ops.concat([items, repeated, items * repeated], 1)


@operator(no_gradient="lengths")
def LengthsLastItems(values: Value, lengths: Value, *, size: int) -> tuple[Value, Value]:
    """Each row's last `size` items [K], with zeros in front of fewer, and 1 or 0 for each place in use."""
    total, counts = values.shape[0], ops.cast(lengths, np.int64)
    # Counting each row's items also checks that the lengths add up.
    ends = ops.cumsum(ops.segment_sum(ops.full([total], 1, np.int64), lengths), 0)
    back = size - ops.arange(size)
    used = back <= ops.expand_dims(counts, 1)
    padded = ops.concat([values, ops.full((1, values.shape[1]), 0, values.dtype)], 0)
    positions = ops.where(used, ops.expand_dims(ends, 1) - back, ops.as_value(total, np.int64))
    return ops.gather(padded, positions), ops.cast(used, values.dtype)


@operator(no_gradient="used")
def CausalAttention(queries: Value, keys: Value, values: Value, used: Value) -> Value:
    """Scaled dot-product attention over [batch, places, K]: a place sees itself and earlier ones in use."""
    places = ops.arange(queries.shape[1])
    mine, other = ops.expand_dims(places, 1), ops.expand_dims(places, 0)
    visible = ((other < mine) & (ops.expand_dims(used, 1) > 0)) | ops.equal(other, mine)
    logits = ops.where(visible, queries @ ops.transpose(keys) * int(queries.shape[2]) ** -0.5, _EXCLUDED)
    shares = ops.exp(logits - ops.stop_gradient(ops.reduce_max(logits, 2, keepdims=True)))
    return (shares / ops.reduce_sum(shares, 2, keepdims=True)) @ values


@operator()
def FieldwiseFC(x: Value, w: Value) -> Value:
    """A linear map for each field: [batch, fields, K] and [fields, K, N] give [batch, fields, N]."""
    return ops.transpose(ops.transpose(x, (1, 0, 2)) @ w, (1, 0, 2))


@operator()
def PairwiseProducts(fields: Value) -> Value:
    """The sum of the element-wise products of all pairs of fields: [batch, fields, K] -> [batch, K]."""
    total = ops.reduce_sum(fields, 1)
    return (total * total - ops.reduce_sum(fields * fields, 1)) * 0.5


@operator(no_gradient=True)
def GaussianRowsFill(*, shape: Sequence[int], std: float, zero_rows: Sequence[int] = ()) -> Value:
    """A table of normal numbers, but for zeros in some ranges of rows, given as start, stop, start, ..."""
    scales = np.ones((shape[0], 1), np.float32)
    for start, stop in zip(zero_rows[::2], zero_rows[1::2]):
        scales[start:stop] = 0
    table = ops.random_normal(shape, std=std)
    return table * ops.constant(scales) if len(zero_rows) else table
