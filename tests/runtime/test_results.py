import numpy as np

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
