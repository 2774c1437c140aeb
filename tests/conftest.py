from importlib.util import find_spec

import pytest

from layermodel import workspace

if find_spec("hypothesis"):  # `make test-gpu` runs without it
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=30,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def empty_workspace():
    workspace.ResetWorkspace()


@pytest.fixture(params=["array", "compiled"])
def executor(request, monkeypatch):
    """Runs a test once on each CPU executor."""
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", request.param)
    return request.param
