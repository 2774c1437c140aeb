import tempfile

import numpy as np
import pytest

from layermodel import instantiator, optimizers, schema, workspace
from layermodel.data import datasets, open_source, prepare, read_targets, shelf, without_preprocessing
from layermodel.data.readers import text
from layermodel.errors import DataError, ModelError
from layermodel.runtime import footprint
from tests.data.helpers import everything


def labels(cells, **settings):
    with prepare({"x": range(len(cells)), "y": cells}, label="y", valid_share=0, **settings) as data:
        return data.spec.labels[0].kind, everything(data.train).labels.ravel().tolist()


@pytest.mark.parametrize(
    "cells",
    [[1, 0], [1.0, -1.0], ["+1", "-1"], ["Yes", "no"], ["TRUE", "false"], [True, False], ["1.0", "0"]],
)
def test_usual_labels_just_work(cells):
    assert labels(cells * 2) == ("binary", [1, 0, 1, 0])


def test_other_labels():
    assert labels(["buy", "skip", "view"], positive="Buy") == ("binary", [1, 0, 0])
    assert labels([3, 4, 5], positive="4,5") == labels([3, 4, 5], positive=[4, 5]) == ("binary", [0, 1, 1])
    assert labels([10, 9, 10], task="classes") == ("classes", [1, 0, 1])
    assert labels([0.5, 4, 2]) == ("number", [0.5, 4, 2])
    assert labels(np.float32([2**25, 0.5, 2**60])) == ("number", [2**25, 0.5, 2**60])
    assert labels([0, 1], task="number") == ("number", [0, 1])
    assert labels(np.arange(3000) / 2) == ("number", (np.arange(3000) / 2).tolist())


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (["buy", "skip"], {}, "--positive"),
        ([1, 2], {}, "--positive"),
        ([0, 1, 0, 2], {}, r"'2' \(first in The input, row 4\)"),
        (["0", "1", "0", "x"], {}, "row 4, column 'y': 'x' is not a number"),
        ([1, 1], {}, "is '1' in every row"),
        ([0, 1, None], {}, "row 3, column 'y': the empty value is a gap"),
        (["a", "b"], {"positive": "c"}, "The positive value is 'c', but the label 'y' holds 'a', 'b'"),
        ([f"v{i}" for i in range(1100)], {}, "more than 1,000 different values"),
    ],
)
def test_unclear_labels_are_refused(cells, settings, message):
    with pytest.raises(DataError, match=message):
        labels(cells, **settings)


def test_a_label_that_training_never_saw_is_refused():
    train, test = {"x": [1, 2], "y": ["high", "low"]}, {"x": [1, 2], "y": ["LOW", "high."]}
    message = "row 2, column 'y': 'high.' is a label that training never saw"
    with pytest.raises(DataError, match=message):
        prepare(train, valid=test, label="y", positive="high")
    with (
        prepare(train, label="y", positive="high", valid_share=0) as data,
        pytest.raises(DataError, match=message),
    ):
        read_targets(next(open_source(test).chunks()), data.spec)


def test_weights_and_several_labels():
    columns = {"x": [1, 2, 3], "a": ["p", "q", "p"], "b": [0.5, 1, 2], "w": [2, 1, 1]}
    with prepare(columns, label=["a", "b"], positive={"A": "p"}, weight="w", valid_share=0) as data:
        assert everything(data.train).weight.tolist() == [2, 1, 1]
        assert everything(data.train).labels.tolist() == [[1, 0.5], [0, 1], [1, 2]]
        assert [feature.name for feature in data.spec.features] == ["x"]
    with pytest.raises(DataError, match="row 2, column 'w': -1 is negative"):
        prepare(columns | {"w": [1, -1, 1]}, label="b", weight="w", valid_share=0)
    with pytest.raises(ModelError, match="'b' is a label or is dropped"):
        prepare(columns, label="b", categorical=["b"])


ROWS = 2000


@pytest.fixture
def log(tmp_path):
    """Row n has the list [n] * (n % 3), so a batch shows whether its arrays still belong together."""
    lines = (
        f"{n},{'|'.join([str(n)] * (n % 3))},g{n % 97},{(n * 7) % ROWS},{int(n % 10 == 0)}\n"
        for n in range(ROWS)
    )
    (tmp_path / "log.csv").write_text("n,items,query,t,y\n" + "".join(lines))
    return tmp_path / "log.csv"


@pytest.fixture(params=["in memory", "streamed"])
def size(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(text, "BLOCK", 9000)
        monkeypatch.setattr(shelf, "MEMORY_BUDGET", 5000)
        monkeypatch.setattr(datasets, "PART_BYTES", 20_000)


def rows_of(batches):
    return [batch.row.tolist() for batch in batches]


def test_epochs_are_shuffled_complete_and_resumable(log, size):
    with prepare(log, label="y", valid_share=0, features={"items": {"min_count": 1}}) as data:
        keys, first = data.features.vocabularies["items"].keys(), data.features.row_range("items").start + 1
        for batch in data.train.batches(64, seed=1):
            items = keys[batch.features["lists:items:values"] - first]
            assert items.tolist() == np.repeat(batch.row, batch.features["lists:items:lengths"]).tolist()
            assert batch.labels.ravel().tolist() == (batch.row % 10 == 0).tolist()
        epoch = rows_of(data.train.batches(64, seed=1))
        assert sorted(sum(epoch, [])) == list(range(ROWS)) and len(epoch) == data.train.count_batches(64)
        assert np.ptp(epoch[0]) > ROWS / 2
        assert (
            epoch
            != rows_of(data.train.batches(64, seed=1, epoch=1))
            != rows_of(data.train.batches(64, seed=2))
        )
        for start in range(len(epoch) + 2):
            assert rows_of(data.train.batches(64, seed=1, start=start)) == epoch[start:]
        shares = [rows_of(data.train.batches(64, seed=1, rank=rank, processes=3)) for rank in range(3)]
        assert [sum(parts, []) for parts in zip(*shares, strict=True)] == epoch
        assert sum(rows_of(data.encode(log).batches(64)), []) == list(range(ROWS))
        assert data.train.counts[first : first + 2].tolist() == [1, 2]


def test_batches_never_split_a_group(log, size):
    with prepare(log, label="y", group="query", whole_groups=True) as data:
        seen = []
        epoch = list(data.train.batches(50, seed=0))
        assert rows_of(data.train.batches(50, seed=0, start=20)) == rows_of(epoch[20:])
        assert len(epoch) <= data.train.count_batches(50)
        for batch, *shares in zip(
            epoch, *(data.train.batches(50, seed=0, rank=i, processes=2) for i in (0, 1))
        ):
            assert sum(rows_of(shares), []) == batch.row.tolist()
            assert [share.size for share in shares] == [len(batch)] * 2
        for batch in *epoch, *data.valid.batches(5):
            seen += np.split(batch.row, np.flatnonzero(np.diff(batch.group)) + 1)
    assert sorted(group.tolist() for group in seen) == [list(range(g, ROWS, 97)) for g in range(97)]


def test_validation_splits(log, size):
    def held_out(**settings):
        with prepare(log, label="y", **settings) as data:
            rows = np.concatenate(rows_of(data.valid.batches(500)))
            assert sorted([*rows, *sum(rows_of(data.train.batches(500)), [])]) == list(range(ROWS))
            assert {int(n) for n in data.valid_sample(30)["n"].to_pylist()} < set(rows)
            return rows

    at_random = held_out()
    assert len(at_random) == 200 and (at_random % 10 == 0).sum() == 20
    assert at_random.tolist() == held_out().tolist() != held_out(seed=1).tolist()
    assert sorted(held_out(time="t", group="query") * 7 % ROWS) == list(range(1800, ROWS))
    by_group = held_out(group="query")
    assert 150 < len(by_group) == np.isin(np.arange(ROWS) % 97, by_group % 97).sum() < 250


def test_held_out_rows_are_not_in_the_vocabulary():
    columns = {"c": ["old"] * 8 + ["new"] * 2, "day": [f"2024-01-{day:02}" for day in range(1, 11)]}
    with prepare(columns, label=(), time="day", valid_share=0.2) as data:
        assert data.features.vocabularies["c"].keys().tolist() == ["old"]
    with pytest.raises(DataError, match="all rows have the same 'day'"):
        prepare(columns | {"day": [1] * 10}, label=(), time="day")


def test_only_training_negatives_are_down_sampled(log):
    with prepare(log, label="y", negative_rate=0.25) as data:
        kept = everything(data.train).labels
        assert kept.sum() == 180 and 350 < (kept == 0).sum() < 460 and len(data.valid) == 200


def test_chunking_changes_no_statistic(log, monkeypatch):
    def tensors():
        with prepare(log, label="y") as data:
            return {name: array.tolist() for name, array in data.features.tensors().items()}

    whole = tensors()
    monkeypatch.setattr(text, "BLOCK", 3000)
    assert tensors() == whole


def test_the_fingerprint_follows_the_rows(log):
    def fingerprint():
        with prepare(log, label="y") as data:
            return data.fingerprint

    before = fingerprint()
    assert fingerprint() == before
    log.write_text(log.read_text().replace("\n5,5|5,g5,35,0", "\n5,5|5,g5,35,1"))
    assert fingerprint() != before


def test_nothing_is_left_in_the_temporary_folder(log, size, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with prepare(log, label="y") as data:
        next(data.train.batches(8, seed=0))
    assert not list(folder.iterdir()) and list(log.parent.iterdir()) == [log]
    with pytest.raises(ModelError, match="have been closed"):
        next(data.train.batches(8))


def test_a_cut_net_trains_on_batches_and_the_whole_net_scores_raw_rows():
    with prepare({"c": ["a", "b"] * 8, "v": [[0.5]] * 16, "y": [1, 0] * 8}, label="y", valid_share=0) as data:
        model, encoded = data.features.new_model("model", schema.Struct(("label", schema.Scalar(np.float32))))
        batch = everything(data.train)
    model.default_optimizer = optimizers.SgdOptimizer(0.5)
    logit = model.FC(model.Add([model.Cast(encoded.ids, to=1), encoded.vectors.v]), 1)
    model.output_schema = schema.Struct(("logit", logit))
    label = model.trainer_extra_schema.targets.label
    model.loss = model.BatchLRLoss(schema.Struct(("logit", logit), ("label", label)))
    init_net, train_net = instantiator.generate_training_nets(model)
    cut = without_preprocessing(train_net, encoded)
    assert cut.input_record().field_names() == ["ids", "vectors:v", "targets:label"]
    workspace.RunNetOnce(init_net)
    schema.FeedRecord(
        cut.input_record(), [batch.features["ids"], batch.features["vectors:v"], batch.labels[:, 0]]
    )
    workspace.CreateNet(cut)
    workspace.RunNet(cut, 200)
    workspace.FeedBlob("raw/c", np.array(["a", "b"], object))
    workspace.FeedBlob("raw/v", np.full((2, 1), 0.5, np.float32))
    workspace.RunNetOnce(instantiator.generate_predict_net(model))
    a, b = workspace.FetchBlob(logit()).ravel()
    assert a > 1 and b < -1


def test_too_many_table_rows_are_refused_before_they_are_counted(monkeypatch):
    def hashed(buckets):
        features = dict.fromkeys("ab", {"kind": "category", "buckets": buckets})
        return prepare({"a": ["x", "y"], "b": ["x", "y"]}, label=(), valid_share=0, features=features)

    monkeypatch.setattr(footprint, "memory_limit", lambda: 1e9)
    with pytest.raises(ModelError, match="the limit is 2,147,483,647"), hashed(1 << 30):
        pass
    with pytest.raises(ModelError, match="need over 1.9 GB, but this machine has 1.0 GB"), hashed(20_000_000):
        pass


def test_a_large_copy_waits_in_a_file(monkeypatch):
    monkeypatch.setattr(shelf, "MEMORY_BUDGET", 50)
    for rows in 2, 20:
        weights = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
        copy = shelf.set_aside(weights)
        weights += 1
        assert np.array_equal(copy + 1, weights) and isinstance(copy.base, np.memmap) == (rows == 20)
