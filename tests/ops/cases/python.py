import numpy as np

from layermodel.ops.operators.python import register_functions
from tests.ops.samples import Case, floats, rows


def sine(inputs, outputs):
    outputs[0].feed(np.sin(inputs[0].data))


def sine_gradient(inputs, outputs):
    outputs[0].feed(np.cos(inputs[0].data) * inputs[2].data)


TOKEN = register_functions(sine, sine_gradient, None, ["x"], ["y"])
CASES = [Case("Python", [rows(floats(3, 2))], {"token": TOKEN}, expect=np.sin)]
