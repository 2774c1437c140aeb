from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layermodel import core, workspace
from layermodel import nomnigraph as ng
from layermodel.errors import ArgumentError, ModelError

BLOBS = st.sampled_from("abcd")
STEPS = st.lists(st.tuples(st.sampled_from(["Add", "Sub"]), BLOBS, BLOBS, BLOBS), min_size=1, max_size=8)
START = {"a": 1, "b": 100, "c": 10_000, "d": 1_000_000}


def net_of(steps):
    net = core.Net("net")
    for op_type, left, right, out in steps:
        getattr(net, op_type)([left, right], out)
    net.AddExternalOutput(*(step[-1] for step in steps))
    return net


def results(net, **inputs):
    workspace.ResetWorkspace()
    for name, value in inputs.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(net)
    return {name: workspace.FetchBlob(name).tolist() for name in net.external_output}


def listing(net):
    return [(op.type, *op.input, "->", *op.output) for op in net.op]


def tower():
    net = core.Net("tower")
    net.AddExternalOutput(net.FC(["x", "w", "b"], "h").Relu([], "r").Sigmoid([], "y"))
    return net


def chain_pattern(first, second):
    pattern = ng.NNMatchGraph()
    head = pattern.createNode(ng.Operator(first), strict=True)
    tensor = pattern.createNode(ng.Data("any"), strict=True)
    pattern.createEdge(head, tensor)
    pattern.createEdge(tensor, pattern.createNode(ng.Operator(second)))
    return pattern


@given(STEPS, st.booleans())
def test_an_unedited_net_comes_back_as_it_was(steps, with_gradients):
    net = net_of(steps)
    net.AddExternalInput("unused")
    if with_gradients:
        net.AddGradientOperators(steps[-1][-1])
    assert ng.NNModule(net).convertToCaffe2Proto(net.Proto()) == net.Proto()


def test_a_net_from_caffe2_comes_back_byte_for_byte():
    data = (Path(__file__).parents[1] / "fixtures/caffe2/wide_deep/predict_net.pb").read_bytes()
    net = core.NetDef.FromString(data)
    assert ng.NNModule(net).convertToCaffe2Proto(net).SerializeToString() == data


@given(STEPS, st.randoms())
def test_operators_made_anew_in_any_order_compute_the_same(steps, random):
    net = net_of(steps)
    nn = ng.NNModule(net)
    for old in random.sample(nn.operators, len(steps)):
        new = nn.createNode(ng.Operator(old.name))
        nn.replaceAsConsumer(old, new)
        nn.replaceProducer(old.outputs[0], new)
        nn.deleteNode(old)
    assert results(nn.convertToCaffe2Proto(), **START) == results(net.Proto(), **START)


def test_a_new_reader_of_an_overwritten_blob_gets_the_value_it_is_joined_to():
    nn = ng.NNModule(net_of([("Add", "a", "b", "a")]))
    op = nn.createNode(ng.Operator("Add"))
    for tensor in (nn.operators[0].inputs[0], nn.operators[0].outputs[0]):
        nn.createEdge(tensor, op)
    nn.createEdge(op, nn.createNode(ng.Data("sum")))
    assert results(nn.convertToCaffe2Proto(), **START) == {"a": 101}
    assert workspace.FetchBlob("sum") == 102


def test_nodes_describe_their_neighbours():
    nn = ng.NNModule(tower())
    fc, relu, sigmoid = nn.controlFlow
    assert [x.name for x in fc.inputs] == ["x", "w", "b"]
    (h,) = fc.getOutputs()
    assert (h.type, h.tensor.getName(), h.producer, h.consumers) == ("Tensor", "h", fc, [relu])
    assert (relu.type, relu.getOperator().getName()) == ("Operator", "Relu")
    assert (relu.getOperatorPredecessors(), relu.getOperatorSuccessors()) == ([fc], [sigmoid])
    assert (len(nn.tensors), len(nn.dataFlow.getMutableNodes())) == (6, 9)


def test_f29_asking_an_input_for_its_producer_is_an_error():
    x = ng.NNModule(tower()).operators[0].inputs[0]
    assert not x.hasProducer()
    with pytest.raises(ModelError, match="'x' is an input"):
        x.getProducer()


def test_f19_a_replacement_runs_before_its_readers():
    nn = ng.NNModule(tower())
    for found in nn.match(chain_pattern("FC", "Relu")):
        fc, _, relu = found.nodes
        nn.replaceSubgraph(found, nn.createNode(ng.Operator("Fused")), fc.inputs, relu.outputs)
    net = nn.convertToCaffe2Proto()
    assert listing(net) == [("Fused", "x", "w", "b", "->", "r"), ("Sigmoid", "r", "->", "y")]
    assert (net.name, net.external_input, net.external_output) == ("", ["x", "w", "b"], ["y"])


def test_replacing_a_subgraph_whose_inside_is_read_elsewhere_is_refused():
    net = tower()
    net.Tanh("h")
    nn = ng.NNModule(net)
    fc, relu = nn.operators[:2]
    with pytest.raises(ModelError, match="'Tanh' still reads 'h'"):
        subgraph = ng.NNSubgraph([fc, fc.outputs[0], relu])
        nn.replaceSubgraph(subgraph, nn.createNode(ng.Operator("Fused")), fc.inputs, relu.outputs)
    assert listing(nn.convertToCaffe2Proto())[:4] == listing(net.Proto())


def test_replacing_nodes_keeps_argument_order_and_declared_outputs():
    nn = ng.NNModule(net_of([("Add", "a", "b", "c")]))
    (add,) = nn.operators
    sub = nn.createNode(core.CreateOperator("Sub", "ignored", "ignored"))
    nn.replaceNode(add, sub)
    nn.deleteNode(add)
    nn.replaceAllUsesWith(sub.inputs[0], nn.createNode(ng.Data("d")))
    nn.replaceNode(sub.outputs[0], nn.createUniqueDataNode("out"))
    net = nn.convertToCaffe2Proto()
    assert results(net, **START) == {"out_0": 999_900} and net.external_input == ["b", "d"]


def test_deleting_a_subgraph_turns_what_it_wrote_into_inputs():
    nn = ng.NNModule(tower())
    (found,) = nn.match(chain_pattern("FC", "Relu"))
    nn.deleteSubgraph(found)
    net = nn.convertToCaffe2Proto()
    assert listing(net) == [("Sigmoid", "r", "->", "y")] and net.external_input == ["r"]
    with pytest.raises(ModelError, match="deleted"):
        nn.deleteNode(found.nodes[0])


def test_a_strict_node_needs_exactly_its_successors_in_any_order():
    net = tower()
    net.Tanh("h")
    nn, pattern = ng.NNModule(net), ng.NNMatchGraph()
    assert not list(nn.match(chain_pattern("FC", "Relu")))
    tensor = pattern.createNode(ng.Data("any"), strict=True)
    for op_type in ("Tanh", "Relu"):
        pattern.createEdge(tensor, pattern.createNode(ng.Operator(op_type)))
    assert [[node.name for node in found.nodes] for found in nn.match(pattern)] == [["h", "Tanh", "Relu"]]


def test_matching_stops_at_a_node_that_is_not_strict():
    pattern = ng.NNMatchGraph()
    tensor = pattern.createNode(ng.Data("any"))
    pattern.createEdge(pattern.createNode(ng.Operator("FC"), strict=True), tensor)
    pattern.createEdge(tensor, pattern.createNode(ng.Operator("Absent")))
    assert [len(found) for found in ng.NNModule(tower()).match(pattern)] == [2]


def test_bad_edits_are_refused():
    nn = ng.NNModule(tower())
    fc, relu, sigmoid = nn.operators
    with pytest.raises(ArgumentError):
        ng.NNModule("tower")
    with pytest.raises(ArgumentError):
        nn.createNode(7)
    with pytest.raises(ModelError, match="joins an operator and a tensor"):
        nn.createEdge(fc, relu)
    with pytest.raises(ModelError, match="no edge"):
        nn.deleteEdge(fc.inputs[0], relu)
    with pytest.raises(ModelError, match="another module"):
        ng.NNModule().deleteNode(fc)
    with pytest.raises(ModelError, match="one node without incoming edges"):
        next(nn.match(ng.NNMatchGraph()))
    for ends, problem in (((sigmoid.outputs[0], fc), "cycle"), ((fc, relu.outputs[0]), "2 producers")):
        edge = nn.createEdge(*ends)
        with pytest.raises(ModelError, match=problem):
            nn.convertToCaffe2Proto()
        nn.deleteEdge(edge)
    assert listing(nn.convertToCaffe2Proto()) == listing(tower().Proto())


def test_a_net_deeper_than_the_recursion_limit_is_sorted():
    nn = ng.NNModule()
    tensor = nn.createNode(ng.Data("x"))
    for _ in range(3000):
        op = nn.createNode(ng.Operator("Relu"))
        nn.createEdge(op, tensor)
        tensor = nn.createEdge(nn.createNode(ng.Data("x")), op).tail
    assert nn.controlFlow == nn.operators[::-1]


def test_annotations_and_device_maps_reach_the_net():
    gpu, net = core.DeviceOption(core.CUDA, 1), tower()
    nn = ng.NNModule(net, {"x": gpu, "r": gpu})
    fc, _, sigmoid = nn.operators
    assert fc.inputs[0].annotation.device_option == gpu and not fc.annotation.hasDeviceOption()
    fc.annotation.operator_def = core.CreateOperator("FC", [], [], engine="FAST")
    annotation = ng.Annotation()
    annotation.device_option = core.DeviceOption(node_name="server")
    annotation.setKeyNode(fc)
    annotation.setComponentLevels(["a", "b"])
    sigmoid.setAnnotation(annotation)
    assert (sigmoid.annotation.getKeyNode(), sigmoid.annotation.getComponentLevels()) == (fc, ["a", "b"])
    ops = nn.convertToCaffe2Proto().op
    assert (ops[0].engine, ops[1].device_option, ops[2].device_option.node_name) == ("FAST", gpu, "server")
    assert listing(nn.convertToCaffe2Proto()) == listing(net.Proto()) and not net.Proto().op[0].engine
    with pytest.raises(ModelError, match="'absent', which the net lacks"):
        ng.NNModule(net, {"absent": gpu})


def test_graphs_print_as_dot(capsys, monkeypatch):
    nn, graph = ng.NNModule(tower()), ng.Graph()
    assert str(nn.dataFlow).startswith("digraph G") and str(nn.dataFlow).count("->") == 8
    subgraph = ng.NNSubgraph([nn.operators[0], nn.operators[0].outputs[0]])
    assert "->" not in str(subgraph)
    subgraph.induceEdges()
    assert str(subgraph).count("->") == 1
    graph.createEdge(graph.createNode("same"), graph.createNode("same"))
    monkeypatch.setenv("PATH", "")
    ng.render(graph)
    assert "n0 -> n1" in capsys.readouterr().out


def test_transposed_convolutions_give_the_same_with_no_needless_conversion():
    net = core.Net("net")
    first = net.Conv(["x", "w1", "b"], "first", kernel=2)
    net.AddExternalOutput(
        first, net.Conv([first, "w2"], "second", kernel=2), net.Conv(["x", "w1"], "x", kernel=2)
    )
    random = np.random.default_rng(0)
    shapes = {"x": (2, 3, 5, 4), "w1": (4, 3, 2, 2), "b": (4,), "w2": (2, 4, 2, 2)}
    inputs = {name: random.integers(-3, 4, shape).astype(np.float32) for name, shape in shapes.items()}
    nn = ng.NNModule(net)
    ng.transpose_network(nn)
    types = [op.name for op in nn.operators]
    assert (types.count("NCHW2NHWC"), types.count("NHWC2NCHW")) == (3, 3)
    assert results(nn.convertToCaffe2Proto(), **inputs) == results(net.Proto(), **inputs)
