"""The operators that nets can name. Each is a function that expands into primitives."""

import inspect
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from layermodel.errors import ArgumentError, LayerModelError, ModelError, did_you_mean
from layermodel.graph import Value

GradientKind = Literal["dense", "sparse"] | None
Names = str | Iterable[str] | Callable[[Mapping[str, Any]], Iterable[str]]
_F = TypeVar("_F", bound=Callable[..., Any])

# Caffe2 programs pass these to operators on which they have no effect.
_INERT_ARGUMENTS = frozenset({"broadcast", "cudnn_exhaustive_search", "is_test", "order", "use_cudnn"})
# These do have an effect in Caffe2, so a net from a file may not have them ignored.
_UNSUPPORTED_ARGUMENTS = {"axis_str": "Give axis instead.", "match_outer": "Gather from each row by itself."}
_KIND_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "a string"}

OPERATORS: dict[str, "Operator"] = {}


@dataclass
class Operator:
    """An expansion's positional parameters are its inputs, and its keyword-only ones its arguments.

    An expansion that takes `num_outputs` is told how many outputs the net asks for. It returns a value or
    a sequence of them, and the net may use fewer than it returns.
    """

    name: str
    function: Callable[..., Any]
    sparse_gradient: Names
    no_gradient: Names | bool
    cycle: int
    more_arguments: Collection[str]
    rewrites: Names

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def input_names(self) -> list[str]:
        parameters = self.signature.parameters.values()
        return [p.name for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]

    @cached_property
    def argument_names(self) -> frozenset[str] | None:
        """None if any argument is accepted."""
        parameters = self.signature.parameters.values()
        if any(p.kind is p.VAR_KEYWORD for p in parameters) and not self.more_arguments:
            return None
        return frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY).union(self.more_arguments)

    def gradient_kinds(self, num_inputs: int, arguments: Mapping[str, Any]) -> list[GradientKind]:
        """For each input, whether its gradient is dense, sparse or absent."""
        if self.no_gradient is True or not self.input_names:
            return [None] * num_inputs
        sparse, without = _names(self.sparse_gradient, arguments), _names(self.no_gradient or (), arguments)
        repeated = self.input_names[-1:] if self.cycle == 1 else self.input_names[: self.cycle]
        fixed = self.input_names if self.cycle == 1 else []
        names = itertools.islice(itertools.chain(fixed, itertools.cycle(repeated)), num_inputs)
        return [None if name in without else "sparse" if name in sparse else "dense" for name in names]

    def implied_outputs(
        self, inputs: Sequence[str], outputs: Sequence[str], arguments: Mapping[str, Any]
    ) -> list[str]:
        """The inputs that the operator changes although `outputs` does not say so."""
        changed = _names(self.rewrites, arguments)
        return [
            blob for name, blob in zip(self.input_names, inputs) if name in changed and blob not in outputs
        ]

    def check_arguments(self, names: Iterable[str]) -> None:
        """For nets built in Python. Nets read from files may carry arguments that mean nothing here."""
        known = self.argument_names
        for name in names:
            if known is not None and name not in known and name not in _INERT_ARGUMENTS:
                offered = sorted(known - {"num_outputs"})
                advice = did_you_mean(name, offered) or f" It takes: {', '.join(offered) or 'none'}."
                raise ArgumentError(f"Operator {self.name} has no argument {name!r}.{advice}")

    def expand(self, inputs: Sequence[Value], arguments: Mapping[str, Any], num_outputs: int) -> list[Value]:
        """Add the operator's nodes to the current graph, and return its outputs."""
        known = self.argument_names
        for name, advice in _UNSUPPORTED_ARGUMENTS.items():
            if arguments.get(name) and known is not None and name not in known:
                raise ModelError(f"{self.name} does not support {name}={arguments[name]!r}. {advice}")
        keywords = {name: value for name, value in arguments.items() if known is None or name in known}
        for name in keywords.keys() & self.signature.parameters.keys():
            keywords[name] = _conformed(name, keywords[name], self.signature.parameters[name].annotation)
        if "num_outputs" in self.signature.parameters:
            keywords["num_outputs"] = num_outputs
        try:
            self.signature.bind(*inputs, **keywords)
        except TypeError as error:
            takes = ", ".join(self.input_names) or "no inputs"
            raise ArgumentError(
                f"{self.name} takes {takes}, and got {len(inputs)} inputs: {error}."
            ) from None
        result = self._call(inputs, keywords)
        outputs = [result] if isinstance(result, Value) else list(result or ())
        if len(outputs) < num_outputs:
            raise ModelError(f"{self.name} has {len(outputs)} outputs, but {num_outputs} were asked for.")
        return outputs[:num_outputs]

    def _call(self, inputs: Sequence[Value], keywords: Mapping[str, Any]) -> Any:
        """A net from a file may hand any operator any operands, and no expansion foresees them all."""
        try:
            return self.function(*inputs, **keywords)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            runs_users_code = self.name == "Python" or not self.function.__module__.startswith("layermodel.")
            if isinstance(error, LayerModelError) or runs_users_code:
                raise
            given = ", ".join(f"{name}={value!r:.40}" for name, value in keywords.items()) or "no arguments"
            raise ModelError(f"{self.name} cannot work on these inputs with {given}: {error}.") from error


def operator(
    name: str | None = None,
    *,
    sparse_gradient: Names = (),
    no_gradient: Names | bool = (),
    cycle: int = 1,
    more_arguments: Collection[str] = (),
    rewrites: Names = (),
) -> Callable[[_F], _F]:
    """Register an expansion, by default under its function's name.

    An input's gradient is dense unless `sparse_gradient` or `no_gradient` names it. Either may be a
    function of the operator's arguments; `no_gradient=True` covers all inputs. With `cycle=2` the
    inputs come in pairs, and each pair is treated like the first. `more_arguments` lists what the
    expansion's `**arguments` may hold. `rewrites` names inputs that Caffe2 changes without listing them as
    outputs; here they follow the outputs that the caller names.
    """

    def register(function: _F) -> _F:
        key = name or function.__name__
        earlier = OPERATORS.get(key)
        # The same module may define it again, as happens when a notebook's cell is rerun.
        if earlier and earlier.function.__module__ != function.__module__:
            raise ModelError(
                f"{earlier.function.__module__} already defines the operator {key!r}. Rename yours."
            )
        OPERATORS[key] = Operator(
            key, function, sparse_gradient, no_gradient, cycle, more_arguments, rewrites
        )
        return function

    return register


def get_operator(name: str) -> Operator:
    """The registered operator of that name."""
    if name not in OPERATORS:
        raise ModelError(f"There is no operator {name!r}.{did_you_mean(name, OPERATORS)}")
    return OPERATORS[name]


def _conformed(name: str, value: Any, annotation: Any) -> Any:
    """An argument as the kind that its parameter declares: 2.0 may stand for 2, and one item for a list."""
    kinds = [kind for kind in get_args(annotation) if kind is not NoneType]
    if get_origin(annotation) in (UnionType, Union) and len(kinds) == 1:
        return value if value is None else _conformed(name, value, kinds[0])
    if get_origin(annotation) is Sequence and kinds[0] in _KIND_NAMES:
        items = value if isinstance(value, list | tuple) else [value]
        return [_conformed(name, item, kinds[0]) for item in items]
    if get_origin(annotation) is Literal and value not in kinds:
        raise ArgumentError(f"The argument {name} is {value!r}. Use one of: {', '.join(map(repr, kinds))}.")
    if annotation not in _KIND_NAMES or isinstance(value, annotation):
        return value
    if annotation is not str and isinstance(value, Real) and (annotation is float or value % 1 == 0):
        return value if annotation is float else annotation(value)
    raise ArgumentError(f"The argument {name} holds {value!r} where {_KIND_NAMES[annotation]} is needed.")


def _names(names: Names, arguments: Mapping[str, Any]) -> set[str]:
    return {names} if isinstance(names, str) else set(names(arguments) if callable(names) else names)
