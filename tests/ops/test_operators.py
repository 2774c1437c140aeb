"""Every registered operator meets every check. `samples.py` says how to add sample inputs."""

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


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", BUILT_IN)
def test_operator(name, check, monkeypatch):
    monkeypatch.delenv("LAYERMODEL_EXECUTOR", raising=False)
    if name not in CASES:
        pytest.fail(f"Add sample inputs for {name} to a file in tests/ops/cases.", pytrace=False)
    for case in CASES[name]:
        CHECKS[check](case)


def test_every_case_names_an_operator():
    assert set(CASES) <= set(OPERATORS)
