"""Named regularizers for the code inside a `with` block."""

from contextlib import AbstractContextManager
from typing import Any

from layermodel.model.named_context import NamedContext


class RegularizerContext(NamedContext):
    """`RegularizerContext.current()` reads what `UseRegularizer` has published."""

    kind = "regularizer"

    def has_regularizer(self, name: str) -> bool:
        """Whether an enclosing block has published that name."""
        return self._has(name)

    def get_regularizer(self, name: str) -> Any:
        """The regularizer published under that name, which must exist."""
        return self._get(name)


def UseRegularizer(regularizers: Any) -> AbstractContextManager[None]:
    """A block that publishes a dict of regularizers by name, or one as "DEFAULT"."""
    return RegularizerContext.use(regularizers)
