import numpy as np

from tests.ops.samples import Case, floats, rows

IDS = np.array([3, 0, 3])
CASES = [
    Case("Float16UniformFill", [], {"shape": [4, 3], "min": -1.0}),
    Case("TableRows", [floats(4, 3), rows(IDS)], expect=lambda table, ids: table[ids]),
]
