"""What the zoo's models share, in PyTorch: lookups, the number code, id dropout, AdamW and row-wise Adagrad.

Tables are updated by hand, which is faster than sparse gradients. This file does not import layermodel.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from benchmarks.sweep.torch_losses import in_batch_softmax, listwise_softmax
from benchmarks.sweep.torch_sparse import Distinct, torch_bags
from benchmarks.sweep.torch_zoo import ARCHITECTURES

PLACES = 20
DENSE_RATE, WEIGHT_DECAY, TABLE_RATE = 0.005, 0.2, 0.1


class Layout(NamedTuple):
    """The first four have one entry for each row of the tables; the code's are [numbers, pieces]."""

    unknown: torch.Tensor
    chances: torch.Tensor
    decay: torch.Tensor
    shares: torch.Tensor
    starts: torch.Tensor
    slopes: torch.Tensor
    centres: torch.Tensor
    item_column: int = 0


class Batch:
    """`ids` has a column for each category and then each number. A history is given ragged and padded."""

    history = groups = None

    def __init__(self, numbers, ids, labels=None, history=None):
        self.numbers, self.ids, self.labels = numbers, ids, labels
        if history is not None:
            self.history, self.offsets, self.bags = torch_bags(*history)
            lengths = torch.tensor(history[0])[:, None]
            back = torch.arange(PLACES, 0, -1)
            self.used, self.share = (back <= lengths).float(), 1 / lengths.clamp(min=1)
            self.unseen = (self.used - 1) * 1e9
            self.places = (self.offsets[:, None] + lengths - back).clamp(0, len(self.history) - 1)
            self.padded_history = self.history[self.places]


class Net:
    """Takes the `weights` given, by layermodel's names, or else makes each when it is first used."""

    padded = False  # whether to read histories padded, as ONNX needs

    def __init__(self, name, options, layout, weights=None):
        self.name, self.options, self.layout = name, options, layout
        self._given, self.weights, self._squares, self._optimizer = weights, {}, {}, None
        self._rates = dict.fromkeys(("embedding/w", "wide/w"), TABLE_RATE)

    def weight(self, name, *shape):
        if name not in self.weights:
            start = torch.randn(shape) * 0.05 if self._given is None else torch.tensor(self._given[name])
            self.weights[name] = start.requires_grad_(name not in self._rates)
        return self.weights[name]

    def linear(self, name, x, size, suffix=""):
        return functional.linear(
            x, self.weight(f"{name}/w{suffix}", size, x.shape[-1]), self.weight(f"{name}/b{suffix}", size)
        )

    def dropped(self, x, ratio):
        if not (self._training and ratio):
            return x
        return x * torch.rand_like(x).ge_(ratio).div_(1 - ratio)

    def mlp(self, name, x, hidden, outputs=None, dropout=0.15):
        for i, size in enumerate(hidden):
            x = self.dropped(self.linear(name, x, size, f"_{i}").relu_(), dropout)
        return x if outputs is None else self.linear(name, x, outputs, f"_{len(hidden)}")

    @staticmethod
    @cache
    def pairs(fields):
        return torch.from_numpy(np.flatnonzero(np.tri(int(fields), k=-1)))

    def embed(self, dim, numbers=True, items=False, speed=1):
        """[batch, fields, dim]. With `items`, the history's vectors are also left in `self.items`."""
        self._rates["embedding/w"] = speed * TABLE_RATE
        table, batch, count = (
            self.weight("embedding/w", len(self.layout.decay), dim),
            self.batch,
            len(self.layout.starts),
        )
        ids = self._ids if numbers else self._ids[:, :-count]
        parts = [self._leaf("embedding/w", functional.embedding(ids, table), ids)]
        if numbers:
            curves = self._code.transpose(0, 1) @ self.weight(
                "embedding_of_numbers/w", *self.layout.starts.shape, dim
            )
            categories, exact = parts[0].split([ids.shape[1] - count, count], 1)
            parts = [categories, exact + curves.transpose(0, 1)]
        if batch.history is not None:
            if items or self.padded:
                self.items = self._leaf(
                    "embedding/w", functional.embedding(self._history, table), self._history
                )
            if self.padded:
                total = (self.items * batch.used[:, :, None]).sum(1)
            elif items:
                total = self.items.new_zeros(len(ids), dim).index_add_(0, batch.bags, self.items)
            else:
                total = self._history_sum("embedding/w")
            parts.append((total * batch.share)[:, None])
        return torch.cat(parts, 1)

    def wide(self, width):
        table, code, ids = (
            self.weight("wide/w", len(self.layout.decay), width),
            self._code.flatten(1),
            self._ids,
        )
        total = (
            functional.embedding(ids, table).sum(1)
            if self.padded
            else functional.embedding_bag(ids, table, mode="sum")
        )
        if self._training:
            self._leaf("wide/w", total, ids, torch.arange(len(ids)).repeat_interleave(ids.shape[1]))
        if self.padded:
            total = total + (functional.embedding(self._history, table) * self.batch.used[:, :, None]).sum(1)
        elif self.batch.history is not None:
            total = total + self._history_sum("wide/w")
        return total + functional.linear(code, self.weight("wide_of_numbers/w", width, code.shape[1]))

    def scores(self, batch):
        out = self._forward(batch, training=False)
        if self.name == "two_tower":
            return (out[0] * out[1]).sum(1)
        return (
            out.mean(1)
            if self.name == "listwise"
            else out.sigmoid()
            if self.name == "mmoe"
            else out.sigmoid().mean(1)
        )

    def step(self, batch):
        """Returns the mean loss; the gradient is that of the sum over rows and members."""
        out, size = self._forward(batch, training=True), len(batch.ids)
        if self.name == "two_tower":
            ids = batch.ids[:, self.layout.item_column]
            loss = in_batch_softmax(*out, ids, self.layout.shares[ids]).dot(batch.labels[:, 0])
        elif self.name == "listwise":
            loss = sum(listwise_softmax(batch.groups.of(z), batch.groups) for z in out.T.contiguous()) * size
        else:
            loss = functional.binary_cross_entropy_with_logits(
                out, batch.labels.expand_as(out), reduction="sum"
            )
        loss.backward()
        if self._optimizer is None:
            dense = [weight for weight in self.weights.values() if weight.requires_grad]
            self._optimizer = torch.optim.AdamW(dense, DENSE_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._update_tables()
        return loss.item() / size

    def _forward(self, batch, training):
        def dropped(ids):
            swapped = torch.rand(ids.shape) < layout.chances.take(ids)
            return torch.where(swapped, layout.unknown.take(ids), ids)

        layout, self.batch, self._training, self._reads = self.layout, batch, training, {}
        self._ids, self._history = batch.ids, batch.padded_history if self.padded else batch.history
        if training:
            self._ids, self._history = (None if x is None else dropped(x) for x in (self._ids, self._history))
        self.dense = batch.numbers.clamp(-5, 5)
        if self.name != "dlrm":
            self._code = (
                ((batch.numbers[:, :, None] - layout.starts) * layout.slopes)
                .clamp_(0, 1)
                .sub_(layout.centres)
            )
        return ARCHITECTURES[self.name](self, **self.options)

    def _history_sum(self, table):
        total = functional.embedding_bag(self._history, self.weights[table], self.batch.offsets, mode="sum")
        return self._leaf(table, total, self._history, self.batch.bags)

    def _leaf(self, table, vectors, ids, sources=None):
        """Notes where a table's gradient will be found: for id number i, in the row `sources[i]` or i."""
        if self._training:
            sources = torch.arange(ids.numel()) if sources is None else sources
            self._reads.setdefault(table, []).append((vectors.requires_grad_(), ids.reshape(-1), sources))
        return vectors

    def _update_tables(self):
        distinct = None  # all tables are read at the same ids
        for name, reads in self._reads.items():
            table, grads, sources = self.weights[name], [], []
            distinct = distinct or Distinct(torch.cat([ids for _, ids, _ in reads]))
            for vectors, _, rows in reads:
                sources.append(rows + sum(map(len, grads)))
                grads.append(vectors.grad.reshape(-1, table.shape[1]))
            if name not in self._squares:
                self._squares[name] = torch.full((len(table),), 0.01)
            ids, grad = distinct.ids, distinct.sums(torch.cat(grads), torch.cat(sources))
            rows = table.index_select(0, ids)
            grad.addcmul_(rows, (self.layout.decay.take(ids) * distinct.counts)[:, None])
            squares = self._squares[name].take(ids).add_(grad.square().mean(1))
            self._squares[name].index_copy_(0, ids, squares)
            table.index_copy_(0, ids, rows.addcmul_(grad, squares.rsqrt()[:, None], value=-self._rates[name]))
