"""The primitive that shows a value while a net runs."""

import itertools
import sys
from collections.abc import Iterator

from layermodel.graph import Array, Primitive, Type, Value
from layermodel.ops.primitives.base import Namespace, register


class Show(Primitive):
    """Write a value to standard error whenever `turns` yields 0."""

    has_effect = True

    @staticmethod
    def infer(x: Type, *, label: str, limit: int, turns: Iterator[int]) -> tuple[()]:
        return ()

    @staticmethod
    def compute(xp: Namespace, x: Array, *, label: str, limit: int, turns: Iterator[int]) -> tuple[()]:
        if next(turns) == 0:
            items = xp.reshape(x, (-1,))[: limit + 1].tolist()
            words = [f"{item:.7g}" if isinstance(item, float) else repr(item) for item in items[:limit]]
            shown = ", ".join([*words, "..."] if len(items) > limit else words)
            print(f"{label} {list(x.shape)}: {shown}", file=sys.stderr)
        return ()


SHOW = register(Show)


def show(x: Value, label: str, limit: int, every: int) -> None:
    """Show the first `limit` elements in the first run, and then once in `every` runs."""
    SHOW.outputs(x, label=label, limit=limit, turns=map(every.__rmod__, itertools.count()))
