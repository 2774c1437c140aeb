"""Random graphs over the primitives, with gradients and updates, and batches to run them on."""

import numpy as np

from layermodel import ops
from layermodel.compiler.simplify import simplify
from layermodel.graph import Graph, Type, sizes
from layermodel.ops.autodiff import densify, differentiate
from layermodel.ops.primitives.effects import ASSIGN, require_finite
from layermodel.ops.primitives.random import keys_from

WIDTHS = [1, 2, 3, 8, 13, 16, 17, 33, 64, 77, 130]
UNARY = [ops.relu, ops.tanh, ops.sigmoid, ops.softplus, ops.negative, ops.erf, ops.sin, abs]
BINARY = [ops.add, ops.subtract, ops.multiply, ops.maximum, lambda a, b: a / (1 + b * b)]


class RandomGraph:
    def __init__(self, seed, across_rows=False):
        self.rng = np.random.default_rng(seed)
        self.graph, self.rows = Graph(), sizes.unknown("rows", 331)
        self.makers, self.parameters = [], []
        with self.graph.building(), keys_from(lambda: ops.constant(seed, np.int64)):
            self.values = [self.dense()]
            for _ in range(self.rng.integers(2, 9)):
                self.values.append(self.pick(self.moves())(self.pick(self.values[-3:])))
            if across_rows:
                self.values.append(self.across_rows(self.values[-1]))
            self.train()
        self.graph = simplify(self.graph)

    def batch(self, rows, longest):
        """Fresh arrays for the inputs. Lists have at most `longest` ids."""
        context = {"rows": rows, "longest": longest}
        return tuple(make(context) for make in self.makers)

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def moves(self):
        common = [self.unary, self.binary, self.product, self.join, self.cut, self.lookup, self.reduce]
        return [
            *common,
            *common,
            self.columns,
            self.pairwise,
            self.noise,
            self.centre,
            self.id_matrix,
            self.fieldwise,
        ]

    def input(self, dtype, shape, make):
        self.makers.append(make)
        return self.graph.add_input(f"input{len(self.makers)}", Type(dtype, shape))

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def dense(self):
        width = self.pick(WIDTHS)
        return self.input(np.float32, [self.rows, width], lambda batch: self.normal(batch["rows"], width))

    def parameter(self, *shape):
        scale = shape[-1] ** -0.5
        self.parameters.append(self.input(np.float32, shape, lambda batch: self.normal(*shape) * scale))
        return self.parameters[-1]

    def unary(self, x):
        return self.pick(UNARY)(x)

    def binary(self, x):
        alike = [y for y in self.values if y.shape[1] in (1, x.shape[1]) and y is not x]
        return self.pick(BINARY)(x, self.pick(alike) if alike else self.parameter(x.shape[1]))

    def product(self, x):
        width = self.pick(WIDTHS)
        y = x @ ops.transpose(self.parameter(width, x.shape[1])) + self.parameter(width)
        return self.unary(y) if self.rng.random() < 0.7 else y

    def join(self, x):
        return ops.concat([x, *(self.pick(self.values) for _ in range(self.rng.integers(1, 3)))], 1)

    def cut(self, x):
        start = int(self.rng.integers(x.shape[1]))
        return ops.slice_axis(x, 1, start, int(self.rng.integers(start, x.shape[1])) + 1)

    def table(self):
        tables = [p for p in self.parameters if p.name == "table"]
        if tables and self.rng.random() < 0.4:
            return self.pick(tables)
        table = self.parameter(self.pick([1, 3, 50, 6000]), self.pick(WIDTHS))
        table.name = "table"
        return table

    def lookup(self, x):
        table, items, dtype = self.table(), sizes.unknown("items", 7), self.pick([np.int32, np.int64])

        def make_lengths(batch):
            lengths = self.rng.integers(0, batch["longest"] + 1, batch["rows"]).astype(np.int32)
            batch["items"] = int(lengths.sum())
            return lengths

        lengths = self.input(np.int32, [self.rows], make_lengths)
        ids = self.input(dtype, [items], lambda b: self.ids(table, b["items"]).astype(dtype))
        rows = ops.gather(table, ids)
        if self.rng.random() < 0.3:
            rows = rows * ops.expand_dims(
                self.input(np.float32, [items], lambda b: self.normal(b["items"])), 1
            )
        return ops.concat(
            [self.pick([ops.segment_sum, ops.segment_mean, ops.segment_max])(rows, lengths), x], 1
        )

    def ids(self, table, *shape):
        return (table.shape[0] * self.rng.random(shape) ** 4).astype(np.int64)

    def id_matrix(self, x):
        table = self.table()
        ids = self.input(np.int64, [self.rows, 3], lambda batch: self.ids(table, batch["rows"], 3))
        return ops.concat([x, ops.reshape(ops.gather(table, ids), [self.rows, -1])], 1)

    def reduce(self, x):
        return x - self.pick([ops.reduce_mean, ops.reduce_max])(x + np.float32(0), 1, keepdims=True)

    def centre(self, x):
        return x - ops.reduce_mean(x, 0) * 0.5

    def columns(self, x):
        return ops.gather(x, ops.constant(self.rng.integers(0, x.shape[1], self.pick(WIDTHS))), 1)

    def pairwise(self, x):
        count, width = self.pick([2, 5, 19]), self.pick([3, 16, 20])
        stack = ops.reshape(
            x @ ops.transpose(self.parameter(count * width, x.shape[1])), [self.rows, count, width]
        )
        if self.rng.random() < 0.5:
            stack = stack @ self.parameter(width, self.pick([1, 7]))
        return ops.tanh(ops.reshape(stack @ ops.transpose(stack), [self.rows, -1]) / width)

    def fieldwise(self, x):
        count, depth, width = self.pick([2, 5]), self.pick([1, 4, 20]), self.pick([1, 8, 70])
        stack = ops.reshape(x @ self.parameter(x.shape[1], count * depth) / 4, [self.rows, count, depth])
        mapped = ops.transpose(
            ops.transpose(stack, (1, 0, 2)) @ self.parameter(count, depth, width), (1, 0, 2)
        )
        return ops.reshape(ops.relu(mapped), [self.rows, -1])

    def across_rows(self, x):
        other = self.pick([y for y in self.values if y.shape == x.shape])
        scores = self.unary(ops.tanh(x @ ops.transpose(other) / x.shape[1]))
        scores = scores - ops.reduce_mean(scores, self.pick([0, 1, None]), keepdims=True) / 2
        return self.pick([scores, ops.transpose(scores)]) @ self.pick(self.values) / 20

    def noise(self, x):
        return ops.where(ops.random_uniform(x.shape) < 0.3, 0, x) + ops.random_normal(x.shape, std=0.1)

    def train(self):
        loss = ops.reduce_mean(ops.softplus(self.values[-1]))
        self.graph.outputs = {"loss": loss, "kept": self.pick(self.values), "last": self.values[-1]}
        require_finite(loss, "The loss")
        seed = {loss: ops.constant(1, np.float32)}
        for weight, grad in zip(
            self.parameters, differentiate(list(self.graph.nodes), seed, self.parameters)
        ):
            if isinstance(grad, ops.Rows):
                ids, rows = ops.merge_rows(*grad, average=self.rng.random() < 0.2)
                squares = self.input(
                    np.float32, weight.shape[:1], lambda b, n=weight.shape[0]: np.ones(n, np.float32)
                )
                total = ops.gather(squares, ids) + ops.reduce_mean(rows * rows, 1)
                step = rows / ops.expand_dims(ops.sqrt(total), 1)
                ASSIGN.outputs(squares, ops.set_rows(squares, ids, total))
                ASSIGN.outputs(weight, ops.set_rows(weight, ids, ops.gather(weight, ids) * 0.9 - step))
            else:
                ASSIGN.outputs(weight, weight - densify(grad, weight))
        writes = [node for node in self.graph.nodes if node.op is ASSIGN]
        self.graph.nodes = [node for node in self.graph.nodes if node.op is not ASSIGN] + writes
