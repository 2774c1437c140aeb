"""The layers that `model.Name(...)` can call."""

import inspect
from collections.abc import Iterable
from functools import cache
from typing import Any

from layermodel.errors import ArgumentError, ModelError, did_you_mean

REGISTERED: dict[str, type[Any]] = {}
# Users' subclasses by class name. The latest wins, as when a notebook's cell is rerun.
DEFINED: dict[str, type[Any]] = {}

_signature = cache(inspect.signature)


def register_layer(name: str, cls: type[Any]) -> None:
    """Offer a layer class as `model.<name>`, ahead of any operator of that name."""
    if name in REGISTERED:
        raise ModelError(f"A layer named {name!r} is registered already. Choose another name.")
    REGISTERED[name] = cls


def layer_exists(name: str) -> bool:
    """Whether a layer of that name is registered or defined."""
    return name in REGISTERED or name in DEFINED


def layer_names() -> list[str]:
    return sorted({*REGISTERED, *DEFINED})


def get_layer_class(name: str) -> type[Any]:
    """The class behind `model.<name>`."""
    if not layer_exists(name):
        raise ModelError(f"There is no layer {name!r}.{did_you_mean(name, layer_names())}")
    return REGISTERED.get(name) or DEFINED[name]


def create_layer(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Construct a layer without adding it to its model."""
    return get_layer_class(name)(*args, **kwargs)


def keywords_of(cls: Any) -> tuple[tuple[str, ...], bool]:
    """The names of a layer's arguments after the model, and whether it takes others too."""
    parameters = list(_signature(cls).parameters.values())[1:]
    named = tuple(p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def refuse_keywords(cls: type[Any], unknown: Iterable[str]) -> None:
    known = list(dict.fromkeys([*keywords_of(cls)[0], "tags"]))
    for keyword in unknown:
        advice = did_you_mean(keyword, known) or f" It takes: {', '.join(known)}."
        raise ArgumentError(f"Layer {cls.__name__} has no argument {keyword!r}.{advice}")
