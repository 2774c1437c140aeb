"""Small graphs, with inputs, that between them use every kernel and every function in one."""

import itertools
from functools import partial

import numpy as np

from layermodel import ops
from layermodel.graph import PRIMITIVES
from layermodel.ops.primitives.effects import ASSIGN, require_finite
from layermodel.ops.primitives.random import keys_from
from tests.cuda.support import traced

FLOATS = [0, 1, -1, 2, -3, 0.5, -0.25, 1e-4, -1e-9, 0.6, 7.5, -20, 80, np.inf, -np.inf, np.nan]
ON_NUMBERS = "Add Sub Mul Div Maximum Minimum Less LessEqual Equal"
OF_NUMBER = "Neg Abs Sign Relu"
OF_FLOAT = "Floor Sqrt Exp Log Log1p Tanh Sigmoid Softplus Erf Sin Cos"


def sample(function, *arrays, fixed=()):
    return traced(function, *arrays, fixed=fixed), arrays


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def functions(dtype):
    is_float = np.dtype(dtype).kind == "f"
    numbers = FLOATS if is_float else np.array([0, 1, -1, 2, -3, 7, -20, 100]).astype(dtype)

    def every_function(a, b):
        binary = [PRIMITIVES[name](a, b) for name in [*ON_NUMBERS.split(), "Pow" if is_float else "Mod"]]
        unary = [PRIMITIVES[name](a) for name in OF_NUMBER.split() + OF_FLOAT.split() * is_float]
        logic = [(a < b) & (b > 0), (a < b) | (b > 0), ~(a < b), ops.where(a < b, a, b), ops.cast(a, bool)]
        # Choosing by one condition ties them all into one loop.
        return [ops.where(ops.equal(b, 42), ops.cast(b, x.dtype), x) for x in (*binary, *unary, *logic)]

    return sample(every_function, *np.array(list(itertools.product(numbers, numbers)), dtype).T.copy())


def casts():
    def cast_all(x, flags):
        types = [np.float16, np.float64, np.int8, np.int32, np.int64, bool]
        return [ops.cast(ops.cast(x + ops.cast(flags, x.dtype), t), np.float32) for t in types]

    return sample(cast_all, normal(40) * 9, normal(40) > 0)


def random_numbers():
    def draw(x, step):
        with keys_from(lambda: ops.reshape(step, ()) * 0x61C8864680B583EB):
            return [x * ops.random_uniform(x.shape) + ops.random_normal(x.shape)]

    return sample(draw, normal(9, 5), np.int64([3]), fixed=[1])


def reductions():
    def reduce(x, counts):
        return [
            ops.reduce_sum(x, 0),
            ops.reduce_max(x, 2),
            ops.reduce_min(x, (0, 2)),
            ops.reduce_max(counts),
            ops.cumsum(counts, 0),
        ]

    x = normal(300, 3, 5)
    x[7, 1, 2] = np.nan
    return sample(reduce, x, np.arange(1500, dtype=np.int32) % 7 - 9)


def products():
    def multiply(x, weight, per_field, columns):
        by_field = ops.transpose(x, (1, 0, 2))
        picked = ops.gather(ops.reshape(x @ ops.transpose(x), [x.shape[0], 16]), columns, 1)
        return [
            ops.transpose(by_field @ per_field, (1, 0, 2)),
            ops.transpose(by_field) @ by_field,
            ops.transpose(picked) @ picked,
            ops.transpose(x @ weight),
            ops.scatter_add(picked, columns, 16, 1),
        ]

    return sample(
        multiply, normal(6, 4, 5), normal(5, 7), normal(4, 5, 3), np.int32([1, 6, 6]), fixed=[1, 2, 3]
    )


def long_sums():
    """Several programs share each of these, and no size is a multiple of a tile's."""

    def add_up(x, y, deep, weight):
        return [
            ops.transpose(x) @ y,
            ops.reduce_sum(x, 0),
            ops.reduce_max(y),
            ops.tanh(deep @ weight / 30 + 1),
        ]

    return sample(add_up, normal(300, 7), normal(300, 35), normal(5, 610), normal(610, 9), fixed=[3])


def ragged_ids(rows, lengths, dtype=np.int64):
    ids = rows * np.random.default_rng(1).random(sum(lengths)) ** 5
    return ids.astype(dtype), np.int32(lengths)


def update(table, ids, lengths):
    """Pool, then update each touched row from the sum of its gradients."""
    pooled = ops.segment_sum(ops.gather(table, ids), lengths)
    require_finite(pooled, "The loss")
    distinct, grad = ops.merge_rows(ids, ops.repeat(pooled, lengths, ids.shape[0]))
    ASSIGN.outputs(table, ops.set_rows(table, distinct, ops.gather(table, distinct) - 0.01 * grad))
    return [pooled]


def maximum_pooling():
    def pool(table, ids, lengths):
        return [ops.segment_max(ops.gather(table, ids), lengths)]

    return sample(pool, normal(400, 3), *ragged_ids(400, [2, 0, 100, 1], np.int32), fixed=[0])


def distinct_ids():
    ids = np.int64([5, -1, (1 << 63) - 1, 5, 1 << 40, -1, 0, 5] * 140)
    return sample(lambda a, b: [*ops.unique(a), *ops.unique(b)], ids, ids[::-1][:700] // 2)


def groups():
    """As a ranking loss does: the rows are pooled by a count of groups that only the run finds out."""

    def centre(x, ids):
        distinct, group = ops.unique(ops.reshape(ids, x.shape))
        lengths = ops.scatter_add(ops.full(x.shape, 1, np.int64), group, distinct.shape[0])
        ordered = ops.gather(x, ops.argsort(group))
        return [ordered - ops.repeat(ops.segment_max(ordered, lengths), lengths, x.shape[0])]

    return sample(centre, normal(9), np.int64([7, 2, 7, 7, 5, 2, 9, 5, 7]))


def partly_covered():
    def mixed(x, lengths):
        positive = ops.gather(x, ops.nonzero(ops.reduce_sum(ops.tanh(x), 1) > 0))
        square = ops.segment_sum(x @ ops.transpose(x), lengths)
        return [ops.argsort(positive * 2) + 1, ops.reduce_sum(square, 1) * 2]

    return sample(mixed, normal(9, 4), np.int32([4, 0, 5]))


SAMPLES = {np.dtype(t).name: partial(functions, t) for t in (np.float32, np.float64, np.int64, np.uint8)}
SAMPLES |= {
    f.__name__: f for f in (casts, random_numbers, reductions, products, maximum_pooling, distinct_ids)
}
SAMPLES |= {"groups": groups, "long_sums": long_sums}
SAMPLES["update"] = lambda: sample(update, normal(40, 20), *ragged_ids(40, [3, 0, 70, 65, 64, 1]), fixed=[0])
# Relative only, so that small results are held to their own size.
TOLERANCES = {"float32": (1e-5, 0), "float64": (1e-12, 0)}
