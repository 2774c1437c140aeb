import numpy as np

from tests.ops.samples import Case, floats, int32, int64, positive, rows

LENGTHS, IDS = rows(int32(2, 0, 3, 1, 0)), rows(int64(1, 3, 0, 3, 2, 1))
TABLE, ITEMS, WEIGHTS = floats(5, 3), rows(floats(6, 3)), rows(positive(6))
POOLS = {
    "Sum": lambda x: x.sum(0),
    "Mean": lambda x: x.mean(0),
    "Max": lambda x: x.max(0),
    "LogSumExp": lambda x: np.log(np.exp(x).sum(0)),
    "LogMeanExp": lambda x: np.log(np.exp(x).mean(0)),
}


def lists(items, lengths):
    return np.split(items, np.cumsum(lengths)[:-1])


def pooled(pool, items, lengths):
    return np.float32([pool(x) if len(x) else np.zeros(items.shape[1:]) for x in lists(items, lengths)])


def by_segment(pool, items, ids, count=0):
    return pooled(pool, items[np.argsort(ids)], np.bincount(ids, minlength=count))


def weighted_mean(table, weights, ids, lengths):
    sums = pooled(POOLS["Sum"], table[ids] * weights[:, None], lengths)
    return sums / np.maximum(pooled(POOLS["Sum"], weights, lengths), 1e-9)[:, None]


CASES = [
    *(
        case
        for kind, pool in POOLS.items()
        for case in (
            Case(f"Lengths{kind}", [ITEMS, LENGTHS], expect=lambda x, n, f=pool: pooled(f, x, n)),
            Case(f"Lengths{kind}", [WEIGHTS, LENGTHS], expect=lambda x, n, f=pool: pooled(f, x, n)),
            Case(
                f"SparseLengths{kind}",
                [TABLE, IDS, LENGTHS],
                expect=lambda x, i, n, f=pool: pooled(f, x[i], n),
            ),
            Case(
                f"SortedSegmentRange{kind}",
                [ITEMS, rows(int32(1, 1, 3, 3, 3, 4))],
                expect=lambda x, ids, f=pool: by_segment(f, x, ids),
            ),
        )
    ),
    *(
        Case(
            "SparseLengthsWeightedSum",
            [TABLE, WEIGHTS, IDS, LENGTHS],
            {"grad_on_weights": trained},
            expect=lambda x, w, ids, n: pooled(POOLS["Sum"], x[ids] * w[:, None], n),
        )
        for trained in (0, 1)
    ),
    Case("SparseLengthsWeightedMean", [TABLE, WEIGHTS, IDS, LENGTHS], expect=weighted_mean),
    *(
        Case(
            f"UnsortedSegment{kind}",
            [ITEMS, rows(int32(3, 0, 3, 1, 0, 3))],
            {"num_segments": count},
            expect=lambda x, ids, kind=kind, count=count: by_segment(POOLS[kind], x, ids, count or 0),
        )
        for kind in ("Sum", "Mean")
        for count in (None, 6)
    ),
    *(
        case
        for items in ([], [IDS])
        for case in (
            Case("LengthsToSegmentIds", [LENGTHS, *items], expect=lambda *_: int32(0, 0, 2, 2, 2, 3)),
            Case("LengthsRangeFill", [LENGTHS, *items], expect=lambda *_: int32(0, 1, 0, 1, 2, 0)),
            Case(
                "LengthsToWeights",
                [LENGTHS, *items],
                expect=lambda *_: np.float32([2, 2, 3, 3, 3, 1]) ** -0.5,
            ),
            Case("LengthsTile", [rows(TABLE), LENGTHS, *items], expect=lambda x, n, *_: np.repeat(x, n, 0)),
        )
    ),
    Case("LengthsToRanges", [LENGTHS], expect=lambda n: np.int32([[0, 2], [2, 0], [2, 3], [5, 1], [6, 0]])),
    Case("LengthsGather", [ITEMS, LENGTHS, rows(int32(3, 1, 0, 3))], expect=lambda x, *_: x[[5, 0, 1, 5]]),
    Case(
        "MergeIdLists",
        [LENGTHS, IDS, rows(int32(2, 0, 1, 1, 2)), rows(int64(3, -4, 9, 1, 1, 1))],
        outputs=2,
        expect=lambda *_: (int32(3, 0, 4, 1, 1), int64(-4, 1, 3, 0, 2, 3, 9, 1, 1)),
    ),
    Case(
        "SparseToDenseMask",
        [rows(int64(7, 7, 0, 5, 2, -1)), rows(np.float32([1, 2, 3, 4, 5, 6])), np.float32(9), LENGTHS],
        {"mask": [7, 0, 2]},
        outputs=2,
        expect=lambda *_: (
            dense := np.float32([[2, 9, 9], [9, 9, 9], [9, 3, 5], [9, 9, 9], [9, 9, 9]]),
            dense != 9,
        ),
    ),
    Case(
        "SparseToDenseMask",
        [IDS, ITEMS, floats(3)],
        {"mask": [3, 4]},
        expect=lambda keys, values, default: np.stack([values[3], default]),
    ),
    Case("SparseDropoutWithReplacement", [IDS, LENGTHS], {"ratio": 0.5, "replacement_value": -1}, outputs=2),
    Case(
        "SparseDropoutWithReplacement",
        [IDS, LENGTHS],
        {"ratio": 1, "replacement_value": -1},
        outputs=2,
        expect=lambda *_: (np.full(5, -1), np.ones(5, np.int32)),
    ),
    Case("SparseDropoutWithReplacement", [IDS, LENGTHS], {"ratio": 0}, 2, lambda *given: given),
    Case("SparseItemwiseDropoutWithReplacement", [IDS, LENGTHS], {"ratio": 0.5}, outputs=2),
    Case(
        "SparseItemwiseDropoutWithReplacement",
        [IDS, LENGTHS],
        {"ratio": 1, "replacement_value": 8},
        outputs=2,
        expect=lambda ids, lengths: (np.full(6, 8), lengths),
    ),
]
