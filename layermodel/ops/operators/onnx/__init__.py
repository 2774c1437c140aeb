"""ONNX's operators in their newest form, each registered as `Onnx` and its name. None needs that package."""

from importlib import import_module
from pkgutil import iter_modules

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
