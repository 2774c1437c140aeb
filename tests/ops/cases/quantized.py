import numpy as np

from tests.ops.cases.ragged import IDS, LENGTHS, POOLS, WEIGHTS, pooled
from tests.ops.samples import Case, floats, positive

CODES = (np.arange(15).reshape(5, 3) * 17).astype(np.uint8) ^ 5
SCALE, OFFSET, HALVES = positive(5) / 100, floats(5), floats(5, 3).astype(np.float16)
BYTES = [CODES, SCALE, OFFSET]
EIGHT_BITS = CODES * SCALE[:, None] + OFFSET[:, None]
FOUR_BITS = np.hstack([CODES & 15, CODES >> 4])[:, :5] * SCALE[:, None] + OFFSET[:, None]


def lookups(operator, stored, table, **arguments):
    found, lengths, weights = table[IDS.array], LENGTHS.array, WEIGHTS.array[:, None]
    weighted = pooled(POOLS["Sum"], found * weights, lengths)
    totals = np.maximum(pooled(POOLS["Sum"], weights, lengths), 1e-9)
    for pooling, others, expected in [
        (None, [], found),
        ("Sum", [LENGTHS], pooled(POOLS["Sum"], found, lengths)),
        ("Max", [LENGTHS], pooled(POOLS["Max"], found, lengths)),
        ("WeightedSum", [LENGTHS, WEIGHTS], weighted),
        ("WeightedMean", [LENGTHS, WEIGHTS], weighted / totals),
    ]:
        inputs, given = [*stored, IDS, *others], arguments | {"pooling": pooling}
        yield Case(operator, inputs, given, expect=lambda *_, expected=expected: expected)


CASES = [
    *lookups("Float16Lookup", [HALVES], HALVES.astype(np.float32)),
    *lookups("Int8Lookup", BYTES, EIGHT_BITS),
    *lookups("Int4Lookup", BYTES, FOUR_BITS, row_shape=[5]),
]
