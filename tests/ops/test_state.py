"""Hashing, index maps and collectors over many batches, against plain Python."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

from layermodel import core, workspace
from layermodel.errors import DataError
from tests.ops.running import run
from tests.ops.samples import int64

pytestmark = [
    pytest.mark.usefixtures("executor"),
    pytest.mark.parametrize(
        "executor", ["array", pytest.param("compiled", marks=pytest.mark.slow)], indirect=True
    ),
]

KEYS = st.sampled_from([-(2**63), 2**63 - 1, 2**53, 2**53 + 1]) | st.integers(-5, 5)
BATCHES = st.lists(st.lists(KEYS, max_size=7), min_size=1, max_size=6)


def created(operator, inputs, outputs, **arguments):
    """A net of one operator, whose state is the inputs that have values; and a function that runs it."""
    workspace.ResetWorkspace()
    net = core.Net("net")
    getattr(net, operator)(list(inputs), outputs, random_seed=3, **arguments)

    for name, value in inputs.items():
        workspace.FeedBlob(name, int64() if value is None else value)
    workspace.CreateNet(net)

    def step(**batch):
        for name, items in batch.items():
            workspace.FeedBlob(name, int64(*items))
        workspace.RunNet(net)
        return [workspace.FetchBlob(name).tolist() for name in outputs]

    return step


@pytest.mark.parametrize("bits", [32, 64])
@given(data=st.data(), seed=st.integers(-9, 2**31), modulo=st.integers(1, 2**31 - 1))
def test_index_hash(bits, data, seed, modulo):
    half = 2 ** (bits - 1)
    ids = [-half, half - 1, *data.draw(st.lists(st.integers(-half, half - 1), max_size=4))]

    def hashed(id):
        total = seed * 0xDEADBEEF
        for byte in id.to_bytes(bits // 8, "little", signed=True):
            total = total * 65537 + byte - 256 * (byte > 127)
        return ((total + half) % (2 * half) - half) % modulo

    assert run("IndexHash", np.array(ids, f"int{bits}"), seed=seed, modulo=modulo).tolist() == list(
        map(hashed, ids)
    )


@given(BATCHES)
def test_an_index_numbers_keys_as_they_first_appear(batches):
    step, numbers = created("IndexGet", {"index": run("LongIndexCreate"), "keys": None}, ["out", "index"]), {}
    for keys in batches:
        assert step(keys=keys)[0] == [numbers.setdefault(key, len(numbers) + 1) for key in keys]
    index, asked = workspace.FetchBlob("index"), [77, *numbers]
    assert run("IndexGet", index, int64(*asked), is_test=1).tolist() == [0, *numbers.values()]
    assert run("IndexGet", run("IndexFreeze", index), int64(*asked)).tolist() == [0, *numbers.values()]


def test_a_full_index_refuses_a_key_and_stays_as_it_was():
    index = run("LongIndexCreate", max_elements=3)
    step = created("IndexGet", {"index": index, "keys": None}, ["out", "index"])
    step(keys=[5])
    with pytest.raises(DataError, match=r"'keys' holds 7 .*max_elements"):
        step(keys=[5, 6, 7])
    assert step(keys=[7, 5])[0] == [2, 1]


@given(BATCHES, st.integers(1, 6))
def test_the_window_holds_the_latest_rows(batches, size):
    state = {
        "ring": np.zeros(0, np.float32),
        "cursor": np.int32(0),
        "data": None,
        "mutex": None,
        "seen": np.int64(0),
    }
    step, history = (
        created("LastNWindowCollector", state, ["ring", "cursor", "seen"], num_to_collect=size),
        [],
    )
    for batch in batches:
        history += batch
        ring, cursor, seen = step(data=batch)
        assert ring[cursor:] + ring[:cursor] == history[-size:]
        assert seen == len(history)


def reservoir(size, with_objects=False):
    state = {"kept": None, "seen": np.int64(0), "data": None, "mutex": None}
    objects = ["objects", "pairs", "held"] * with_objects
    outputs = ["kept", "seen", *objects[1:]]
    return created("ReservoirSampling", state | dict.fromkeys(objects), outputs, num_to_collect=size)


def test_every_row_is_as_likely_to_stay_in_the_reservoir():
    step, counts = reservoir(4), np.zeros(12)
    for _ in range(250):
        workspace.FeedBlob("kept", int64())
        workspace.FeedBlob("seen", np.int64(0))
        kept, seen = [step(data=batch) for batch in (range(3), range(3, 9), range(9, 12))][-1]
        assert (len(set(kept)), seen) == (4, 12)
        counts[kept] += 1
    assert stats.chisquare(counts).pvalue > 1e-3


@given(BATCHES, st.integers(1, 6))
def test_the_reservoir_holds_each_object_once(batches, size):
    step, kept, total = reservoir(size, with_objects=True), [], 0
    for batch in batches:
        total += len(set(batch) - set(kept))
        kept, seen, pairs, held = step(data=batch, objects=batch)
        assert kept == held
        assert pairs == [[key, position] for position, key in enumerate(held)]
        assert (len(set(kept)), seen) == (min(size, total), total)


@given(st.lists(st.tuples(st.lists(KEYS, max_size=4), st.lists(KEYS, max_size=4)), max_size=4))
def test_merging_id_lists(rows):
    inputs = []
    for side in (0, 1):
        inputs += [np.int32([len(row[side]) for row in rows]), int64(*(x for row in rows for x in row[side]))]
    lengths, ids = run("MergeIdLists", *inputs, outputs=2)
    merged = [sorted({*left, *right}) for left, right in rows]
    assert_array_equal(lengths, [len(row) for row in merged])
    assert ids.tolist() == [x for row in merged for x in row]


def test_index_get_keeps_new_keys_although_the_index_is_not_named_as_an_output():
    step = created("IndexGet", {"index": run("LongIndexCreate"), "keys": None}, ["out"])
    assert [step(keys=[8]), step(keys=[9, 8])] == [[[1]], [[2, 1]]]
