"""Architectures over categories, numbers and averaged lists."""

from collections.abc import Sequence

from layermodel.model import LayerModelHelper
from layermodel.schema import Scalar, Tuple
from layermodel.zoo.inputs import Inputs, flatten, join, total

_MOST_EMBEDDED_NUMBERS = 64
_MEMBERS_UP_TO = {150_000: 8, 400_000: 4, 1_000_000: 2}  # by training rows


def default(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    dim: int = 8,
    hidden: Sequence[int] = (128, 64),
    dropout: float = 0.15,
    embedding_dropout: float = 0.1,
    members: int = 0,
) -> list[Scalar]:
    """An ensemble of small DeepFMs that share one lookup. With `members=0`, the more rows, the fewer."""
    outputs, features, members = sum(widths), inputs.features, members or members_for(inputs.rows)
    terms = [[x] for x in model.Split(inputs.linear(outputs * members), num_splits=members)]
    numbers = len(features.number_names) <= _MOST_EMBEDDED_NUMBERS
    views: list[Scalar | None] = [None] * members
    if numbers or features.id_names or features.list_names:
        # At the plain rate, training stops early on the main effects before products of ids have grown.
        embedded = inputs.embed(dim * members, std=0.2, numbers=numbers, speed=4)
        for i, fields in enumerate(model.Split(embedded.fields, num_splits=members, axis=2)):
            fields = model.Dropout(fields, ratio=embedding_dropout)
            # Unscaled, the pairs of many fields would drown the other terms.
            pairs = model.FactorizationMachine(fields, outputs)
            terms[i].append(model.Scale(pairs, 1, scale=len(embedded.names) ** -0.5))
            views[i] = flatten(model, fields)
    for i, view in enumerate(views):
        terms[i].append(
            model.MLP(join(model, view, inputs.dense), hidden, outputs, dropout, name=f"member_{i}")
        )
    return [total(model, *own) for own in terms]


def members_for(rows: int) -> int:
    """An ensemble pays on few rows, where single models are noisy and steps are cheap."""
    return next((members for most, members in _MEMBERS_UP_TO.items() if rows <= most), 1)


def wide_deep(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    dim: int = 16,
    hidden: Sequence[int] = (256, 128),
    dropout: float = 0.15,
) -> Scalar:
    """Wide & deep (Cheng et al., 2016): a linear model plus an MLP over embeddings."""
    deep = model.MLP(
        join(model, inputs.embed(dim, std=0.2).flat(), inputs.dense), hidden, sum(widths), dropout
    )
    return total(model, inputs.linear(sum(widths)), deep)


def fm(model: LayerModelHelper, inputs: Inputs, widths: Sequence[int], *, dim: int = 16) -> Scalar:
    """Factorisation machine (Rendle, 2010): a linear model plus the dot products of all pairs of fields."""
    outputs = sum(widths)
    pairs = model.FactorizationMachine(inputs.embed(dim).fields, outputs)
    return total(model, inputs.linear(outputs), pairs)


def deepfm(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    dim: int = 16,
    hidden: Sequence[int] = (256, 128),
    dropout: float = 0.15,
) -> Scalar:
    """DeepFM (Guo et al., 2017): a factorisation machine and an MLP on the same embeddings."""
    outputs = sum(widths)
    embedded = inputs.embed(dim)
    deep = model.MLP(join(model, embedded.flat(), inputs.dense), hidden, outputs, dropout)
    return total(model, inputs.linear(outputs), model.FactorizationMachine(embedded.fields, outputs), deep)


def dlrm(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    dim: int = 16,
    bottom: Sequence[int] = (64,),
    top: Sequence[int] = (256, 128),
    dropout: float = 0.15,
) -> Scalar:
    """DLRM (Naumov et al., 2019): an MLP on the dot products between embeddings and the numbers' own MLP."""
    features, parts, dense = inputs.features, [], None
    if features.id_names or features.list_names:
        parts.append(inputs.embed(dim, std=0.2, numbers=False).fields)
    if inputs.dense is not None:
        dense = model.MLP(inputs.dense, [*bottom, dim], name="bottom")
        parts.append(model.ExpandDims(dense, 1, dims=[1]))
    fields = join(model, *parts)
    products = model.DotInteraction(fields) if fields.dtype.shape[0] > 1 else flatten(model, fields)
    logits: Scalar = model.MLP(join(model, dense, products), top, sum(widths), dropout, name="top")
    return logits


def dcn(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    dim: int = 16,
    depth: int = 3,
    rank: int = 64,
    hidden: Sequence[int] = (256, 128),
    dropout: float = 0.15,
) -> Scalar:
    """DCNv2 (Wang et al., 2021): cross layers beside an MLP."""
    x = join(model, inputs.embed(dim).flat(), inputs.dense)
    both = join(model, model.CrossNetwork(x, depth, rank), model.MLP(x, hidden, dropout=dropout))
    logits: Scalar = model.FC(both, sum(widths), name="head")
    return logits


def final_mlp(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    dim: int = 16,
    hidden: Sequence[int] = (256, 128),
    second: Sequence[int] = (128,),
    dropout: float = 0.15,
) -> Scalar:
    """FinalMLP (Mao et al., 2023): two MLPs, each behind a gate on the features, and a bilinear head."""
    x = join(model, inputs.embed(dim).flat(), inputs.dense)

    def stream(sizes: Sequence[int], name: str) -> Scalar:
        gate = model.Sigmoid(model.MLP(x, [32], x.dtype.shape[0], name=f"{name}_gate"), 1)
        result: Scalar = model.MLP(
            model.Scale(model.Mul([x, gate], 1), 1, scale=2.0), sizes, dropout=dropout, name=name
        )
        return result

    a, b = stream(hidden, "first"), stream(second, "second")
    products = model.Mul([model.FCWithoutBias(a, b.dtype.shape[0], name="bilinear"), b], 1)
    logits: Scalar = model.FC(join(model, a, b, products), sum(widths), name="head")
    return logits


def mmoe(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    dim: int = 16,
    experts: int = 4,
    hidden: Sequence[int] = (128,),
    tower: Sequence[int] = (32,),
    dropout: float = 0.15,
) -> Scalar:
    """Multi-gate mixture of experts (Ma et al., 2018): each task mixes shared MLPs by a gate of its own."""
    x = join(model, inputs.embed(dim, std=0.2).flat(), inputs.dense)
    views = [model.MLP(x, hidden, dropout=dropout, name=f"expert_{i}") for i in range(experts)]
    stacked, heads = model.Concat(Tuple(*views), add_axis=1), []
    for task, width in enumerate(widths):
        gate = model.ExpandDims(model.Softmax(model.FC(x, experts, name=f"gate_{task}"), 1), 1, dims=[2])
        mixed = model.ReduceSum(model.Mul([stacked, gate], 1), 1, axes=[1], keepdims=0)
        heads.append(model.MLP(mixed, tower, width, name=f"tower_{task}"))
    return join(model, *heads)


def listwise(
    model: LayerModelHelper,
    inputs: Inputs,
    widths: Sequence[int],
    *,
    dim: int = 8,
    hidden: Sequence[int] = (128, 64),
    dropout: float = 0.3,
    members: int = 2,
) -> list[Scalar]:
    """A listwise ranker (Cao et al., 2007): the default's scorer, with a softmax over each group."""
    return default(model, inputs, widths, dim=dim, hidden=hidden, dropout=dropout, members=members)
