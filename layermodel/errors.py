"""The exceptions that layermodel raises when it refuses something."""

from collections.abc import Iterable
from difflib import get_close_matches


class LayerModelError(Exception):
    """Base class of every refusal."""


class ModelError(LayerModelError, ValueError):
    """A model, net or setting cannot work as described."""


class ArgumentError(LayerModelError, TypeError):
    """An argument has the wrong type, or a keyword is unknown."""


class DataError(LayerModelError, ValueError):
    """The data does not fit the model."""


class NonFiniteError(DataError):
    """A loss or gradient became NaN or infinite. Nothing was updated."""


class FormatError(LayerModelError, ValueError):
    """A stored model or checkpoint is damaged, unsupported or too new."""


class ClusterError(LayerModelError, RuntimeError):
    """Another process of a distributed job has ended, stalled, or is not doing the same work."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, with a leading space; empty if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""
