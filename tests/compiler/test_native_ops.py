"""Rewrites that leave fewer loops, with the same results."""

import numpy as np

from layermodel import ops
from layermodel.ops.windows import Window, convolve, max_pool
from tests.runtime.graphs import executables


def checked_plan(function, *arrays, **options):
    compiled, reference = executables(function, *arrays, **options)
    for got, wanted in zip(compiled(arrays).values(), reference(arrays).values(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
    return compiled.segments[0].plan


def normal(*shapes):
    return [np.random.default_rng(len(shape)).standard_normal(shape, np.float32) for shape in shapes]


def test_parts_of_a_stack_and_of_a_concatenation_are_added_in_one_loop():
    def joined_sums(stacked, joined):
        pairs = zip(ops.split(stacked, [1] * 6, 1), ops.split(joined, [5] * 6, 1))
        return ops.concat([ops.squeeze(a, 1) + b for a, b in pairs], 1)

    plan = checked_plan(joined_sums, *normal((9, 6, 5), (9, 30)))
    assert sum(step.op == "Add" for call in plan.calls for step in call.kernel.body.steps) == 1


def test_an_activation_keeps_the_layout_of_its_neighbours():
    def scaled(x, factors):
        return ops.move_axis(ops.relu(ops.move_axis(x, -1, 1) * factors + 1), 1, -1)

    (call,) = checked_plan(scaled, *normal((3, 4, 6, 16), (16, 1, 1)), fixed=[1]).calls
    assert call.kernel.shape == (None, 24, 16)


def test_a_cheap_last_layer_does_not_keep_heavy_images_in_one_task():
    def net(images, filters, weights):
        features = convolve(images, filters, Window([3, 3], [1, 1], [1, 1], [1] * 4))
        pooled = max_pool(features, Window([8, 8], [8, 8], [1, 1], [0] * 4))
        return ops.reshape(pooled, (images.shape[0], -1)) @ weights / 100

    plan = checked_plan(net, *normal((2, 32, 32, 16), (16, 3, 3, 16), (256, 4)), fixed=[1, 2])
    assert plan.memory.block_rows[plan.jobs[-1]] == 1
