"""Architectures that read a user's history in the light of the item being scored."""

from collections.abc import Sequence

from layermodel.errors import ModelError
from layermodel.model import LayerModelHelper
from layermodel.schema import Scalar, Struct
from layermodel.zoo.inputs import Inputs, join


def din(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    dim: int = 16,
    attention: Sequence[int] = (32,),
    hidden: Sequence[int] = (128, 64),
    dropout: float = 0.15,
) -> Scalar:
    """Deep interest network (Zhou et al., 2018): each history is pooled by attention to the scored item."""
    embedded, parts = inputs.embed(dim, std=0.2), []
    for history, item in _histories(inputs):
        target = embedded.select([item])
        interest = model.TargetAttention(
            Struct(("history", embedded.lists[history]), ("target", target)), attention
        )
        parts += [interest, model.Mul([interest, target], 1)]
    logits: Scalar = model.MLP(
        join(model, embedded.flat(), inputs.dense, *parts), hidden, sum(widths), dropout
    )
    return logits


def sasrec(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    dim: int = 16,
    length: int = 20,
    blocks: int = 1,
    hidden: Sequence[int] = (128, 64),
    dropout: float = 0.15,
) -> Scalar:
    """SASRec (Kang and McAuley, 2018): causal self-attention over each history's last `length` items.

    The state after the last item is compared with the scored item, and an MLP adds the other features.
    """
    embedded, parts = inputs.embed(dim, std=0.2), []
    for history, item in _histories(inputs):
        state = model.SequenceEncoder(embedded.lists[history], length, blocks)
        parts += [state, model.Mul([state, embedded.select([item])], 1)]
    logits: Scalar = model.MLP(
        join(model, embedded.flat(), inputs.dense, *parts), hidden, sum(widths), dropout
    )
    return logits


def _histories(inputs: Inputs) -> list[tuple[str, str]]:
    """Each list that shares its table with a category, and that category."""
    features = inputs.features
    items = {features.row_range(name): name for name in reversed(features.id_names)}
    pairs = [
        (name, items[rows]) for name in features.list_names if (rows := features.row_range(name)) in items
    ]
    if not pairs:
        raise ModelError(
            "This model needs a history that shares its table with the item's column. Describe it under "
            'features, as in: history = {kind = "sequence", table = "item"}.'
        )
    return pairs
