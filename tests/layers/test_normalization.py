"""The normalisation layers and convolution against PyTorch: outputs, gradients and running statistics."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from layermodel import layers, workspace
from layermodel.errors import ModelError
from tests.model.support import Session, close, dense, fetch, new_model, normal


def compare_step(make_layer, reference, shape, params):
    """One SGD step at rate 1 on a random projection of the output. Returns the session."""
    x = normal(5, *shape) * 3 + 1
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, *params.values())]
    expected = reference(*tensors)
    mix = normal(*expected.shape, seed=9)
    (expected * torch.tensor(mix)).sum().backward()

    model, inputs = new_model({"mix": dense(*mix.shape[1:])}, x=dense(*shape))
    out = make_layer(model, inputs.x)
    model.loss = model.SumElements(
        model.Mul([out, inputs.mix], tags=layers.Tags.TRAIN_ONLY), tags=layers.Tags.TRAIN_ONLY
    )
    session = Session(model, out=out)
    for name, array in params.items():
        workspace.FeedBlob(name, array)
    close(session.train(x=x, mix=mix)["out"], expected.detach().numpy(), 1e-4)
    close(fetch("x_grad"), tensors[0].grad.numpy(), 1e-4)
    for name, tensor in zip(params, tensors[1:]):
        close(fetch(name), (tensor - tensor.grad).detach().numpy(), 1e-4)
    return session


def affine(size):
    return {"norm/scale": normal(size, seed=1), "norm/bias": normal(size, seed=2)}


@pytest.mark.parametrize(
    ("shape", "order"),
    [((3,), "NCHW"), ((3,), "NHWC"), ((3, 4), "NCHW"), ((3, 2, 4), "NCHW"), ((2, 4, 3), "NHWC")],
)
def test_batch_normalization(shape, order):
    mean, variance, channel = torch.zeros(3), torch.ones(3), 1 if order == "NCHW" else -1

    def reference(x, scale, bias, training=True):
        return F.batch_norm(x.movedim(channel, 1), mean, variance, scale, bias, training, 0.2).movedim(
            1, channel
        )

    session = compare_step(
        lambda model, x: model.BatchNormalization(x, "norm", momentum=0.8, order=order),
        reference,
        shape,
        affine(3),
    )
    close(fetch("norm/running_mean"), mean.numpy())
    close(fetch("norm/running_inv_var"), variance.numpy())
    arrays = normal(2, *shape, seed=3), fetch("norm/scale"), fetch("norm/bias")
    close(session.predict(x=arrays[0])["out"], reference(*map(torch.tensor, arrays), False).numpy(), 1e-4)


@pytest.mark.parametrize(
    ("shape", "axis"), [((4,), 1), ((4, 3), 1), ((3, 4), 2), ((2, 3, 4), -1), ((2, 4, 3), 2)]
)
def test_layer_normalization(shape, axis):
    normalised = shape[axis - 1 if axis > 0 else axis :]

    def reference(x, scale, bias):
        along = (4, *[1] * (len(normalised) - 1))
        return F.layer_norm(x, normalised, eps=0.01) * scale.reshape(along) + bias.reshape(along)

    compare_step(
        lambda model, x: model.LayerNormalization(x, "norm", epsilon=0.01, axis=axis),
        reference,
        shape,
        affine(4),
    )


def test_conv_pads_to_keep_the_size_only_where_the_stride_is_one():
    params = {"conv/conv_kernel": normal(4, 2, 3, 3, seed=1), "conv/conv_bias": normal(4, seed=2)}
    compare_step(
        lambda model, x: model.Conv(x, 4, 3, 3, 1, 2, order="NCHW"),
        lambda x, w, b: F.conv2d(x, w, b, stride=(1, 2), padding=(1, 0)),
        (2, 4, 6),
        params,
    )


def test_normalizers_are_published_by_name_and_add_their_layers():
    model, inputs = new_model(x=dense(2))
    named = {"batch": layers.BatchNormalizer(0.5, scale_init_value=2)}
    with layers.UseNormalizer(named), layers.UseNormalizer(layers.LayerNormalizer(0.0)):
        context = layers.NormalizerContext.current()
        outputs = {name: context.get_normalizer(name)(model, inputs.x) for name in ("batch", "DEFAULT")}
    results = Session(model, **outputs).train(x=[[0, 2], [2, 6]])
    close(results["batch"], [[-2, -2], [2, 2]])
    close(results["DEFAULT"], [[-1, 1], [-1, 1]])
    close(fetch("batch_normalization/running_mean"), np.float32([0.5, 2]))
    with pytest.raises(ModelError, match="No normalizer is named 'batch'"):
        context.get_normalizer("batch")
