import pytest
from hypothesis import HealthCheck, settings

from layermodel import workspace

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
