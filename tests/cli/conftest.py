from tests.training.fixtures import array_executor  # noqa: F401
