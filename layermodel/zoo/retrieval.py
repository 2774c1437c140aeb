"""The two-tower model, whose score is a dot product, so that the best items can be found without pairs."""

from collections.abc import Sequence
from typing import NamedTuple

from layermodel.errors import ModelError
from layermodel.model import LayerModelHelper
from layermodel.schema import Scalar
from layermodel.zoo.inputs import Inputs, total


class Towers(NamedTuple):
    """The two vectors of a row, and the feature that tells items apart."""

    user: Scalar
    item: Scalar
    item_id: str


def two_tower(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    item: Sequence[str] = (),
    dim: int = 96,
    hidden: Sequence[int] = (),
    dropout: float = 0.0,
) -> Towers:
    """Two towers (Yi et al., 2019). `item` names the item's features, its id first; the rest are the user's.

    A tower is the sum of its features' embeddings, plus an MLP over them if `hidden` gives its sizes.
    """
    if item and item[0] in inputs.features.id_names:
        inputs.never_drop(item[0])  # it is the answer, so a swap would teach the wrong one
    embedded = inputs.embed(dim, speed=4)
    user = [name for name in embedded.names if name not in item]
    if not item or not user:
        raise ModelError(
            "The two-tower model needs features on both sides. Name the item's, its id first, in the option "
            f"item, and leave some for the user. The features are: {', '.join(embedded.names)}."
        )

    for cross in inputs.features.spec.of_kind("cross"):
        if any((column in item) != (cross.name in item) for column in cross.columns):
            raise ModelError(
                f"The cross {cross.name!r} joins both towers. Keep it and its columns on one side."
            )

    def tower(names: Sequence[str], name: str) -> Scalar:
        terms = [embedded.select([feature]) for feature in names]
        if hidden:
            terms.append(model.MLP(embedded.select(names), hidden, dim, dropout, name=name))
        return total(model, *terms)

    # The bias is the taste that all users share, which a rarely seen user falls back on.
    towers = Towers(
        model.AddBias(tower(user, "user_tower"), name="user_bias"), tower(item, "item_tower"), item[0]
    )
    if towers.item_id not in inputs.features.id_names:
        raise ModelError(f"The first item feature, {item[0]!r}, must be a category: the item's id.")
    return towers
