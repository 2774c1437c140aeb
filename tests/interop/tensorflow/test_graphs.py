"""Names, choices of inputs and outputs, control inputs, branches and functions."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from layermodel import Predictor, interop
from layermodel.cli import main
from layermodel.errors import ArgumentError, DataError, FormatError, ModelError
from layermodel.interop import tensorflow
from layermodel.interop.tensorflow.messages import AttrValue
from tests.interop.tensorflow.graphs import (
    EXPORTS,
    FIXTURES,
    assert_gives,
    constant,
    float32,
    function,
    load,
    node,
    placeholder,
    recorded,
    write,
)

X, FLAG = placeholder("x", None, 2), placeholder("flag", dtype=bool)
ROW = float32([1, -2])
BRANCHES = [
    node("switch", "Switch", "x", "flag"),
    node("no", "Neg", "switch"),
    node("yes", "Square", "switch:1"),
    node("merge", "Merge", "yes", "no"),
]


@pytest.fixture(autouse=True)
def nothing_to_compile(monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")


def lists(outputs):
    return [x.tolist() for x in outputs]


def test_similar_names_stay_apart_and_removed_nodes_keep_theirs(tmp_path):
    nodes = [node("a/b", "Neg", "same"), node("a-b", "Abs", "same"), node("a_b", "Square", "same")]
    names = ["a/b", "a-b:0", "a_b", "same"]
    predictor = load(tmp_path, [*nodes, node("same", "Identity", "x"), X], outputs=names)
    for feed in ({"x": ROW}, {"x:0": ROW}, [ROW]):
        results = predictor.run(feed)
        assert [results[name].tolist() for name in names] == [[[-1, 2]], [[1, 2]], [[1, 4]], [[1, -2]]]


def test_unknown_sizes_stay_symbolic_and_nothing_prompts(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    nodes = [
        placeholder("x", None, None, 2),
        node("y", "ConcatV2", "x", "x", "axis"),
        constant("axis", 1, "int32"),
    ]
    predictor = load(tmp_path, nodes)
    for shape in ((1, 3, 2), (4, 1, 2), (0, 5, 2)):
        assert predictor.run([np.ones(shape, np.float32)])[0].shape == (shape[0], 2 * shape[1], 2)
    assert tensorflow.describe(tmp_path / "model.pb")["outputs"][0]["shape"] == ["x:0[0]", "2*x:0[1]", 2]
    fixed = tensorflow.describe(tmp_path / "model.pb", input_shapes={"x": [None, 7, 2]})
    assert fixed["outputs"][0]["shape"] == ["x:0[0]", 14, 2]


def test_input_shapes_replace_a_fixed_batch_size(tmp_path):
    nodes, two = [placeholder("x", 1, 2), node("y", "Neg", "x")], float32([1, 2], [3, 4])
    with pytest.raises(DataError, match="input_shapes"):
        load(tmp_path, nodes).run([two])
    assert lists(load(tmp_path, nodes, input_shapes={"x": [-1, 2]}).run([two])) == [(-two).tolist()]


def test_a_placeholder_without_a_shape_takes_any_rank(tmp_path):
    predictor = load(tmp_path, [node("x", "Placeholder", dtype=np.float32), node("y", "Neg", "x")])
    assert [predictor.run([np.ones(s, np.float32)])[0].shape for s in ((2,), (2, 1, 3))] == [(2,), (2, 1, 3)]


def test_a_cast_leaves_the_type_of_its_input_alone():
    folder = FIXTURES / "cnn_depthwise"
    predictor, image = tensorflow.load(folder / "model.pb"), recorded(folder)[0]["image:0"]
    assert (image.dtype, predictor.output_names) == (np.uint8, ["probs:0", "label:0"])
    with pytest.raises(DataError, match="uint8"):
        predictor.run([image.astype(np.float32)])


def test_float64_constants_and_uneven_padding_are_kept(tmp_path):
    nodes = [placeholder("x", None, 2, dtype=np.float64), constant("tiny", [1e-12] * 3, np.float64)]
    nodes += [constant("pads", [[0, 0], [1, 0]], np.int32), node("padded", "Pad", "x", "pads")]
    predictor = load(tmp_path, [*nodes, node("y", "AddV2", "padded", "tiny", T=np.float64)])
    assert lists(predictor.run([np.array([[1.0, 2.0]])])) == [[[1e-12, 1 + 1e-12, 2 + 1e-12]]]


def test_feeding_a_tensor_cuts_off_what_lies_before_it(tmp_path):
    nodes = [X, node("odd", "Frobnicate", "x"), node("y", "Neg", "odd:1")]
    predictor = load(tmp_path, nodes, inputs=["odd:1"])
    assert (predictor.input_names, lists(predictor.run([ROW]))) == (["odd:1"], [[[-1, 2]]])


def test_wrong_names_are_refused_with_advice(tmp_path):
    nodes = [X, node("score", "Neg", "x")]
    with pytest.raises(ModelError, match="outputs names 'scores'.*Did you mean 'score'"):
        load(tmp_path, nodes, outputs=["scores"])
    with pytest.raises(FormatError, match="no output 3"):
        load(tmp_path, nodes, outputs=["score:3"])
    with pytest.raises(ArgumentError, match="dict of shapes"):
        load(tmp_path, nodes, input_shapes="{'x': [1, 2]}")
    with pytest.raises(ModelError, match="Did you mean 'serving_default'"):
        tensorflow.load(FIXTURES / "saved_model_ranker/saved_model", signature="serve_default")


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    nodes = [X, node("a", "Qr", "x"), node("b", "Qr", "a"), node("c", "FFT", "b"), node("d", "Neg", "x")]
    nodes += [node("e", "MaxPool", "c", padding="VALID", data_format="NCHW_VECT_C")]
    nodes += [node("f", "Cast", "e", DstT=AttrValue(type=8)), node("v", "VariableV2")]
    with pytest.raises(FormatError) as caught:
        load(tmp_path, [*nodes, node("y", "Mul", "f", "v")])
    for part in ("Qr: 'a', 'b'", "FFT: 'c'", "'NCHW_VECT_C'): 'e'", "complex64): 'f'", "freeze the graph"):
        assert part in str(caught.value)
    assert lists(tensorflow.load(tmp_path / "model.pb", outputs="d").run([ROW])) == [[[-1, 2]]]
    assert tensorflow.describe(tmp_path / "model.pb")["unsupported"]["Qr"] == ["a", "b"]


def test_an_attribute_that_could_change_the_result_is_refused(tmp_path):
    harmless = node("y", "MatMul", "x", "x", transpose_b=True, T=np.float32, grad_a=False, _note="any")
    assert lists(load(tmp_path, [X, harmless]).run([ROW])) == [[[5]]]
    nodes = [X, node("a", "Softmax", "x", axis=0), node("b", "MatMul", "a", "a", adj_y=True)]
    with pytest.raises(
        FormatError, match=r"MatMul \(attribute adj_y\): 'b'\n  Softmax \(attribute axis\): 'a'"
    ):
        load(tmp_path, nodes)


def test_a_slice_past_the_end_is_refused_not_cut_short(tmp_path):
    bounds = [constant("begin", [0, 1], np.int32), constant("size", [-1, 2], np.int32)]
    with pytest.raises(DataError, match="must end within axis 1"):
        load(tmp_path, [X, *bounds, node("y", "Slice", "x", "begin", "size")]).run([ROW])


def test_a_while_loop_is_named_as_unsupported(tmp_path):
    nodes = [X, FLAG, node("enter", "Enter", "x"), node("merge", "Merge", "enter", "next")]
    nodes += [node("switch", "Switch", "merge", "flag"), node("next", "NextIteration", "switch:1")]
    with pytest.raises(FormatError, match="while loop"):
        load(tmp_path, [*nodes, node("exit", "Exit", "switch")])


def test_control_inputs_carry_no_data_and_asserts_are_dropped(tmp_path):
    nodes = [X, FLAG, node("check", "Assert", "flag", "x"), constant("two", 2, after=["^check"])]
    predictor = load(tmp_path, [*nodes, node("y", "Mul", "x", "two", "^check")])
    assert (predictor.input_names, lists(predictor.run([ROW]))) == (["x:0"], [[[2, -4]]])


def test_a_write_behind_a_control_input_is_not_dropped_in_silence(tmp_path):
    nodes = [
        X,
        constant("w", [1, 1]),
        node("write", "AssignVariableOp", "w", "x"),
        node("wait", "NoOp", "^write"),
    ]
    with pytest.raises(FormatError, match="AssignVariableOp 'write'"):
        load(tmp_path, [*nodes, node("y", "Mul", "x", "w", "^wait")])


def test_bad_data_is_refused():
    folder = FIXTURES / "assert_control"
    predictor, inputs = tensorflow.load(folder / "model.pb"), recorded(folder)[0]
    for bad in (-1, 50):
        with pytest.raises(DataError, match=f"id {bad}"):
            predictor.run(inputs | {"ids:0": np.full(3, bad, np.int32)})
    with pytest.raises(DataError, match="finite"):
        predictor.run(inputs | {"x:0": inputs["x:0"] * np.nan})
    with pytest.raises(DataError, match="'x:0' is missing"):
        predictor.run({"ids:0": inputs["ids:0"]})


@pytest.mark.parametrize(("flag", "expected"), [(True, [[[1, 4]], 0]), (False, [[[-1, 2]], 1])])
@pytest.mark.parametrize("is_constant", [False, True])
def test_merge_gives_its_live_input_and_that_index(flag, expected, is_constant, tmp_path):
    predicate = constant("flag", flag, bool) if is_constant else FLAG
    predictor = load(tmp_path, [X, predicate, *BRANCHES], outputs=["merge", "merge:1"])
    assert lists(predictor.run({"x": ROW, "flag": np.bool_(flag)})) == expected


def test_deadness_passes_along_control_inputs(tmp_path):
    nodes = [FLAG, node("switch", "Switch", "flag", "flag"), node("merge", "Merge", "on", "off")]
    nodes += [node("t", "Identity", "switch:1"), constant("on", 7, after=["^t"])]
    nodes += [node("f", "Identity", "switch"), constant("off", 3, after=["^f"])]
    predictor = load(tmp_path, nodes)
    assert [predictor.run([np.bool_(flag)])[0] for flag in (True, False)] == [7, 3]


def test_a_branch_that_is_never_taken_need_not_be_supported(tmp_path):
    nodes = [X, constant("flag", False, bool), *BRANCHES[:2], node("yes", "Qr", "switch:1"), BRANCHES[3]]
    assert lists(load(tmp_path, nodes).run([ROW])) == [[[-1, 2]]]


def test_unsound_branches_are_refused(tmp_path):
    with pytest.raises(ModelError, match="only on one side"):
        load(tmp_path, [X, FLAG, *BRANCHES], outputs=["yes"])
    with pytest.raises(FormatError, match="two sides of a Switch"):
        load(tmp_path, [X, FLAG, *BRANCHES[:3], node("merge", "Merge", "x", "yes")])


def test_many_branches_in_a_row_on_one_predicate(tmp_path):
    nodes, last = [X, FLAG, constant("one", 1)], "x"
    for i in range(300):
        nodes += [node(f"s{i}", "Switch", last, "flag"), node(f"a{i}", "AddV2", f"s{i}:1", "one")]
        nodes.append(node(last := f"m{i}", "Merge", f"s{i}", f"a{i}"))
    predictor = load(tmp_path, nodes)
    assert [predictor.run([ROW, np.bool_(flag)])[0][0, 0] for flag in (True, False)] == [301, 1]


def test_an_input_with_a_default_is_optional_everywhere(tmp_path):
    folder = FIXTURES / "tf1_is_training"
    imported, (inputs, expected) = tensorflow.load(folder / "model.pb"), recorded(folder, 0)
    imported.save(tmp_path / "model")
    for predictor in (imported, Predictor.load(tmp_path / "model"), pickle.loads(pickle.dumps(imported))):
        assert_gives(predictor, [inputs["x:0"]], expected)
        assert_gives(predictor, *recorded(folder, 1))
        with pytest.raises(DataError, match="is_trainig"):
            predictor.run(inputs | {"is_trainig": np.bool_(True)})


def test_functions_call_functions_and_pass_attributes(tmp_path):
    to_type = function("to_type", [node("c", "Cast", "a", DstT=AttrValue(placeholder="T"))], "c:y:0")
    outer = function("outer", [node("n", "Neg", "a"), node("i", "to_type", "n:y:0", T=np.int8)], "i:out:0")
    call = node("y", "PartitionedCall", "x", f=AttrValue(func={"name": "outer"}), from_the_future=1)
    (result,) = load(tmp_path, [X, call], [to_type, outer]).run([ROW])
    assert (result.dtype, result.tolist()) == (np.int8, [[-1, 2]])


def test_both_dilation_patterns_become_dilated_convolutions():
    operators = tensorflow.describe(FIXTURES / "dilated_conv/model.pb")["operators"]
    assert operators["Conv2D"] == 2 and not {"SpaceToBatchND", "BatchToSpaceND"} & set(operators)


def test_random_numbers_follow_the_batch(tmp_path):
    nodes = [X, node("shape", "Shape", "x"), node("y", "RandomUniform", "shape", dtype=np.float32, seed=3)]
    (draws,) = load(tmp_path, nodes).run([np.zeros((2000, 2), np.float32)])
    assert draws.shape == (2000, 2) and 0 <= draws.min() < draws.max() < 1 and abs(draws.mean() - 0.5) < 0.03


def test_strings_may_be_str_or_bytes_and_rows_work_too():
    folder = EXPORTS / "keras_preprocessing"
    predictor, (inputs, expected) = tensorflow.load(folder / "saved_model"), recorded(folder, 1)
    inputs["colour"] = np.char.decode(inputs["colour"])
    assert_gives(predictor, inputs, expected)
    rows = [{name: column[i].tolist() for name, column in inputs.items()} for i in range(8)]
    np.testing.assert_allclose(predictor.predict(rows)["score"], expected["score"], atol=1e-5)


def test_inspect_and_convert(tmp_path, capsys):
    def printed(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, arguments)))
        return capsys.readouterr().out

    facts = json.loads(printed("inspect", FIXTURES / "saved_model_ranker/saved_model", "--json"))
    assert facts["format"] == "TensorFlow SavedModel"
    assert [(x["name"], x["shape"][1:]) for x in facts["inputs"] + facts["outputs"]] == [
        ("dense", [4]),
        ("ids", [3]),
        ("prob", [1]),
    ]
    assert "Qr" in printed("inspect", write(tmp_path, [X, node("a", "Qr", "x")]))
    graph = FIXTURES / "string_hash/model.pb"
    assert interop.loader_for(graph).name == "TensorFlow GraphDef"
    assert "Converted" in printed("convert", graph, "--out", tmp_path / "out")
    script = (
        "import sys, numpy, layermodel; data = numpy.load(sys.argv[2]);"
        "got = layermodel.Predictor.load(sys.argv[1]).run([data['in:tokens:0'], data['in:item_id:0']]);"
        "print(numpy.array_equal(got['fingerprint'], data['out:fingerprint:0']));"
        "print(any('tensorflow' in name for name in sys.modules))"
    )
    command = [sys.executable, "-c", script]
    output = subprocess.check_output([*command, tmp_path / "out", graph.with_name("data_0.npz")], text=True)
    assert output.split() == ["True", "False"]
