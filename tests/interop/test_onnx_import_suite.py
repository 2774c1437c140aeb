"""ONNX's backend suite. A test that is declined has failed."""

import tomllib
from pathlib import Path

import pytest

from layermodel.errors import FormatError
from tests.interop import onnx_import_suite as suite

CAUSES = tomllib.loads(Path(__file__).with_name("onnx_import_expected_failures.toml").read_text())
DECLINED = {name: cause["declined"] for cause in CAUSES.values() for name in cause["tests"].split()}
ROUNDING = set(CAUSES["rounding"]["tests"].split())  # whether these pass depends on the processor
LIGHT_MODELS = (
    "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"
)


def failures(kind):
    found = {}
    for name, case in suite.cases(kind).items():
        try:
            suite.run(case)
        except (AssertionError, ValueError) as error:
            found[name] = error
    return found


def check(kind, at_least):
    found, names = failures(kind), suite.cases(kind).keys()
    assert {name: str(error)[:300] for name, error in found.items() if name not in DECLINED} == {}
    assert (names & DECLINED.keys()) - found.keys() - ROUNDING == set(), (
        "These pass now. Take them off the list."
    )
    assert [name for name, error in found.items() if isinstance(error, FormatError) != DECLINED[name]] == []
    assert len(names) - len(found) >= at_least


@pytest.mark.parametrize(("kind", "at_least"), [("node", 1500), ("simple", 13)])
def test_all_pass_but_those_listed(kind, at_least, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    check(kind, at_least)


@pytest.mark.slow
def test_the_same_node_tests_pass_when_compiled(monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "compiled")
    check("node", 1500)


@pytest.mark.parametrize("name", LIGHT_MODELS.split())
def test_light_real_model(name, monkeypatch):
    # SqueezeNet's logits are all about 1e10, and stay equal only if each column is summed in the same order.
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "compiled")
    suite.run(suite.cases("real")[name])
