"""The zoo's architectures in PyTorch. Each gives logits [batch, members or tasks], or two towers."""

import torch
from torch.nn import functional

from benchmarks.sweep.torch_sparse import segment_max, segment_sum


def _flat(net, dim):
    return torch.cat([net.embed(dim).flatten(1), net.dense], 1)


def _pair_products(fields):
    return 0.5 * (fields.sum(1).square().sum(1, True) - fields.square().flatten(1).sum(1, True))


def default(net, dim, hidden, members, dropout=0.15):
    fields = net.dropped(net.embed(dim * members, speed=4), 0.1)
    logits = [
        net.mlp(f"member_{i}", torch.cat([x.flatten(1), net.dense], 1), hidden, 1, dropout)
        for i, x in enumerate(fields.chunk(members, 2))
    ]
    pairs = (fields.sum(1).square() - fields.square().sum(1)).unflatten(1, (members, dim)).sum(2)
    return net.wide(members) + torch.cat(logits, 1) + pairs * (0.5 * int(fields.shape[1]) ** -0.5)


def listwise(net, dim, hidden):
    return default(net, dim, hidden, 2, 0.3)


def wide_deep(net, dim, hidden):
    return net.wide(1) + net.mlp("mlp", _flat(net, dim), hidden, 1)


def fm(net, dim):
    return net.wide(1) + _pair_products(net.embed(dim))


def deepfm(net, dim, hidden):
    fields = net.embed(dim)
    deep = net.mlp("mlp", torch.cat([fields.flatten(1), net.dense], 1), hidden, 1)
    return net.wide(1) + _pair_products(fields) + deep


def dlrm(net, dim, top):
    dense = net.mlp("bottom", net.dense, [64, dim], dropout=0)
    fields = torch.cat([net.embed(dim, numbers=False), dense[:, None]], 1)
    products = torch.bmm(fields, fields.transpose(1, 2)).flatten(1)
    return net.mlp("top", torch.cat([dense, products.index_select(1, net.pairs(fields.shape[1]))], 1), top, 1)


def dcn(net, dim, hidden):
    x = first = _flat(net, dim)
    for i in range(3):
        inner = functional.linear(x, net.weight(f"cross/v_{i}", 64, x.shape[1]))
        x = torch.addcmul(x, first, net.linear("cross", inner, x.shape[1], f"_{i}"))
    return net.linear("head", torch.cat([x, net.mlp("mlp", first, hidden)], 1), 1)


def final_mlp(net, dim, hidden):
    x = _flat(net, dim)
    doubled = 2 * x
    a, b = (
        net.mlp(name, doubled * net.mlp(f"{name}_gate", x, [32], x.shape[1], 0).sigmoid(), sizes)
        for name, sizes in (("first", hidden), ("second", [128]))
    )
    products = functional.linear(a, net.weight("bilinear/w", b.shape[1], a.shape[1])) * b
    return net.linear("head", torch.cat([a, b, products], 1), 1)


def mmoe(net, dim, hidden):
    x, heads = _flat(net, dim), []
    experts = torch.stack([net.mlp(f"expert_{i}", x, hidden) for i in range(4)], 1)
    for task in range(2):
        mixed = (experts * net.linear(f"gate_{task}", x, 4).softmax(1)[:, :, None]).sum(1)
        heads.append(net.mlp(f"tower_{task}", mixed, [32], 1, 0))
    return torch.cat(heads, 1)


def two_tower(net, dim, item):
    fields = net.embed(dim, speed=4)
    items = fields[:, net.layout.item_column]
    return fields.sum(1) - items + net.weight("user_bias/b", dim), items


def _beside_interest(net, fields, interest, target, hidden):
    return net.mlp(
        "mlp", torch.cat([fields.flatten(1), net.dense, interest, interest * target], 1), hidden, 1
    )


def din(net, dim, hidden):
    def scores_of(items, targets):
        return net.mlp("target_attention", torch.cat([items, targets, items * targets], -1), [32], 1, 0)

    fields, batch = net.embed(dim, items=True), net.batch
    items, target = net.items, fields[:, net.layout.item_column]
    if net.padded:
        scores = scores_of(items, target[:, None].expand_as(items)) + batch.unseen[:, :, None]
        interest = (items * (scores.softmax(1) * batch.used[:, :, None])).sum(1)
    else:
        scores, bags = scores_of(items, target.index_select(0, batch.bags)), (batch.bags, len(target))
        shares = (scores - segment_max(scores.detach(), *bags).index_select(0, batch.bags)).exp()
        interest = segment_sum(items * shares, *bags) / segment_sum(shares, *bags).clamp(min=1e-9)
    return _beside_interest(net, fields, interest, target, hidden)


def sasrec(net, dim, hidden):
    """Only the last place's state is used, so the one block computes its query and MLP there alone."""

    def linear(role, x):
        return net.linear("sequence_encoder", x, dim, f"_{role}_0")

    def normalised(x):
        return functional.layer_norm(x, [dim])

    fields, batch = net.embed(dim, items=True), net.batch
    x = (
        net.items
        if net.padded
        else net.items.index_select(0, batch.places.view(-1)).view(*batch.used.shape, dim)
    )
    x = x + net.weight("sequence_encoder/places", *x.shape[1:])
    seen = normalised(x)
    query = linear("query", seen[:, -1]) * dim**-0.5
    shares = ((linear("key", seen) * query[:, None]).sum(2) + batch.unseen).softmax(1)
    x = x[:, -1] + (linear("value", seen) * shares[:, :, None]).sum(1)
    x = x + linear("out", linear("in", normalised(x)).relu())
    state = normalised(x) * net.weight("sequence_encoder/scale", dim) * batch.used[:, -1:]
    return _beside_interest(net, fields, state, fields[:, net.layout.item_column], hidden)


ARCHITECTURES = {
    f.__name__: f
    for f in (default, wide_deep, fm, deepfm, dlrm, dcn, final_mlp, din, sasrec, mmoe, two_tower, listwise)
}
