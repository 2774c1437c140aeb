"""Sample inputs for operators. `test_operators.py` fails for a registered operator that has none.

Every file in `cases/` is found by itself, and defines a list `CASES`:

    from tests.ops.samples import Case, floats, rows

    CASES = [
        Case("Scale", [rows(floats(3, 2))], {"scale": 2.0}, expect=lambda x: 2 * x),
        Case("Count", [np.zeros(1, np.int64)], in_place={0: 0}),
    ]

Keep inputs to a few dozen elements, and away from kinks, since gradients are checked numerically.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import numpy as np


@dataclass
class Case:
    operator: str
    inputs: Sequence = ()  # arrays; wrap those that change with the batch in `rows`
    arguments: dict = field(default_factory=dict)
    outputs: int = 1
    expect: Callable | None = None  # an independent reference: the inputs -> an array, or a tuple of them
    in_place: dict[int, int] = field(default_factory=dict)  # output -> the input whose blob it overwrites
    differentiable: Sequence[int] | None = None  # the outputs whose gradients are true ones; by default all
    takes_no_rows: bool = True  # whether it still runs when every input in `rows` is cut to no rows
    tolerance: float = 1e-5

    @property
    def arrays(self):
        return [np.array(x.array if isinstance(x, rows) else x) for x in self.inputs]

    @property
    def batched(self):
        return [i for i, x in enumerate(self.inputs) if isinstance(x, rows)]

    def repeated(self, copies):
        """The arrays for a batch that is this one so many times over."""
        return [
            np.concatenate([x[:0], *[x] * copies]) if i in self.batched else x
            for i, x in enumerate(self.arrays)
        ]


@dataclass
class rows:
    """An input whose first size changes from batch to batch, and is traced as a symbol."""

    array: np.ndarray


def floats(*shape, seed=0, low=-2.0, high=2.0):
    """Distinct float32, none of them close to 0, that depend only on the arguments."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    size = int(np.prod(shape))
    x = low + (high - low) * (rng.permutation(size) + rng.uniform(0.1, 0.9, size)) / max(size, 1)
    return (x + 0.01 * np.sign(x)).reshape(shape).astype(np.float32)


def positive(*shape, seed=0):
    return floats(*shape, seed=seed, low=0.3, high=2.5)


def int32(*items):
    return np.array(items, np.int32)


def int64(*items):
    return np.array(items, np.int64)


def with_torch(function):
    """A reference written in PyTorch, which is imported only when a test needs it."""

    def reference(*arrays):
        import torch

        results = function(torch, *map(torch.from_numpy, arrays))
        return tuple(x.numpy() for x in results) if isinstance(results, tuple) else results.numpy()

    return reference


def all_cases():
    """The cases of each operator, by its name."""
    found = {}
    for path in sorted(Path(__file__).with_name("cases").glob("*.py")):
        for case in import_module(f"tests.ops.cases.{path.stem}").CASES:
            found.setdefault(case.operator, []).append(case)
    return found
