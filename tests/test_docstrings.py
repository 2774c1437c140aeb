"""Everything that these modules export says what it does."""

import inspect
from importlib import import_module

import pytest

from layermodel.graph import Primitive

MODULES = """core instantiator interop interop.caffe2 interop.onnx interop.tensorflow layers model modifiers
    nomnigraph ops optimizers regularizers schema data training zoo serving"""


def undocumented(name, exported):
    if inspect.isclass(exported) and str(exported.__module__).startswith("layermodel."):
        # Dataclasses and named tuples make up a docstring from their fields.
        if not exported.__doc__ or exported.__doc__.startswith(f"{exported.__name__}("):
            yield name
        for member, value in inspect.getmembers(exported):
            is_code = inspect.isfunction(value) or inspect.ismethod(value) or isinstance(value, property)
            if is_code and not member.startswith("_") and not inspect.getdoc(value):
                yield f"{name}.{member}"
    elif (inspect.isfunction(exported) or isinstance(exported, Primitive)) and not exported.__doc__:
        yield name


@pytest.mark.parametrize("name", MODULES.split())
def test_the_public_api_has_docstrings(name):
    module = import_module(f"layermodel.{name}")
    assert [found for key in module.__all__ for found in undocumented(key, getattr(module, key))] == []
