"""Every operator meets every check that applies to it. `samples.py` says how to add sample inputs."""

from functools import partial

import pytest

from layermodel import core  # noqa: F401 (registers the operators)
from layermodel.ops import OPERATORS
from tests.ops import checks
from tests.ops.samples import all_cases

CASES = all_cases()
BUILT_IN = sorted(name for name, op in OPERATORS.items() if op.function.__module__.startswith("layermodel."))

EXECUTORS = ["compiled", "torch"]  # each is compared with the array executor
CHECKS = {"types": checks.check_types, "values": checks.check_values, "gradient": checks.check_gradient}
CHECKS |= {executor: partial(checks.check_executor, executor=executor) for executor in EXECUTORS}
APPLIES = {"values": lambda case: case.expect, "gradient": checks.has_gradient}


def cases_for(name, check):
    return [case for case in CASES.get(name, ()) if check not in APPLIES or APPLIES[check](case)]


@pytest.mark.parametrize(
    ("name", "check"), [(name, check) for name in BUILT_IN for check in CHECKS if cases_for(name, check)]
)
def test_operator(name, check, monkeypatch):
    monkeypatch.delenv("LAYERMODEL_EXECUTOR", raising=False)
    for case in cases_for(name, check):
        CHECKS[check](case)


def test_every_operator_has_a_case_and_every_case_an_operator():
    assert set(BUILT_IN) - set(CASES) == set(), "Add sample inputs for these to a file in tests/ops/cases."
    assert set(CASES) <= set(OPERATORS)
