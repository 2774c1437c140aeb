"""Random projections that approximate kernels."""

import math
from numbers import Integral
from typing import Any

from layermodel.core import BlobReference, Net
from layermodel.layers._common import given_or, step
from layermodel.model import Initializer, LayerModelHelper, ModelLayer, NoOptim, OptimizerLike
from layermodel.model.parameters import fill_operator
from layermodel.schema import Scalar, Struct


class RandomFourierFeatures(ModelLayer):
    """`sqrt(2 / output_dims) * cos(x @ w.T + b)`, whose dot products approximate a Gaussian kernel.

    `w` is normal with deviation `1 / sigma`, `b` is uniform from 0 to 2 pi, and both are frozen.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        output_dims: int,
        sigma: float,
        w_init: Initializer | None = None,
        b_init: Initializer | None = None,
        name: str = "random_fourier_features",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        width, self.output_dims = (
            self.expect_vector(input_record),
            self.expect_positive("output_dims", output_dims),
        )
        w_init = given_or(w_init, ("GaussianFill", {"std": 1 / _positive(self, "sigma", sigma)}))
        b_init = given_or(b_init, ("UniformFill", {"min": 0.0, "max": 2 * math.pi}))
        self.w = self.create_param("w", [output_dims, width], w_init, NoOptim)
        self.b = self.create_param("b", [output_dims], b_init, NoOptim)
        self.output_schema = self.float_output(output_dims)

    def add_ops(self, net: Net) -> None:
        waves = step(net, "Cos", step(net, "FC", self.input_record(), self.w, self.b))
        net.Scale(waves, self.output_schema(), scale=math.sqrt(2 / self.output_dims))


class ArcCosineFeatureMap(ModelLayer):
    """`h(x @ random_w.T + random_b)`, where `h(z)` is `relu(z) ** s`, or `relu(z / (1 + |z|))` for `s=0`.

    With `sd = scale / sqrt(K)`, `random_w` is normal with deviation sd and `random_b` uniform within sd / 2.
    They are frozen unless given optimizers. `set_weight_as_global_constant` makes them constants of the
    model. A subclass that sets its own output passes `initialize_output_schema=False`.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        output_dims: int,
        s: int = 1,
        scale: float = 1.0,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        weight_optim: OptimizerLike | None = None,
        bias_optim: OptimizerLike | None = None,
        set_weight_as_global_constant: bool = False,
        initialize_output_schema: bool = True,
        name: str = "arc_cosine_feature_map",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.s = _checked_order(self, s)
        shape = self.expect_positive("output_dims", output_dims), self.expect_vector(input_record)
        fills = _fills(self, shape, scale, weight_init, bias_init)
        if set_weight_as_global_constant:
            self.random_w, self.random_b = _constants(self, shape, fills)
        else:
            self.random_w, self.random_b = _parameters(self, "random", shape, fills, weight_optim, bias_optim)
        if initialize_output_schema:
            self.output_schema = self.float_output(output_dims)

    def add_ops(self, net: Net) -> None:
        projected = step(net, "FC", self.input_record(), self.random_w, self.random_b)
        _activate(net, projected, self.s, self.output_schema())


class SemiRandomFeatures(ModelLayer):
    """An `ArcCosineFeatureMap` that gates a second projection. Returns a Struct of `full` and `random`.

    `random = h(x_random @ random_w.T + random_b)` and `full = random * (x_full @ learned_w.T + learned_b)`.
    The input is such a Struct, or one Scalar for both. The learned pair is drawn like the random one, and
    is frozen unless `weight_optim` and `bias_optim` are given.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar | Struct,
        output_dims: int,
        s: int = 1,
        scale_random: float = 1.0,
        scale_learned: float = 1.0,
        weight_init_random: Initializer | None = None,
        bias_init_random: Initializer | None = None,
        weight_init_learned: Initializer | None = None,
        bias_init_learned: Initializer | None = None,
        weight_optim: OptimizerLike | None = None,
        bias_optim: OptimizerLike | None = None,
        set_weight_as_global_constant: bool = False,
        name: str = "semi_random_features",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.full_input = self.random_input = self.input_record
        if not isinstance(input_record, Scalar):
            self.expect_fields(input_record, ["full", "random"])
            self.full_input, self.random_input = self.input_record.full, self.input_record.random
        self.s = _checked_order(self, s)
        shape = self.expect_positive("output_dims", output_dims), self.expect_vector(self.random_input)
        fills = _fills(self, shape, scale_random, weight_init_random, bias_init_random)
        if set_weight_as_global_constant:
            self.random_w, self.random_b = _constants(self, shape, fills)
        else:
            self.random_w, self.random_b = _parameters(self, "random", shape, fills, None, None)
        shape = output_dims, self.expect_vector(self.full_input)
        fills = _fills(self, shape, scale_learned, weight_init_learned, bias_init_learned)
        self.learned_w, self.learned_b = _parameters(self, "learned", shape, fills, weight_optim, bias_optim)
        self.output_schema = Struct(
            ("full", self.float_output(output_dims, name="full_output")),
            ("random", self.float_output(output_dims, name="random_output")),
        )

    def add_ops(self, net: Net) -> None:
        full, random = self.output_schema.field_blobs()
        _activate(net, step(net, "FC", self.random_input(), self.random_w, self.random_b), self.s, random)
        net.Mul([random, step(net, "FC", self.full_input(), self.learned_w, self.learned_b)], full)


_Fills = tuple[Initializer, Initializer]


def _positive(layer: ModelLayer, argument: str, value: float) -> float:
    if not value > 0:
        raise layer.error(f"{argument} is {value}. Use a number above 0.")
    return value


def _checked_order(layer: ModelLayer, s: int) -> int:
    if not isinstance(s, Integral) or int(s) < 0:
        raise layer.error(f"s is {s!r}. Use a whole number of 0 or more.")
    return int(s)


def _fills(
    layer: ModelLayer, shape: tuple[int, int], scale: float, w: Initializer | None, b: Initializer | None
) -> _Fills:
    deviation = _positive(layer, "the scale", scale) / math.sqrt(shape[1])
    within_half = "UniformFill", {"min": -deviation / 2, "max": deviation / 2}
    return given_or(w, ("GaussianFill", {"std": deviation})), given_or(b, within_half)


def _parameters(
    layer: ModelLayer,
    prefix: str,
    shape: tuple[int, int],
    fills: _Fills,
    weight_optim: OptimizerLike | None,
    bias_optim: OptimizerLike | None,
) -> tuple[BlobReference, BlobReference]:
    w = layer.create_param(f"{prefix}_w", shape, fills[0], weight_optim or NoOptim)
    return w, layer.create_param(f"{prefix}_b", shape[:1], fills[1], bias_optim or NoOptim)


def _constants(
    layer: ModelLayer, shape: tuple[int, int], fills: _Fills
) -> tuple[BlobReference, BlobReference]:
    add, prefix = layer.model.add_global_constant, f"{layer.name}_fixed_rand"
    w = add(f"{prefix}_W", initializer=lambda blob: fill_operator(blob, shape, fills[0]))
    return w, add(f"{prefix}_b", initializer=lambda blob: fill_operator(blob, shape[:1], fills[1]))


def _activate(net: Net, z: BlobReference, s: int, output: BlobReference) -> None:
    if s > 1:
        net.Pow(step(net, "Relu", z), output, exponent=float(s))
    else:
        net.Relu(z if s else step(net, "Softsign", z), output)
