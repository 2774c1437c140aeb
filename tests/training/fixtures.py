import pytest


@pytest.fixture(autouse=True)
def array_executor(request, monkeypatch):
    """Tiny models are not worth compiling. A test that asks for `executor` meets both."""
    if "executor" not in request.fixturenames:
        monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
