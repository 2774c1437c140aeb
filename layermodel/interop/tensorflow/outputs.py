"""The outputs of a frozen graph, which declares none, for a caller who names none."""

from collections import defaultdict
from collections.abc import Collection

from layermodel.interop.tensorflow.branches import ALWAYS, Liveness
from layermodel.interop.tensorflow.nodes import SWITCHES, Graph, Node, all_sources, node_name

_INPUTS = {"IteratorGetNext", "IteratorGetNextSync", "Placeholder", "PlaceholderV2", "PlaceholderWithDefault"}
_GIVE_NOTHING = {"Assert", "NoOp", "PrintV2", "ControlTrigger", *SWITCHES, *_INPUTS}
_DECISIONS = {"ArgMax", "ArgMin", "Greater", "GreaterEqual", "Round"}
_FORMALITIES = {"Cast", "ExpandDims", "Identity", "Reshape", "Squeeze"}


def final_tensors(graph: Graph, fed: Collection[str]) -> list[str]:
    """What depends on an input and is read by nothing, and the scores behind a final decision."""
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes.values():
        for source in all_sources(node):
            readers[node_name(source)].append(node)
    inputs = [node for node in graph.nodes.values() if node.op in _INPUTS] + list(map(graph.producer, fed))
    # A saver hangs on a placeholder too, whose default is a file's name.
    required = [node for node in inputs if node.op != "PlaceholderWithDefault"]
    varying, pending = set(), required or list(inputs)
    while pending:
        for node in readers[pending.pop().name]:
            if node not in varying:
                varying.add(node)
                pending.append(node)
    found = []
    for node in list(graph.nodes.values()):
        if node in varying and not readers[node.name] and node.op not in _GIVE_NOTHING:
            scores = [
                tensor for tensor in _scores_behind(graph, node) if graph.producer(tensor) not in inputs
            ]
            found += [*scores, *map(node.output, range(_output_count(node)))]
    # A branch leaves unread markers, such as `switch_t`. The analysis rewrites nodes, so it gets copies.
    liveness = Liveness(graph.copy(), found, fed)
    return [tensor for tensor in dict.fromkeys(found) if liveness.of(tensor) == ALWAYS]


def _scores_behind(graph: Graph, last: Node) -> list[str]:
    def formal_source(node: Node) -> list[str]:
        return node.inputs[:1] if node.op in _FORMALITIES else []

    first = next(graph.in_order([last.name], formal_source))
    return first.inputs[:1] if first.op in _DECISIONS else []


def _output_count(node: Node) -> int:
    if node.op == "IdentityN":
        return len(node.inputs)
    counted_by = {
        "Split": "num_split",
        "SplitV": "num_split",
        "Unpack": "num",
        "DynamicPartition": "num_partitions",
    }
    return node.count(counted_by[node.op]) if node.op in counted_by else 1 + (node.op in ("TopKV2", "Unique"))
