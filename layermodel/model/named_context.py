"""`with` blocks that publish named optimizers, regularizers or normalizers to the code inside them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Self

from layermodel.errors import ModelError, did_you_mean

DEFAULT = "DEFAULT"


class NamedContext:
    """The objects that the enclosing blocks have published. Each subclass has its own."""

    kind: ClassVar[str]
    _published: ClassVar[ContextVar[Mapping[str, Any]]]

    def __init_subclass__(cls) -> None:
        cls._published = ContextVar(cls.__name__)

    @classmethod
    def current(cls) -> Self:
        """The view of the enclosing blocks."""
        return cls()

    @classmethod
    @contextmanager
    def use(cls, published: Any) -> Iterator[None]:
        """Publish a dict of objects by name, or one as "DEFAULT". Inner blocks override outer ones."""
        named = published if isinstance(published, Mapping) else {DEFAULT: published}
        token = cls._published.set({**cls._published.get({}), **named})
        try:
            yield
        finally:
            cls._published.reset(token)

    def _has(self, name: str) -> bool:
        return name in self._published.get({})

    def _get(self, name: str) -> Any:
        if not self._has(name):
            publish = f" Publish it: with Use{self.kind.title()}({{{name!r}: ...}})."
            advice = did_you_mean(name, self._published.get({})) or publish
            raise ModelError(f"No {self.kind} is named {name!r} here.{advice}")
        return self._published.get()[name]
