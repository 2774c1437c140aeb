import sys

import numpy as np

from layermodel import core
from layermodel.runtime.program import Program
from layermodel.runtime.results import owned
from tests.runtime.graphs import executables


def test_owned_results_outlive_later_runs():
    compiled, _ = executables(lambda x: x + 1, np.ones((3, 256), np.float32))
    kept = []
    for number, rows in enumerate((2000, 2000, 1500, 3, 600, 4000, 4000)):
        results = compiled((np.full((rows, 256), number, np.float32),))
        first, second = owned(results, "0"), owned(results, "0")
        assert np.shares_memory(first, results["0"]) == (rows > 1000)
        assert not np.shares_memory(first, second)
        kept += [(array, np.full((rows, 256), number + 1)) for array in (first, second)]
    for array, wanted in kept:
        np.testing.assert_array_equal(array, wanted)


def test_strings_that_pass_through_a_compiled_net_are_kept_alive():
    net = core.Net("passing")
    net.Copy("names", "copied"), net.Relu("x", "y")
    name = "".join(["caf", "é"])
    held = [name] * 100  # so that a lost reference fails the test, and does not crash it
    names, program = np.array([name] * 3, object), Program(net, executor="compiled")
    before = sys.getrefcount(name)
    results = program.run((names, np.ones(3, np.float32)))
    gained = sys.getrefcount(name) - before
    assert gained == 3 and results["copied"].tolist() == held[:3]


def test_an_input_of_any_width_passes_through_a_compiled_net():
    net = core.Net("passing")
    net.Copy("x", "copied")
    program = Program(net, executor="compiled")
    for width in range(2, 14):
        x = np.arange(2.0 * width).reshape(2, width)
        np.testing.assert_array_equal(program.run((x,))["copied"], x)
