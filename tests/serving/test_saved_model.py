import errno
import hashlib
import json
import mmap
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from layermodel import Predictor, core, schema, workspace
from layermodel.errors import ArgumentError, DataError, FormatError, ModelError, NonFiniteError
from layermodel.serving import SavedModel, check_destination, saved_model, storage
from layermodel.serving.tensor_file import map_tensors, write_tensors
from tests.serving.models import arrays_of, eval_scores, raw_rows, trained

FILES = ["manifest.json", "net.pb", "tensors.safetensors"]
ROWS = raw_rows(7, seed=5)


@pytest.fixture
def model():
    return SavedModel.from_net(trained()[1], metadata={"label": "click"})


@pytest.fixture
def folder(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def scores(folder):
    return Predictor.load(folder).predict(ROWS)[0]


def rewrite(folder, contents=lambda c: c, tensors=lambda t: t, net=lambda n: n):
    """Store other contents under correct checksums, as a faulty writer would."""
    stored = saved_model.FORMAT.read(folder)
    proto = net(core.NetDef.FromString(stored.read_file("net.pb")))
    files = {"net.pb": proto.SerializeToString()}
    saved_model.FORMAT.write(folder, contents(stored.contents), tensors(dict(stored.tensors)), files)


def test_only_what_prediction_needs_is_stored(tmp_path, executor):
    model, net = trained()
    before, live = (
        net.Proto().SerializeToString(),
        {name: workspace.FetchBlob(name) for name in workspace.Blobs()},
    )
    SavedModel.from_net(net, metadata={"label": "click"}).save(tmp_path / "model")
    assert net.Proto().SerializeToString() == before
    for name, array in live.items():
        np.testing.assert_array_equal(workspace.FetchBlob(name), array)
    loaded = SavedModel.load(tmp_path / "model")
    assert loaded.metadata == {"label": "click"}
    assert not {"SpatialBN", "Dropout", "Copy"} & {op.type for op in loaded.net.op}
    assert len(loaded.parameters) == 6  # two tables, and two layers' weights and biases
    np.testing.assert_allclose(scores(tmp_path / "model"), eval_scores(model, ROWS), atol=1e-5)
    assert sorted(path.name for path in tmp_path.rglob("*")) == sorted([*FILES, "model"])
    for name in FILES:
        assert Path(__file__).parent.name.encode() not in (tmp_path / "model" / name).read_bytes()


def test_constants_are_folded_unless_they_grow(tmp_path):
    net = core.Net("constants")
    x = net.set_input_record(schema.Scalar((np.float32, (2,))))()
    workspace.FeedBlob("w", np.float32([1, 2]))
    net.Exp(net.Scale("w", "w", scale=2.0), "factor")
    many = net.ConstantFill([], "many", shape=[100_000, 2], value=1.0)
    net.Mul([x, "factor"], "y")
    net.AddExternalOutput(net.Add(["y", net.ReduceMean(many, axes=[0])], "y"))
    Predictor.from_net(net).save(tmp_path / "model")
    loaded = Predictor.load(tmp_path / "model")
    assert [op.type for op in loaded.model.net.op] == ["ConstantFill", "Mul", "ReduceMean", "Add"]
    np.testing.assert_allclose(
        loaded.run([np.float32([[1, 2]])])["y"], [np.exp([2, 4]) * [1, 2] + 1], rtol=1e-6
    )


def test_batch_norm_stays_where_its_input_has_other_readers(tmp_path):
    net = core.Net("shared")
    x = net.set_input_record(schema.Scalar((np.float32, (2,))))()
    for name, value in {"w": [[1, 2], [3, 4]], "b": [1, 0], "mean": [5, 6], "var": [4, 9]}.items():
        workspace.FeedBlob(name, np.float32(value))
    hidden = net.FC([x, "w", "b"])
    net.AddExternalOutput(net.Add([hidden, net.SpatialBN([hidden, "var", "b", "mean", "var"], is_test=True)]))
    Predictor.from_net(net).save(tmp_path / "model")
    result = Predictor.load(tmp_path / "model").run([np.float32([[1, 1]])])[0]
    np.testing.assert_allclose(result, [[4 - 2 + 1, 7 + 3]], atol=1e-4)


def test_tensors_are_read_only_maps_of_a_plain_safetensors_file(folder):
    parameters = SavedModel.load(folder).parameters
    for name, array in safetensors.numpy.load_file(folder / "tensors.safetensors").items():
        np.testing.assert_array_equal(parameters[name], array)
        assert isinstance(parameters[name].base.base.obj, mmap.mmap) and not parameters[name].flags.writeable
        assert parameters[name].ctypes.data % np.gcd(array.nbytes, 64) == 0


def test_every_kind_of_tensor_comes_back(tmp_path):
    tensors = {
        str(dtype): np.arange(6).reshape(2, 3).astype(dtype)
        for dtype in ["?", "u1", "i2", ">i4", "u8", "f2", "f4", "f8"]
    }
    tensors |= {"0-d": np.array(2.5), "empty": np.zeros((0, 3)), "strided": np.arange(12).reshape(3, 4).T}
    tensors |= {"text": np.array([["", "café"], ["a\0b", "東京"]], object), "no text": np.array([], object)}
    write_tensors(tmp_path / "file", tensors)
    loaded = map_tensors(tmp_path / "file")
    assert set(loaded) == set(tensors)
    for name, array in tensors.items():
        np.testing.assert_array_equal(loaded[name], array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_altered_or_missing_file_is_refused_by_name(folder, name):
    data = (folder / name).read_bytes()
    damaged = [data[:size] for size in (0, 7, len(data) // 2, len(data) - 1)] + [data + b"x"]
    for position in np.random.default_rng(0).integers(0, len(data), 60):
        damaged.append(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
    for variant in damaged:
        (folder / name).write_bytes(variant)
        with pytest.raises(FormatError, match=name):
            Predictor.load(folder)
    (folder / name).unlink()
    with pytest.raises(FormatError, match=name):
        Predictor.load(folder)


def test_the_checksum_of_a_large_file_sees_flips_swaps_and_negation(tmp_path):
    table = np.random.default_rng(0).standard_normal((20_000, 8))
    flipped, swapped = table.copy(), table.copy()
    flipped.view(np.uint8)[777, 3] ^= 1
    swapped[[5, 6]] = table[[6, 5]]
    tile = 127 * 511 // 8
    negated = np.vstack([-table[:tile], table[tile:]])
    sums = set()
    for variant in (table, flipped, swapped, negated, np.roll(table, 1, 0)):
        variant.tofile(tmp_path / "file")
        sums.add(storage.checksum(tmp_path / "file"))
    assert len(sums) == 5


@pytest.mark.parametrize(("tiles", "rest"), [(0, 0), (0, 9), (2, 0), (3, 1001)])
def test_the_checksum_is_the_documented_one(tmp_path, monkeypatch, tiles, rest):
    monkeypatch.setattr(storage, "_TILES_MAPPED", 2)
    words = np.random.default_rng(0).integers(0, 2**64, (tiles, 127, 511), np.uint64)
    (tmp_path / "file").write_bytes(words.tobytes() + b"x" * rest)
    sums = np.concatenate([words.sum(1), words.sum(2)], 1)
    assert storage.checksum(tmp_path / "file") == hashlib.sha256(sums.tobytes() + b"x" * rest).hexdigest()


def test_without_verifying_only_the_tensors_contents_go_unchecked(folder):
    data = bytearray((folder / "tensors.safetensors").read_bytes())
    data[-1] ^= 1
    (folder / "tensors.safetensors").write_bytes(data)
    assert Predictor.load(folder, verify=False).output_names == ["score"]
    (folder / "tensors.safetensors").write_bytes(data[:-1])
    with pytest.raises(FormatError, match="tensors.safetensors is truncated"):
        Predictor.load(folder, verify=False)


def test_a_newer_format_is_refused(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"version": 2}))
    with pytest.raises(FormatError, match="manifest.json has format version 2.* Upgrade"):
        Predictor.load(folder)


def test_a_tilde_is_the_home_folder(model, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    model.save("~/model")
    with storage.replacing_file("~/notes") as draft:
        draft.write_text("x")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "notes"]
    assert SavedModel.load("~/model").metadata == model.metadata


def test_what_is_no_model_is_refused(tmp_path):
    for path, message in [(tmp_path, "has no manifest.json"), (tmp_path / "x", "does not exist")]:
        with pytest.raises(FormatError, match=message):
            Predictor.load(path)
    storage.FolderFormat("checkpoint", 1).write(tmp_path / "x", {}, {})
    with pytest.raises(FormatError, match="does not describe a layermodel model"):
        Predictor.load(tmp_path / "x")


def test_a_link_out_of_the_folder_is_refused(folder, tmp_path):
    (folder / "tensors.safetensors").rename(tmp_path / "elsewhere")
    (folder / "tensors.safetensors").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(FormatError, match="points outside"):
        Predictor.load(folder)


@pytest.mark.parametrize(
    ("type", "message"), [("Python", "holds no code"), ("Sigmoit", "Did you mean 'Sigmoid'")]
)
@pytest.mark.parametrize("depth", [0, 2])
def test_operators_that_cannot_be_stored_are_refused(model, folder, type, message, depth):
    def retyped(net):
        op = net.op[-1]
        for _ in range(depth):
            op = op.arg.add(name="body").n.op.add(type="Relu")
        op.type = type
        return net

    rewrite(folder, net=retyped)
    with pytest.raises(FormatError, match=f"net.pb .*{message}"):
        Predictor.load(folder)
    with pytest.raises(FormatError, match=message):
        replace(model, net=retyped(model.net)).save(folder)


@pytest.mark.parametrize("key", ["inputs", "outputs", "features", "metadata"])
@pytest.mark.parametrize("value", [7, "text", [[1]]])
def test_damaged_contents_are_refused(folder, key, value):
    rewrite(folder, contents=lambda contents: contents | {key: value})
    with pytest.raises(FormatError, match="manifest.json"):
        Predictor.load(folder)


def test_tensors_that_do_not_fit_the_net_are_never_read_through(folder, executor):
    rewrite(folder, tensors=lambda t: {n: a[:2] if "lookup" in n else a for n, a in t.items()})
    with pytest.raises(DataError, match="the table has 2 rows"):
        scores(folder)
    rewrite(folder, tensors=lambda t: {n: a[:, 1:] if "folded_w" in n else a for n, a in t.items()})
    with pytest.raises(DataError, match="cannot be multiplied"):
        scores(folder)
    rewrite(folder, tensors=lambda t: dict(list(t.items())[1:]))
    with pytest.raises(FormatError, match="tensors.safetensors lacks"):
        scores(folder)


def test_saving_replaces_an_earlier_model_while_it_is_in_use(model, folder):
    old, expected = Predictor.load(folder), scores(folder)
    halved = replace(model, parameters={name: array / 2 for name, array in model.parameters.items()})
    halved.save(folder, attachments={"report.html": "<p>"})
    assert (folder / "report.html").read_text() == "<p>"
    assert not np.allclose(scores(folder), expected)
    np.testing.assert_array_equal(old.predict(ROWS)[0], expected)
    old.save(folder)
    np.testing.assert_array_equal(scores(folder), expected)
    assert sorted(path.name for path in folder.parent.rglob("*")) == sorted([*FILES, "model"])


def test_saving_never_replaces_other_files(model, folder, tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    (tmp_path / "empty").mkdir()
    others = [folder / "notes.txt", tmp_path / "file", tmp_path / "app/manifest.json"]
    for path in others:
        path.write_text("{}")
    monkeypatch.chdir(tmp_path / "empty")
    for target in (folder, tmp_path, tmp_path / "file", tmp_path / "file/model", tmp_path / "app", "."):
        for attempt in (check_destination, model.save):
            with pytest.raises(ModelError):
                attempt(target)
    assert [path.read_text() for path in others] == ["{}"] * 3


@pytest.mark.parametrize("name", ["../outside", "net.pb", "manifest.json"])
def test_attachments_have_plain_names_of_their_own(model, tmp_path, name):
    with pytest.raises(ArgumentError):
        model.save(tmp_path / "model", attachments={name: "x"})


def test_a_failed_save_leaves_the_earlier_model(model, folder, monkeypatch):
    expected = scores(folder)
    name = next(iter(model.parameters))
    with pytest.raises(NonFiniteError, match=name):
        replace(model, parameters={**model.parameters, name: model.parameters[name] * np.nan}).save(folder)
    with pytest.raises(ArgumentError, match="JSON"):
        replace(model, metadata={"when": object()}).save(folder)
    with pytest.raises(DataError, match="'price'"):
        model.save(folder, sample=arrays_of(ROWS) | {"price": np.zeros(3)})
    with monkeypatch.context() as patch:
        patch.setattr(
            storage, "write_tensors", lambda p, t: write_tensors(p, {n: a * 2 for n, a in t.items()})
        )
        with pytest.raises(ModelError, match="failed its check"):
            model.save(folder)
    rename = Path.rename

    def interrupted(source, target):
        if source.name.endswith(".draft"):
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.save(folder)
    np.testing.assert_array_equal(scores(folder), expected)
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


def test_a_disk_that_fails_in_flushing_leaves_the_earlier_model(model, folder, monkeypatch):
    def flush(path):
        if path.name == "tensors.safetensors":
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(storage, "_flush", flush)
    with pytest.raises(OSError, match="No space"):
        replace(model, metadata={}).save(folder)
    assert SavedModel.load(folder).metadata == model.metadata
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


def test_a_model_that_folding_would_change_is_stored_unfolded(model, tmp_path, monkeypatch):
    def faulty(net, parameters, fields):
        return net, {name: array * 2 for name, array in parameters.items()}

    monkeypatch.setattr(saved_model, "fold", faulty)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(scores(tmp_path / "model"), Predictor.from_model(model).predict(ROWS)[0])


def test_a_process_killed_between_the_renames_loses_nothing(model, folder):
    expected = scores(folder)
    shutil.copytree(folder, folder.with_name(".model.0123abcd.draft"))
    shutil.move(folder, folder.with_name(".model.previous"))
    np.testing.assert_array_equal(scores(folder), expected)
    model.save(folder)
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


def test_constants_and_vocabularies_may_be_infinite_or_nan(tmp_path):
    net = core.Net("masks")
    x = net.set_input_record(schema.Scalar(np.float32))()
    workspace.FeedBlob("keys", np.float32([1, np.nan]))
    workspace.FeedBlob("NAN", np.float32(np.nan))
    masked = net.Add([net.ExpandDims(x, dims=[1]), net.Const(np.float32([0, -np.inf]))])
    net.AddExternalOutput(net.VocabularyLookup([x, "keys"]), net.Add([x, "NAN"]), masked)
    Predictor.from_net(net).save(tmp_path / "first")
    Predictor.load(tmp_path / "first").save(tmp_path / "second")
    ids, _, masked = Predictor.load(tmp_path / "second").run([np.float32([1, np.nan])])
    assert ids.tolist() == [[1], [2]] and masked[0].tolist() == [1, -np.inf]
