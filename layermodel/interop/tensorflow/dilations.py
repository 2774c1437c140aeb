"""TensorFlow writes a dilated convolution as a plain one between SpaceToBatchND and BatchToSpaceND.

That would run as it stands, but it moves the image twice, and mixes it into the batch axis.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from layermodel.graph import Array
from layermodel.interop.tensorflow.messages import AttrValue
from layermodel.interop.tensorflow.nodes import Graph, Node

_RANKS = {"Conv2D": 2, "DepthwiseConv2dNative": 2, "Conv3D": 3}


def restore_dilations(graph: Graph, fed: Collection[str]) -> None:
    for node in list(graph.nodes.values()):
        if node.op == "BatchToSpaceND" and len(node.inputs) == 3:
            _restore(graph, node, fed)


def _restore(graph: Graph, last: Node, fed: Collection[str]) -> None:
    def integers(tensor: str) -> Array:
        origin = graph.origin(tensor, fed)
        value = None if origin in fed else graph.producer(origin).value
        return value().astype(np.int64) if value and value().dtype.kind == "i" else np.zeros(0, np.int64)

    chain = [last]
    while len(chain) < 5 and chain[0].op != "SpaceToBatchND" and chain[0].inputs:
        chain.insert(0, graph.producer(chain[0].inputs[0]))
    first, *inner, _ = chain if len(chain) in (3, 5) else (last, last, last)
    conv, is_lifted = inner[len(inner) // 2], len(inner) == 3
    if (first.op, len(first.inputs)) != ("SpaceToBatchND", 3) or not _is_plain(conv):
        return
    block, pads, crops = integers(first.inputs[1]), integers(first.inputs[2]), integers(last.inputs[2])
    rank = _RANKS[conv.op] - is_lifted
    fits = block.shape == (rank,) and pads.shape == crops.shape == (rank, 2) and (crops <= pads).all()
    if (
        not fits
        or not np.array_equal(block, integers(last.inputs[1]))
        or any(x.output() in fed for x in chain)
    ):
        return
    dilations, pads = [1, *block.tolist(), 1], [(0, 0), *(pads - crops).tolist(), (0, 0)]
    if is_lifted:  # a convolution over one axis runs as one over two, of which the first has size 1
        expand, _, squeeze = inner
        if (expand.op, len(expand.inputs), squeeze.op) != ("ExpandDims", 2, "Squeeze"):
            return
        axes = [*integers(expand.inputs[1]).flat, *squeeze.attr("squeeze_dims", "list.i", [])]
        if [axis % (rank + 3) for axis in axes] != [1, 1]:
            return
        dilations.insert(1, 1)
        pads.insert(1, (0, 0))
    dilated = {
        **conv.attrs,
        "dilations": AttrValue(list={"i": dilations}),
        "explicit_paddings": AttrValue(list={"i": np.ravel(pads).tolist()}),
        "padding": AttrValue(s=b"EXPLICIT"),
    }
    x, after = first.inputs[0], [source for node in chain for source in node.after]
    for node in inner:
        name = last.name if node is inner[-1] else graph.fresh(f"{node.name}/dilated")
        attrs = dilated if node is conv else node.attrs
        x = graph.add(
            replace(node, name=name, inputs=[x, *node.inputs[1:]], after=after, attrs=attrs)
        ).output()


def _is_plain(conv: Node) -> bool:
    return (
        conv.op in _RANKS
        and conv.attr("padding", "s") == "VALID"
        and conv.attr("data_format", "s", "NHWC").endswith("C")
        and {*conv.attr("strides", "list.i"), *conv.attr("dilations", "list.i", [])} == {1}
    )
