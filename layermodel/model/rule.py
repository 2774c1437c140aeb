"""What optimizers and regularizers share: they are a rule plus settings, and go into nets as plain data."""

import copy
import itertools
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np

from layermodel.core.wire import Message, array_to_tensor, make_argument
from layermodel.errors import ArgumentError, ModelError
from layermodel.ops import OPERATORS, operator
from layermodel.ops.policies import expect_storable

_ABSENT = object()


class Rule:
    """An object that is fully described by its class and its public attributes."""

    def __init_subclass__(cls) -> None:
        # @dataclass leaves these alone if the class has its own, and its versions would miss some settings.
        for name in ("__eq__", "__hash__", "__repr__"):
            if name not in vars(cls):
                setattr(cls, name, getattr(cls, name))

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of the settings, by name."""
        return copy.deepcopy(self._settings())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rule) or type(other) is not type(self):
            return False
        ours, theirs = self._settings(), other._settings()
        return ours.keys() == theirs.keys() and all(_same(ours[name], theirs[name]) for name in ours)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._changed_settings().items())
        return f"{type(self).__name__}({settings})"

    def expect(
        self,
        *names: str,
        at_least: float = -math.inf,
        above: float = -math.inf,
        at_most: float = math.inf,
        below: float = math.inf,
    ) -> None:
        """Refuse the settings `names` unless each is a finite number within the bounds."""
        for name in names:
            value = getattr(self, name)
            if not isinstance(value, Real):
                raise ArgumentError(f"{type(self).__name__}: {name} is {value!r}. Give a number.")
            expect_storable(f"{type(self).__name__}: {name}", value)
            if not (at_least <= float(value) <= at_most and above < float(value) < below):
                bounds = {"at least": at_least, "above": above, "at most": at_most, "below": below}
                wanted = " and ".join(f"{word} {x}" for word, x in bounds.items() if math.isfinite(x))
                raise ModelError(
                    f"{type(self).__name__}: {name} is {value}. It must be {wanted or 'finite'}."
                )

    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _changed_settings(self) -> dict[str, Any]:
        settings = self._settings().items()
        return {name: x for name, x in settings if not _same(x, getattr(type(self), name, _ABSENT))}

    def _as_arguments(self, without: Collection[str] = ()) -> list[Message]:
        """The settings that differ from the class's defaults. `unset` lists those that are None."""
        settings = {name: x for name, x in self._changed_settings().items() if name not in without}
        if unset := [name for name, value in settings.items() if value is None]:
            settings["unset"] = unset
        try:
            return [
                make_argument(name, array_to_tensor(x) if isinstance(x, np.ndarray) else x)
                for name, x in settings.items()
                if x is not None
            ]
        except ArgumentError as error:
            raise ArgumentError(f"{type(self).__name__}'s settings go into the net. {error}") from None

    @classmethod
    def _from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        rule = object.__new__(cls)
        vars(rule).update({name: value for name, value in arguments.items() if name != "unset"})
        vars(rule).update(dict.fromkeys(arguments.get("unset", ())))
        return rule

    @classmethod
    def _register(cls, suffix: str, expansion: Callable[..., Any], differentiable: bool = False) -> str:
        """Make the class's operator, and return its name.

        A class that is defined again, as in a notebook, gets a new name, so earlier nets keep their rule.
        """
        base = cls.__name__.removesuffix(suffix) + suffix
        names = itertools.chain([base], (f"{base}_{n}" for n in itertools.count(2)))
        name = next(name for name in names if name not in OPERATORS)
        expansion.__module__, expansion.__doc__ = cls.__module__, cls.__doc__
        operator(name, no_gradient=not differentiable)(expansion)
        return name


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    return bool(a == b)
