"""The base class of regularizers."""

from enum import StrEnum
from typing import Any, ClassVar

from layermodel.core import BlobReference, GradientSlice, Net
from layermodel.core.backward import Gradient
from layermodel.core.blobs import Blob
from layermodel.errors import ModelError
from layermodel.graph import Value
from layermodel.model.rule import Rule
from layermodel.ops.updating import apply_constraint


class RegularizationBy(StrEnum):
    """The two moments at which a regularizer is asked to act."""

    ON_LOSS = "on_loss"
    AFTER_OPTIMIZER = "after_optimizer"


class Regularizer(Rule):
    """Base class of regularizers. A subclass has settings, and defines `penalty`, `constrain` or both.

    To add operators of your own instead, override `_run_on_loss` or `_run_after_optimizer`.
    """

    term_name: ClassVar[str] = "regularization"
    """The penalty goes into the blob `<parameter>_<term_name>`."""

    _penalty_operator: ClassVar[str | None] = None
    _constraint_operator: ClassVar[str | None] = None
    _not_arguments: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()

        def penalty(parameter: Value, /, **settings: Any) -> Value:
            return cls._from_arguments(settings).penalty(parameter)

        def constraint(parameter: Value, ids: Value | None = None, /, **settings: Any) -> Value:
            return apply_constraint(cls._from_arguments(settings).constrain, parameter, ids)

        if cls.penalty is not Regularizer.penalty:
            cls._penalty_operator = cls._register("Penalty", penalty, differentiable=True)
        if cls.constrain is not Regularizer.constrain:
            cls._constraint_operator = cls._register("Constraint", constraint)

    def penalty(self, weight: Value) -> Value:
        """The term to add to the loss. It sees the whole parameter, so a table's update becomes dense."""
        raise NotImplementedError

    def constrain(self, weight: Value) -> Value:
        """The weight to keep after the optimizer's step. Of a table it sees each touched row once."""
        raise NotImplementedError

    def __call__(
        self, net: Net, param_init_net: Net, param: Blob, grad: Gradient | None = None, by: str | None = None
    ) -> Any:
        """Add the operators for one of the two moments. Returns the penalty's blob, if there is one."""
        if by not in list(RegularizationBy):
            raise ModelError(f"by is {by!r}. Use RegularizationBy.ON_LOSS or AFTER_OPTIMIZER.")
        run = self._run_on_loss if by == RegularizationBy.ON_LOSS else self._run_after_optimizer
        return run(net, param_init_net, BlobReference(param, net), grad)

    def _run_on_loss(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient | None = None
    ) -> Any:
        if self._penalty_operator is None:
            return None
        term, arguments = net.NextBlob(f"{param}_{self.term_name}"), self._as_arguments(self._not_arguments)
        return getattr(net, self._penalty_operator)(param, term, arg=arguments)

    def _run_after_optimizer(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient | None
    ) -> Any:
        if self._constraint_operator is not None:
            inputs = [param, grad.indices] if isinstance(grad, GradientSlice) else [param]
            getattr(net, self._constraint_operator)(
                inputs, param, arg=self._as_arguments(self._not_arguments)
            )
