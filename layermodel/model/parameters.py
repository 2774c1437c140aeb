"""A layer's parameters: their shapes, first values, optimizers and regularizers."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layermodel.core import BlobReference, CreateOperator, OperatorDef
from layermodel.core.wire import Message, array_to_tensor
from layermodel.errors import ArgumentError, ModelError
from layermodel.graph import Type
from layermodel.model.inference import filled_type
from layermodel.model.optimizer import Optimizer
from layermodel.model.regularizer import Regularizer

type Initializer = tuple[str] | tuple[str, Mapping[str, Any]] | NDArray[Any]
type OptimizerLike = Callable[..., Any]
type RegularizerLike = Callable[..., Any]


class LayerPsParam(NamedTuple):
    """For a table: the blob of ids that look it up, and how many there are per example."""

    sparse_key: Any
    average_length: float | None


def NoOptim(*args: Any, **kwargs: Any) -> None:
    """The optimizer of a frozen parameter."""


class LayerParameter:
    """A parameter's blob, with the operator that fills it, its optimizer and its regularizer."""

    def __init__(
        self,
        parameter: BlobReference | None = None,
        optimizer: OptimizerLike | None = None,
        initializer: Message = None,
        ps_param: LayerPsParam | None = None,
        regularizer: RegularizerLike | None = None,
    ) -> None:
        if not isinstance(parameter, BlobReference):
            raise ArgumentError(f"A parameter is a BlobReference, not {parameter!r}.")
        check_role(f"The optimizer of {str(parameter)!r}", optimizer, Optimizer)
        check_role(f"The regularizer of {str(parameter)!r}", regularizer, Regularizer)
        self.parameter, self.optimizer = parameter, optimizer
        self.ps_param, self.regularizer = ps_param, regularizer
        self.type: Type | None = None
        self.initializer = initializer

    @property
    def initializer(self) -> Message:
        """The OperatorDef that gives the first value, or None. Setting it also sets `type`."""
        return self._initializer

    @initializer.setter
    def initializer(self, op: Message) -> None:
        if op is not None and not isinstance(op, OperatorDef):
            raise ArgumentError(f"The initializer of {str(self.parameter)!r} is no OperatorDef: {op!r}.")
        self._initializer = op
        if op is not None:
            self.type = filled_type(op)

    @property
    def shape(self) -> list[int] | None:
        """The parameter's sizes, or None if they are unknown."""
        return [int(size) for size in self.type.shape] if self.type else None

    @property
    def size(self) -> int:
        """The number of elements, or 0 if the shape is unknown."""
        return 0 if self.shape is None else math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the parameter takes, or 0 if its shape is unknown."""
        return self.size * self.type.dtype.itemsize if self.type else 0

    def __repr__(self) -> str:
        return f"LayerParameter({str(self.parameter)!r}, {self.type})"


def fill_operator(blob: BlobReference, shape: Sequence[int] | None, initializer: Initializer) -> Message:
    """The operator that gives a parameter its first value."""
    if isinstance(initializer, np.ndarray):
        if shape is not None and list(initializer.shape) != list(shape):
            raise ModelError(
                f"Parameter {str(blob)!r} has shape {list(shape)}, but its initial array has "
                f"{list(initializer.shape)}."
            )
        array = initializer.astype(np.float32) if initializer.dtype.kind == "f" else initializer
        return CreateOperator("TensorFill", [], blob, value=array_to_tensor(array))
    match initializer:
        case [str(op_type)]:
            arguments = {}
        case [str(op_type), Mapping() as given]:
            arguments = dict(given)
        case _:
            raise ArgumentError(
                f"The initializer of {str(blob)!r} is {initializer!r}. Pass an array, or a fill operator "
                "with its arguments, such as ('GaussianFill', {'std': 0.1})."
            )
    if shape is not None:
        if "shape" in arguments:
            raise ModelError(
                f"The initializer of {str(blob)!r} has a shape, which the layer sets. Remove it."
            )
        arguments["shape"] = list(shape)
    return CreateOperator(op_type, [], blob, **arguments)


def check_role(subject: str, given: Any, role: type) -> None:
    """Any callable may serve as an optimizer or a regularizer, except a class or one of the other kind."""
    is_other_kind = isinstance(given, Optimizer | Regularizer) and not isinstance(given, role)
    if given is not None and (not callable(given) or isinstance(given, type) or is_other_kind):
        home = f"layermodel.{role.__name__.lower()}s"
        raise ArgumentError(f"{subject} is {given!r}. Pass an instance of a class in {home}.")


def check_same_type(first: LayerParameter, later: LayerParameter) -> None:
    if first.shape is not None and later.shape is not None and first.shape != later.shape:
        raise ModelError(
            f"Got inconsistent shapes for the shared parameter {str(first.parameter)!r}: {first.shape} and "
            f"{later.shape}. Give its users one shape, or do not share it."
        )
    if first.initializer and later.initializer and first.type and later.type:  # else the types are guesses
        check_same_setting(first.parameter, "type", first.type, later.type)


def check_same_setting(blob: BlobReference, role: str, first: Any, later: Any) -> None:
    if first != later:
        raise ModelError(
            f"The shared parameter {str(blob)!r} has the {role} {first!r}, and cannot also have {later!r}. "
            f"Give all its users the same {role}."
        )
