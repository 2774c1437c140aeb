import numpy as np
import pytest

from layermodel import core
from layermodel.errors import DataError
from layermodel.runtime.array import ArrayExecutable
from layermodel.runtime.program import TINY_RUNS, Program


def test_a_later_batch_too_short_for_an_operator_is_refused(executor):
    net = core.Net("head")
    net.TopK("x", ["y", "positions"], k=5)
    program = Program(net, fields=["x"])
    assert program.run((np.ones(9, np.float32),))["y"].shape == (5,)
    with pytest.raises(DataError, match="TopK"):
        program.run((np.ones(2, np.float32),))


def test_read_only_state_is_refused_before_anything_is_written(executor):
    net = core.Net("doubling")
    net.Scale("a", "a", scale=2.0)
    net.Scale("b", "b", scale=2.0)
    a, b = np.ones((2, 3), np.float32)
    b.flags.writeable = False
    with pytest.raises(DataError, match="must be writable"):
        Program(net).run((a, b))
    assert a.tolist() == [1, 1, 1]


def test_state_is_read_before_any_of_it_is_written(executor):
    net = core.Net("swap")
    net.Copy("a", "old_a")
    net.Transpose("b", "a")
    net.Add(["old_a", net.Transpose("old_a", "turned")], "b")
    a, b = np.arange(2 * 40 * 40, dtype=np.float32).reshape(2, 40, 40)
    wanted = b.T.copy(), a + a.T
    Program(net, keep=[]).run((a, b))
    np.testing.assert_array_equal((a, b), wanted)


def test_a_tiny_net_is_compiled_once_its_input_is_large(monkeypatch):
    monkeypatch.delenv("LAYERMODEL_EXECUTOR", raising=False)
    net = core.Net("grows")
    net.Relu("x", "y")
    program, small, large = Program(net, fields=["x"]), np.ones(3, np.float32), np.ones(5000, np.float32)
    assert program.run((small,))["y"].sum() == 3
    assert isinstance(program.executable_for([small]), ArrayExecutable)
    assert program.run((large,))["y"].sum() == 5000
    assert program.executable_for([large]).array_nodes == []


def test_a_tiny_net_is_compiled_once_it_has_run_often(monkeypatch):
    monkeypatch.delenv("LAYERMODEL_EXECUTOR", raising=False)
    net = core.Net("busy")
    net.Scale("x", "x", scale=-1.0)
    program, x = Program(net), np.ones(3, np.float32)
    for _ in range(TINY_RUNS + 1):
        program.run((x,))
    assert x.tolist() == [(-1) ** (TINY_RUNS + 1)] * 3
    assert program.executable_for([x]).array_nodes == []


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_in_batch_logits_are_compiled_for_any_batch_size(precision):
    net = core.Net("in_batch")
    losses = net.InBatchSoftmaxLoss(["queries", "items", "ids", "chances"], "losses")
    gradients = net.AddGradientOperators([losses])
    keep, rng = [gradients["queries"], gradients["items"]], np.random.default_rng(0)
    options = {"fields": ["queries", "items", "ids", "chances"], "precision": precision}
    compiled, reference = (Program(net, keep, executor=name, **options) for name in ("compiled", "array"))
    plans = set()
    for rows in (50, 1, 0, 64, 65, 300, 17, 290):
        towers = rng.standard_normal((2, rows, 24), np.float32) / 3
        arrays = (*towers, rng.integers(0, 40, rows), rng.random(rows, np.float32) + 0.1)
        for got, wanted in zip(compiled.run(arrays).values(), reference.run(arrays).values(), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)
        assert compiled.executable_for(arrays).array_nodes == []
        plans.add(compiled.executable_for(arrays))
    assert len(plans) == 3


def test_a_few_sequence_lengths_each_get_kernels():
    net = core.Net("sequences")
    net.Tanh("x", "y")
    program = Program(net, fields=["x"], executor="compiled")
    batches = [np.zeros((2, length, 3), np.float32) for length in range(2, 14)]
    compiled = [not program.executable_for([x]).array_nodes for x in batches]
    assert compiled == [True] * 8 + [False] * 4
    assert all(program.run((x,))["y"].shape == x.shape for x in batches)
