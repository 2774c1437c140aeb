"""Damaged files that once gave an error of Python's own, or worse."""

import json
import shutil

import numpy as np
import pytest

from layermodel import Predictor, Ranker
from layermodel.core import NetDef, OperatorDef
from layermodel.core.wire import make_argument
from layermodel.errors import FormatError, ModelError
from layermodel.serving import check_destination
from tests.fuzz.targets import SAVED, seal
from tests.fuzz.test_edits import array_executor  # noqa: F401


def with_manifest(folder, path, value):
    shutil.copytree(SAVED[0], folder)
    owner = stored = json.loads((folder / "manifest.json").read_text())
    for key in path[:-1]:
        owner = owner[key]
    owner[path[-1]] = value
    seal(folder, stored)
    return folder


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["features", "features", 4, "separator"], "\ud800"),
        (["features", "features", 8, "boundaries"], [10**400]),
        (["features", "labels", 0, "column"], []),
        (["features", "group"], 3),
        (["outputs", "fields", 0, 0], "other"),
        (["features", "labels"], []),
        (["features", "labels", 0, "classes"], []),
        (["metadata", "tasks", 0, "classes"], ["a", "b", "c"]),
        (["outputs", "fields", 0, 1, "blob"], "raw/age"),
        (["metadata", "metrics", "auc"], 3),
        (["metadata", "metrics", "auc"], {"value": 0.5}),
        (["metadata", "joins"], 3),
        (["metadata", "joins"], [["key", [3]]]),
        (["metadata", "options"], None),
        (["metadata", "tasks"], []),
        (["metadata", "tasks", 0, "offset"], ["x"]),
    ],
    ids=lambda x: f"{x!a:.40}",
)
def test_a_damaged_description_is_refused_on_opening(path, value, tmp_path):
    with pytest.raises(FormatError, match="damaged"):
        Ranker.load(with_manifest(tmp_path / "model", ["contents", *path], value))


def test_a_folder_whose_manifest_lists_no_files_is_not_replaced(tmp_path):
    with pytest.raises(ModelError, match="would delete"):
        check_destination(with_manifest(tmp_path / "model", ["files"], 0.5))


def operator(type, inputs, output="y", **arguments):
    arguments = [make_argument(name, value) for name, value in arguments.items()]
    return OperatorDef(type=type, input=inputs, output=[output], arg=arguments)


def run(*ops, **net):
    predict = NetDef(op=ops, external_input=["x"], external_output=["y"], **net)
    return Predictor(b"", predict.SerializeToString()).run([np.float32([1, 2])])


@pytest.mark.parametrize(
    "op",
    [
        operator("ConstantFill", ["x"], value="text", dtype=1),
        operator("SelectIds", [], columns=[0], first_rows=[0]),
        operator("FillRows", ["x"], value=[1, 2]),
    ],
    ids=lambda op: op.type,
)
def test_an_operator_refuses_operands_that_it_did_not_foresee(op):
    with pytest.raises(ModelError, match=f"{op.type} cannot work on these inputs"):
        run(op)


def test_a_step_counter_must_be_a_name():
    with pytest.raises(FormatError, match="random_step"):
        run(operator("Relu", ["x"]), arg=[make_argument("random_step", [1])])


@pytest.mark.parametrize("size", [2**45, 2**62])
@pytest.mark.parametrize("fill", ["GaussianFill", "ConstantFill"])
def test_a_huge_value_on_the_way_to_a_small_result_is_refused(fill, size):
    with pytest.raises(ModelError, match="but this machine has"):
        run(
            operator(fill, [], "huge", shape=[size]),
            operator("SumElements", ["huge"], "sum"),
            operator("Add", ["x", "sum"]),
        )
