"""The operators of the backward pass."""

import numpy as np

from tests.ops.samples import Case, floats, int32, int64, rows

IDS, ROWS = rows(int64(3, 1, 3)), rows(floats(3, 2))

CASES = [
    Case("GradientSeed", [ROWS], expect=np.ones_like),
    Case(
        "JoinGradientSlices",
        [IDS, ROWS, rows(int32(0)), rows(floats(1, 2))],
        outputs=2,
        expect=lambda i, a, j, b: (int64(3, 1, 3, 0), np.vstack([a, b])),
    ),
    Case(
        "MergeGradientSlices", [IDS, ROWS], {}, 2, lambda ids, x: (int64(3, 1), np.stack([x[0] + x[2], x[1]]))
    ),
    Case(
        "MergeGradientSlices",
        [IDS, ROWS],
        {"average": True},
        outputs=2,
        expect=lambda ids, x: (int64(3, 1), np.stack([(x[0] + x[2]) / 2, x[1]])),
    ),
]
