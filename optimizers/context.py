"""Named optimizers for the code inside a `with` block."""

from contextlib import AbstractContextManager
from typing import Any

from layermodel.model.named_context import DEFAULT, NamedContext

DEFAULT_OPTIM = DEFAULT


class OptimizerContext(NamedContext):
    """`OptimizerContext.current()` reads what `UseOptimizer` has published."""

    kind = "optimizer"

    def has_optimizer(self, name: str) -> bool:
        """Whether an enclosing block has published that name."""
        return self._has(name)

    def get_optimizer(self, name: str) -> Any:
        """The optimizer published under that name, which must exist."""
        return self._get(name)


def UseOptimizer(optimizers: Any) -> AbstractContextManager[None]:
    """A block that publishes a dict of optimizers by name, or one as "DEFAULT"."""
    return OptimizerContext.use(optimizers)
