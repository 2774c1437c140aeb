"""Parameter sharing: parameters made in one name scope take the names of another's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from layermodel.core import CurrentNameScope
from layermodel.errors import ArgumentError, ModelError

_LONGEST_CHAIN = 1000
_redirections: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("shared_scopes", default=())


class ParameterSharingContext:
    """Works out parameters' names under the enclosing `ParameterSharing` blocks."""

    def get_parameter_name(self, name: str) -> str:
        """The full name that a parameter called `name` gets in the current name scope."""
        redirections = dict(_redirections.get())
        full_name = CurrentNameScope() + name
        for _ in range(_LONGEST_CHAIN):
            scope = max(filter(full_name.startswith, redirections), key=len, default=None)
            if scope is None:
                return full_name
            full_name = redirections[scope] + full_name.removeprefix(scope)
        raise ModelError(f"The shared scopes {redirections} lead in a circle. Remove one of them.")


parameter_sharing_context = ParameterSharingContext()


@contextmanager
def ParameterSharing(shared_scopes: Mapping[str, str]) -> Iterator[None]:
    """Inside `with ParameterSharing({"b": "a"})`, layers in scope `b` use the parameters of scope `a`.

    Scopes are relative to the current one, which is `""`. A layer's name is a scope too, so
    `{"fc_auto_0": "fc"}` ties two layers.
    """
    if not isinstance(shared_scopes, Mapping):
        raise ArgumentError(f"ParameterSharing takes a dict from scope to scope, not {shared_scopes!r}.")
    added = [(_full_scope(scope), _full_scope(target)) for scope, target in shared_scopes.items()]
    for scope, target in added:
        if target.startswith(scope):
            raise ModelError(f"Scope {scope!r} cannot share with {target!r}, which lies inside it.")
    token = _redirections.set((*_redirections.get(), *added))
    try:
        yield
    finally:
        _redirections.reset(token)


def _full_scope(scope: str) -> str:
    return CurrentNameScope() + (scope.removesuffix("/") + "/" if scope else "")
