"""Every registered operator meets every check. `samples.py` says how to add sample inputs."""

from functools import partial

import pytest

from layermodel import core  # noqa: F401 (registers the operators)
from layermodel.ops import OPERATORS
from tests.ops import checks
from tests.ops.samples import all_cases

CASES = all_cases()
BUILT_IN = sorted(name for name, op in OPERATORS.items() if op.function.__module__.startswith("layermodel."))

EXECUTORS = ["compiled"]  # each is compared with the array executor
CHECKS = {"types": checks.check_types, "values": checks.check_values, "gradient": checks.check_gradient}
CHECKS |= {executor: partial(checks.check_executor, executor=executor) for executor in EXECUTORS}
# Compiling takes a while, so the other operators meet the other executors in the slow tests.
ALWAYS_COMPARED = {"BatchMatMul", "Concat", "Dropout", "FC", "IndexHash", "LayerNorm", "SparseLengthsSum"}


def each_check_of_each_operator():
    for name in BUILT_IN:
        for check in CHECKS if name in CASES else ["types"]:
            slow = check in EXECUTORS and name not in ALWAYS_COMPARED
            yield pytest.param(name, check, id=f"{name}-{check}", marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize(("name", "check"), list(each_check_of_each_operator()))
def test_operator(name, check, monkeypatch):
    monkeypatch.delenv("LAYERMODEL_EXECUTOR", raising=False)
    if name not in CASES:
        pytest.fail(f"Add sample inputs for {name} to a file in tests/ops/cases.", pytrace=False)
    for case in CASES[name]:
        CHECKS[check](case)


def test_every_case_names_an_operator():
    assert set(CASES) <= set(OPERATORS)
