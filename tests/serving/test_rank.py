import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from layermodel import Predictor, core, schema, workspace
from layermodel.errors import DataError, ModelError
from layermodel.graph import Dim
from layermodel.serving.ranking import RequestScorer, best
from tests.serving.models import IDS, arrays_of, raw_rows, trained

USER = ("history", "profile")


def sides(row, names):
    return {k: v for k, v in row.items() if k.partition(":")[0] in names}, {
        k: v for k, v in row.items() if k.partition(":")[0] not in names
    }


def check(ranking, scores, k):
    np.testing.assert_allclose(ranking.scores, np.sort(scores.ravel())[::-1][:k], atol=1e-5)
    np.testing.assert_allclose(ranking.scores, scores.ravel()[ranking.indices], atol=1e-5)
    assert len(set(ranking.indices)) == len(ranking.scores)


def test_rank_matches_run_on_the_expanded_rows(executor):
    predictor = Predictor.from_net(trained()[1])
    for count, history in [(20, [3, 3, 7]), (1, [5]), (6, []), (0, [1, 2]), (33, list(range(9)))]:
        user = raw_rows(1, seed=count)[0] | {"history": history}
        context, candidates = sides(user, USER)[0], [sides(row, USER)[1] for row in raw_rows(count)]
        expanded = arrays_of([row | context for row in candidates])
        scores = predictor.run(expanded)[0]
        shared, own = sides(arrays_of([user]), USER)[0], sides(expanded, USER)[1]
        check(predictor.rank(context, candidates, 5), scores, 5)
        check(predictor.rank(shared, own), scores, None)
        check(predictor.rank(context, own), scores, None)
        check(predictor.rank(list(shared.values()), list(own.values()), 3), scores, 3)


@pytest.mark.parametrize("names", [(), ("tags",), ("price", "history"), ("history", "tags", "profile")])
def test_any_columns_can_be_the_context(names):
    predictor = Predictor.from_net(trained()[1])
    context = sides(raw_rows(1, seed=4)[0] | {"tags": {1: 0.5, 9: 2.0}}, names)[0]
    candidates = [sides(row, names)[1] for row in raw_rows(9)]
    check(predictor.rank(context, candidates, 4), predictor.predict([c | context for c in candidates])[0], 4)


def test_the_requests_side_is_computed_once():
    model = Predictor.from_net(trained()[1]).model
    program = RequestScorer(model, "float32", frozenset(USER), None).program
    arrays = arrays_of(raw_rows(9)) | sides(arrays_of(raw_rows(1)), USER)[0]
    graph = program.graph_for([arrays[name] for name in program.inputs])

    def first_operands(primitive):
        shapes = [node.inputs[0].shape for node in graph.nodes if node.op.name == primitive]
        return sorted(("many" if isinstance(rows, Dim) else "one", width) for rows, width in shapes)

    assert first_operands("MatMul") == [("many", 6), ("many", 8 + 2), ("one", 8 + 3)]
    assert not [node for node in graph.nodes if node.op.name == "Broadcast"]


LIST_STEPS = {
    "KeepLast": lambda net, lengths, ids: net.KeepLast([lengths, ids], 2, count=2),
    "MergeIdLists": lambda net, lengths, ids: net.MergeIdLists(
        [lengths, ids, lengths, net.Mod(ids, divisor=3)], 2
    ),
    "ItemPositions": lambda net, lengths, ids: (lengths, net.ItemPositions([lengths, ids], limit=IDS)),
}


@pytest.mark.parametrize("step", LIST_STEPS)
def test_the_requests_lists_are_worked_on_once(step, executor):
    workspace.FeedBlob("table", np.random.default_rng(0).normal(0, 0.5, (IDS, 2)).astype(np.float32))
    net = core.Net("lists")
    record = net.set_input_record(schema.Struct(("seen", schema.List(np.int64)), ("item", np.int64)))
    lengths, ids = LIST_STEPS[step](net, *record.seen.field_blobs())
    seen, item = net.Gather(["table", ids]), net.Gather(["table", record.item()])
    last, _ = net.LengthsLastItems([seen, lengths], 2, size=1)
    attended = net.LengthsSum([net.Tanh(net.Mul([seen, net.LengthsTile([item, lengths, ids])])), lengths])
    net.AddExternalOutput(net.DotProduct([net.Add([net.Flatten(last), attended]), item]))
    predictor = Predictor.from_net(net)
    for history, count in [([4, 1, 4, 7], 5), ([], 3), ([2], 1), ([3, 5], 0), ([9, 8, 7, 6, 5], 9)]:
        context, candidates = {"seen": history}, [{"item": i} for i in range(count)]
        scores = predictor.predict([row | context for row in candidates])[0]
        check(predictor.rank(context, candidates), scores, None)
    program = RequestScorer(predictor.model, "float32", frozenset(context), None).program
    arrays = {"seen:lengths": np.int32([2]), "seen:values": np.int64([1, 2]), "item": np.arange(5)}
    nodes = program.graph_for([arrays[name] for name in program.inputs]).nodes
    assert {node.inputs[0].shape for node in nodes if node.op.name == "CumSum"} == {(1,)}


def crossed(net, x):
    first = x = net.Flatten(x)
    for _ in range(2):
        x = net.Add([net.Mul([first, net.FC([net.FC([x, "down"]), "up", "shift"])]), x])
    return net.Reshape(x, shape=[0, 6, 2])


def paired(net, a, b):
    products = net.Flatten(net.BatchMatMul([a, b], trans_b=True))
    return net.Reshape(net.BatchGather([products, "pairs"]), shape=[0, 6, 2])


def by_field(net, x):
    return net.Transpose(net.BatchMatMul([net.Transpose(x, axes=[1, 0, 2]), "squares"]), axes=[1, 0, 2])


STEPS = {
    "cross": crossed,
    "cross beside": lambda net, x: net.BatchGather([net.Concat([crossed(net, x), x]), "odd"]),
    "by field": by_field,
    "relu": lambda net, x: net.Relu(x),
    "square": lambda net, x: net.Mul([x, x]),
    "scale": lambda net, x: net.Mul([x, "scales"]),
    "softmax": lambda net, x: net.Softmax(x, axis=2),
    "softmax of all": lambda net, x: net.Softmax(x, axis=1),
    "layer": lambda net, x: net.FC([x, "square", "bias"], axis=2),
    "reverse": lambda net, x: net.BatchGather([x, "backwards"]),
    "regroup": lambda net, x: net.Reshape(net.Relu(net.Reshape(x, shape=[0, 3, 4])), shape=[0, 6, 2]),
    "as rows": lambda net, x: net.Reshape(net.Relu(net.Reshape(x, shape=[-1, 2])), shape=[-1, 6, 2]),
    "swap halves": lambda net, x: net.Concat(list(net.Split(x, 2, split=[2, 4]))[::-1]),
    "swap columns": lambda net, x: net.Concat(list(net.Split(x, 2, axis=2))[::-1], axis=2),
    "less the sum": lambda net, x: net.Sub([x, net.ReduceSum(x, axes=[1])]),
    "less the batch mean": lambda net, x: net.Sub([x, net.ReduceMean(x, axes=[0])]),
    "pairs": lambda net, x: paired(net, x, x),
    "pairs of two": lambda net, x: paired(net, net.Relu(x), net.BatchGather([x, "backwards"])),
    "attend": lambda net, x: net.BatchMatMul([net.Tanh(net.BatchMatMul([x, x], trans_b=True)), x]),
}


def random_net(steps, shared):
    random = np.random.default_rng(0)
    shapes = {"table": (IDS, 2), "scales": (6, 1), "square": (2, 2), "bias": (2,), "w": (1, 12), "b": (1,)}
    shapes |= {"down": (2, 12), "up": (12, 2), "shift": (12,), "squares": (6, 2, 2)}
    for name, shape in shapes.items():
        workspace.FeedBlob(name, random.normal(0, 0.5, shape).astype(np.float32))
    workspace.FeedBlob("backwards", np.arange(6)[::-1])
    workspace.FeedBlob("odd", np.arange(1, 12, 2))
    workspace.FeedBlob("pairs", random.permutation(36)[:12])
    net = core.Net("random")
    record = net.set_input_record(schema.Struct(*((f"c{i}", np.int64) for i in range(6))))
    x = net.Gather(["table", net.HashBuckets(record.field_blobs(), buckets=[IDS] * 6)])
    for step in steps:
        x = STEPS[step](net, x)
    net.AddExternalOutput(net.Tanh(net.FC([x, "w", "b"])))
    context = {f"c{i}": np.int64([i]) for i in shared}
    candidates = {f"c{i}": random.integers(0, 99, 7) for i in range(6) if i not in shared}
    return Predictor.from_net(net), context, candidates


@given(st.lists(st.sampled_from(sorted(STEPS)), max_size=4), st.sets(st.integers(0, 5), max_size=5))
@example(["pairs"], {0, 2, 3, 5})
@example(["pairs of two"], {0, 2, 3})
@example(["cross", "pairs"], {0, 2, 3, 5})
@example(["cross", "swap halves"], {0, 1, 3})
@example(["cross beside"], {1, 2, 5})
def test_rank_matches_run_on_random_nets(steps, shared):
    predictor, context, candidates = random_net(steps, shared)
    scores = predictor.run(candidates | {name: value.repeat(7) for name, value in context.items()})[0]
    check(predictor.rank(context, candidates), scores, None)


@pytest.mark.parametrize("step", ["cross", "by field", "pairs"])
def test_no_candidate_holds_the_requests_columns(step, executor):
    predictor, context, candidates = random_net([step], {0, 1, 2, 4, 5})
    scores = predictor.run(candidates | {name: value.repeat(7) for name, value in context.items()})[0]
    check(predictor.rank(context, candidates), scores, None)
    program = RequestScorer(predictor.model, "float32", frozenset(context), None).program
    graph = program.graph_for([(context | candidates)[name] for name in program.inputs])
    values = [value for node in graph.nodes for value in node.outputs if not value.type.is_static]
    assert max(math.prod(size for size in value.shape if isinstance(size, int)) for value in values) < 10


@given(st.lists(st.floats(width=32) | st.sampled_from([0.0, -0.0, 1.0]), max_size=40), st.integers(0, 50))
def test_the_best_are_those_of_a_stable_sort(values, k):
    order = sorted(range(len(values)), key=lambda i: (1, 0) if math.isnan(values[i]) else (0, -values[i]))[:k]
    for dtype in (np.float32, np.float64):
        scores = np.array(values, dtype).repeat(2)[::2]
        top = best(scores, k, None)
        assert top.indices.tolist() == order
        assert top.scores.tobytes() == scores[order].tobytes()


def test_ties_keep_their_order_and_nan_comes_last():
    scores = np.float32([1, np.nan, 2, 1, 2, -np.inf] * 20)
    order = sorted(range(120), key=lambda i: (np.isnan(scores[i]), -np.nan_to_num(scores[i])))
    for k in (0, 1, 40, 50, 120, 500, None):
        assert best(scores, k, None).indices.tolist() == order[:k]
    assert best(np.uint8([0, 3, 1]), 2, None).indices.tolist() == [1, 2]


def test_several_columns_need_a_choice():
    scores = np.float32([[1, 0], [0, 1]])
    assert best(scores, 1, 1).indices.tolist() == [1]
    for column in (None, 2):
        with pytest.raises(ModelError, match="has 2 columns"):
            best(scores, 1, column)


def test_mistakes_are_refused():
    predictor, rows = Predictor.from_net(trained()[1]), raw_rows(3)
    context, candidates = sides(rows[0], USER)[0], [sides(row, USER)[1] for row in rows]
    for arguments, message in [
        (([context, context], candidates), "must be one row"),
        ((context, rows), "Both the context and the candidates hold"),
        ((rows[0], candidates), "candidates cannot differ"),
        ((context | {"history": [IDS]}, candidates), f"'history:values'.* id {IDS}"),
        (({"history": []}, candidates), "lacks the field 'profile'"),
        ((sides(arrays_of(rows), USER)[0], sides(arrays_of(rows), USER)[1]), "must be one row"),
    ]:
        with pytest.raises(DataError, match=message):
            predictor.rank(*arguments)
    with pytest.raises(ModelError, match="k is -1"):
        predictor.rank(context, candidates, -1)
    with pytest.raises(ModelError, match="no output 'scor'"):
        predictor.rank(context, candidates, by="scor")
