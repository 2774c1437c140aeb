"""Running one operator on arrays."""

import numpy as np

from tests.ops.checks import Sample
from tests.ops.samples import Case


def run(operator, *inputs, outputs=1, **arguments):
    sample = Sample(Case(operator, inputs, arguments, outputs))
    results = sample.run(sample.program("array"))
    return results["y0"] if outputs == 1 else [results[name] for name in sample.outputs]


def gradients(operator, *inputs, outputs=1, **arguments):
    """The last output, and the dense gradient of its sum for each trained input."""
    sample = Sample(Case(operator, inputs, arguments, outputs))
    found = sample.net.AddGradientOperators(sample.outputs[-1:])
    results, dense = sample.run(sample.program("array")), []
    for name, kind in sample.trained.items():
        if kind == "sparse":
            dense.append(np.zeros_like(results[name]))
            np.add.at(dense[-1], *(results[str(blob)] for blob in found[name]))
        else:
            dense.append(results[str(found[name])])
    return results[sample.outputs[-1]], *dense
