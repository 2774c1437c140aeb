"""Damaged and oversized files are refused, and the hashes are the published ones."""

import hashlib
import shutil

import numpy as np
import pytest

from layermodel.errors import FormatError, LayerModelError
from layermodel.interop import tensorflow
from layermodel.interop.importing import limits
from layermodel.interop.tensorflow.checksums import masked_crc32c
from layermodel.interop.tensorflow.messages import SavedModel
from layermodel.ops.primitives.farmhash import fingerprint64
from tests.interop.tensorflow.graphs import (
    EXPORTS,
    FIXTURES,
    assert_gives,
    function,
    load,
    node,
    placeholder,
    recorded,
    tensor,
    write,
)

X = placeholder("x", None)
DATA, INDEX = "variables/variables.data-00000-of-00001", "variables/variables.index"


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(EXPORTS / "asset_tables/saved_model", tmp_path / "model")


def changed(data, random):
    """Cut short, or with a few bytes replaced."""
    if random.random() < 0.2:
        return data[: random.integers(len(data))]
    array = np.frombuffer(data, np.uint8).copy()
    array[random.integers(len(data), size=2)] = random.integers(256, size=2)
    return array.tobytes()


@pytest.mark.parametrize("data", [b"", b"node { name: 'x' }", b"\n\x05\n\x03abc", b"\n\xff\xff\xff\x7f\n"])
def test_what_is_no_graph(data, tmp_path):
    (tmp_path / "model.pb").write_bytes(data)
    with pytest.raises(FormatError, match="model.pb"):
        tensorflow.load(tmp_path / "model.pb")


def test_what_is_no_model(tmp_path):
    for path, problem in ((tmp_path, "holds no saved_model.pb"), (tmp_path / "gone", "does not exist")):
        with pytest.raises(FormatError, match=problem):
            tensorflow.load(path)


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ([node("y", "Neg", "nowhere")], "nothing in it provides"),
        ([node("y", "AddV2", "x", "z"), node("z", "Neg", "y")], "its own result"),
        ([node("y", "Neg", "x"), node("y", "Abs", "x")], "not unique"),
        ([node("y", "Neg", "x:one")], "impossible name"),
        ([node("y", "AddV2", "x")], "cannot have 1 inputs"),
        ([node("y", "Unpack", "x", num=1 << 40)], "'num' is"),
        ([node("y", "LeakyRelu", "x", alpha="big")], "wrong kind"),
        ([tensor("y", np.float32, [1 << 20, 1 << 20], float_val=[1])], "declares the shape"),
        ([tensor("y", np.float32, [1 << 30], tensor_content=bytes(8))], "declares the shape"),
        ([tensor("y", object, [1 << 30], string_val=[b"a"])], "declares the shape"),
        ([tensor("y", np.float32, [1], tensor_content=bytes(8))], "holds more"),
        ([tensor("y", np.float32, [-1])], "impossible shape"),
    ],
)
def test_damaged_graph(nodes, problem, tmp_path):
    with pytest.raises(FormatError, match=problem):
        load(tmp_path, [X, *nodes], outputs=["y"])


def test_filled_tensors_share_one_allowance(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILLED_BYTES", 1000)
    nodes = [tensor(name, np.float32, [200]) for name in "ab"]
    with pytest.raises(FormatError, match="declares the shape"):
        load(tmp_path, [X, *nodes, node("y", "AddN", "x", "a", "b")])


def test_a_graph_for_a_newer_reader(tmp_path):
    with pytest.raises(FormatError, match="version 99999"):
        tensorflow.load(write(tmp_path, [X, node("y", "Neg", "x")], versions={"min_consumer": 99999}))


def test_a_function_that_calls_itself(tmp_path):
    with pytest.raises(FormatError, match="calls itself"):
        load(tmp_path, [X, node("y", "f", "x")], [function("f", [node("n", "f", "a")], "n:out:0")])


def test_functions_that_multiply(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 5000)
    bodies = [[node(f"n{i}", f"f{level + 1}", "a") for i in range(10)] for level in range(12)]
    with pytest.raises(FormatError, match="more than 5000 nodes"):
        load(tmp_path, [X, node("y", "f0", "x")], [function(f"f{i}", b, "a") for i, b in enumerate(bodies)])


def test_branches_nested_too_deep(tmp_path):
    nodes = [node(f"s{i + 1}", "Switch", f"s{i}", f"p{i}") for i in range(40)]
    predicates = [placeholder(f"p{i}", dtype=bool) for i in range(40)]
    with pytest.raises(FormatError, match=f"more than {limits.MAX_DEPTH} deep"):
        load(tmp_path, [placeholder("s0"), *predicates, *nodes], outputs=["s40"])


def test_a_long_chain_in_any_order(tmp_path):
    nodes = [node(f"n{i + 1}", "Identity", f"n{i}") for i in reversed(range(3000))]
    assert load(tmp_path, [*nodes, placeholder("n0", None)]).run([np.ones(1, np.float32)])[0] == 1


@pytest.mark.parametrize("name", [DATA, INDEX, "assets/weights.csv"])
def test_a_file_that_is_missing_or_lies_outside(name, saved):
    outside = (saved / name).rename(saved.parent / "outside")
    with pytest.raises(FormatError, match="inside its folder"):
        tensorflow.load(saved)
    (saved / name).symlink_to(outside)
    with pytest.raises(FormatError, match="inside its folder"):
        tensorflow.load(saved)


def test_an_asset_named_outside_the_folder(saved):
    shutil.copy(saved / "assets/weights.csv", saved.parent)
    model = SavedModel.FromString((saved / "saved_model.pb").read_bytes())
    model.meta_graphs[0].asset_file_def[0].filename = "../../weights.csv"
    (saved / "saved_model.pb").write_bytes(model.SerializeToString())
    with pytest.raises(FormatError, match="inside its folder"):
        tensorflow.load(saved)


@pytest.mark.parametrize("name", [DATA, INDEX])
def test_damaged_variables_never_give_other_results(name, saved):
    random, data, refused = np.random.default_rng(0), (saved / name).read_bytes(), 0
    for _ in range(25):
        (saved / name).write_bytes(changed(data, random))
        try:
            predictor = tensorflow.load(saved)
        except FormatError:
            refused += 1
        else:
            assert_gives(predictor, *recorded(EXPORTS / "asset_tables"))
    assert refused


@pytest.mark.parametrize("name", ["encodings", "dilated_conv", "tf1_is_training", "assert_control"])
def test_a_damaged_graph_runs_or_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    random, data = np.random.default_rng(0), (FIXTURES / name / "model.pb").read_bytes()
    inputs, expected = recorded(FIXTURES / name)
    refused = 0
    for _ in range(60):
        (tmp_path / "model.pb").write_bytes(changed(data, random))
        try:
            assert len(tensorflow.load(tmp_path / "model.pb", expected).run(inputs)) == len(expected)
        except LayerModelError:
            refused += 1
    assert refused


@pytest.mark.parametrize("size", [0, 1, 9, 64, 1000, (1 << 17) - 1, (1 << 18) + 5])
def test_crc32c_agrees_with_its_definition(size):
    data, crc = np.random.default_rng(size).integers(0, 256, size, np.uint8), 0xFFFFFFFF
    for byte in data.tolist():
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    assert masked_crc32c(data) == ((crc >> 15 | crc << 17) + 0xA282EAD8) % (1 << 32)


@pytest.mark.parametrize("copies", [1, 20])
def test_fingerprints_of_every_length_are_farmhashs(copies):
    """The digest is that of pyfarmhash 0.5.1's results. Many strings of a length take the array form."""
    strings = [bytes((7 * i * i + n) % 256 for i in range(n)) for n in range(300)]
    hashes = np.array([fingerprint64([string] * copies)[-1] for string in strings], "<u8")
    assert (
        hashlib.sha256(hashes).hexdigest()
        == "9a34d13350c15abf62a2b0d3e245c1e8bb4f5021306e46a83baf3e31b68544fd"
    )
    assert np.array_equal(fingerprint64(strings * copies)[-300:], hashes)
