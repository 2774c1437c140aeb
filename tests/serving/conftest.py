import pytest


@pytest.fixture(autouse=True)
def interpreted_by_default(request, monkeypatch):
    """Compiling is slow, so only the tests that take `executor` do it."""
    if "executor" not in request.fixturenames:
        monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
